//! Who gets the keys under `lacuna_input`, with a probe as the reader.

use std::time::Duration;

use lacuna_lab::experiment::AS_TESTER;
use lacuna_lab::input::{node, set, tap, with_module};
use lacuna_lab::usb::{self, LISTEN, Plugged};
use lacuna_lab::{Lab, Process};

use crate::{LAB, with_modules};

const KEYBOARD: &str = "AT Translated";

struct Reader<'a>(Process<'a>);

impl<'a> Reader<'a> {
    fn start(lab: &'a Lab, kind: &str, accepted_doubts: u32) -> Self {
        let probe = format!("lacuna-lab-probe input-reader {kind} {accepted_doubts}");
        let mut reader =
            Self(lab.spawn(&format!("chmod 666 /dev/input/*; exec {AS_TESTER} {probe}")));
        assert_eq!(reader.ask("want"), "ok");
        reader
    }

    fn on_terminal(lab: &'a Lab, device: &str, accepted_doubts: u32) -> Self {
        let mut reader = Self::start(lab, "terminal", accepted_doubts);
        assert_eq!(reader.ask(&format!("attach {}", node(lab, device))), "ok");
        reader
    }

    fn ask(&mut self, command: &str) -> String {
        self.0.send(&format!("{command}\n"));
        self.0.expect(".\n").trim().trim_end_matches('.').into()
    }

    /// It gets just these, in any number of reads.
    #[track_caller]
    fn gets(&mut self, expected: &str) {
        let mut got = String::new();
        for _ in 0..100 {
            got = format!("{got} {}", self.ask("read")).trim().into();
            if got.len() >= expected.len() {
                break;
            }
            std::thread::sleep(Duration::from_millis(200));
        }
        assert_eq!(got, expected);
    }

    fn kill(mut self, lab: &Lab) {
        lab.sh("pkill -KILL -u tester -n lacuna-lab-prob");
        self.0.wait();
    }
}

/// The host's terminal must get just what the case returns, and then a last word.
fn with_listener(lab: &Lab, case: impl FnOnce() -> &'static str) {
    with_module(lab, || {
        // The console switches only to a terminal that exists.
        let listener = lab.sh(&format!("chvt 2; chvt 1; {{ {LISTEN}; }} >/dev/null; echo $!"));
        let expected = case();
        usb::type_line(lab, "z");
        let typed = lab.sh(&format!("{}; kill {listener}", usb::typed_up_to("z")));
        assert_eq!(typed, format!("{expected}z"));
    });
}

fn until_terminal(lab: &Lab, number: u8) {
    lab.sh(&format!(
        "timeout 30 sh -c 'until grep -qx tty{number} /sys/class/tty/tty0/active; do sleep 0.1; done'"
    ));
}

fn sysrq_works(lab: &Lab) {
    lab.sh("echo 1 >/proc/sys/kernel/sysrq; dmesg -C");
    tap(lab, "alt+print+h");
    lab.sh("timeout 20 sh -c 'until dmesg | grep -q \"sysrq: HELP\"; do sleep 0.1; done'");
}

