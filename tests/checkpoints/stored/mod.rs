//! The promise that a stored checkpoint keeps opening, and the refusal of one that must not.
//!
//! The files `version-N.checkpoint` are never made again. A new version of the format gets one more, from
//! `lacuna checkpoint create NAME /images/stored.img --kernel /images/stored.elf --memory 32 --cpus 1
//! --cpu baseline --net none --display none --until ready` in the lab. The files `devices-N.checkpoint` have every device,
//! and lacuna-devices' native tests restore them.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::fs;
use std::path::Path;

use lacuna_lab::saved::{STORE, lacuna};
use lacuna_lab::{Finished, Lab, native_sh};
use xxhash_rust::xxh64::xxh64;

use crate::{LAB, on_both_kernels};

const VERSION_1: &[u8] = include_bytes!("version-1.checkpoint");
const VERSION_2: &[u8] = include_bytes!("version-2.checkpoint");
const STAMP: &str = "touch -d @1700000000 /images/stored.img";
const BLOCK: usize = 4096;

pub fn make_files(folder: &Path) {
    native_sh(
        folder,
        r#"as -o guest.o "$TESTS/checkpoints/stored/guest.s"; ld -n -Ttext 0x100000 -o stored.elf guest.o; rm guest.o
        printf image | dd of=stored.img bs=4k seek=1 conv=sync status=none"#,
    );
}

fn install(lab: &Lab, bytes: &[u8]) {
    fs::write(lab.state().join("stored"), bytes).unwrap();
    lab.sh(&format!(
        "{STAMP}; install -d -o tester /var/tmp/data /var/tmp/data/lacuna {STORE}
        install -o tester $STATE/stored {STORE}/stored.checkpoint"
    ));
}

fn start(lab: &Lab, options: &str) -> Finished {
    lab.try_sh(&format!(
        "echo | {{ {}; }}",
        lacuna(&format!("run --net none --from stored {options}"))
    ))
}

#[track_caller]
fn assert_refused(run: &Finished, cause: &str) {
    assert!(run.status == 1 && run.output.is_empty() && run.errors.contains(cause), "{run:#?}");
}

#[test]
fn each_format_opens_with_its_ram_registers_devices_and_disk() {
    on_both_kernels(|lab, _| {
        for stored in [VERSION_1, VERSION_2] {
            install(lab, stored);
            let mut guest = lab.spawn(&lacuna("run --net none --from stored"));
            guest.send("\n");
            assert_eq!(guest.expect("image"), "RAM XMM blc ");
            assert_eq!(guest.wait(), 0);
        }
    });
}

#[test]
fn damage_to_any_part_is_refused() {
    let manifest = manifests_start(VERSION_1);
    on_both_kernels(|lab, _| {
        // In the RAM, in the disk's block, and in the machine's state.
        for place in [BLOCK + 9, manifest - 9, manifest + 999] {
            let mut damaged = VERSION_1.to_vec();
            damaged[place] ^= 1;
            install(lab, &damaged);
            assert_refused(&start(lab, ""), "damaged");
            assert!(lab.sh(&lacuna("checkpoint list")).contains("unusable: its file is damaged"));
        }
    });
}

fn manifests_start(file: &[u8]) -> usize {
    let end = file.len() - 16;
    end - usize::from_le_bytes(*file[end..].first_chunk().unwrap())
}

#[test]
#[ignore = "`make soak` runs it"]
fn another_cpu_a_changed_image_and_another_shape_are_refused() {
    LAB.with(|lab| {
        let (mut foreign, first, end) =
            (VERSION_1.to_vec(), manifests_start(VERSION_1), VERSION_1.len() - 16);
        let vendor = first + foreign[first..].windows(4).position(|it| it == b"Auth").unwrap();
        foreign[vendor..][..4].copy_from_slice(b"Genu");
        let sum = xxh64(&foreign[first..end], 0);
        foreign[end + 8..].copy_from_slice(&sum.to_le_bytes());
        install(lab, &foreign);
        assert_refused(&start(lab, ""), "another vendor's CPU");

        install(lab, VERSION_1);
        assert_refused(&start(lab, "--memory 64"), "it has --memory 32 MiB");
        assert_refused(&start(lab, "/images/marked.qcow2"), "its own image");
        assert_refused(&lab.try_sh(&lacuna("checkpoint create stored")), "--replace");
        lab.sh("mv /images/stored.elf /images/moved.elf");
        let (started, listed) = (start(lab, ""), lab.sh(&lacuna("checkpoint list")));
        lab.sh("mv /images/moved.elf /images/stored.elf");
        assert_refused(&started, "checkpoint stored: its --kernel /images/stored.elf is gone");
        assert!(listed.contains("unusable: its --kernel /images/stored.elf is gone"), "{listed}");
        lab.sh("touch /images/stored.img");
        assert_refused(&start(lab, ""), "/images/stored.img has changed");
        assert!(lab.sh(&lacuna("checkpoint list")).contains("unusable: its image"));
        lab.sh(&lacuna("checkpoint delete stored"));
        assert_refused(&start(lab, ""), "there is no checkpoint stored");
    });
}
