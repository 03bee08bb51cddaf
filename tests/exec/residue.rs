//! What `lacuna exec` leaves: of its writes, of the host's files that it read, of the agent's streams, and
//! of an offer that is declined.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::path::Path;

use lacuna_lab::experiment::{FILL, finding, kill_cgroup};
use lacuna_lab::residue::{Copies, marker, marker_in_guest, search};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::{Lab, Process, keys};

use crate::terminal::QUESTION;
use crate::{EXEC, as_user, with_home};

const SEEDS: [&str; 3] = ["stock", "killed", "control"];
const KINDS: [&str; 6] = ["written", "name", "declined", "streamed", "read", "imported"];

pub fn make_files(folder: &Path) {
    for name in
        SEEDS.iter().flat_map(|seed| ["read", "imported"].map(|kind| format!("{kind}-{seed}")))
    {
        std::fs::write(folder.join(&name), marker(&name).repeat(20_001)).unwrap();
    }
}

fn left(lab: &Lab, seed: &str) -> [Copies; 6] {
    search(lab, KINDS.map(|kind| marker(&format!("{kind}-{seed}"))).each_ref().map(Vec::as_slice))
}

/// Makes the first three kinds, and reads the fifth.
fn work(seed: &str) -> String {
    let [written, name, declined, ..] =
        KINDS.map(|kind| marker_in_guest(&format!("{kind}-{seed}")));
    format!(
        "{FILL}; (mkdir .state; fill {written} 500 >.state/{name}; sync .state/{name}; cat /images/read-{seed} >/dev/null; fill {declined} 100 >offer)"
    )
}

fn stream(seed: &str) -> String {
    format!("{FILL}; fill {} 100", marker_in_guest(&format!("streamed-{seed}")))
}

/// Returns a session with all the markers in it.
fn start<'a>(lab: &'a Lab, seed: &str) -> Process<'a> {
    lab.sh("touch -a -d 2001-01-01 /images/*-* /images");
    let exec = format!(
        "exec script -qc \"{EXEC} --import /images/imported-{seed} -- env PS1=:~#\\\\\\\\040 bash --norc\" /dev/null"
    );
    let mut shell = lab.spawn(&format!("{}; {}", in_cgroup(seed, 500), as_user(&exec)));
    shell.enter_guest();
    shell.ask(&work(seed));
    lab.sh(&format!(
        "cat >/tmp/stream <<'END'\n{}\nEND\n{}",
        stream(seed),
        as_user("lacuna shell </tmp/stream >/dev/null")
    ));
    shell.send("/usr/local/bin/lacuna-agent offer offer\n");
    shell.expect(QUESTION);
    shell.send("n\r");
    shell.expect("<end 1>");
    let live = left(lab, seed);
    assert!(live.iter().all(|copies| copies.ram > 0), "the markers were not planted: {live:?}");
    shell
}

/// The host's own files lie on another disk than the one that is searched.
fn assert_nothing_is_left(lab: &Lab, seed: &str) {
    assert_eq!(left(lab, seed), [Copies::NONE; 6]);
    let times = format!(
        "stat -c %x /images /images/read-{seed} /images/imported-{seed} | cut -c1-4 | uniq"
    );
    assert_eq!(lab.sh(&times), "2001");
}

#[test]
fn on_a_stock_kernel_the_programs_end_leaves_no_marker_and_no_access_time() {
    with_home(|lab| {
        assert!(finding(lab, "as-tester", "files").1.contains("No access time changes"));
        let mut shell = start(lab, "stock");
        shell.send("exit 0\n");
        assert_eq!(shell.wait(), 0);
        assert_nothing_is_left(lab, "stock");
    });
}

#[test]
fn with_the_modules_a_kill_of_every_process_leaves_no_marker_and_no_key() {
    with_home(|lab| {
        lab.sh("load-modules");
        let older_keys = keys::all(lab);
        let mut shell = start(lab, "killed");
        let new_keys = &keys::all(lab) - &older_keys;
        lab.sh(&kill_cgroup("killed"));
        shell.wait();
        assert_nothing_is_left(lab, "killed");
        assert!(!new_keys.is_empty());
        keys::assert_gone(lab, new_keys);
        lab.sh("unload-modules");
    });
}

#[test]
fn the_control_the_same_work_on_the_host_leaves_each_kind() {
    with_home(|lab| {
        let script = format!(
            "{}; cp /images/imported-control .; ({}) | cat >/dev/null; rm -r -- offer imported-* .??*",
            work("control"),
            stream("control")
        );
        lab.sh(&format!(
            "touch -a -d 2001-01-01 /images/*-*; cat >/tmp/work <<'END'\n{script}\nEND\n{}",
            as_user("sh -e /tmp/work")
        ));
        let left = left(lab, "control");
        assert!(left.iter().all(|copies| copies.ram > 0) && left[0].disk > 0, "{left:?}");
        assert!(!lab.sh("stat -c %x /images/read-control").starts_with("2001"));
    });
}
