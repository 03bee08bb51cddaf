use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use proptest::prelude::*;
use rustix::fs::OFlags;

use crate::{Folder, contents, numbered, seeded};

#[derive(Clone, Debug)]
struct Layer {
    options: String,
    sectors: u64,
    /// `qemu-io` commands, with positions as fractions of the size.
    edits: Vec<(&'static str, u64, u64)>,
    compressed: bool,
}

fn options() -> impl Strategy<Value = String> {
    let compression = || prop::sample::select(&["zlib", "zstd"][..]);
    prop_oneof![
        (9..=21).prop_map(|bits| format!("compat=0.10,cluster_size={}", 1 << bits)),
        (9..=21, compression())
            .prop_map(|(bits, kind)| format!("cluster_size={},compression_type={kind}", 1 << bits)),
        (14..=21, compression()).prop_map(|(bits, kind)| {
            format!("extended_l2=on,cluster_size={},compression_type={kind}", 1 << bits)
        }),
    ]
}

fn layer() -> impl Strategy<Value = Layer> {
    let command = prop::sample::select(
        &["write -P 7", "write -P 200", "write -z", "write -z -u", "discard"][..],
    );
    let edits = prop::collection::vec((command, 0..1000_u64, 1..200_u64), 0..8);
    (options(), 1..12_000_u64, edits, any::<bool>()).prop_map(
        |(options, sectors, edits, compressed)| Layer { options, sectors, edits, compressed },
    )
}

fn build(folder: &Folder, name: &str, layer: &Layer, backing: &str) {
    let Layer { options, sectors, .. } = layer;
    if layer.compressed {
        folder.write("source", &numbered(lacuna_erase::to_usize(sectors * 512)));
        let backing = backing.replace("-b", "-B");
        folder.sh(&format!(
            "qemu-img convert -c -f raw -O qcow2 -o {options} {backing} source {name}"
        ));
    } else {
        folder.sh(&format!(
            "qemu-img create -f qcow2 -o {options} {backing} {name} {}",
            sectors * 512
        ));
    }
    let mut script = format!("qemu-io -t unsafe -d unmap -f qcow2 {name} -c flush");
    for (command, start, len) in &layer.edits {
        let start = sectors * start / 1000;
        let len = (sectors * len / 1000).clamp(1, sectors - start);
        script += &format!(" -c '{command} {} {}'", start * 512, len * 512);
    }
    folder.sh(&script);
}

proptest! {
    #![proptest_config(seeded(120))]

    #[test]
    fn any_chain_reads_as_qemu_img_reads_it(
        raw_base in prop::option::of(1..3_000_000_usize),
        layers in prop::collection::vec(layer(), 1..4),
        reads in prop::collection::vec((any::<prop::sample::Index>(), 1..300_000_usize), 20),
    ) {
        let folder = Folder::new();
        let mut backing = String::new();
        if let Some(len) = raw_base {
            folder.write("base", &numbered(len));
            backing = "-b base -F raw".into();
        }
        let mut top = String::new();
        for (index, layer) in layers.iter().enumerate() {
            top = format!("layer{index}");
            build(&folder, &top, layer, &backing);
            backing = format!("-b {top} -F qcow2");
        }
        folder.sh(&format!("qemu-img convert -f qcow2 -O raw {top} expected"));
        let mut expected = folder.read("expected");
        let size = expected.len();

        let mut disk = folder.open(&top).unwrap();
        prop_assert!(contents(&mut *disk) == expected);
        expected.resize(size + 300_000, 0);
        for (start, len) in reads {
            let (start, mut bytes) = (start.index(size), vec![0xee; len]);
            disk.read_at(start as u64, &mut bytes).unwrap();
            prop_assert!(bytes == expected[start..][..len]);
        }
    }
}

#[test]
fn a_raw_file_is_padded_to_a_whole_sector() {
    let folder = Folder::new();
    let mut expected = numbered(123_456_789);
    folder.write("odd", &expected);
    expected.resize(123_457_024, 0);
    assert!(contents(&mut *folder.open("odd").unwrap()) == expected);
}

#[test]
fn unaligned_reads_work_on_a_file_open_for_direct_io() {
    let folder = Folder::new();
    let expected = numbered(1_000_001);
    folder.write("raw", &expected);
    let direct = OFlags::DIRECT.bits().cast_signed();
    let file = File::options().read(true).custom_flags(direct).open(folder.path("raw")).unwrap();
    let mut disk = lacuna_disk::open(file, &mut |_| unreachable!()).unwrap();
    for (start, len) in [(0, 1), (511, 2), (4097, 400_000), (999_000, 1001)] {
        let mut bytes = vec![0; len];
        disk.read_at(start as u64, &mut bytes).unwrap();
        assert!(bytes == expected[start..][..len]);
    }
}

#[test]
fn content_decides_the_format_and_not_the_name() {
    let folder = Folder::new();
    folder.write("raw.qcow2", &numbered(1 << 20));
    folder.sh("qemu-img convert -f raw -O qcow2 raw.qcow2 qcow2.img");
    for name in ["raw.qcow2", "qcow2.img"] {
        assert!(contents(&mut *folder.open(name).unwrap()) == numbered(1 << 20));
    }
}

#[test]
fn a_raw_base_that_looks_like_qcow2_stays_raw() {
    let folder = Folder::new();
    folder.sh("qemu-img create -f qcow2 base 1M; qemu-img create -f qcow2 -b base -F raw top");
    assert!(contents(&mut *folder.open("top").unwrap()).starts_with(b"QFI\xfb"));
}

#[test]
fn snapshots_bitmaps_preallocation_and_lazy_refcounts_change_nothing() {
    let folder = Folder::new();
    folder.sh("qemu-img create -f qcow2 -o preallocation=metadata,lazy_refcounts=on image 3M
        qemu-io image -c 'write -P 1 0 1M'; qemu-img snapshot -c before image
        qemu-img bitmap --add image changes; qemu-io image -c 'write -P 2 512k 1M'
        qemu-img convert image expected");
    assert!(contents(&mut *folder.open("image").unwrap()) == folder.read("expected"));
}

#[test]
fn the_far_end_of_a_huge_image_is_readable() {
    let folder = Folder::new();
    folder.sh("qemu-img create -f qcow2 image 64T; qemu-io image -c 'write -P 9 63T 512'");
    let mut bytes = [1; 513];
    folder.open("image").unwrap().read_at(63 << 40, &mut bytes).unwrap();
    assert_eq!((bytes[0], bytes[511], bytes[512]), (9, 9, 0));
}
