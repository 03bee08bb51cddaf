use lacuna_lab::Lab;

use crate::images::{CHAIN, IDLE_GREETING};
use crate::{LAB, WITH_STARTER, boot};

fn disk_finding(lab: &Lab, image: &str) -> String {
    lab.sh(&format!("lacuna doctor --json {image} | grep -A2 '\"channel\": \"disk\"'"))
}

#[test]
#[ignore = "`make soak` runs it"]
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
            assert!(errors.contains("/base/base.raw\nlacuna: not sealed: console exposed; memory, disk scrubbed (see"), "{errors}");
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
#[ignore = "`make soak` runs it"]
fn a_full_scratch_disk_holds_the_guests_writes_until_there_is_space_and_the_session_can_still_end()
{
    LAB.with(|lab| {
        lab.sh("mkdir -p /small; mount -t tmpfs -o size=1M tmpfs /small");
        // Also a bzImage, and interrupts on the PCI pins.
        let mut guest = boot(
            lab,
            &format!("lacuna run --net none '{CHAIN}' --memory 256 --scratch /small --kernel $STARTER/vmlinuz --initrd $STARTER/initrd --cmdline 'console=ttyS0 quiet cryptomgr.notests pci=nomsi' 2>&1"),
        );
        guest.ask("grep 'IO-APIC.*fasteoi.*virtio' /proc/interrupts");
        // Through the guest's cache, so that no error would reach the program.
        let write = |mib| format!("yes | dd of=/dev/vda bs=1M count={mib} iflag=fullblock 2>/dev/null");
        guest.send(&format!("{}\n", write(3)));
        guest.expect("the scratch disk is full, so the guest waits, and loses nothing; free some space in /small");
        lab.sh("mount -o remount,size=4M /small");
        guest.expect("<end 0>");
        assert_eq!(guest.ask("dd if=/dev/vda bs=1M count=3 iflag=direct 2>/dev/null | uniq"), "y");
        guest.send(&format!("{}\n", write(8)));
        lab.sh("until [ $(df --output=avail /small | tail -n 1) = 0 ]; do sleep 0.2; done; lacuna stop");
        assert_eq!(guest.wait(), 0);
        assert_eq!(lab.sh("ls -A /small; df --output=used /small | tail -n 1 | xargs; umount /small"), "0");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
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
#[ignore = "`make soak` runs it"]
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
#[ignore = "`make soak` runs it"]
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
