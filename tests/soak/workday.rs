//! A developer's programs under `exec`. Each must give its result in the session, and leave the host as it was.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::net::TcpListener;
use std::path::Path;

use lacuna_lab::{apart, eventually, native_sh, native_spawn};

use crate::exec_shell::{self, HOST, ONLY_LOCAL_SERVERS};

const CHECKSUM: &str = "{ find .; find . -type f -exec md5sum {} +; } | sort | md5sum";

fn home_with(script: &str) -> tempfile::TempDir {
    let home = tempfile::tempdir_in("/var/tmp").unwrap();
    native_sh(home.path(), script);
    home
}

fn output_of(home: &Path, options: &[&str], script: &str) -> String {
    let before = native_sh(home, CHECKSUM);
    let mut shell = exec_shell::start(home, options);
    let output = shell.ask(&format!("({script}) </dev/null"));
    shell.send("exit 0\n");
    assert_eq!((shell.wait(), native_sh(home, CHECKSUM)), (0, before));
    output
}

#[test]
fn cargo_builds_what_has_changed_since_the_hosts_build() {
    let toolchain = Path::new(env!("CARGO")).with_file_name("");
    let cargo = format!("env -u CARGO_TARGET_DIR PATH='{}':$PATH cargo", toolchain.display());
    let home = home_with(&format!(
        r#"{cargo} new -q --vcs none --lib words; {cargo} new -q --vcs none app; cd app
        echo 'words = {{ path = "../words" }}' >>Cargo.toml; {cargo} build -q --offline"#
    ));
    let script = format!(
        r#"cd app; echo 'fn main() {{ println!("{{}}", words::add(40, 2)) }}' >src/main.rs;
        {cargo} run --offline --color never 2>&1 | grep -Eo 'Compiling [a-z]+|^[0-9]+'"#
    );
    assert_eq!(output_of(home.path(), &["--net=none"], &script), "Compiling app\n42");
}

#[test]
fn npm_installs_from_a_registry_and_runs_the_packages_script() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let home = home_with(&format!(
        r#"mkdir package registry app; echo '{{}}' >app/package.json
        about='"name": "answer", "version": "1.0.0"'
        echo "{{ $about, \"scripts\": {{ \"install\": \"echo module.exports=42 >index.js\" }} }}" >package/package.json
        tar czf registry/answer.tgz package
        echo "{{ \"name\": \"answer\", \"dist-tags\": {{ \"latest\": \"1.0.0\" }}, \"versions\": {{ \"1.0.0\": {{ $about,
            \"hasInstallScript\": true, \"dist\": {{ \"tarball\": \"http://{HOST}:{port}/answer.tgz\" }} }} }} }}" >registry/answer"#
    ));
    let address = format!("127.0.0.1:{port}");
    let _registry = native_spawn(
        apart(home.path(), "busybox").args(["httpd", "-fh", "registry", "-p", &address]),
    );
    eventually("it listens", || std::net::TcpStream::connect(&address).is_ok());
    let script = format!(
        "cd app; npm install --no-audit --no-update-notifier --noproxy {HOST} --registry http://{HOST}:{port} answer >&2;
        node -p 'require(\"answer\")'"
    );
    assert_eq!(output_of(home.path(), &ONLY_LOCAL_SERVERS, &script), "42");
}

#[test]
fn libreoffice_makes_its_profile_and_a_pdf() {
    let home = home_with("echo Quarterly figures >letter.txt");
    let script =
        "soffice --headless --convert-to pdf letter.txt >&2; pdftotext -nopgbrk letter.pdf -";
    assert_eq!(output_of(home.path(), &["--net=none"], script).trim(), "Quarterly figures");
}

/// Chromium refuses to run its sandbox as root.
#[test]
fn chromium_runs_a_pages_script_in_its_sandbox() {
    let home = home_with(
        "echo '<body><script>document.write(\"answer \" + 6 * 7)</script>' >page.html; chmod 777 .",
    );
    let script = "[ $(id -u) != 0 ] || user='setpriv --reuid nobody --regid nogroup --clear-groups';
        $user chromium --headless --disable-gpu --dump-dom page.html | grep -o 'answer [0-9][0-9]*'";
    assert_eq!(output_of(home.path(), &["--net=none"], script), "answer 42");
}
