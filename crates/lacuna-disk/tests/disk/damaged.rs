use std::sync::LazyLock;

use lacuna_disk::{DiskError, MAX_CHAIN};
use proptest::prelude::*;

use crate::{Folder, contents, numbered, seeded};

fn refusal(folder: &Folder, name: &str) -> String {
    folder.open(name).err().unwrap().cause.to_string()
}

fn converted(arguments: &str) -> Vec<u8> {
    let folder = Folder::new();
    folder.write("source", &numbered(300_032));
    folder.sh(&format!("qemu-img convert -f raw {arguments} source image"));
    folder.read("image")
}

fn refusal_of(bytes: &[u8]) -> String {
    let folder = Folder::new();
    folder.write("image", bytes);
    refusal(&folder, "image")
}

#[test]
fn an_empty_file_is_refused() {
    assert!(refusal_of(b"").contains("empty"));
}

#[test]
fn other_formats_are_named_with_the_command_that_converts_them() {
    let formats = [("parallels", "Parallels"), ("qed", "QED"), ("qcow", "qcow version 1")];
    for (format, name) in formats {
        let message = refusal_of(&converted(&format!("-O {format}")));
        assert!(message.starts_with(name) && message.contains("qemu-img convert"), "{message}");
    }
}

#[test]
fn encryption_and_external_data_are_named() {
    let folder = Folder::new();
    folder.sh("qemu-img create -f qcow2 --object secret,id=key,data=word \
            -o encrypt.format=aes,encrypt.key-secret=key locked 1M
        qemu-img create -f qcow2 -o data_file=data split 1M");
    assert!(refusal(&folder, "locked").contains("encrypted"));
    assert!(refusal(&folder, "split").contains("external data file"));
}

#[test]
fn impossible_headers_are_named() {
    let cases: [(usize, &[u8], &str); 9] = [
        (7, &[4], "qcow version 4"),
        (23, &[63], "cluster size"),
        (24, &[0x7f], "too small for its virtual size"),
        (36, &[0xff; 4], "L1 table is too large"),
        (40, &[0x7f], "L1 table lies past the end"),
        (78, &[1], "unknown feature (bit 8)"),
        (79, &[2], "marked as corrupt"),
        (104, &[9], "compression type 9"),
        (15, &[0xff; 5], "backing file's name"),
    ];
    let image = converted("-O qcow2");
    for (offset, bytes, cause) in cases {
        let mut changed = image.clone();
        changed[offset..][..bytes.len()].copy_from_slice(bytes);
        let message = refusal_of(&changed);
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn a_truncation_is_found_at_once_unless_nothing_was_lost() {
    for arguments in ["-O qcow2", "-O qcow2 -c", "-O qcow2 -o extended_l2=on"] {
        let (image, folder) = (converted(arguments), Folder::new());
        for len in (4..image.len() - 512).step_by(7919) {
            folder.write("cut", &image[..len]);
            match folder.open("cut") {
                Ok(mut disk) => {
                    assert!(contents(&mut *disk) == numbered(300_032), "{arguments} {len}")
                }
                Err(error) => assert!(matches!(error.cause, DiskError::Truncated(_)), "{error:?}"),
            }
        }
    }
}

#[test]
fn a_damaged_base_takes_the_blame() {
    let folder = Folder::new();
    folder.sh("qemu-img create -f qcow2 base 1M; qemu-img create -f qcow2 -b base -F qcow2 top
        truncate -s 50 base");
    assert_eq!(folder.open("top").err().unwrap().layer, 1);
}

#[test]
fn an_endless_chain_ends() {
    let folder = Folder::new();
    folder.sh("qemu-img create -f qcow2 image 1M; qemu-img rebase -u -b image -F qcow2 image");
    assert!(refusal(&folder, "image").contains(&format!("more than {MAX_CHAIN} backing files")));
}

static SPECIMENS: LazyLock<[Vec<u8>; 4]> = LazyLock::new(|| {
    [
        "-O qcow2 -o cluster_size=512",
        "-O qcow2 -c -o cluster_size=4k",
        "-O qcow2 -c -o cluster_size=4k,compression_type=zstd",
        "-O qcow2 -o cluster_size=16k,extended_l2=on",
    ]
    .map(converted)
});

proptest! {
    #![proptest_config(seeded(3000))]

    #[test]
    fn corrupted_bytes_give_data_or_an_error_and_never_a_panic(
        specimen in 0..4_usize,
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
    ) {
        let mut image = SPECIMENS[specimen].clone();
        // The header, then the starts of the first clusters, where the tables are, then anywhere.
        let cluster = 1 << image[23];
        let tables = (1..8).flat_map(|index| index * cluster..index * cluster + 32);
        let places: Vec<_> = (4..112).chain(tables).chain((0..image.len()).step_by(997)).collect();
        for (place, byte) in changes {
            image[*place.get(&places)] = byte;
        }
        let folder = Folder::new();
        folder.write("image", &image);
        if let Ok(mut disk) = folder.open("image") {
            prop_assert_eq!(disk.size() % 512, 0);
            let _ = lacuna_disk::boot::inspect(&mut *disk);
            for offset in [0, 150_000, disk.size() - 1, u64::MAX] {
                let _ = disk.read_at(offset, &mut vec![0; 150_000]);
            }
        }
    }
}
