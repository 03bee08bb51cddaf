use lacuna_lab::Lab;

use crate::images::{CHAIN, IDLE_GREETING};
use crate::{LAB, WITH_STARTER, boot};

fn disk_finding(lab: &Lab, image: &str) -> String {
    lab.sh(&format!("lacuna doctor --json {image} | grep -A2 '\"channel\": \"disk\"'"))
}

#[test]
fn two_users_share_a_read_only_chain_unchanged_uncached_and_apart() {
    LAB.with(|lab| {
        let files = "find /images/-a* -type f";
        lab.sh(&format!("{files} -exec chmod 444 {{}} + -exec touch -a -d 2001-01-01 {{}} +; sync; echo 1 >/proc/sys/vm/drop_caches"));
        let describe = format!("{files} -exec stat -c '%n %s %x %y %z' {{}} +");
        let before = lab.sh(&describe);

        let mut owners = boot(lab, &format!("cd /images; lacuna run --net none {WITH_STARTER} -- -a*/top.img"));
        owners.ask("mount -t ext4 /dev/vda /mnt && echo private >/mnt/greeting && umount /mnt");
        let mut others = boot(lab, &format!("as-tester \"lacuna run --net none {WITH_STARTER} '{CHAIN}'\""));
        assert_eq!(others.ask("md5sum </dev/vda"), lab.sh("cat /images/chain.md5"));
        assert_eq!(others.ask("cat /sys/block/vda/queue/logical_block_size"), "512");
        assert_eq!(owners.ask("mount -t ext4 /dev/vda /mnt && cat /mnt/greeting"), "private");
        for session in [owners, others] {
            let errors = session.power_off().errors;
            assert!(errors.starts_with("lacuna: not sealed: console exposed; memory, disk scrubbed (see"), "{errors}");
        }
        assert_eq!(lab.sh(&describe), before);
        let cached = format!("{files} -exec fincore -nbo PAGES {{}} + | xargs");
        assert_eq!(lab.sh(&cached), "0 0");

        // The control: an ordinary read shows in both.
        lab.sh(&format!("cat '{CHAIN}' >/dev/null"));
        assert_ne!(lab.sh(&describe), before);
        assert_ne!(lab.sh(&cached), "0 0");
    });
}

#[test]
fn a_full_scratch_disk_gives_the_guest_an_error_and_the_user_one_message() {
    LAB.with(|lab| {
        lab.sh("mkdir -p /small; mount -t tmpfs -o size=1M tmpfs /small");
        // Also a bzImage, and interrupts on the PCI pins.
        let mut guest = boot(
            lab,
            &format!("lacuna run --net none '{CHAIN}' {WITH_STARTER} --scratch /small --kernel $STARTER/vmlinuz --cmdline 'console=ttyS0 quiet cryptomgr.notests pci=nomsi'"),
        );
        let write = |blocks| format!("yes | dd of=/dev/vda bs=64k count={blocks} iflag=fullblock oflag=direct 2>&1");
        guest.ask(&write(4));
        assert!(guest.ask(&format!("! {}", write(64))).contains("Input/output error"));
        assert_eq!(guest.ask("dd if=/dev/vda bs=64k count=4 iflag=direct 2>/dev/null | uniq"), "y");
        guest.ask("grep 'IO-APIC.*fasteoi.*virtio' /proc/interrupts");
        assert_eq!(guest.power_off().errors.matches("the scratch disk is full").count(), 1);
        assert_eq!(lab.sh("ls -A /small; df --output=used /small | tail -n 1 | xargs; umount /small"), "0");
    });
}

#[test]
fn scratch_in_memory_takes_writes_and_touches_no_disk() {
    LAB.with(|lab| {
        let mut guest =
            boot(lab, &format!("lacuna run --net none '{CHAIN}' {WITH_STARTER} --scratch memory"));
        assert_eq!(
            guest.ask(
                "echo kept | dd of=/dev/vda conv=sync oflag=direct 2>/dev/null; head -n 1 /dev/vda"
            ),
            "kept"
        );
        let unnamed =
            lab.sh("readlink /proc/$(pidof lacuna-monitor)/fd/* | grep deleted | sort -u");
        assert_eq!(unnamed, "/memfd:lacuna (deleted)\n/memfd:lacuna-agents-disk (deleted)\n/memfd:lacuna-scratch (deleted)");
        guest.power_off();
    });
}

/// Mounts a new file system, on the partition that is otherwise swap, with `idle.img` on it.
fn with_file_system(lab: &Lab, kind: &str, options: &str, case: impl Fn()) {
    lab.sh(&format!(
        "/emulated/busybox modprobe {kind}
        swapoff /dev/vdb; mkfs.{kind} -qf /dev/vdb >/dev/null
        mkdir -p /other; mount -o {options} /dev/vdb /other; cp --sparse=never /images/idle.img /other/; sync; echo 1 >/proc/sys/vm/drop_caches",
    ));
    case();
    lab.sh("umount /other; mkswap -q /dev/vdb 2>/dev/null; swapon /dev/vdb");
}

#[test]
fn the_disks_level_matches_what_each_file_system_caches() {
    LAB.with(|lab| {
        for (kind, options, cause) in [
            ("xfs", "defaults", None),
            ("btrfs", "defaults", None),
            ("btrfs", "compress-force", Some("compressed by btrfs")),
        ] {
            with_file_system(lab, kind, options, || {
                let mut session = lab.spawn("lacuna run --net none /other/idle.img --memory 64");
                session.expect(IDLE_GREETING);
                lab.sh("lacuna stop");
                assert_eq!(session.finish().status, 0);
                let cached = lab.sh("fincore -nbo PAGES /other/idle.img | xargs");
                assert_eq!(cached != "0", cause.is_some(), "{kind} {options}");
                let finding = disk_finding(lab, "/other/idle.img");
                assert!(finding.contains(cause.unwrap_or("\"scrubbed\"")), "{finding}");
            });
        }
    });
}

#[test]
fn an_image_without_direct_io_runs_at_a_lower_level() {
    LAB.with(|lab| {
        lab.sh("mkdir -p /ram; mount -t ramfs ramfs /ram; cp /images/idle.img /ram/");
        let finding = disk_finding(lab, "/ram/idle.img");
        assert!(
            finding.contains("\"exposed\"") && finding.contains("without O_DIRECT"),
            "{finding}"
        );
        let refused =
            lab.try_sh("lacuna run --net none /ram/idle.img --memory 64 --require disk=scrubbed");
        assert!(refused.status == 1 && refused.errors.contains("disk is exposed"), "{refused:#?}");

        let mut session =
            lab.spawn("lacuna run --net none /ram/idle.img --memory 64 --require memory=scrubbed");
        session.expect(IDLE_GREETING);
        lab.sh("lacuna stop; umount /ram");
        assert!(session.finish().errors.contains("disk, console exposed"));
    });
}

#[test]
fn an_image_on_a_loop_device_is_exposed() {
    LAB.with(|lab| {
        lab.sh("/emulated/busybox modprobe -a loop btrfs; mkdir -p /looped");
        for kind in ["ext4", "btrfs"] {
            lab.sh(&format!(
                "truncate -s 128M /var/tmp/volume; mkfs.{kind} -q /var/tmp/volume >/dev/null
                mount -o loop /var/tmp/volume /looped; cp /images/idle.img /looped/"
            ));
            assert!(disk_finding(lab, "/looped/idle.img").contains("on a loop device"), "{kind}");
            lab.sh("umount /looped; rm /var/tmp/volume");
        }
    });
}
