use std::path::Path;

use lacuna_lab::saved::{provide, restore};
use lacuna_lab::{Lab, Plan, Process, SharedLab, native_sh};

fn make_image(folder: &Path) {
    native_sh(folder, r#""$TESTS/images/debian" debian.qcow2"#);
}

fn boot<'a>(lab: &'a Lab, options: &str) -> Process<'a> {
    let mut guest =
        lab.spawn(&format!("as-tester lacuna run --net none /images/debian.qcow2 {options}"));
    guest.enter_guest();
    guest
}

#[test]
fn debian_keeps_a_write_over_a_reboot_and_not_into_the_next_session() {
    let plan = Plan { memory_mib: 6144, make_images: make_image, ..Plan::named("debian") };
    let lab = SharedLab::new(plan);
    // Each firmware's session is also the other's next one.
    for (firmware, memory, least_mib) in [("bios", "1G", 900), ("uefi", "4.5G", 4200)] {
        lab.with(|lab| {
            let mut guest = boot(lab, &format!("--firmware {firmware} --memory {memory} --cpus 2"));
            assert_eq!(guest.ask("[ -d /sys/firmware/efi ] && echo uefi || echo bios"), firmware);
            assert_eq!(guest.ask("cat /proc/1/comm; nproc"), "systemd\n2");
            guest.ask(&format!(
                "[ $(sed -n 's/MemTotal: *\\(.*\\) kB/\\1/p' /proc/meminfo) -gt {} ]",
                least_mib << 10
            ));
            guest.ask("[ ! -e /root/diary ] && echo entry >/root/diary");
            guest.send("reboot\n");
            guest.enter_guest();
            assert_eq!(guest.ask("cat /root/diary"), "entry");
            guest.power_off();
        });
    }
    lab.with(|lab| {
        let mut guest = boot(lab, "--memory 1G");
        guest.ask("[ ! -e /root/diary ]");
        guest.power_off();
    });
}

#[test]
fn debian_goes_on_from_a_checkpoint_under_each_firmware() {
    let plan = Plan {
        memory_mib: 2048,
        with_lacuna_modules: true,
        make_images: make_image,
        ..Plan::named("debian-saved")
    };
    let lab = SharedLab::new(plan);
    for firmware in ["bios", "uefi"] {
        lab.with(|lab| {
            lab.sh("[ -e /dev/lacuna ] || load-modules");
            let options = format!("--net none /images/debian.qcow2 --firmware {firmware} --memory 512 --cpus 2 --until ':~# '");
            provide(lab, firmware, &options);
            let mut guest = restore(lab, firmware);
            guest.ask("echo entry >/root/diary; sync; echo 3 >/proc/sys/vm/drop_caches");
            assert_eq!(guest.ask("cat /root/diary; systemctl is-active dbus"), "entry\nactive");
            guest.power_off();
        });
    }
}
