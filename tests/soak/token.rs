//! `--token` in the window, and in the desktop guest.

use std::fs;

use lacuna_lab::desk::{Desk, ENTER, ESCAPE, PAPER, output};
use lacuna_lab::x11::X11;
use lacuna_lab::{eventually, lacuna_apart, native_sh, native_spawn, pulse};

const USING: &str = "Lacuna asks whether to use a key";

#[test]
fn the_window_asks_for_the_passphrase_and_for_each_use_and_shows_and_sounds_it() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    native_sh(folder, "ssh-keygen -q -t ed25519 -N 'My words' -f key");
    let (mut desk, _server) = (X11::start(folder), pulse::start(folder));
    let options =
        "exec --emulate --net=none --memory=256 --audio=none --token=key --token-ask -- sh";
    let mut guest = native_spawn(desk.lacuna().args(options.split(' ')));
    for typed in ["my words", "My words"] {
        eventually("it asks for the passphrase", || desk.screenshot().count(PAPER) > 60_000);
        let window = desk.process();
        desk.run(&format!("sleep 1; xdotool type '{typed}x'; xdotool key BackSpace Return"));
        eventually("it has taken it", || !fs::exists(format!("/proc/{window}")).unwrap());
    }
    guest.enter_shell();
    let record = ["--rate=48000", "--raw", "--latency-msec=100", "heard"];
    let _recorder = native_spawn(pulse::client(folder, "parec").args(record));
    let is_silent = || fs::read(folder.join("heard")).unwrap().iter().all(|byte| *byte == 0);
    for (key, status) in [(ESCAPE, 1), (ENTER, 0)] {
        guest.send("ssh-add -T key.pub\n");
        eventually("it asks", || desk.title() == USING);
        assert!(is_silent());
        desk.press_until(key, |desk| !desk.title().contains(USING));
        guest.expect(&format!("<end {status}>"));
    }
    eventually("the title counts it", || desk.title().starts_with("Keys used once - "));
    eventually("a note names it", || (20_000..60_000).contains(&desk.screenshot().count(PAPER)));
    eventually("it is heard", || !is_silent());
    let log = output(desk.lacuna().args(["token", "log", "--json"]));
    assert!(log.contains(r#""allowed": false"#) && log.contains(r#""allowed": true"#), "{log}");
    guest.send("exit 0\n");
    let errors = guest.finish().errors;
    assert!(
        !errors.contains("key use") && errors.ends_with("has used its keys once\n"),
        "{errors}"
    );
}

#[test]
fn the_desktop_guest_has_its_clients_ready_and_without_a_terminal_uses_go_to_standard_error() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    native_sh(
        folder,
        "openssl genrsa -out key 3072; mkdir shared; ln key shared/; echo text >shared/text",
    );
    let options = "run --desktop --emulate --display=none --net=none --token=key --share=shared";
    let mut guest = native_spawn(lacuna_apart(folder).args(options.split(' ')));
    guest.expect(":~$ ");
    guest.send("PS1=':~''# '\n");
    guest.enter_guest();
    guest.ask("until [ -e /share/text ] && ssh-add -L >agent.pub; do sleep 1; done 2>/dev/null");
    guest.ask("[ ! -e /share/key ] && ssh-add -T agent.pub");
    guest.ask("! sudo -u nobody lacuna-agent tokens");
    let sign = "openssl dgst -engine pkcs11 -keyform engine -sign pkcs11:token=key /share/text 2>/dev/null";
    let expected = native_sh(folder, "openssl dgst -sign key shared/text | sha256sum");
    assert_eq!(guest.ask(&format!("{sign} | sha256sum")), expected.trim());
    guest.send("sudo poweroff\n");
    let errors = guest.finish().errors;
    assert!(errors.contains("lacuna: key use 2: key, to sign (PKCS#1 v1.5)\n"), "{errors}");
}
