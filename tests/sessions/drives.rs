use lacuna_lab::residue::{Copies, marker, marker_in_guest, search};

use crate::{LAB, boot};

#[test]
#[ignore = "`make soak` runs it"]
fn drives_come_in_order_the_first_disk_grows_and_the_seed_leaves_nothing() {
    LAB.with(|lab| {
        let mut guest = boot(
            lab,
            "cd /images; lacuna run --net none --disk blank.raw --disk idle.img --disk-size 1T \
                --cdrom data.iso --cdrom live.iso --cloud-init login.yaml",
        );
        assert_eq!(
            guest.ask("for it in /sys/block/vd?; do echo $(cat $it/serial) $(cat $it/size $it/ro); done"),
            format!("lacuna {} 0\nlacuna-2 2048 0\nlacuna-seed 512 1", 1_u64 << 31)
        );
        let at_the_end = "dd bs=512 count=1 seek=2147483647 of=/dev/vda conv=sync 2>/dev/null";
        guest.ask(&format!("echo first | {at_the_end} && echo second >/dev/vdb && sync && echo 3 >/proc/sys/vm/drop_caches"));
        let read = "dd bs=512 skip=2147483647 if=/dev/vda 2>/dev/null | head -n 1; head -n 1 /dev/vdb";
        assert_eq!(guest.ask(read), "first\nsecond");
        guest.ask("until [ -e /dev/sr1 ]; do sleep 1; done; for it in 0 1; do mkdir /$it; mount -r -t iso9660 /dev/sr$it /$it; done");
        guest.ask("[ -e /0/greeting ] && [ ! -e /0/boot ] && [ -e /1/boot ]");
        guest.ask(&format!("mount -r -t iso9660 LABEL=CIDATA /mnt && grep -q {} /mnt/user-data", marker_in_guest("login")));

        let left = || search(lab, [&marker("login")])[0];
        assert!(left().ram > 0);
        guest.power_off();
        assert_eq!(left(), Copies::NONE);
        lab.sh("cat /images/login.yaml >/dev/null");
        assert!(left().ram > 0, "the control: an ordinary read leaves it");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn firmware_tries_each_drive_and_giving_up_gets_advice() {
    LAB.with(|lab| {
        let cases = [
            ("blank.raw --cdrom data.iso --cdrom live.iso", "Welcome to GRUB"),
            ("blank.raw --firmware bios", "the firmware found nothing to boot"),
        ];
        for (options, outcome) in cases {
            let mut session =
                lab.spawn(&format!("cd /images; lacuna run --net none --memory 64 {options} 2>&1"));
            session.expect_on_screen(outcome);
            lab.sh("lacuna stop");
            assert_eq!(session.wait(), 0);
        }
    });
}
