//! The start from a checkpoint, and a fork step by step, as in PPVM's Tables 1 and 2.

use lacuna_lab::experiment::UNTIL_ERASED;
use lacuna_lab::{Lab, Plan, Process, SharedLab, eventually};

use crate::session::qemu_with;
use crate::{compare, seconds, spread};

pub const LACUNA: &str = "env XDG_DATA_HOME=/var/tmp/data lacuna";
const SIZES_MIB: [u32; 2] = [192, 1920];

static LAB: SharedLab = SharedLab::new(Plan {
    memory_mib: 3072,
    with_lacuna_modules: true,
    ..Plan::named("bench-checkpoints")
});

fn qemu(mib: u32) -> String {
    format!("{} -append 'console=ttyS0 quiet'", qemu_with(mib)).replace("stdio", "mon:stdio")
}

fn until_it_answers(guest: &mut Process) {
    guest.send("echo '<'works\n");
    guest.expect("<works");
}

/// A guest that boots would lose what is typed before its prompt.
fn time_to_shell(lab: &Lab, command: &str, boots: bool) -> f64 {
    let mut guest = lab.spawn(command);
    let time = seconds(|| {
        if boots {
            guest.expect(":~# ");
        }
        until_it_answers(&mut guest);
    });
    guest.power_off();
    lab.sh(UNTIL_ERASED);
    time
}

pub fn restore() {
    LAB.with(|lab| {
        for mib in SIZES_MIB {
            lab.sh(&format!("{LACUNA} checkpoint create {mib} --net none --memory {mib} --cpus 1"));
            let mut guest = lab.spawn(&qemu(mib));
            guest.expect(":~# ");
            guest.send(&format!("\x01cmigrate -d file:/var/tmp/{mib}\n"));
            eventually("QEMU has saved it", || {
                guest.send("info migrate\n");
                guest.expect("tatus:");
                let status = guest.expect("\n");
                assert!(!status.contains("failed"), "{status}");
                status.trim() == "completed"
            });
            guest.send("quit\n");
            assert_eq!(guest.wait(), 0);
        }
        let from = |mib| format!("{LACUNA} run --net none --from {mib}");
        let ours = || SIZES_MIB.map(|mib| time_to_shell(lab, &from(mib), false));
        let cold = || {
            let boot = |mib| format!("lacuna run --net none --memory {mib} --cpus 1");
            SIZES_MIB.map(|mib| time_to_shell(lab, &boot(mib), true))
        };
        let restored = || {
            let incoming = |mib| format!("{} -incoming file:/var/tmp/{mib}", qemu(mib));
            SIZES_MIB.map(|mib| time_to_shell(lab, &incoming(mib), false))
        };
        let beside_another = || {
            SIZES_MIB.map(|mib| {
                let mut first = lab.spawn(&from(mib));
                until_it_answers(&mut first);
                let mut second = lab.spawn(&from(mib));
                let time = seconds(|| until_it_answers(&mut second));
                second.power_off();
                first.power_off();
                time
            })
        };
        let rows = |work: &str, ours: &dyn Fn() -> [f64; 2], peer: &dyn Fn() -> [f64; 2]| {
            let rows = SIZES_MIB.map(|mib| format!("{mib} MiB, {work}"));
            compare(3, rows.each_ref().map(String::as_str), "s", ours, peer);
        };
        rows("stock kernel, beside QEMU's restore", &ours, &restored);
        lab.sh("load-modules");
        rows("modules, beside QEMU's restore", &ours, &restored);
        rows("modules, beside a cold boot", &ours, &cold);
        rows("modules, a further session, beside a cold boot", &beside_another, &cold);
        lab.sh(&format!("{UNTIL_ERASED}; unload-modules"));
    });
}

/// The steps that `--times` names, and the whole from Enter to the child's output, in ms.
fn fork_once(primary: &mut Process) -> Vec<f64> {
    let mut steps = String::new();
    let whole = seconds(|| {
        primary.send("lacuna-agent private run echo '<'child\n");
        primary.expect("forked: ");
        steps = primary.expect("<child");
    });
    primary.expect("<end 0>");
    steps.split_whitespace().filter_map(|it| it.parse().ok()).chain([whole * 1e3]).collect()
}

pub fn fork() {
    println!("\n| vCPUs | MiB in use | stop | state | memory | whole | first: memory | whole |");
    LAB.with(|lab| {
        lab.sh("load-modules");
        for (cpus, mib) in [(2, 0), (4, 0), (6, 0), (8, 0), (2, 250), (2, 500), (2, 900)] {
            let mut primary = lab.spawn(&format!(
                "{LACUNA} primary --net none --times --memory 2G --cpus {cpus} 2>&1"
            ));
            primary.enter_guest();
            primary.ask(&format!("dd if=/dev/zero of=/tmp/load bs=1M count={mib}"));
            let forks: Vec<_> = (0..6).map(|_| fork_once(&mut primary)).collect();
            let later = (0..4).map(|step| spread(forks[1..].iter().map(|it| it[step]))[1]);
            let cells: Vec<_> =
                later.chain([forks[0][2], forks[0][3]]).map(|it| format!("{it:.0}")).collect();
            println!("| {cpus} | {mib} | {} |", cells.join(" | "));
            primary.power_off();
        }
        lab.sh(&format!("{UNTIL_ERASED}; unload-modules"));
    });
}
