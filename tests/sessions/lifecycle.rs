use lacuna_lab::{Lab, Process};
use serde_json::Value;

use crate::LAB;
use crate::images::IDLE_GREETING;

const IDLE: &str = "lacuna run --net none /images/idle.img --memory 64 --cpus 2";
const WARDEN: &str = "$(lacuna list | awk 'NR == 2 { print $2 }')";
const MONITOR: &str = "$(pidof lacuna-monitor)";

fn start<'a>(lab: &'a Lab, command: &str) -> Process<'a> {
    let mut session = lab.spawn(command);
    session.expect(IDLE_GREETING);
    session
}

#[expect(clippy::unwrap_used, reason = "a test helper")]
fn listed(lab: &Lab) -> Vec<Value> {
    serde_json::from_str(&lab.sh("lacuna list --json")).unwrap()
}

#[test]
#[ignore = "`make soak` runs it"]
fn list_shows_a_users_sessions_and_stop_ends_the_one_named() {
    LAB.with(|lab| {
        let sessions = [start(lab, IDLE), start(lab, IDLE)];
        let both = listed(lab);
        assert_eq!(both.len(), 2);
        assert_eq!(
            (&both[0]["image"], &both[0]["memory_mib"]),
            (&"/images/idle.img".into(), &64.into())
        );
        assert_eq!(both[0]["level"], "not_sealed");
        assert!(lab.sh("lacuna list").ends_with(" not sealed   /images/idle.img"));
        assert_eq!(lab.sh("as-tester lacuna list --json"), "[]");
        assert!(lab.try_sh("lacuna stop").errors.contains("2 sessions are running"));

        lab.sh(&format!("lacuna stop {}", both[0]["id"]));
        assert_eq!(
            listed(lab).iter().map(|session| &session["id"]).collect::<Vec<_>>(),
            [&both[1]["id"]]
        );
        lab.sh("lacuna stop --all");
        assert_eq!(
            lab.sh("grep lacuna /proc/net/unix || pidof lacuna-monitor || echo nothing"),
            "nothing"
        );
        assert_eq!(sessions.map(|session| session.finish().status), [0, 0]);
    });
}

#[test]
fn a_session_creates_no_file() {
    LAB.with(|lab| {
        let session = start(lab, &format!("as-tester {IDLE}"));
        assert_eq!(
            lab.sh("find /tmp /var/tmp /dev/shm /lab/home -maxdepth 1 -mindepth 1 -user tester"),
            ""
        );
        lab.sh("as-tester lacuna stop");
        assert_eq!(session.finish().status, 0);
    });
}

#[test]
fn every_ending_has_its_status_and_restores_the_terminal() {
    let kill = |signal, process| format!("kill -{signal} {process}");
    let endings = [
        (String::new(), 0),
        ("lacuna stop".into(), 0),
        (kill("TERM", WARDEN), 143),
        (kill("HUP", WARDEN), 129),
        (kill("TERM", MONITOR), 143),
        (kill("KILL", WARDEN), 137),
        (kill("KILL", MONITOR), 1),
        (kill("ABRT", MONITOR), 1),
        (format!("{}; lacuna stop", kill("STOP", MONITOR)), 0),
    ];
    LAB.with(|lab| {
        lab.sh(&format!(
            "cat >/tmp/in-terminal <<'END'
            tty >/tmp/tty; before=$(stty -g); {IDLE}; status=$?
            while pidof lacuna-monitor >/dev/null; do sleep 0.1; done
            [ \"$(stty -g)\" = \"$before\" ] && echo \"<restored $status>\"\nEND"
        ));
        for (ending, status) in &endings {
            let session = start(lab, "script -qc 'sh /tmp/in-terminal' /dev/null");
            assert!(lab.sh("stty -aF $(cat /tmp/tty)").contains("-icanon"));
            if ending.is_empty() {
                session.send("\x1d\x1d");
            } else {
                lab.sh(ending);
            }
            let output = session.finish().output;
            assert!(output.contains(&format!("<restored {status}>")), "{ending}: {output:?}");
        }
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_stalled_reader_does_not_keep_a_session_alive_and_a_closed_one_ends_it() {
    LAB.with(|lab| {
        let chatter = "(lacuna run --net none /images/chatter.img --memory 64 && echo '<0>' >&2 || echo \"<$?>\" >&2)";
        let stalled = lab.spawn(&format!("{chatter} | while [ ! -e /tmp/stopped ]; do sleep 0.2; done"));
        lab.sh(&format!("until grep -qs pipe_write /proc/{MONITOR}/task/*/wchan; do sleep 0.2; done"));
        let stop = format!("monitor={MONITOR}; kill -TERM $monitor; while [ -e /proc/$monitor ]; do sleep 0.1; done");
        lab.sh(&format!("{stop}; touch /tmp/stopped"));
        assert!(stalled.finish().errors.ends_with("<143>\n"));
        assert!(lab.try_sh(&format!("{chatter} | head -c 1000")).errors.ends_with("<141>\n"));
    });
}

#[test]
fn the_monitor_is_confined_and_its_memory_is_private() {
    LAB.with(|lab| {
        let session = start(lab, &format!("as-tester {IDLE} 7</etc/passwd"));
        let ask = |script: &str| lab.sh(&format!("cd /proc/{MONITOR}; {script}"));
        assert_eq!(ask("cat task/*/comm | grep -v ^kvm- | xargs"), "lacuna-monitor supervisor agent-service rtc rng disk vsock disk balloon tpm hpet vcpu0 vcpu1");
        assert_eq!(ask("grep -hE '^(Seccomp|NoNewPrivs|THP_enabled):' task/*/status | sort -u | xargs"), "NoNewPrivs: 1 Seccomp: 2 THP_enabled: 0");
        // The kernel gives these files to root when a process cannot dump core.
        assert_eq!(ask("stat -c %U mem; awk '/^Uid/ { print $2 }' status"), "root\n4242");
        assert_eq!(ask("readlink fd/* | grep -c passwd || :"), "0");
        ask("grep -q secretmem maps; ! grep -q disk /sys/power/state");
        // The stack pointer of each waiting thread but the first lies in private memory.
        let stacks = ask(
            "for task in $(grep -LE '^(kvm|lacuna)-' task/*/comm | cut -d / -f 2); do
                sp=$(awk '{ print $(NF - 1) }' task/$task/syscall)
                while IFS='- ' read -r start end _ _ _ _ name _; do
                    case $start in ffff*) continue ;; esac
                    [ $((0x$start <= sp && sp < 0x$end)) = 0 ] || grep \"^$start\" maps | grep -o memfd:lacuna
                done <maps
            done | uniq -c | xargs",
        );
        assert_eq!(stacks, "12 memfd:lacuna");
        let pins = |process: &str| lab.sh(&format!("readlink /proc/{process}/fd/* | grep -c '^/dmabuf'"));
        assert_eq!(pins(MONITOR), pins(&ask("awk '/^PPid/ { print $2 }' status")));
        lab.sh("as-tester lacuna stop; grep -q disk /sys/power/state");
        assert_eq!(session.finish().status, 0);
    });
}
