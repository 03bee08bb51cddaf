use crate::images::IDLE_GREETING;
use crate::{LAB, boot};

#[test]
fn the_starter_guest_finds_a_sound_machine_before_and_after_a_reboot() {
    LAB.with(|lab| {
        lab.sh("dmesg -C");
        let mut guest = boot(lab, "lacuna run --cpus 2 --net none --display none");
        for last in [false, true] {
            assert_eq!(guest.ask("nproc; taskset 2 grep -c processor /proc/cpuinfo"), "2\n2");
            assert_eq!(guest.ask("dmesg | grep -E 'unchecked MSR|ACPI.*(Error|Warning)|Firmware Bug|Call Trace' || :"), "");
            assert_eq!(guest.ask("head -c 1000 /dev/hwrng | wc -c"), "1000");
            // The entropy device's two, vsock's four and the balloon's four.
            assert_eq!(guest.ask("grep -c 'PCI-MSIX.*virtio' /proc/interrupts"), "10");
            let clock: i64 = guest.ask("cat /sys/class/rtc/rtc0/since_epoch").parse().unwrap();
            let host: i64 = lab.sh("date +%s").parse().unwrap();
            assert!((0..60).contains(&(host - clock)));
            guest.ask("echo +3 >/sys/class/rtc/rtc0/wakealarm; until grep -q ' 1 .*rtc0' /proc/interrupts; do sleep 1; done");
            guest.ask("[ ! -e /tmp/mark ] && touch /tmp/mark");
            if !last {
                guest.send("reboot\n");
                guest.enter_guest();
            }
        }
        let errors = guest.power_off().errors;
        assert_eq!(lab.sh("dmesg | grep -iE 'kvm|msr' || :"), "");
        assert_eq!(errors, "lacuna: not sealed: console exposed; memory scrubbed (see `lacuna doctor`).\n");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn ram_above_4_gib_holds_data() {
    LAB.with(|lab| {
        let mut guest = boot(lab, "lacuna run --net none --memory 2.25G");
        assert_eq!(guest.ask("grep '^1.*System RAM' /proc/iomem"), "100000000-10fffffff : System RAM");
        // Linux takes its highest zone first.
        let free = "awk '/zone +Normal/ { z = 1 } z && /pages free/ { print $3; exit }' /proc/zoneinfo";
        let before: u32 = guest.ask(free).parse().unwrap();
        let sums = guest.ask("dd if=/dev/urandom bs=1M count=32 2>/dev/null | tee /tmp/data | md5sum; md5sum </tmp/data");
        assert_eq!(sums.lines().next(), sums.lines().nth(1));
        assert!(before - guest.ask(free).parse::<u32>().unwrap() > 4096);
        guest.power_off();
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_sweep_of_msrs_reaches_the_hosts_log_under_qemu_and_not_under_lacuna() {
    LAB.with(|lab| {
        let log_after = |command| {
            lab.sh("dmesg -C");
            let mut guest = lab.spawn(&format!("{command} & echo $! >/tmp/sweeper; wait"));
            guest.expect(IDLE_GREETING);
            lab.sh("kill $(cat /tmp/sweeper)");
            guest.wait();
            lab.sh("dmesg | grep -iE 'kvm|msr|lacuna' || :")
        };
        // With this option KVM also prints each register that it does not know.
        for ignore_msrs in [1, 0] {
            lab.sh(&format!("echo {ignore_msrs} >/sys/module/kvm/parameters/ignore_msrs"));
            assert_eq!(log_after("lacuna run --net none /images/msrs.img --memory 32"), "");
        }
        let control = log_after(
            "qemu-system-x86_64 -enable-kvm -cpu host -nodefaults -display none -serial stdio \
             -snapshot -drive file=/images/msrs.img,format=raw",
        );
        assert!(control.contains("Unhandled WRMSR"), "{control}");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_piped_script_loses_no_byte_and_its_end_does_not_end_the_session() {
    LAB.with(|lab| {
        let output =
            lab.sh(r"printf '%s\n' 'sleep 1; echo $((6 * 7))=' exit | lacuna run --net none");
        assert!(output.contains("\n42=\n"), "{output}");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_guest_runs_with_closed_input_and_ctrl_c_reaches_its_programs() {
    LAB.with(|lab| {
        let output =
            lab.sh(r#"lacuna run --net none --cmdline 'run="grep SigIgn /proc/self/status"' <&-"#);
        let ignored = u64::from_str_radix(&output.split_once("SigIgn:\t").unwrap().1[..16], 16);
        assert_eq!(ignored.unwrap() & 1 << (libc::SIGINT - 1), 0);
    });
}

#[test]
fn a_kernel_that_only_resets_ends_the_session_with_a_message() {
    LAB.with(|lab| {
        // A real header, and an undefined instruction at the entry point.
        let run = lab.try_sh(
            r"cp $STARTER/vmlinuz /tmp/broken; setup=$(od -An -tu1 -j497 -N1 /tmp/broken)
            printf '\17\13' | dd of=/tmp/broken bs=1 seek=$(((setup + 2) * 512)) conv=notrunc status=none
            lacuna run --net none --memory 256 --kernel /tmp/broken",
        );
        assert!(run.status == 1 && run.errors.contains("keeps resetting"), "{run:#?}");
    });
}

#[test]
fn a_missing_and_a_denied_kvm_each_get_their_fix() {
    LAB.with(|lab| {
        let missing = lab.try_sh(
            "unshare -m sh -c 'mount -t tmpfs none /dev; mknod /dev/null c 1 3; lacuna run --net none'",
        );
        assert!(missing.status == 1 && missing.errors.contains("modprobe kvm_amd"), "{missing:#?}");
        let denied = lab.try_sh("setpriv --reuid 4242 --regid 4242 --clear-groups lacuna run --net none");
        assert!(denied.status == 1 && denied.errors.contains("adduser $USER kvm"), "{denied:#?}");
    });
}

#[test]
fn the_monitor_loads_no_library_of_graphics_or_sound() {
    let libraries = |program| {
        lacuna_lab::native_sh(
            lacuna_lab::release_folder(),
            &format!("readelf -d {program} | grep NEEDED"),
        )
    };
    assert!(libraries("lacuna-desktop").contains("libasound"));
    let is_basic = |line: &str| {
        ["[libc.so", "[libgcc_s.so", "[ld-linux", "[libusb-1.0.so"]
            .iter()
            .any(|name| line.contains(name))
    };
    assert!(libraries("lacuna-monitor").lines().all(is_basic));
}
