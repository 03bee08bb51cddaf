//! The formats of VirtualBox, VMware and Hyper-V, against `qemu-img`.

use std::fs::File;
use std::os::unix::fs::FileExt;

use lacuna_disk::{Disk, Image};
use proptest::prelude::*;

use crate::packed::Host;
use crate::{Folder, contents, numbered, seeded};

/// As `qemu-img convert -O` takes them.
const FORMATS: [&str; 12] = [
    "vdi",
    "vdi -o static=on",
    "vpc",
    "vpc -o force_size=on",
    "vpc -o subformat=fixed,force_size=on",
    "vhdx -o block_size=1M",
    "vhdx -o subformat=fixed,block_size=2M",
    "vmdk",
    "vmdk -o subformat=streamOptimized",
    "vmdk -o subformat=monolithicFlat",
    "vmdk -o subformat=twoGbMaxExtentSparse",
    "vmdk -o subformat=twoGbMaxExtentFlat",
];

fn refusal(folder: &Folder, name: &str) -> String {
    folder.open(name).err().unwrap().cause.to_string()
}

fn writes(sectors: u64) -> impl Strategy<Value = String> {
    let write = (0..sectors, 1..600_u64, 1..=255_u8).prop_map(move |(start, len, byte)| {
        format!(" -c 'write -P {byte} {} {}'", start * 512, len.min(sectors - start) * 512)
    });
    prop::collection::vec(write, 1..6).prop_map(|all| all.concat())
}

proptest! {
    #![proptest_config(seeded(4))]

    #[test]
    fn each_format_reads_as_qemu_img_converts_it(
        (sectors, writes) in (100..9000_u64).prop_flat_map(|it| (Just(it), writes(it))),
        reads in prop::collection::vec((0..5_000_000_usize, 0..200_000_usize), 8),
    ) {
        let folder = Folder::new();
        folder.sh(&format!("truncate -s {} source; qemu-io -f raw {writes} source", sectors * 512));
        for format in FORMATS {
            let driver = format.split(' ').next().unwrap();
            folder.sh(&format!("rm -f image*; qemu-img convert -O {format} source image; qemu-img convert -f {driver} image flat"));
            let (mut disk, mut expected) = (folder.open("image").unwrap(), folder.read("flat"));
            prop_assert!(contents(&mut *disk) == expected, "{format}");
            expected.resize(5_200_000, 0);
            for &(offset, len) in &reads {
                let mut bytes = vec![0xee; len];
                disk.read_at(offset as u64, &mut bytes).unwrap();
                prop_assert!(bytes == expected[offset..][..len], "{format}");
            }
        }
    }
}

#[test]
fn a_read_crosses_from_one_extent_or_chunk_to_the_next() {
    const EDGE: u64 = 4 << 30;
    for format in ["vmdk -o subformat=twoGbMaxExtentSparse", "vhdx -o block_size=1M"] {
        let folder = Folder::new();
        folder.sh(&format!(
            "qemu-img create -f {format} image 5G; qemu-io -c 'write -P 1 {} 512' -c 'write -P 2 {EDGE} 512' image",
            EDGE - 512
        ));
        let mut bytes = [9; 516];
        folder.open("image").unwrap().read_at(EDGE - 2, &mut bytes).unwrap();
        assert_eq!([&bytes[..4], &bytes[512..]], [[1, 1, 2, 2], [2, 2, 0, 0]], "{format}");
    }
}

