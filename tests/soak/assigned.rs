//! Assigned devices: a virtual function on the wire, each kind of interrupt and of BAR, and the watchdog.

use lacuna_lab::experiment::kill_cgroup;
use lacuna_lab::planted::Planted;
use lacuna_lab::residue::Copies;
use lacuna_lab::usb::{self, CONTROLLER, LISTEN, Plugged, type_line, typed_up_to, until_it_has};
use lacuna_lab::vfio::{self, with_prepared};
use lacuna_lab::world::{self, SERVERS};
use lacuna_lab::{Lab, Plan, Process, SharedLab, machine_control};
use serde_json::json;

/// Beside the usual controller: one with MSI alone and no reset, and two in one IOMMU group, of which
/// the second has ports for its BAR.
static LAB: SharedLab = SharedLab::new(Plan {
    modules: "xhci-pci ehci-pci usbhid hid-generic usb-storage sd_mod evdev vfio-pci vfio_iommu_type1",
    equip: |qemu, state| {
        usb::add(qemu, state);
        qemu.args(["-device", "nec-usb-xhci,id=plain,addr=18,msix=off,msi=on"]);
        qemu.args([
            "-device",
            "usb-ehci,addr=19.0,multifunction=on",
            "-device",
            "piix3-usb-uhci,id=old,addr=19.1",
        ]);
    },
    make_images: |folder| {
        let debian = lacuna_images::recipe::DEBIAN
            .get()
            .map(|it| std::os::unix::fs::symlink(it, folder.join("debian")));
        assert!(matches!(debian, Ok(Ok(()))));
        lacuna_lab::native_sh(
            folder,
            r#"DEBIAN=$PWD/debian; . "$TESTS/../guest-image/common.sh"
            make_root root uhci-hcd usbhid hid-generic; mkdir root/etc root/root root/tmp
            echo root:x:0:0:root:/root:/bin/sh >root/etc/passwd
            install "$TESTS/../guest-image/minimal/init" root/; pack_initrd root; rm debian"#,
        );
    },
    name: "assigned",
    ..usb::HOST
});

fn delivers_keys(lab: &Lab, guest: &mut Process, driver: &str, interrupt: &str) {
    guest.ask(LISTEN);
    guest.ask(&format!("{}; sleep 1", until_it_has("Keyboard")));
    type_line(lab, "direct");
    assert_eq!(guest.ask(&typed_up_to("direct")), "direct");
    let line = guest.ask(&format!("grep {driver} /proc/interrupts"));
    assert!(line.contains(interrupt), "{line}");
}

fn with_keyboard_on(lab: &Lab, bus: &str, case: impl FnOnce()) {
    machine_control::ask(
        lab,
        "device_add",
        json!({ "driver": "usb-kbd", "id": "other", "bus": bus }),
    );
    case();
    machine_control::ask(lab, "device_del", json!({ "id": "other" }));
}

#[test]
fn a_virtual_function_pings_and_moves_a_file_and_leaves_no_marker_under_each_provider() {
    world::with(&SharedLab::new(vfio::WITH_IGB), |lab, _| {
        let errors =
            lab.try_sh("/emulated/busybox modprobe vfio-pci; lacuna vfio prepare eth0").errors;
        assert!(errors.contains("eth0 is up. --force"), "{errors}");
        with_prepared(lab, "--vf eth0", |address| {
            let plant = |seed, level| {
                let mut guest = vfio::boot_on_the_wire(
                    lab,
                    seed,
                    address,
                    &format!("--require network={level}"),
                );
                guest.ask(&format!("ping -c 1 -W 60 {0} && probe move {0} 20", SERVERS[0]));
                Planted(seed).plant(&mut guest);
                assert!(Planted(seed).search(lab).iter().all(|copies| copies.ram > 0));
                guest
            };
            let mut guest = plant("module", "sealed");
            let errors = lab.try_sh(&format!("lacuna vfio release {address}")).errors;
            assert!(errors.contains("a session has"), "{errors}");
            lab.sh(&kill_cgroup("module"));
            guest.wait();
            assert_eq!(Planted("module").search(lab), [Copies::NONE; 3]);

            lab.sh("/emulated/busybox rmmod lacuna_net; unload-modules");
            plant("memfd", "scrubbed").power_off();
            assert_eq!(Planted("memfd").search(lab), [Copies::NONE; 3]);

            let mut control = plant("control", "scrubbed");
            lab.sh(&kill_cgroup("control"));
            control.wait();
            assert!(Planted("control").search(lab)[0].ram > 0);
        });
        assert_eq!(lab.sh("cat /sys/class/net/eth0/device/sriov_numvfs"), "0");
    });
}

