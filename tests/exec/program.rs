//! What the program sees, and what passes between it and the shell that started it.

use crate::{EXEC, HOME, as_user, enter, exec_with, with_home};

#[test]
fn it_is_the_same_user_among_the_same_files_but_for_the_hidden_ones_and_its_writes_vanish() {
    with_home(|lab| {
        let snapshot =
            format!("cd {HOME}; find . -printf '%p %s %T@ %m\\n' | sort; cat work/notes");
        lab.sh(&format!(
            "cd {HOME}; mkdir work keys; echo old >work/notes; echo key | tee keys/key secret >/dev/null; chown -R tester .
            mkfifo pipe; mknod -m 666 disk b 254 0; touch /run/host-only; mkdir proc; mount -t proc proc proc
            install -m 600 /etc/passwd roots; ln -s keys/key link"
        ));
        let script = format!(
            r#"cd work; umask 027; DISPLAY= ODD="a  b" exec {EXEC} --hide ../keys --hide ~/secret -- sh -s "\$(reboot); *" "" --x"#
        );
        let mut shell = enter(lab, &as_user(&script));
        assert_eq!(
            shell.ask("id; pwd; umask; hostname"),
            lab.sh(&format!("as-tester id; echo {HOME}/work; echo 0027; hostname"))
        );
        assert_eq!(
            shell.ask(r#"printf '<%s>' "$@" "$ODD" "${DISPLAY-unset}""#),
            "<$(reboot); *><><--x><a  b><unset>"
        );
        assert_eq!(
            shell.ask("echo $(ls ~ /run); cat ~/link ~/roots 2>&1 | grep -c cat:"),
            format!("/run: lacuna lock user {HOME}: Host link roots work\n2")
        );
        assert_eq!(
            shell.ask("cat /proc/1/comm; echo new >>notes; mv ~/work ~/moved; cat notes"),
            "lacuna-agent\nold\nnew"
        );
        assert!(lab.sh(&as_user("lacuna list")).ends_with(" sh"));
        assert_eq!(
            lab.sh(&as_user("lacuna shell -- sh -c \"echo \\$ODD; tail -n 1 ~/moved/notes\"")),
            "a b\nnew"
        );

        let mut stuck = lab.spawn(&as_user(
            r#"echo $$ >pid; exec lacuna shell -- sh -c "trap \"\" QUIT; echo stuck; sleep 999""#,
        ));
        stuck.expect("stuck");
        lab.sh(&format!("while kill -QUIT $(cat {HOME}/pid); do sleep 0.3; done"));
        assert_eq!(stuck.wait(), 128 + 9);

        lab.sh(&format!("umount {HOME}/proc"));
        let before = lab.sh(&snapshot);
        shell.send("exit 42\n");
        let finished = shell.finish();
        assert_eq!(
            (finished.status, &*finished.errors),
            (
                42,
                "lacuna: not sealed: console, files exposed; memory, disk scrubbed (see `lacuna doctor`).\n\
                lacuna: 4 changes were not saved, since there is neither a window nor a terminal to ask on; \
                with `exec` and `open`, --save PATH keeps the changes under PATH\n"
            )
        );
        assert!(lab.sh(&snapshot) == before && before.ends_with("\nold"));
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_pipeline_carries_any_bytes_and_a_closed_pipe_is_a_signal() {
    with_home(|lab| {
        let script = format!(
            r#"ln -s $HOME /tmp/home; export HOME=/tmp/home XDG_RUNTIME_DIR=
            {{ head -c 3000000 /dev/urandom; printf "\035\035"; }} >data
            {{ cat data | {EXEC} --hide-home --import data -- sh -c "cmp - ~/Imported/data >&2 && cat Imported/data && ls -A >&2 && exec yes" || echo $? >&2; }} |
                head -c 3000002 | cmp - data"#
        );
        let finished = lab.try_sh(&as_user(&script));
        lab.sh("rm /tmp/home");
        assert!(
            finished.status == 0 && finished.errors.ends_with("\nHost\nImported\n141\n"),
            "{finished:#?}"
        );
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn no_output_is_lost_without_a_word_and_a_read_error_is_not_the_end_of_input() {
    with_home(|lab| {
        let shell = enter(lab, &as_user(&format!("exec {EXEC} -- sh")));
        let late = r#"lacuna shell -- bash -c "exec > >(sleep 3; tee log); seq 1000; echo LAST""#;
        assert_eq!(lab.sh(&as_user(&format!("{late} | wc -l"))), "1001");
        lab.sh(&as_user(r#"lacuna shell -- sh -c "sleep 999 &" >/dev/null 2>&1 0>/dev/null"#));
        for (command, cause) in [
            ("echo hello >/dev/full", "cannot write standard output: No space left"),
            ("wc -c </", "cannot read standard input: Is a directory"),
        ] {
            let ended = lab.try_sh(&as_user(&format!("lacuna shell -- {command}")));
            assert!(ended.status == 1 && ended.errors.contains(cause), "{ended:?}");
            assert_eq!(ended.output, "");
        }
        lab.sh(&as_user("lacuna stop"));
        assert_eq!(shell.finish().status, 128 + 9);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn on_the_hosts_own_kernel_it_has_a_network_and_gets_signals() {
    with_home(|lab| {
        lab.sh("mount -t tmpfs boot /boot; cp $STARTER/vmlinuz /boot/vmlinuz-$(uname -r); mount --bind /images/lib/modules /lib/modules
            ip link set lo up; echo served >/tmp/page; busybox httpd -f -p 127.0.0.1:8080 -h /tmp >/dev/null 2>&1 & echo $! >/tmp/server");
        assert!(lab.sh("as-tester lacuna doctor --verbose").contains("/boot/vmlinuz-"));
        let exec = exec_with("--net nat --net-only --net-allow 127.0.0.1");
        let mut shell = enter(
            lab,
            &as_user(&format!("echo $$ >pid; XDG_CACHE_HOME=/none exec nohup {exec} -- sh 2>&1")),
        );
        assert_eq!(shell.ask("busybox wget -qO- http://10.213.77.1:8080/page"), "served");
        assert_eq!(shell.ask("for n in 1 3; do echo $n; echo $((n + 1)) >&2; done"), "1\n2\n3\n4");
        shell.send("trap 'echo got USR1' USR1; sleep 999 & echo waiting; wait; kill $! && echo unhurt; sleep 999\n");
        shell.expect("waiting");
        lab.sh(&format!("kill -HUP $(cat {HOME}/pid); kill -USR1 $(cat {HOME}/pid)"));
        shell.expect("got USR1\nunhurt");
        lab.sh(&format!("kill -TERM $(cat {HOME}/pid) $(cat /tmp/server)"));
        assert_eq!(shell.wait(), 128 + 15);
        lab.sh("umount /boot /lib/modules");
    });
}
