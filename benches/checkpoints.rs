//! The start from a checkpoint.

use lacuna_lab::experiment::UNTIL_ERASED;
use lacuna_lab::{Lab, Plan, Process, SharedLab, eventually};

use crate::measure::Aim::AtMost;
use crate::measure::{Row, compare, seconds, work};
use crate::session::qemu_with;

pub const LACUNA: &str = "env XDG_DATA_HOME=/var/tmp/data lacuna";
const SIZES_MIB: [u32; 2] = [192, 1920];
/// Has QEMU say when the guest runs again.
const EVENTS: &str = "-trace runstate_set 2>&1";

pub static LAB: SharedLab = SharedLab::new(Plan {
    memory_mib: 3072,
    with_lacuna_modules: true,
    ..Plan::named("bench-checkpoints")
});

fn qemu(mib: u32) -> String {
    format!("{} -append 'console=ttyS0 quiet cryptomgr.notests'", qemu_with(mib))
        .replace("stdio", "mon:stdio")
}

fn until_it_answers(guest: &mut Process) {
    guest.send("echo '<'works\n");
    guest.expect("<works");
}

/// What is typed before `sign` would be lost.
fn time_to_shell(lab: &Lab, command: &str, sign: &str) -> f64 {
    let mut guest = lab.spawn(command);
    let time = seconds(|| {
        guest.expect(sign);
        until_it_answers(&mut guest);
    });
    guest.power_off();
    lab.sh(UNTIL_ERASED);
    time
}

pub fn restore() -> Vec<Row> {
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
        let ours = || SIZES_MIB.map(|mib| time_to_shell(lab, &from(mib), ""));
        let cold = || {
            let boot = |mib| format!("lacuna run --net none --memory {mib} --cpus 1");
            SIZES_MIB.map(|mib| time_to_shell(lab, &boot(mib), ":~# "))
        };
        let restored = || {
            let incoming = |mib| format!("{} {EVENTS} -incoming file:/var/tmp/{mib}", qemu(mib));
            SIZES_MIB.map(|mib| time_to_shell(lab, &incoming(mib), "(running)"))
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
        let mut rows = Vec::new();
        let mut add =
            |name: &str, aim, ours: &dyn Fn() -> [f64; 2], peer: &dyn Fn() -> [f64; 2]| {
                let works =
                    SIZES_MIB.map(|mib| work(format!("{mib} MiB, {name}"), "s").aim(AtMost(aim)));
                rows.extend(compare(3, works, ours, peer));
            };
        add("stock kernel, beside QEMU's restore", 1.0, &ours, &restored);
        lab.sh("load-modules");
        add("modules, beside QEMU's restore", 1.0, &ours, &restored);
        // One boot is the peer of both.
        let works = ["modules", "modules, a further session"].map(|name| {
            SIZES_MIB
                .map(|mib| work(format!("{mib} MiB, {name}, beside a boot"), "s").aim(AtMost(0.05)))
        });
        let [[a, b], [c, d]] = works;
        let both = |[a, b]: [f64; 2], [c, d]: [f64; 2]| [a, b, c, d];
        let twice = |times| both(times, times);
        rows.extend(compare(3, [a, b, c, d], || both(ours(), beside_another()), || twice(cold())));
        lab.sh(&format!("{UNTIL_ERASED}; unload-modules"));
        rows
    })
}