#[test]
fn a_controller_serves_a_stick_over_a_reboot_and_a_kill_leaves_no_marker() {
    LAB.with(|lab| {
        usb::with(lab, true, || {
            usb::fill_stick(lab, "assigned");
            let _devices = [Plugged::keyboard(lab), Plugged::stick(lab)];
            with_prepared(lab, &format!("--force {CONTROLLER}"), |address| {
                let mut guest = usb::boot(
                    lab,
                    "stick",
                    &format!("--vfio {address} --require usb=sealed --cpus 2"),
                );
                delivers_keys(lab, &mut guest, "xhci", "PCI-MSIX");
                guest.send("reboot\n");
                guest.enter_guest();
                usb::use_stick(lab, &mut guest, "assigned");
                assert!(usb::stick_markers(lab, "assigned").iter().all(|copies| copies.ram > 0));
                lab.sh(&kill_cgroup("stick"));
                guest.wait();
                assert_eq!(usb::stick_markers(lab, "assigned"), [Copies::NONE; 2]);
            });
            lab.sh(&until_it_has("Keyboard"));
        })
    });
}

#[test]
fn one_without_a_reset_is_exposed_and_works_with_msi() {
    LAB.with(|lab| {
        usb::with(lab, false, || {
            with_prepared(lab, "00:18.0", |address| {
                with_keyboard_on(lab, "plain.0", || {
                    let mut guest = usb::boot(lab, "msi", &format!("--vfio {address}"));
                    delivers_keys(lab, &mut guest, "xhci", "PCI-MSI-");
                    let errors = guest.power_off().errors;
                    assert!(errors.contains("usb exposed"), "{errors}");
                });
            })
        })
    });
}

#[test]
fn a_shared_group_is_refused_until_the_host_lets_go_and_then_ports_and_a_pin_work() {
    LAB.with(|lab| usb::with(lab, false, || {
        let errors = lab.try_sh("/emulated/busybox modprobe -a vfio-pci ehci-pci; lacuna vfio prepare 00:19.1").errors;
        assert!(errors.contains("shares its IOMMU group with 0000:00:19.0 (ehci-pci)"), "{errors}");
        lab.sh("/emulated/busybox rmmod ehci-pci");
        with_prepared(lab, "00:19.1", |address| with_keyboard_on(lab, "old.0", || {
            let options = "--kernel $STARTER/kernel --initrd /images/initrd --cmdline 'console=ttyS0 quiet cryptomgr.notests'";
            let mut guest = usb::boot(lab, "pin", &format!("--vfio {address} {options}"));
            guest.ask("modprobe -a uhci-hcd usbhid hid-generic");
            delivers_keys(lab, &mut guest, "uhci", "IO-APIC");
            guest.power_off();
        }));
    }));
}

#[test]
fn the_watchdog_takes_a_controller_from_a_guest_that_hangs_and_so_does_the_wardens_death() {
    LAB.with(|lab| usb::with(lab, false, || {
        let _keyboard = Plugged::keyboard(lab);
        with_prepared(lab, &format!("--switch {CONTROLLER}"), |address| {
            let errors = lab.try_sh(&format!("as-tester lacuna run --vfio {address}")).errors;
            assert!(errors.contains("add --input usb"), "{errors}");
            let mut guest = usb::boot(lab, "hung", &format!("--vfio {address} --input usb"));
            usb::switch(lab);
            guest.ask(&format!("{}; sleep 20; grep -q 'USB Keyboard' /proc/bus/input/devices", until_it_has("Keyboard")));
            guest.send("echo c >/proc/sysrq-trigger\n");
            guest.expect("end Kernel panic");
            lab.sh(&until_it_has("Keyboard"));

            usb::switch(lab);
            lab.sh("until ls -l /proc/$(pidof lacuna-monitor)/fd | grep -q vfio-device; do sleep 0.1; done
                kill -KILL $(pgrep --cgroup /hung -x lacuna)");
            lab.sh(&until_it_has("Keyboard"));
            let errors = guest.finish().errors;
            assert!(errors.contains("the guest hangs"), "{errors}");
        });
    }));
}
