use std::sync::LazyLock;

use lacuna_disk::boot::inspect;
use proptest::prelude::*;

use crate::{Folder, seeded};

/// A GPT disk whose EFI partition has these files, after so many others that their folder takes several clusters.
fn installed(bits: u8, files: &str) -> Folder {
    let (folder, mib) = (Folder::new(), if bits == 12 { 1 } else { 34 });
    folder.sh(&format!(
        "mkdir -p tree/EFI; for it in $(seq 40); do : >tree/EFI/a-long-name-$it; done
        truncate -s {}M image; printf 'label: gpt\\n1M,{mib}M,U' | sfdisk image
        mkfs.vfat -F {bits} -s {} --offset 2048 image {}; mcopy -s -i image@@1M tree/EFI ::
        for it in {files}; do
            mmd -D s -i image@@1M ::EFI/${{it%/*}} || :; mcopy -i image@@1M tree/EFI/a-long-name-1 ::EFI/$it
        done",
        mib + 2,
        if bits == 16 { 2 } else { 1 },
        mib << 10
    ));
    folder
}

fn loader_of(folder: &Folder) -> (bool, Option<String>) {
    let layout = inspect(&mut *folder.open("image").unwrap()).unwrap();
    (layout.boots_with_uefi, layout.uefi_loader)
}

#[test]
fn an_installers_loader_is_found_in_each_kind_of_fat() {
    for bits in [12, 16, 32] {
        let folder = installed(
            bits,
            "debian/fbx64.efi debian/grubx64.efi debian/shimx64.efi arch/other.efi",
        );
        assert_eq!(
            loader_of(&folder),
            (true, Some(r"\EFI\DEBIAN\SHIMX64.EFI".into())),
            "FAT{bits}"
        );
    }
}

#[test]
fn the_fallback_path_needs_no_entry_a_long_name_has_a_short_one_and_helpers_do_not_boot() {
    let cases = [
        ("debian/grubx64.efi Boot/bootx64.efi", true, None),
        ("systemd/systemd-bootx64.efi", true, Some(r"\EFI\SYSTEMD\SYSTEM~1.EFI")),
        ("debian/mmx64.efi debian/grub.cfg", false, None),
    ];
    for (files, boots, path) in cases {
        assert_eq!(loader_of(&installed(12, files)), (boots, path.map(Into::into)), "{files}");
    }
}

static SPECIMEN: LazyLock<Vec<u8>> =
    LazyLock::new(|| installed(12, "debian/grubx64.efi").read("image"));

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_corrupted_partition_gives_an_answer_and_never_a_panic_or_a_hang(
        changes in prop::collection::vec((prop_oneof![11..48_usize, 512..540_usize, 0..32_768_usize], any::<u8>()), 1..8),
    ) {
        let (mut image, folder) = (SPECIMEN.clone(), Folder::new());
        changes.into_iter().for_each(|(place, byte)| image[(1 << 20) + place] = byte);
        folder.write("image", &image);
        prop_assert!(loader_of(&folder).1.is_none_or(|path| path.starts_with(r"\EFI\") && path.len() < 32));
    }
}
