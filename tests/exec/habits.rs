//! What a developer does without thinking, and how they try a stranger's code.

use lacuna_lab::Lab;

use crate::{EXEC, HOME, as_user, exec_with, with_home};

fn put(lab: &Lab, name: &str, text: &str) {
    lab.sh(&as_user(&format!("mkdir -p $(dirname {name}); touch {name}")));
    lab.sh(&format!("cat >{HOME}/{name} <<'END'\n{text}\nEND"));
}

/// Runs `outside` on the host, which has the guest run `inside`. Returns the output.
fn run(lab: &Lab, outside: &str, inside: &str) -> String {
    put(lab, "outside", outside);
    put(lab, "inside", inside);
    lab.sh(&as_user("bash -e outside"))
}

#[test]
fn descriptors_limits_attributes_holes_hard_links_and_the_fatal_signal_pass() {
    with_home(|lab| {
        let outside = format!(
            r#"echo file >file; setfattr -n user.tag -v red file; truncate -s 200M sparse holes
            echo old >one; ln one other
            printf '#!/bin/sh\necho tool\n' >tool; chmod +x tool; echo hidden >hidden
            ulimit -S -n 999 -s 9000; echo untouched | {{
                perl -e 'system @ARGV; print "signal ", $? & 127, "\n"' {EXEC} --import tool --hide hidden -- \
                    bash -e inside <(echo a) <(seq 5000) 3<file 4>log 5<hidden 6<&0 </dev/null
                cat
            }}
            cat log"#
        );
        let inside = r#"cat $1; wc -l <$2; cat <&3; cat <&5; ~/Imported/tool; echo $LACUNA_SESSION
            getfattr --only-values -n user.tag file; echo
            chmod 600 sparse; mv holes moved; [ $(du -ck sparse moved | tail -n 1 | cut -f 1) -lt 100 ]; rm sparse moved
            echo new >one; cat other; rm one; stat -c %h other; echo old >other; ln other one
            echo $(ulimit -n) $(ulimit -s) ${LACUNA_LIMITS-} $(stat -c %d . file one | uniq | wc -l)
            : <>/dev/fuse; ping -c 1 127.0.0.1 >&2
            dbus-send --session --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.GetId >&2
            echo logged >&4; kill -INT $$"#;
        assert_eq!(
            run(lab, &outside, inside),
            "a\n5000\nfile\nhidden\ntool\n1\nred\nnew\n1\n999 9000 1\nsignal 2\nuntouched\nlogged"
        );
    });
}

