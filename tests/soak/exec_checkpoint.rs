//! `exec` makes its own checkpoint, in the background.

use lacuna_lab::{eventually, lacuna_apart, native_spawn};

#[test]
fn after_its_first_boot_each_kind_of_session_starts_from_the_checkpoint() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let lacuna = |arguments: &str| {
        let mut lacuna = lacuna_apart(folder.path());
        lacuna.env("XDG_DATA_HOME", folder.path().join("data")).env("LACUNA_BACKGROUND", "on");
        let ended = native_spawn(lacuna.args(arguments.split(' '))).finish();
        assert_eq!(ended.status, 0, "{ended:#?}");
        ended.output
    };
    // The kernel stamps each line to the microsecond, so no two boots have the same.
    let boot_of = |options: &str| {
        let log = lacuna(&format!("exec --emulate --root {options} -- dmesg"));
        log.lines().find(|line| line.contains("as init process")).unwrap().to_owned()
    };
    let first = boot_of("--net=none");
    eventually("it is saved", || lacuna("checkpoint list").contains("auto-exec"));
    let saved = boot_of("--net=none");
    assert_ne!(saved, first);
    for options in ["--untrusted", "--hide-home --net-only --net-allow=127.0.0.1"] {
        assert_eq!(boot_of(options), saved, "{options}");
    }
}