#[test]
fn a_vmdk_snapshot_reads_through_to_its_parent_and_a_descriptor_may_be_saved_on_windows() {
    let folder = Folder::new();
    folder.write("source", &numbered(1 << 20));
    folder.sh(r"qemu-img convert -O vmdk -o subformat=monolithicFlat source 'a b.vmdk'
        qemu-img create -f vmdk -o zeroed_grain=on -b 'a b.vmdk' -F vmdk top.vmdk
        qemu-io -c 'write -P 7 70000 1000' -c 'write -z 256k 128k' top.vmdk; qemu-img convert top.vmdk flat
        sed -i '1s/^/\xef\xbb\xbf/; s/$/\r/' 'a b.vmdk'");
    assert!(contents(&mut *folder.open("top.vmdk").unwrap()) == folder.read("flat"));
}

/// VMware and VirtualBox write it so, and QEMU does not.
#[test]
fn a_stream_whose_footer_names_its_directory_reads_the_same() {
    let folder = Folder::new();
    folder.write("source", &numbered(300 << 10));
    folder.sh("qemu-img convert -O vmdk -o subformat=streamOptimized source image");
    let mut image = folder.read("image");
    let footer = [&[0; 512], &image[..512], &[0; 512]].concat();
    image[56..64].fill(0xff);
    folder.write("half", &image);
    folder.write("whole", &[image, footer].concat());
    assert!(contents(&mut *folder.open("whole").unwrap()) == folder.read("source"));
    assert!(refusal(&folder, "half").contains("truncated"));
}

#[test]
fn a_half_downloaded_image_and_one_part_of_a_split_one_are_refused_by_name() {
    let folder = Folder::new();
    folder.write("source", &numbered(4 << 20));
    // Half of a fixed VHD has lost all that tells it from a raw image.
    for format in FORMATS.into_iter().filter(|it| !it.starts_with("vpc -o subformat=fixed")) {
        folder.sh(&format!(
            "rm -f image*; qemu-img convert -O {format} source image
            largest=$(ls -S image* | head -n 1); truncate -s $(($(stat -c %s $largest) * 3 / 4)) $largest"
        ));
        assert!(refusal(&folder, "image").contains("truncated"), "{format}");
    }
    folder.sh("qemu-img convert -O vmdk -o subformat=twoGbMaxExtentSparse source split.vmdk");
    assert!(refusal(&folder, "split-s001.vmdk").contains("one part of a split image"));
}

#[test]
fn damage_to_a_header_is_an_error_or_wrong_data_and_never_a_panic() {
    let folder = Folder::new();
    folder.write("source", &numbered(200 << 10));
    // VHDX's headers have checksums.
    for format in FORMATS.into_iter().filter(|it| !it.starts_with("vhdx") && !it.contains("fixed"))
    {
        folder.sh(&format!("rm -f image*; qemu-img convert -O {format} source image"));
        let (image, mut refused) = (folder.read("image"), 0);
        let file = File::options().write(true).open(folder.path("image")).unwrap();
        for (at, &original) in (0..600).zip(&image).filter(|(at, byte)| *at < 100 || **byte != 0) {
            for byte in [0, 0xff, original] {
                file.write_all_at(&[byte], at).unwrap();
                let read = |mut disk: Box<dyn Disk>| {
                    [0, 100_000, disk.size() / 2].map(|it| disk.read_at(it, &mut [0; 700]))
                };
                refused += usize::from(folder.open("image").map(read).is_err());
            }
        }
        assert!(refused > 0, "{format}");
    }
}

const OVF: &str = r#"<?xml version="1.0"?>
<Envelope xmlns="http://schemas.dmtf.org/ovf/envelope/1" xmlns:ovf="http://schemas.dmtf.org/ovf/envelope/1" xmlns:rasd="rasd">
  <References><File ovf:id="file2" ovf:href="R&amp;D.vmdk"/><File ovf:id="file1" ovf:href="system.vmdk"/></References>
  <DiskSection><Disk ovf:fileRef="file1"/><Disk ovf:diskId="blank"/><Disk ovf:fileRef="file2"/></DiskSection>
  <VirtualSystem><VirtualHardwareSection>
    <Item><rasd:ResourceType>3</rasd:ResourceType><rasd:VirtualQuantity>2</rasd:VirtualQuantity></Item>
    <Item><rasd:AllocationUnits>UNIT</rasd:AllocationUnits><rasd:ResourceType>4</rasd:ResourceType><rasd:VirtualQuantity>3</rasd:VirtualQuantity></Item>
  </VirtualHardwareSection></VirtualSystem>
</Envelope>"#;

#[test]
fn an_appliance_gives_its_disks_in_order_and_its_memory_and_reaches_no_other_file() {
    let folder = Folder::new();
    let sources = [numbered(300 << 10), vec![5; 1024]];
    folder.write("first", &sources[0]);
    folder.write("second", &sources[1]);
    folder.sh("convert() { qemu-img convert -O vmdk -o subformat=streamOptimized \"$@\"; }
        convert first system.vmdk; convert second 'R&D.vmdk'");
    let pack = |descriptor: String, then: &str| {
        folder.write("a.ovf", descriptor.as_bytes());
        folder.sh(&format!("tar -cf a.ova --format ustar a.ovf 'R&D.vmdk' system.vmdk; {then}"));
        Host::new(&folder, &[]).open("a.ova")
    };
    let saved_on_windows = format!("\u{feff}{}", OVF.replace('\n', "\r\n"));
    for (descriptor, unit, mib) in [(OVF, "MegaBytes", 3), (&saved_on_windows, "byte * 2^30", 3072)]
    {
        let Image { disks, memory_mib, .. } = pack(descriptor.replace("UNIT", unit), "").unwrap();
        assert_eq!(memory_mib, Some(mib));
        assert!(Vec::from_iter(disks.into_iter().map(|mut it| contents(&mut *it))) == sources);
    }
    let packed = "gzip <system.vmdk >packed; mv packed system.vmdk; tar -czf a.ova a.ovf *.vmdk";
    assert!(contents(&mut *pack(OVF.into(), packed).unwrap().disks[0]) == sources[0]);
    let refusals = [
        ("truncate -s 3k a.ova", "truncated"),
        ("tar -cf a.ova system.vmdk", "packed with tar"),
        (
            "qemu-img create -f qcow2 -b first -F raw system.vmdk; tar -cf a.ova a.ovf *.vmdk",
            "names another file",
        ),
    ];
    for (change, cause) in refusals {
        assert!(
            pack(OVF.into(), change).err().unwrap().cause.to_string().contains(cause),
            "{change}"
        );
    }
}