#[test]
fn a_terminals_reader_has_the_keys_only_while_its_file_and_its_terminal_are_its_own() {
    LAB.with(|lab| {
        with_listener(lab, || {
            let keyboard = node(lab, KEYBOARD);
            let rules =
                format!("chmod 666 {keyboard}; as-tester lacuna-lab-probe input-rules {keyboard}");
            assert_eq!(lab.sh(&rules), "input holds");

            let mut reader = Reader::on_terminal(lab, KEYBOARD, 0);
            let first_event = format!("head -c 24 {keyboard} | od -An -tu2 -j 18 -N 2");
            let mut bystander = lab.spawn(&format!(
                "exec 3<{keyboard}; echo open; {}",
                first_event.replace(&keyboard, "<&3")
            ));
            bystander.expect("open");
            ["a", "volumeup"].into_iter().for_each(|key| tap(lab, key));
            reader.gets("taken:0 30 115");
            bystander.expect("115");

            assert_eq!(reader.ask("revoke"), "ok");
            tap(lab, "b");
            reader.gets("gone:0");
            assert_eq!(reader.ask(&format!("attach {keyboard}")), "ok");
            sysrq_works(lab);
            // QEMU presses Alt anew for this key.
            reader.gets("taken:0 56 56 let-go:1 gone:0");
            reader.ask("want");
            lab.sh("chvt 2");
            reader.gets("taken:0 gone:0");
            lab.sh("chvt 1");

            // The key stays down past the reader's death, and the host never hears of it.
            reader.ask(&format!("attach {keyboard}"));
            set(lab, "c", true);
            reader.gets("taken:0 46");
            reader.kill(lab);
            set(lab, "c", true);
            tap(lab, "d");
            set(lab, "c", false);
            "bd"
        });
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_windows_reader_has_the_keys_only_between_two_chords_on_a_real_keyboard() {
    const VIRTUAL_CHORD: &str = r#"/emulated/busybox modprobe uinput; perl -e 'open my $f, "+<", "/dev/uinput" or die;
        ioctl $f, 0x40045564, 1; ioctl $f, 0x40045565, $_ for 1..60; syswrite $f, pack "a1116", "fake";
        ioctl $f, 0x5501, 0 or die; sleep 1;
        syswrite $f, pack "(x16 S S l)*", 1, @$_, 0, 0, 0 for [29, 1], [56, 1], [29, 0], [56, 0]; sleep 1'"#;
    const TAKEN: &str = "taken:0 taken:0 holding:0";
    LAB.with(|lab| {
        with_listener(lab, || {
            let mut reader = Reader::start(lab, "window", 0);
            tap(lab, "a");
            tap(lab, "ctrl+alt+shift");
            lab.sh(VIRTUAL_CHORD);
            let mut rival = Reader::start(lab, "window", 0);
            tap(lab, "ctrl+alt");
            tap(lab, "b");
            rival.ask("release");
            rival.gets("let-go:0");
            reader.gets("");

            tap(lab, "ctrl+alt");
            reader.gets(TAKEN);
            ["x", "ctrl+alt", "c"].into_iter().for_each(|keys| tap(lab, keys));
            reader.gets("45 29 56 let-go:3 gone:0 gone:0");

            reader.ask("want");
            tap(lab, "ctrl+alt");
            reader.gets(TAKEN);
            tap(lab, "ctrl+alt+f2");
            until_terminal(lab, 2);
            reader.gets("29 56 let-go:4 gone:0 gone:0");
            lab.sh("chvt 1");

            reader.ask("want");
            tap(lab, "ctrl+alt");
            reader.gets(TAKEN);
            lab.sh("chown root /dev/lacuna-input");
            reader.gets("let-go:4 gone:0 gone:0");
            assert!(reader.ask("want").contains("denied"));
            [rival, reader].into_iter().for_each(|it| it.kill(lab));
            "abc"
        });
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_reader_that_hangs_locks_nobody_out() {
    // VT_LOCKSWITCH and VT_UNLOCKSWITCH.
    let lock = |request| {
        format!(r#"perl -e 'open my $f, "<", "/dev/tty0"; ioctl $f, {request}, 0 or die'"#)
    };
    LAB.with(|lab| {
        with_listener(lab, || {
            let mut reader = Reader::on_terminal(lab, KEYBOARD, 0);
            set(lab, "ctrl+alt+f3", true);
            until_terminal(lab, 3);
            set(lab, "ctrl+alt+f3", false);
            reader.gets("taken:0 29 56 61 gone:0");

            lab.sh("chvt 1");
            reader.ask(&format!("attach {}", node(lab, KEYBOARD)));
            tap(lab, "x");
            lab.sh("sleep 12");
            tap(lab, "a");
            reader.gets("taken:0 45 let-go:2 gone:0");

            reader.ask("want");
            lab.sh(&lock("0x560b"));
            set(lab, "ctrl+alt+f3", true);
            assert_eq!(reader.0.wait(), 137);
            set(lab, "ctrl+alt+f3", false);
            lab.sh(&lock("0x560c"));
            "a"
        });
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_device_goes_to_the_host_while_something_else_copies_its_events() {
    with_modules(|lab| {
        with_module(lab, || {
            let mut reader = Reader::on_terminal(lab, KEYBOARD, 0);
            lab.sh("echo 1 >/sys/module/i8042/parameters/debug");
            reader.gets("taken:0 gone:0 refused:16");
            lab.sh("echo 0 >/sys/module/i8042/parameters/debug");
            reader.gets("taken:0");
            reader.kill(lab);

            let keyboard = Plugged::keyboard(lab);
            let mut strict = Reader::on_terminal(lab, "USB Keyboard", 0);
            strict.gets("refused:1");
            strict.kill(lab);
            let mut reader = Reader::on_terminal(lab, "USB Keyboard", 1);
            tap(lab, "a");
            reader.gets("taken:0 30");
            lab.sh("/emulated/busybox modprobe usbmon");
            for (file, doubt) in [("/dev/hidraw*", 4), ("/dev/usbmon0", 8)] {
                lab.sh(&format!("sleep 2 <$(ls {file})"));
                reader.gets(&format!("gone:0 refused:{doubt} taken:0"));
            }
            drop(keyboard);
            reader.gets("gone:0");
            reader.kill(lab);
        });
    });
}
