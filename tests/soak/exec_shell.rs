//! A shell under `lacuna exec --emulate`, which runs this host's own programs.

use std::path::Path;

use lacuna_images::recipe::cache_folder;
use lacuna_lab::{Process, lacuna_apart, native_spawn};

/// The options that let a guest reach the test's own servers, at [`HOST`], and nothing else.
pub const ONLY_LOCAL_SERVERS: [&str; 2] = ["--net-only", "--net-allow=127.0.0.1"];
pub const HOST: &str = "10.213.77.1";

#[expect(clippy::unwrap_used, reason = "a test helper")]
pub fn start(home: &Path, options: &[&str]) -> Process<'static> {
    let mut lacuna = lacuna_apart(home);
    lacuna.env("HOME", home).env("XDG_CACHE_HOME", cache_folder().unwrap().with_file_name(""));
    lacuna.args(["exec", "--emulate", "--memory=2G"]).args(options);
    let mut shell = native_spawn(lacuna.args(["--", "bash"]));
    shell.enter_shell();
    shell
}
