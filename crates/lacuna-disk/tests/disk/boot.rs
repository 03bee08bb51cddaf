use lacuna_disk::DiskError;
use lacuna_disk::boot::{BootLayout, inspect};

use crate::Folder;

const BOOT_CODE: &str = "printf '\\372\\270 code' | dd of=image conv=notrunc";
const BIOS_BOOT: &str = "21686148-6449-6E6F-744E-656564454649";

fn layout_of(script: &str) -> Result<BootLayout, DiskError> {
    let folder = Folder::new();
    folder.sh(&format!("truncate -s 8M image; {script}"));
    inspect(&mut *folder.open("image").unwrap())
}

/// Whether BIOS, then UEFI, can start the disk.
fn firmware_for(table: &str, then: &str) -> (bool, bool) {
    let layout = layout_of(&format!("printf '{table}' | sfdisk image; {then}")).unwrap();
    assert!(!layout.optical);
    (layout.boots_with_bios, layout.boots_with_uefi)
}

fn iso(options: &str) -> String {
    format!(
        "mkdir tree; truncate -s 4k tree/loader; rm image; xorriso -as mkisofs -o image {options} tree"
    )
}

#[test]
fn an_mbr_with_code_needs_bios() {
    assert_eq!(firmware_for(",,83,*", BOOT_CODE), (true, false));
}

#[test]
fn an_efi_partition_needs_uefi_even_beside_a_partitioners_code() {
    assert_eq!(firmware_for("label: gpt\\n,,U", BOOT_CODE), (false, true));
    assert_eq!(firmware_for(",,ef", BOOT_CODE), (false, true));
}

#[test]
fn a_hybrid_disk_boots_with_both_once_its_loader_is_installed() {
    let table = format!("label: gpt\\n,1M,{BIOS_BOOT}\\n,,U");
    assert_eq!(firmware_for(&table, BOOT_CODE), (true, true));
    assert_eq!(firmware_for(&table, ":"), (false, true));
}

#[test]
fn a_data_disk_boots_with_neither() {
    assert_eq!(firmware_for(",,83", ":"), (false, false));
    assert_eq!(layout_of("mke2fs -q image").unwrap(), BootLayout::default());
}

#[test]
fn an_isos_catalog_names_its_firmwares() {
    let cases = [
        ("", false, false),
        ("-b loader -no-emul-boot", true, false),
        ("-e loader -no-emul-boot", false, true),
        ("-b loader -no-emul-boot -eltorito-alt-boot -e loader -no-emul-boot", true, true),
    ];
    for (options, boots_with_bios, boots_with_uefi) in cases {
        let expected =
            BootLayout { optical: true, boots_with_bios, boots_with_uefi, ..BootLayout::default() };
        assert_eq!(layout_of(&iso(options)).unwrap(), expected, "{options}");
    }
}

#[test]
fn a_truncated_iso_is_refused() {
    let cut = layout_of(&format!("{}; truncate -s 40k image", iso("")));
    assert!(matches!(cut, Err(DiskError::Truncated(_))));
}

#[test]
fn a_raw_disk_that_ends_within_a_partition_is_refused() {
    for label in ["dos", "gpt"] {
        let cut =
            layout_of(&format!("printf 'label: {label}\\n,' | sfdisk image; truncate -s 5M image"));
        assert!(matches!(cut, Err(DiskError::Truncated(_))), "{label}");
    }
}

#[test]
fn the_system_is_told_from_its_partitions_or_its_files() {
    use lacuna_protocol::GuestSystem::{Linux, Tails, Unknown, Windows};
    let table = |table: &str| format!("printf '{table}' | sfdisk image");
    let with_files = |files: &str| {
        format!(
            "mkdir -p tree/boot; (cd tree; touch {files}); rm image; xorriso -as mkisofs -R -o image tree"
        )
    };
    let cases = [
        (table(",,83"), Linux),
        (table("label: gpt\\n,1M,U\\n,,L"), Linux),
        (table("label: gpt\\n,,U"), Unknown),
        (table(",,a5"), Unknown),
        (table("1M,,83") + "; mke2fs -q -o hurd -E offset=1048576 image 4M", Unknown),
        (
            table("1M,1M,7\\n,,83")
                + "; printf '...NTFS    ' | dd of=image bs=1M seek=1 conv=notrunc",
            Windows,
        ),
        (table("label: gpt\\ntype=U,name=Tails"), Tails),
        (with_files("boot/vmlinuz-6.1"), Linux),
        (with_files("install.amd"), Linux),
        (with_files("boot/vmlinuz boot/xen.gz"), Unknown),
        (with_files("archive boot/loader"), Unknown),
        (with_files("bootmgr"), Windows),
    ];
    for (script, system) in cases {
        assert_eq!(layout_of(&script).unwrap().system, system, "{script}");
    }
}
