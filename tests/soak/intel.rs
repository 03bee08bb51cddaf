//! Sessions under `kvm_intel`. Bochs is slow, so all cases share one boot of the host and one of Linux as a guest.

use lacuna_lab::Host;
use lacuna_lab::experiment::FILL;
use lacuna_lab::intel::IntelHost;
use lacuna_lab::registers::{self, KILL_ALL, end_session, start_session};
use lacuna_lab::residue::{marker, marker_in_guest};
use lacuna_lab::saved::wake;
use lacuna_lab::system_registers::{self, KINDS};

const STOP: &str = "lacuna stop";
const KILL_WARDEN: &str = "kill -KILL $(lacuna list | awk 'NR == 2 { print $2 }')";
const KILL_MONITOR: &str = "kill -KILL $(pidof lacuna-monitor)";
const LOAD_MODULES: &str = "insmod /lacuna/lacuna_core.ko; insmod /lacuna/lacuna_swap.ko";

fn has_what_only_intel_has(host: &IntelHost) {
    let settings =
        "cd /sys/module/kvm_intel/parameters; cat ept unrestricted_guest enable_apicv pml";
    assert_eq!(host.sh(settings), "Y\nY\nY\nY");
    let flags = host.sh("grep flags /proc/cpuinfo");
    for flag in ["la57", "avx512f", "xsaves", "posted_intr", "tsc_scaling"] {
        assert!(flags.split_whitespace().any(|it| it == flag), "no {flag} in {flags}");
    }
}

fn save_linux(host: &IntelHost) {
    host.sh("lacuna checkpoint create linux --net none --memory 128 --cpus 2 --until ':~# ' \
        --kernel $STARTER/kernel --initrd $STARTER/initrd \
        --cmdline 'console=ttyS0 quiet cryptomgr.notests mitigations=off'");
}

/// Both vCPUs must run programs again, with their timers, their x2APICs and five-level paging.
fn restored_linux_works(host: &IntelHost) {
    let mut guest = wake(host.spawn("lacuna run --net none --from linux"));
    guest.ask("dmesg | grep -q 'x2apic enabled'");
    guest.ask("grep -qw la57 /proc/cpuinfo");
    guest.ask("taskset 1 sleep 0.1 && taskset 2 sleep 0.1");
    guest.power_off();
}

/// Counts what is left of the markers in a restored guest's RAM.
fn ram_left_after(host: &IntelHost, seed: &str, ending: &str) -> usize {
    let mut guest = wake(start_session(host, "lacuna run --net none --from linux"));
    guest.ask(&format!("{FILL}; (fill {} 512 >/tmp/marked)", marker_in_guest(seed)));
    let look = || host.search([&marker(seed)])[0].ram;
    assert!(look() > 100_000, "the markers were not planted");
    // The host soon reuses one freed page, so a search alone could miss KVM's own.
    let maps = host.sh("cat /proc/$(pidof lacuna-monitor)/maps");
    assert!(maps.contains("kvm-vcpu") && !maps.contains("/dev/zero"), "{maps}");
    end_session(host, guest, ending);
    look()
}

/// The kinds of marker that three sessions leave.
fn left_after(host: &IntelHost, seed: &str, ending: &str) -> Vec<&'static str> {
    let registers = registers::left_after(host, seed, ending);
    let mut left = system_registers::left_after(host, &format!("{seed}-system"), &KINDS, ending);
    left.extend((registers.general.ram > 0).then_some("general"));
    left.extend((registers.vector.ram > 0).then_some("vector"));
    match ram_left_after(host, seed, ending) {
        0 => {}
        // The vector registers of two vCPUs hold 256.
        1..=256 => left.push("ram, in registers"),
        _ => left.push("ram"),
    }
    eprintln!("{seed}: {left:?}");
    left
}

/// Returns what each ending leaves: a stop, and a kill of the warden, of the monitor and of both.
fn left_after_each_ending(host: &IntelHost, seed: &str) -> [Vec<&'static str>; 4] {
    [("stop", STOP), ("warden", KILL_WARDEN), ("monitor", KILL_MONITOR), ("all", KILL_ALL)]
        .map(|(name, ending)| left_after(host, &format!("{seed}-{name}"), ending))
}

fn sessions_work_and_leave_only_what_their_level_says(host: &IntelHost) {
    has_what_only_intel_has(host);
    host.sh("dmesg -c >/dev/null");
    save_linux(host);
    restored_linux_works(host);

    let [stop, warden, monitor, all] = left_after_each_ending(host, "stock");
    host.sh(LOAD_MODULES);
    assert_eq!(host.sh("dmesg -c | grep -e WARNING -e BUG || :"), "");
    let sealed = left_after_each_ending(host, "sealed");

    // The running session is the only sure control for the APIC's one page.
    let mut controls =
        KINDS.iter().filter(|it| **it != "apic_page").chain(&["general", "vector", "ram"]);
    assert!(controls.all(|kind| all.contains(kind)), "the control: {all:?}");
    assert_eq!([stop, warden], [[""; 0]; 2]);
    assert!(!monitor.contains(&"ram") && !monitor.contains(&"apic_page"), "{monitor:?}");
    assert_eq!(sealed, [[""; 0]; 4]);
    assert_eq!(host.sh("dmesg -r | grep '^<[0-4]>' | grep -v hrtimer || :"), "");
}

#[test]
fn sessions_boot_are_restored_and_are_erased() {
    sessions_work_and_leave_only_what_their_level_says(&IntelHost::boot("intel", None));
}

#[test]
fn the_same_holds_on_the_newest_backports_kernel() {
    let host = IntelHost::boot("intel-backports", Some(&crate::kernels::backports()));
    sessions_work_and_leave_only_what_their_level_says(&host);
}
