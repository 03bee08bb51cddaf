//! `systemd-oomd` kills the cgroup that is charged for the memory. The warden is in another, and wipes.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use lacuna_lab::Lab;
use lacuna_lab::experiment::{Residue, Trial, TrialEnding, finding, lacuna};
use lacuna_lab::residue::{Copies, marker, plant, search};

use crate::LAB;

fn cgroup_of(lab: &Lab, process: &str) -> String {
    lab.sh(&format!("echo /sys/fs/cgroup$(cut -d : -f 3 /proc/{process}/cgroup)"))
}

/// Starts a session with a desktop process, and kills the cgroup that `choose` picks, given the
/// monitor's. Returns the exit status, what is left of the guest, and what of the desktop process.
fn kill(lab: &Lab, seed: &str, choose: fn(&str) -> &str) -> (u8, Residue, Copies) {
    let trial = Trial::start(lab, &format!("as-tester \"{} --audio out\"", lacuna()), false);
    let [monitor, desktop] = ["monitor", "desktop"].map(|it| lab.sh(&format!("pidof lacuna-{it}")));
    let warden = lab.sh(&format!("cut -d ' ' -f 4 /proc/{monitor}/stat"));
    let cgroup = cgroup_of(lab, &monitor);
    assert_eq!(cgroup_of(lab, &desktop), cgroup);
    let charged: u64 = lab.sh(&format!("cat {cgroup}/memory.current")).parse().unwrap();
    assert!(charged > 192 << 20, "the guest's RAM is charged elsewhere");

    // The far end of its thread's stack, which no call reaches.
    let stack = lab.sh(&format!(
        "awk '/^[0-9a-f]+-/ {{ split($1, ends, \"-\"); is_private = /memfd:lacuna / }}
            is_private && /^Size: +4096 kB/ {{ print ends[1]; exit }}' /proc/{desktop}/smaps"
    ));
    plant(lab, &desktop, u64::from_str_radix(&stack, 16).unwrap(), &marker(seed));
    assert_eq!(search(lab, [&marker(seed)])[0].ram, 1);

    let (status, residue) = trial.end(TrialEnding::Run(&format!(
        "echo 1 >{}/cgroup.kill
        while [ -e /proc/{monitor} ] || [ -e /proc/{warden} ]; do sleep 0.1; done",
        choose(&cgroup)
    )));
    (status, residue, search(lab, [&marker(seed)])[0])
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_kill_of_the_memorys_cgroup_leaves_nothing_and_one_of_the_whole_scope_leaves_all() {
    LAB.with(|lab| {
        let (_, reason) = finding(lab, "as-tester", "memory");
        assert!(reason.contains("each has a cgroup of its own"), "{reason}");
        assert_eq!(kill(lab, "leaf", |cgroup| cgroup), (1, Residue::NONE, Copies::NONE));

        let (_, guest, desktop) = kill(lab, "scope", |cgroup| cgroup.rsplit_once('/').unwrap().0);
        assert!(guest.of_ram.ram > 0 && desktop.ram == 1, "{guest:?} {desktop:?}");
    });
}
