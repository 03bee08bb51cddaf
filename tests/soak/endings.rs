//! Every way to end a session, on a stock kernel and with the modules.

use lacuna_lab::experiment::{
    MONITOR, POWER_OFF, Residue, Trial, TrialEnding, UNTIL_ERASED, WARDEN, as_user, lacuna,
    make_image,
};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::{Plan, SharedLab};

const HOST: Plan = Plan { systemd: true, make_images: make_image, ..Plan::named("endings") };

fn each_leaves_nothing(plan: Plan) {
    // The panic hook aborts, as a test of `lacuna-erase` shows, and the product has no way to ask for
    // a panic. So this sends the abort's signal, to a host that would keep a core dump.
    let panic = format!(
        "echo '|/bin/dd of=/var/tmp/core' >/proc/sys/kernel/core_pattern; kill -ABRT {MONITOR}"
    );
    let term = format!("kill -TERM {WARDEN} {MONITOR}");
    let hang_up = format!("kill -HUP {WARDEN}");
    let kill_monitor = format!("kill -KILL {MONITOR}");
    let kill_job = format!("kill -KILL -$(cut -d ' ' -f 5 /proc/{WARDEN}/stat); {UNTIL_ERASED}");
    let endings = [
        (POWER_OFF, 0),
        (TrialEnding::Type("\x1d\x1d"), 0),
        (TrialEnding::Run("as-tester lacuna stop"), 0),
        (TrialEnding::Run(&term), 143),
        (TrialEnding::Run(&hang_up), 129),
        (TrialEnding::Run(&panic), 1),
        (TrialEnding::Run(&kill_job), 137),
        (TrialEnding::Run(&kill_monitor), 1),
    ];
    let (lab, command) = (
        SharedLab::new(plan),
        format!("as-tester \"{}\"", lacuna().replace("--cpus 1", "--cpus 2")),
    );
    for (index, (ending, status)) in endings.into_iter().enumerate() {
        lab.with(|lab| {
            if plan.with_lacuna_modules {
                lab.sh("[ -e /dev/lacuna ] || load-modules");
            }
            let outcome = Trial::start(lab, &command, index % 2 == 0).end_and_lose_key(ending);
            assert_eq!(outcome, (status, Residue::NONE), "ending {index}");
        });
    }
}

#[test]
fn on_a_stock_kernel_each_leaves_nothing() {
    each_leaves_nothing(HOST);
}

#[test]
fn with_the_modules_each_leaves_nothing() {
    each_leaves_nothing(Plan { with_lacuna_modules: true, ..HOST });
}

#[test]
fn with_the_modules_the_oom_killer_leaves_nothing() {
    SharedLab::new(Plan { with_lacuna_modules: true, systemd: false, ..HOST }).with(|lab| {
        lab.sh("load-modules");
        let trial = Trial::start(lab, &format!("{}; {}", in_cgroup("oom", 400), as_user()), true);
        let starve = format!(
            "cd /sys/fs/cgroup/oom; echo 1 >memory.oom.group; echo 0 >memory.swap.max
            echo 4M >memory.max; grep -q '^oom_group_kill [1-9]' memory.events; {UNTIL_ERASED}"
        );
        assert_eq!(trial.end_and_lose_key(TrialEnding::Run(&starve)), (137, Residue::NONE));
    });
}
