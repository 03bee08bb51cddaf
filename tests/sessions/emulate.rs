//! `--emulate`, as a user without hardware virtualization runs it.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use lacuna_images::recipe::STARTER;
use lacuna_lab::{native_sh, release_folder};

use crate::LAB;

/// It finds programs in `folder` first.
fn lacuna(folder: &Path, arguments: &[&str]) -> Child {
    let mut command = Command::new(release_folder().join("lacuna"));
    command.env("PATH", format!("{}:{}", folder.display(), std::env::var("PATH").unwrap()));
    command.args(arguments).current_dir(folder).env_remove("DISPLAY").env_remove("WAYLAND_DISPLAY");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// Two emulators at once would starve each other, so these take the lab's turn.
fn in_turn(case: impl Fn(&Path)) {
    LAB.with(|_| case(tempfile::tempdir().unwrap().path()));
}

#[test]
fn it_relays_the_console_keeps_the_image_and_says_that_nothing_is_private() {
    in_turn(|folder| {
        native_sh(folder, "echo original >'a, b.img'; touch -a -d 2001-01-01 'a, b.img'");
        let guest = STARTER.get().unwrap();
        let [kernel, initrd] =
            ["kernel", "initrd"].map(|name| format!("--{name}={}", guest.join(name).display()));
        let options = [
            "run",
            "a, b.img",
            "--emulate",
            "--net=none",
            "--memory=256",
            &kernel,
            &initrd,
            "--cmdline=console=ttyS0 quiet cryptomgr.notests",
        ];
        let mut session = lacuna(folder, &options);
        let script = "head -n 1 /dev/vda | tr a-z A-Z | dd of=/dev/vda conv=sync oflag=direct; head -n 1 /dev/vda; poweroff\n";
        session.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();

        let ended = session.wait_with_output().unwrap();
        let [output, errors] =
            [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(ended.status.success() && output.contains("ORIGINAL"), "{output}{errors}");
        assert!(
            errors.ends_with("--emulate gives no privacy: memory, disk, console exposed.\n"),
            "{errors}"
        );
        assert!(native_sh(folder, "stat -c %x 'a, b.img'").starts_with("2001"));
        assert_eq!(fs::read(folder.join("a, b.img")).unwrap(), b"original\n");
    });
}

/// Only the host's loopback is open, where the test has its server.
#[test]
fn its_guest_gets_the_real_hosts_network_and_files_from_a_sandboxed_monitor() {
    in_turn(|folder| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = server.local_addr().unwrap().port();
        std::thread::spawn(move || {
            server.accept().unwrap().0.write_all(&b"served\n".repeat(99_999))
        });
        fs::write(folder.join("file"), "shared\n").unwrap();
        let script = format!(
            "echo up; read x; nc 10.213.77.1 {port} </dev/null | cat - /share/file | uniq -c"
        );
        let command = format!("--cmdline=run=\"{script}\"");
        let options =
            ["run", "--emulate", "--net-only", "--net-allow=127.0.0.1", "--share=.", &command];
        let mut session = lacuna(folder, &options);
        session.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let confined = native_sh(
            "/proc".as_ref(),
            &format!(
                "for p in $(cat {}/task/*/children); do
                    ! grep -q monitor $p/comm || grep -l '^Seccomp:.2' $p/task/*/status | xargs sed -n 's/^Name:.//p'
                done",
                session.id()
            ),
        );
        for thread in ["agent-service", "console", "fs", "net-in", "net-out", "vsock"] {
            assert!(confined.lines().any(|name| name == thread), "{thread}: {confined}");
        }
        session.stdin.take().unwrap().write_all(b"\n").unwrap();
        let output = String::from_utf8(session.wait_with_output().unwrap().stdout).unwrap();
        assert!(output.contains("99999 served") && output.contains("1 shared"), "{output}");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_failure_inside_comes_back_and_an_emulator_that_aborts_gets_three_tries() {
    // Its mounts are read-only, so it counts the lines of its own log.
    const ABORTING_EMULATOR: &str = r#"#!/bin/sh
        if [ "$1" != --version ] && [ "$(wc -l </proc/$$/fd/2)" -lt "$(cat aborts)" ]; then
            echo 'it aborted' >&2; ulimit -c 0; kill -ABRT $$
        fi
        PATH=${PATH#*:} exec qemu-system-x86_64 "$@""#;
    in_turn(|folder| {
        fs::write(folder.join("notes"), "not a kernel").unwrap();
        fs::write(folder.join("script"), ABORTING_EMULATOR).unwrap();
        native_sh(folder, "install script qemu-system-x86_64");
        for (aborts, message) in [("2", "is not a Linux kernel"), ("3", "it aborted")] {
            fs::write(folder.join("aborts"), aborts).unwrap();
            let options = ["run", "--emulate", "--net=none", "--memory=64", "--kernel=notes"];
            let ended = lacuna(folder, &options).wait_with_output().unwrap();
            let errors = String::from_utf8(ended.stderr).unwrap();
            assert!(ended.status.code() == Some(1) && errors.contains(message), "{errors}");
        }
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_escape_ends_it_and_its_emulator() {
    in_turn(|folder| {
        let mut session = lacuna(folder, &["run", "--emulate", "--net=none"]);
        session.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        let emulator = native_sh(folder, &format!("cat /proc/{}/task/*/children", session.id()));
        session.stdin.as_mut().unwrap().write_all(b"\x1d\x1d").unwrap();
        assert!(session.wait().unwrap().success());
        native_sh(
            folder,
            &format!(
                "timeout 60 sh -c 'while grep -qs VmRSS /proc/{}/status; do sleep 0.1; done'",
                emulator.trim()
            ),
        );
    });
}

/// Runs a script that has `lacuna` and a store of its own.
fn script(folder: &Path, launcher: &str, text: &str) -> lacuna_lab::Process<'static> {
    let setting = format!("export XDG_DATA_HOME=$PWD PATH='{}':$PATH", release_folder().display());
    fs::write(folder.join("script"), format!("exec 2>&1; {setting}\n{text}")).unwrap();
    let mut shell = lacuna_lab::apart(folder, "sh");
    lacuna_lab::native_spawn(shell.args(["-c", &format!("exec {launcher} sh -e script")]))
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_draft_never_has_a_name_and_a_damaged_checkpoint_gives_exec_a_note_and_a_boot() {
    in_turn(|folder| {
        let text = r#"options='--emulate --net none --memory 200 --display none'
            lacuna checkpoint create programs --exec $options &
            named=$(until [ -e lacuna/checkpoints/programs.checkpoint ] || ! kill -0 $!; do
                ls -A lacuna/checkpoints | grep -v programs || :; sleep 0.05; done 2>/dev/null)
            wait $!; echo "drafts <$named>"
            ask() { echo "restored $(lacuna exec $options -- grep -c awaits_checkpoint /proc/cmdline </dev/null)"; }
            ask
            printf damage | dd of=lacuna/checkpoints/programs.checkpoint bs=1 seek=99999 conv=notrunc
            ask
            lacuna checkpoint list"#;
        let mut run = script(folder, "", text);
        for words in [
            "is saved",
            "drafts <>",
            "restored 1",
            "does not use the checkpoint programs: its file is damaged",
            "restored 0",
            "unusable: its file is damaged",
        ] {
            run.expect(words);
        }
        assert_eq!(run.wait(), 0);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_full_real_disk_stops_the_emulated_host_until_there_is_space() {
    in_turn(|folder| {
        let text = "mkdir small; mount -t tmpfs -o size=32M small small; head -c 26M /dev/zero >small/filler
            { until [ -e freed ]; do sleep 0.2; done; rm small/filler; } >/dev/null 2>&1 &
            exec lacuna run --emulate --net none --disk-size 64 --scratch small";
        let mut guest = script(folder, "unshare -rm", text);
        guest.enter_guest();
        guest.send("yes | dd of=/dev/vda bs=1M count=12 iflag=fullblock\n");
        guest.expect("loses nothing; free some space in small");
        fs::write(folder.join("freed"), "").unwrap();
        guest.expect("<end 0>");
        assert_eq!(guest.ask("dd if=/dev/vda bs=1M count=12 iflag=direct 2>/dev/null | uniq"), "y");
        guest.power_off();
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_checkpoint_that_does_not_fit_names_the_full_disk_and_leaves_no_file() {
    in_turn(|folder| {
        let text = "mkdir lacuna; mount -t tmpfs -o size=4M small lacuna
            ! lacuna checkpoint create large --emulate --net none --display none --trace
            echo \"files <$(find lacuna -type f)>\"";
        let mut run = script(folder, "unshare -rm", text);
        for words in ["rng: status is 0x0f", "No space left on device", "files <>"] {
            run.expect(words);
        }
        assert_eq!(run.wait(), 0);
    });
}
