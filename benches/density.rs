//! Eight guests beside eight of QEMU's: the Lacuna paper's Table 10, and the experiment of Suzaki et
//! al. on what a guest's security features do to sharing.

use std::path::Path;

use lacuna_lab::experiment::UNTIL_ERASED;
use lacuna_lab::saved::FREE_KIB;
use lacuna_lab::{Lab, Plan, SharedLab, native_sh};

use crate::checkpoints::LACUNA;
use crate::measure::Aim::AtMost;
use crate::measure::{Row, compare, seconds, work};
use crate::session::qemu_with;
use crate::site;

pub const COUNTS: [usize; 4] = [1, 2, 4, 8];
const GUEST_MIB: u32 = 192;
/// Stands for a system's start: it reads files, starts programs, and leaves freed memory behind.
const BOOT: &str = r#"cat /mnt/files >/dev/null; cp /mnt/files /tmp/; rm /tmp/files
    mkfifo /tmp/never
    for i in $(seq 20); do chroot /mnt /bin/bash -c read 0<>/tmp/never & done
    [ -z "$drop" ] || while sleep 1; do echo 3 >/proc/sys/vm/drop_caches; done &
    sleep 2; echo booted; exec sh"#;
const WORK: &str = "cp /mnt/files /tmp/; head -c 1000000 /tmp/files | gzip | md5sum; echo worked";

fn make_images(folder: &Path) {
    std::fs::create_dir(folder.join("root")).unwrap();
    for (name, script) in [("root/boot", BOOT), ("root/work", WORK)] {
        std::fs::write(folder.join(name), script).unwrap();
    }
    native_sh(
        folder,
        "head -c 24M /dev/urandom >root/files
        cp -L --parents /bin/bash $(ldd /bin/bash | grep -o '/[^ ]*') root/
        mke2fs -q -t ext4 -d root disk.raw 64M; rm -r root",
    );
}

const HOST: Plan = Plan {
    memory_mib: 3072,
    with_lacuna_modules: true,
    make_images,
    ..Plan::named("bench-density")
};

/// Lacuna's options and QEMU's command for a guest that runs a script from its disk.
fn guests(images: &str, settings: &str, script: &str) -> [String; 2] {
    let cmdline = format!(
        r#"'console=ttyS0 quiet cryptomgr.notests {settings} run="modprobe -a crc32c_generic ext4; mount -r /dev/vda /mnt; . /mnt/{script}"'"#
    );
    [
        format!(
            "--net none {images}/disk.raw --memory {GUEST_MIB} --cpus 1 --kernel $STARTER/kernel --initrd $STARTER/initrd --cmdline {cmdline}"
        ),
        format!(
            "{} -device virtio-balloon-pci,free-page-reporting=on -snapshot -drive file={images}/disk.raw,format=raw,if=virtio -append {cmdline}",
            qemu_with(GUEST_MIB)
        ),
    ]
}

pub fn eight_at_once() -> Vec<Row> {
    site::with(HOST, |site| {
        let [options, qemu] = guests(".", "", "work");
        let time = |command: &str| {
            let all = format!(
                "for i in $(seq 8); do {command} </dev/null | grep -o worked & done | wc -l"
            );
            [seconds(|| assert_eq!(site.sh(&all), "8"))]
        };
        let row = work("8 guests at once boot, copy, compress and power off", "s")
            .aim(AtMost(1.0))
            .paper("1.45");
        compare(3, [row], || time(&format!("lacuna run {options}")), || time(&qemu))
    })
}

/// Adds guests until each count runs. One is up when it has printed "booted", by itself or for `input`.
fn mib_by_count(lab: &Lab, command: &str, input: &str, settle: &str) -> [f64; COUNTS.len()] {
    let free_mib = || lab.sh(FREE_KIB).parse::<f64>().unwrap() / 1024.0;
    let (before, mut running) = (free_mib(), 0);
    let figures = COUNTS.map(|count| {
        lab.sh(&format!(
            "cd /tmp; for i in $(seq {running} {last}); do
                mkfifo in$i; setsid {command} 0<>in$i >out$i 2>&1 & echo $! >>guests
                echo \"{input}\" >in$i
            done
            for i in $(seq 0 {last}); do until grep -q booted out$i; do sleep 0.5; done; done
            sleep 5; {settle}",
            last = count - 1
        ));
        running = count;
        before - free_mib()
    });
    lab.sh(&format!(
        "cd /tmp; kill $(cat guests); kill -CONT $(cat guests) || :; rm guests in? out?
        while pidof lacuna-monitor qemu-system-x86_64; do sleep 0.5; done; {UNTIL_ERASED}"
    ));
    figures
}

pub fn memory() -> Vec<Row> {
    // KSM merges a page once it has seen it unchanged in two scans.
    const MERGE: &str = "cd /sys/kernel/mm/ksm; echo 5000 >pages_to_scan; echo 1 >sleep_millisecs
        goal=$(($(cat full_scans) + 3)); echo 1 >run
        until [ $(cat full_scans) -ge $goal ]; do sleep 0.3; done; echo 0 >run";
    let measure = |lab: &Lab, cell: usize| {
        let features = [
            ("ASLR", "", "norandmaps"),
            ("init_on_free", "init_on_free=1", ""),
            ("dropping", "drop=1", ""),
        ];
        let (names, settings): (Vec<_>, Vec<_>) = (0..)
            .zip(features)
            .map(
                |(bit, (name, on, off))| {
                    if cell >> bit & 1 == 1 { (Some(name), on) } else { (None, off) }
                },
            )
            .unzip();
        let names: Vec<_> = names.into_iter().flatten().collect();
        let [options, qemu] = guests("/images", &settings.join(" "), "boot");
        lab.sh(&format!("{LACUNA} checkpoint create cell --replace --until booted {options}"));
        let from = format!("{LACUNA} run --net none --from cell");
        // Guests that keep dropping their caches would starve KSM. Stopping them can only help it.
        let stop = if names.contains(&"dropping") { "kill -STOP $(cat guests)" } else { ":" };
        let title = if names.is_empty() { "none".into() } else { names.join(", ") };
        compare(
            1,
            COUNTS.map(|count| work(format!("{count} with {title}"), "MiB").aim(AtMost(1.0))),
            || mib_by_count(lab, &from, "echo boot''ed", ":"),
            || mib_by_count(lab, &qemu, "", &format!("{stop}; {MERGE}")),
        )
    };
    SharedLab::new(HOST).with(|lab| {
        lab.sh("load-modules; swapoff -a");
        (0..8).flat_map(|cell| measure(lab, cell)).collect()
    })
}
