//! Sessions under `kvm_intel`. Bochs is slow, so all cases share one boot of the host and one of Linux as a guest.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use lacuna_lab::Host;
use lacuna_lab::experiment::FILL;
use lacuna_lab::intel::IntelHost;
use lacuna_lab::registers::{self, KILL_ALL, end_session, start_session};
use lacuna_lab::residue::{marker, marker_in_guest};
use lacuna_lab::saved::wake;
use lacuna_lab::system_registers::{self, KINDS};
use xxhash_rust::xxh64::xxh64;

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

/// Prints `@`, and then for each byte that comes, how many times the host's rate of 200 MHz its TSC runs at.
const TSC_METER: &str = r"
    mov dx, 0x3f9; mov al, 1; out dx, al; mov dx, 0x3fc; mov al, 9; out dx, al
    mov eax, '@'
1:  mov dx, 0x3f8; out dx, al
    mov dx, 0x3fd; 2: in al, dx; test al, 1; jz 2b
    mov dx, 0x3f8; in al, dx
    rdtsc; mov esi, eax
    # A quarter of a second, by ACPI's timer.
    mov dx, 0xb008; in eax, dx; mov ebx, eax
3:  in eax, dx; sub eax, ebx; and eax, 0xffffff; cmp eax, 894886; jb 3b
    rdtsc; sub eax, esi; add eax, 25000000
    xor edx, edx; mov ecx, 50000000; div ecx; add eax, '0'; jmp 1b
";

/// Makes a checkpoint look as if it came from a processor of three times the rate.
fn the_tsc_is_scaled_to_a_checkpoints_rate(host: &IntelHost) {
    const FILE: &str = "~/.local/share/lacuna/checkpoints/meter.checkpoint";
    registers::assemble(host, "meter", TSC_METER, &[]);
    host.sh("lacuna checkpoint create meter --net none --kernel $STATE/meter --memory 32 --cpus 1 --until @");
    let rate = || {
        let mut guest = start_session(host, "lacuna run --net none --from meter");
        guest.send("\n");
        let digit = guest.0.take("a digit", |output| (!output.is_empty()).then_some(1)).unwrap()[0];
        end_session(host, guest, STOP);
        char::from(digit)
    };
    assert_eq!(rate(), '1');

    let words = host.sh(&format!("od -An -v -tu1 -w4096 {FILE} | tr -s ' '"));
    let mut file: Vec<u8> = words.split_whitespace().map(|it| it.parse().unwrap()).collect();
    let end = file.len() - 16;
    let manifest = end - usize::from_le_bytes(*file[end..].first_chunk().unwrap());
    let field = [&b"tsc_khz\x1a"[..], &200_000_u32.to_be_bytes()].concat();
    let place = file.windows(field.len()).position(|it| it == field).unwrap();
    file[place + field.len() - 4..][..4].copy_from_slice(&600_000_u32.to_be_bytes());
    let sum = xxh64(&file[manifest..end], 0);
    file[end + 8..].copy_from_slice(&sum.to_le_bytes());
    host.put("changed", &file);
    host.sh(&format!("cat $STATE/changed >{FILE}"));
    assert_eq!(rate(), '3');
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
    the_tsc_is_scaled_to_a_checkpoints_rate(host);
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
