//! `lacuna run`: a shared folder, and the agent in a guest that brings none.

use crate::{HOME, as_user, with_home};

#[test]
#[ignore = "`make soak` runs it"]
fn an_image_gets_the_agent_from_a_disk_and_then_files_and_a_shell() {
    with_home(|lab| {
        lab.sh(&as_user("mkdir shared; echo shown >shared/file; chmod 600 shared/file; ln -s .. shared/up; echo first >\"a b\"; echo second >sent"));
        let run = "lacuna run /images/blank.img --net none --memory 256 --kernel $STARTER/kernel --initrd $STARTER/initrd \
            --cmdline \"console=ttyS0 quiet cryptomgr.notests rdinit=/bin/sh\" --share shared --import \"a b\"";
        let mut guest = lab.spawn(&as_user(run));
        guest.expect("job control");
        guest.send("PS1=':~# '\n");
        guest.enter_guest();
        guest.ask("mount -t proc proc /proc; mount -t sysfs sysfs /sys; mount -t devtmpfs dev /dev; mkdir /dev/pts /share;
            mount -t devpts pts /dev/pts; modprobe -a virtio_blk isofs virtiofs; mount -t virtiofs host /share");
        assert_eq!(
            guest.ask("cat /share/file; ls /share/up/init; stat -c %a /share/file"),
            "shown\n/share/up/init\n644"
        );
        assert!(guest.ask("! touch /share/new 2>&1").contains("Read-only"));
        lab.sh(&format!("echo changed >{HOME}/shared/file"));
        guest.ask("until grep -q changed /share/file; do sleep 1; done");

        let mut sending = lab.spawn(&as_user("lacuna send sent sent 2>&1"));
        sending.expect("waiting for the guest's agent");
        guest.ask("mount -t iso9660 LABEL=LACUNA /mnt 2>/dev/null && [ $(cat /sys/block/vdb/ro) = 1 ] && [ -s /mnt/lacuna-pkcs11.so ] && { /mnt/lacuna-agent serve & }");
        assert_eq!(sending.wait(), 0);
        let shell = lab.try_sh(&as_user(
            "echo \"cd Imported; grep . *; lacuna-agent offer sent; exit 5\" | lacuna shell",
        ));
        assert_eq!(
            (shell.status, &*shell.output),
            (5, "a b:first\nsent:second\nsent (2):second\n")
        );
        assert!(shell.errors.contains("it was not saved"), "{shell:?}");
        assert!(lab.try_sh("lacuna shell").errors.contains("no session is running"));
        let terminal = lab.sh(&as_user("script -qc \"lacuna shell -- tty\" /dev/null"));
        assert!(terminal.contains("/dev/pts/0"), "{terminal}");
        guest.send("poweroff -f\n");
        assert!(guest.finish().errors.contains("neither a window nor a terminal"));
    });
}
