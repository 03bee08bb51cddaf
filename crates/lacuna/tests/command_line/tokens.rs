//! With `STOP`, the keys are opened, and the session then fails at its scratch folder.

use std::process::Command;

use lacuna_testkit::{Process, native_spawn};

use crate::Folder;

const STOP: &str = "--emulate --net none --scratch absent";
const KEYS: &str =
    "ssh-keygen -q -t ed25519 -a 1 -N 'my words' -f locked; openssl genrsa -out plain 2048";

#[test]
fn a_file_that_gives_no_key_is_named_with_its_cause() {
    let folder = Folder::with(&format!("{KEYS}; head -n 5 plain >cut; mkdir folder"));
    let causes = [
        ("plain", "absent"),
        ("locked.pub", "locked.pub: it is a public key"),
        ("cut", "cut: the key is damaged"),
        ("gone", "cannot open gone"),
        ("folder", "a folder"),
        ("plain --token-ask", "needs a window or a terminal"),
        (&format!("plain{}", " --token plain".repeat(32)), "up to 32 keys"),
    ];
    for (key, cause) in causes {
        folder.refuses(&format!("run {STOP} --token {key}"), &[cause]);
    }
    folder.refuses(&format!("primary {STOP} --token plain"), &["--token is for private sessions"]);
    folder.refuses(
        &format!("run {STOP} --token plain --require token=sealed"),
        &["token is exposed"],
    );
}

#[test]
fn a_profile_gets_a_key_only_by_consent_even_from_its_own_folder() {
    let folder = Folder::with(&format!("{KEYS}; echo \"token = 'plain'\" >p.toml"));
    folder.refuses(&format!("run p.toml {STOP}"), &["consent to sign and decrypt with the key in"]);
}

fn in_own_session(folder: &Folder, starter: &[&str]) -> Process<'static> {
    let script = format!("\"$LACUNA\" run {STOP} --token locked; stty -a; echo over");
    let mut command = Command::new(starter[0]);
    command.args(&starter[1..]).arg(script).env("LACUNA", env!("CARGO_BIN_EXE_lacuna"));
    native_spawn(command.current_dir(&folder.0).env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY"))
}

#[test]
fn a_passphrase_gets_three_tries_and_no_echo_and_needs_a_terminal() {
    let folder = Folder::with(KEYS);
    let outcomes = [
        (&["other words\r", "my words\r"][..], "absent"),
        (&["words\r", "\r", "words\r"], "locked: the passphrase is wrong"),
        (&["my words\x03"], "locked: no passphrase was given"),
    ];
    for (tries, outcome) in outcomes {
        let mut terminal = in_own_session(&folder, &["script", "/dev/null", "-qc"]);
        for typed in tries {
            terminal.expect("Passphrase for locked: ");
            terminal.send(typed);
        }
        let shown = terminal.finish().output;
        assert!(shown.contains(outcome) && shown.contains(" echo "), "{shown}");
        assert!(!shown.contains("words"), "{shown}");
    }
    let errors = in_own_session(&folder, &["setsid", "-w", "sh", "-c"]).finish().errors;
    assert!(errors.contains("neither a terminal nor a display"), "{errors}");
}