#[test]
fn an_untrusted_installer_sees_only_its_own_can_be_suspended_and_has_its_traces_listed() {
    with_home(|lab| {
        put(
            lab,
            "project/install.sh",
            r#"echo saw $(ls -A ~ /tmp /sys/class/net) $(cat "$1" test 2>/dev/null) ${API_KEY-none} $CC .
            read -r line; echo "$line" >built
            mkdir -p ~/.config/autostart; echo evil | tee ~/.bashrc >~/.config/autostart/evil.desktop"#,
        );
        let mut terminal = lab.spawn(&as_user(
            r#"echo mine >.bashrc; echo key >key; echo data >data; touch /tmp/mine; cd project; ln -s ../key test
            API_KEY=secret CC=cc PS1=host: TERM=vt100 exec script -qc "bash --norc" /dev/null"#,
        ));
        terminal.expect("host:");
        terminal.send(&format!(
            "{} -- sh install.sh ../data test\r",
            exec_with("--untrusted --env CC")
        ));
        terminal.expect(&format!(
            "saw /sys/class/net: lo /tmp: .X11-unix {HOME}: Host data project data none cc ."
        ));
        terminal.send("\x1a");
        terminal.expect("Stopped");
        terminal.expect("host:");
        terminal.send("echo $((6 * 7)); fg; echo status $?\r");
        terminal.expect("42");
        terminal.expect("../data test");
        terminal.send("typed\r");
        let list = terminal.expect("elsewhere] ");
        assert!(list.contains(".bashrc") && list.contains("evil.desktop"), "{list}");
        terminal.send("y\r");
        assert!(terminal.expect("elsewhere] ").contains("saved 1 change"));
        terminal.send("n\r");
        terminal.expect("status 0");
        terminal.send("exit\r");
        assert_eq!(terminal.wait(), 0);
        assert_eq!(
            lab.sh(&format!("rm /tmp/mine; cd {HOME}; cat .bashrc project/built; ls -A")),
            "mine\ntyped\n.bash_history\n.bashrc\ndata\nkey\nproject"
        );
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_prompt_and_the_title_show_the_session_and_ctrl_c_and_bg_work_as_on_the_host() {
    with_home(|lab| {
        let mut terminal =
            lab.spawn(&as_user(r#"PS1=host: TERM=xterm exec script -qc "bash --norc" /dev/null"#));
        terminal.expect("host:");
        terminal.send(&format!("{EXEC} -- bash --norc\r"));
        terminal.expect("\x1b]0;Lacuna: private session\x07");
        terminal.expect("(lacuna) ");
        terminal.send("exit\r");
        terminal.expect("\x1b[23;0t");
        terminal.expect("host:");

        let program = |seconds: u32| {
            format!("{EXEC} -- sh -c 'echo $((6 * 7)); sleep {seconds}; echo $((7 * 8))'")
        };
        terminal.send(&format!("for round in 1 2; do {}; echo went-$round; done\r", program(9999)));
        terminal.expect("42\r");
        terminal.send("\x03");
        let rest = terminal.expect("host:");
        assert!(!rest.contains("went-1"), "{rest}");

        terminal.send(&format!("{}\r", program(10)));
        terminal.expect("42\r");
        terminal.send("\x1a");
        terminal.expect("Stopped");
        terminal.send("bg; wait $!; echo status $?\r");
        terminal.expect("56\r");
        terminal.expect("status 0");
        terminal.send("exit\r");
        assert_eq!(terminal.wait(), 0);
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_hidden_current_folder_is_named_and_can_be_shown_and_saved_to() {
    with_home(|lab| {
        let untrusted = exec_with("--untrusted --net nat --net-only --net-allow 127.0.0.1");
        let outside = format!(
            r#"mkdir project; touch key project/source; export API_KEY=secret
            {untrusted} -- sh -c 'echo $(ls . /sys/class/net)' 2>errors; grep -o 'does not show this folder' errors
            cd project; {EXEC} --hide-home -- ls 2>../errors; grep -o 'the current folder is hidden' ../errors
            {EXEC} --hide-home --show . --clear-env --save . -- sh -c 'echo $(ls ..) ${{API_KEY-none}} >built'; cat built"#
        );
        assert_eq!(
            run(lab, &outside, ""),
            ".: Host /sys/class/net: eth0 lo\ndoes not show this folder\nthe current folder is hidden\nHost project none"
        );
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn root_installs_a_package_and_the_host_stays_as_it_was() {
    with_home(|lab| {
        let outside = format!(
            r#"mkdir -p p/DEBIAN p/usr/bin; printf '#!/bin/sh\necho installed\n' >p/usr/bin/stranger; chmod +x p/usr/bin/*
            printf '%s\n' 'Package: stranger' 'Version: 1' 'Architecture: all' 'Maintainer: none' 'Description: none' >p/DEBIAN/control
            dpkg-deb -Znone --root-owner-group -b p p.deb >&2
            {EXEC} --root -- sh -e inside; ! command -v stranger"#
        );
        let inside = "sudo -E dpkg -i p.deb >&2; stranger; wc -c </etc/shadow; useradd one; sudo -u one id -un";
        assert_eq!(run(lab, &outside, inside), "installed\n0\none");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn fuse_git_and_sqlite_work_and_sudo_names_the_option() {
    with_home(|lab| {
        let outside = format!(
            r#"git config --global user.name me; git config --global user.email me@example.org
            git init -q -b main repository; cd repository
            for name in a b c; do echo $name >$name; git add .; git commit -qm $name; done; cd
            sqlite3 db 'pragma journal_mode=wal; create table t(x); insert into t values(1)' >&2
            mkdir packed mounted; echo squashed >packed/file; mksquashfs packed image -quiet -no-progress
            {EXEC} -- sh -e inside; sqlite3 db 'select sum(x) from t'; ls repository"#
        );
        let inside = "squashfuse image mounted; cat mounted/file; fusermount3 -u mounted
            git -C repository rebase -q --onto HEAD~2 HEAD~1; echo $(ls repository)
            sqlite3 db 'insert into t values(2); select sum(x) from t'
            sudo true 2>&1 | grep -o -e --root";
        assert_eq!(run(lab, &outside, inside), "squashed\na c\n3\n--root\n1\na\nb\nc");
    });
}
