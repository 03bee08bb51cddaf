use lacuna_lab::residue::Copies;
use lacuna_lab::usb::{self, Plugged, STICK};

use crate::without_modules;

const UNTIL_THE_HOST_HAS_IT: &str = "until [ -b /dev/sda ]; do sleep 0.1; done";

#[test]
#[ignore = "`make soak` runs it"]
fn a_stick_is_read_and_written_intact_survives_unplugging_and_leaves_no_marker() {
    without_modules(|lab| {
        usb::fill_stick(lab, "stick");
        let stick = Plugged::stick(lab);
        let mut guest = usb::boot(lab, "stick", &format!("--usb {STICK} --require usb=scrubbed"));
        assert_eq!(guest.ask(usb::GUESTS_STICK_SUM), usb::stick_sum(lab));
        drop(stick);
        guest.ask("while [ -e /dev/sda ]; do sleep 0.1; done");
        let _stick = Plugged::stick(lab);
        usb::use_stick(lab, &mut guest, "stick");
        assert!(usb::stick_markers(lab, "stick").iter().all(|copies| copies.ram > 0));
        guest.power_off();
        assert_eq!(usb::stick_markers(lab, "stick"), [Copies::NONE; 2]);

        // The control.
        lab.sh(&format!("{UNTIL_THE_HOST_HAS_IT}; md5sum /dev/sda"));
        assert!(usb::stick_markers(lab, "stick").iter().all(|copies| copies.ram > 0));
    });
}

#[test]
fn a_mounted_stick_is_refused_and_so_is_its_controller() {
    without_modules(|lab| {
        usb::fill_stick(lab, "mounted");
        lacuna_lab::native_sh(lab.state(), "mke2fs -qF -t ext4 stick");
        let _stick = Plugged::stick(lab);
        lab.sh(&format!(
            "{UNTIL_THE_HOST_HAS_IT}; mount /dev/sda /mnt; /emulated/busybox modprobe vfio-pci"
        ));
        for command in
            [format!("run --usb {STICK}"), format!("vfio prepare --switch {}", usb::CONTROLLER)]
        {
            let errors = lab.try_sh(&format!("lacuna {command}")).errors;
            assert!(errors.contains("/dev/sda is mounted"), "{errors}");
        }
        lab.sh("umount /mnt");
    });
}
