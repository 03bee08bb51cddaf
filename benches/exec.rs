//! `lacuna exec` in the lab: TPrivExec's file benchmarks beside QEMU with a LUKS disk, and the host's
//! files beside QEMU with virtiofsd.

use std::path::Path;

use lacuna_images::recipe::DEBIAN;
use lacuna_lab::{Lab, Plan, Process, SharedLab, native_sh};

use crate::checkpoints::LACUNA;
use crate::measure::Aim::AtMost;
use crate::measure::{Row, compare, seconds, work};

const MACHINE: &str = "--net none --memory 160 --cpus 1";
/// Its starter guest mounts the lab's root as `/share`.
const QEMU: &str = "/images/virtiofsd --socket-path=/tmp/files -o source=/ -o sandbox=chroot >/dev/null 2>&1 &
    until [ -S /tmp/files ]; do sleep 0.01; done; trap 'rm -f /tmp/files' EXIT
    qemu-system-x86_64 -enable-kvm -cpu host -m 160 -nodefaults -display none -serial stdio -device virtio-rng-pci \
    -object memory-backend-memfd,id=ram,size=160M,share=on -machine memory-backend=ram \
    -chardev socket,id=files,path=/tmp/files -device vhost-user-fs-pci,chardev=files,tag=host \
    -kernel $STARTER/kernel -initrd $STARTER/initrd";
pub const KEY: &str = "--object secret,id=key,data=benchmark";
pub const LUKS: &str = "-o encrypt.format=luks,encrypt.key-secret=key,encrypt.iter-time=10";

/// Debian 12 has virtiofsd only in the QEMU that its backports replace.
fn make_images(folder: &Path) {
    std::os::unix::fs::symlink(DEBIAN.get().unwrap(), folder.join("debian")).unwrap();
    native_sh(
        folder,
        &format!(
            "cp -rL debian/headers/src/*-common/include/linux tree; rm debian
            mkdir source; cp -r tree/[a-e]* source/; cd source
            printf '#include <stdio.h>\\nint f(void) {{ return puts(\"\"); }}\\n' >one.c
            printf 'all.a: one.o\\n\\tar rc $@ $^\\n' >Makefile; cd ..; tar cf source.tar source; rm -r source
            apt-get -qq -o APT::Sandbox::User=root download virtiofsd 2>/dev/null || apt-get -qq -o APT::Sandbox::User=root download qemu-system-common/bookworm
            dpkg-deb -x *.deb package; cp $(find package/usr/lib* -type f -name virtiofsd) .; rm -r *.deb package
            mke2fs -q -t ext4 -O ^has_journal blank 1G
            qemu-img convert {KEY} -O qcow2 {LUKS} blank luks.qcow2; rm blank"
        ),
    );
}

static LAB: SharedLab =
    SharedLab::new(Plan { memory_mib: 2048, make_images, ..Plan::named("bench") });

fn ours(lab: &Lab) -> Process<'_> {
    let mut shell = lab.spawn(&format!("cd /; exec lacuna exec {MACHINE} -- sh"));
    shell.enter_shell();
    shell
}

fn peer<'a>(lab: &'a Lab, options: &str) -> Process<'a> {
    let mut guest =
        lab.spawn(&format!("{QEMU} -append 'console=ttyS0 quiet cryptomgr.notests' {options}"));
    guest.enter_guest();
    guest
}

fn leave(mut shell: Process) {
    shell.send("exit 0\n");
    assert_eq!(shell.wait(), 0);
}

pub fn files() -> Vec<Row> {
    let steps = [
        ("write", 1.0),
        ("rewrite", 1.0),
        ("read", 1.0),
        ("1,000 seeks", 1.0),
        ("create 1,000 files in a new folder", 1.5),
        ("the same in a folder of the host's", 1.5),
        ("delete those", 1.0),
    ];
    let row = |index: usize| {
        let (size, (step, aim)) = ([16, 192][index / steps.len()], steps[index % steps.len()]);
        work(format!("{size} MiB: {step}"), "s").aim(AtMost(aim))
    };
    let measure = |mut shell: Process, prefix: &str| {
        let times = shell.ask(&format!("{prefix} /bin/sh -c 'cd /var/tmp; for size in 16 192; do /lab/bin/lacuna-lab-probe file-speed $size; done'"));
        leave(shell);
        times
            .split_whitespace()
            .map(|time| time.parse().unwrap())
            .collect::<Vec<_>>()
            .try_into()
            .unwrap()
    };
    LAB.with(|lab| {
        let with_luks = || {
            lab.sh("cp /images/luks.qcow2 /var/tmp/");
            let disk = format!("{KEY} -drive file=/var/tmp/luks.qcow2,if=virtio,cache=unsafe,encrypt.key-secret=key");
            measure(peer(lab, &disk), "modprobe -a crc32c_generic ext4; mount -o noatime,noinit_itable /dev/vda /share/var/tmp && chroot /share")
        };
        compare::<14>(3, std::array::from_fn(row), || measure(ours(lab), ""), with_luks)
    })
}

pub fn start_and_search() -> Vec<Row> {
    let row = |name| work(name, "s").aim(AtMost(1.0));
    LAB.with(|lab| {
        let time = |command: &str| [seconds(|| drop(lab.sh(command)))];
        let commands = [
            format!("cd /; lacuna exec {MACHINE} -- true"),
            format!("{QEMU} -append 'console=ttyS0 quiet cryptomgr.notests run=\"chroot /share /bin/true\"'"),
        ];
        // Once each, to fill the caches.
        let _ = commands.each_ref().map(|it| time(it));
        let mut rows = compare(5, [row("`true`, from start to end")], || time(&commands[0]), || time(&commands[1]));

        lab.sh(&format!("{LACUNA} checkpoint create programs --exec {MACHINE}"));
        let restored = format!("cd /; {LACUNA} exec {MACHINE} -- true");
        let beside_boot = work("the same from its checkpoint, beside that boot", "s").aim(AtMost(0.2));
        rows.extend(compare(5, [beside_boot], || time(&restored), || time(&commands[0])));

        let build = |mut shell: Process, prefix: &str| {
            let times = ["tar xf /images/source.tar", "make -sC source"].map(|command| {
                let script = format!("export PATH=/usr/bin; cd /var/tmp; {command}");
                seconds(|| drop(shell.ask(&format!("{prefix} /bin/sh -ec '{script}'"))))
            });
            leave(shell);
            lab.sh("rm -rf /var/tmp/source");
            times
        };
        let on_host = "mount -o remount,rw /share; mount -t proc proc /share/proc; chroot /share";
        let works = ["unpacking a source tree", "building in it"].map(row);
        rows.extend(compare(3, works, || build(ours(lab), ""), || build(peer(lab, ""), on_host)));

        let search = |mut shell: Process, prefix: &str| {
            shell.ask(&format!("{prefix} /bin/grep -V"));
            lab.sh("echo 3 >/proc/sys/vm/drop_caches");
            let mut time = || {
                let time = seconds(|| {
                    drop(shell.ask(&format!("{prefix} /bin/grep -rl EXPORT_SYMBOL /images/tree")))
                });
                shell.ask(&format!("echo 3 >/proc/sys/vm/drop_caches; {prefix} /bin/grep -V"));
                lab.sh("grep -rl EXPORT_SYMBOL /images/tree");
                time
            };
            let times = [time(), time()];
            leave(shell);
            times
        };
        let works = ["`grep -r`, from the disk", "the same, if the host has it cached"].map(row);
        rows.extend(compare(3, works, || search(ours(lab), ""), || search(peer(lab, ""), "chroot /share")));
        rows
    })
}
