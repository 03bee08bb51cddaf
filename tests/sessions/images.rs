//! What `/images` holds.

use std::fs;
use std::path::Path;

use lacuna_emulator::recipe::{DEBIAN, STARTER};
use lacuna_lab::native_sh;

/// In a folder whose name has everything that breaks quoting. It is a compressed overlay, on a smaller
/// raw base that has an ext4 file system.
pub const CHAIN: &str = "/images/-a b,é%s/top.img";

/// What `idle.img` prints. It starts in a moment, so tests that need no Linux use it.
pub const IDLE_GREETING: &str = "@";

fn boot_sector(code: &[u8]) -> Vec<u8> {
    let mut disk = vec![0; 1 << 20];
    disk[..code.len()].copy_from_slice(code);
    disk[510..512].copy_from_slice(&[0x55, 0xaa]);
    disk
}

#[expect(clippy::unwrap_used, reason = "a test helper")]
pub fn make(folder: &Path) {
    // mov dx, 0x3f8; mov al, '@'; out dx, al
    let greet = b"\xba\xf8\x03\xb0@\xee";
    // cli; hlt
    fs::write(folder.join("idle.img"), boot_sector(&[greet, &b"\xfa\xf4"[..]].concat())).unwrap();
    // jmp to the out
    fs::write(folder.join("chatter.img"), boot_sector(&[greet, &b"\xeb\xfd"[..]].concat()))
        .unwrap();

    let (debian, starter) = (DEBIAN.get().unwrap(), STARTER.get().unwrap());
    fs::create_dir_all(folder.join("tree/boot/grub")).unwrap();
    fs::copy(debian.join("vmlinuz"), folder.join("tree/boot/vmlinuz")).unwrap();
    fs::copy(starter.join("initrd"), folder.join("tree/boot/initrd")).unwrap();
    native_sh(
        folder,
        r#"
        printf '%s\n' 'linux /boot/vmlinuz console=ttyS0 quiet' 'initrd /boot/initrd' boot >tree/boot/grub/grub.cfg
        echo 'from the image' >tree/greeting
        "$TESTS/images/grub-disk" tree 40 bios bios.qcow2
        "$TESTS/images/grub-disk" tree 40 uefi uefi.qcow2
        grub-mkrescue -o live.iso tree

        mkdir -p -- '-a b,é%s/base'
        rm -r tree/boot
        mke2fs -q -t ext4 -d tree base.raw 16M
        cd ./-a*
        mv ../base.raw base/
        qemu-img create -q -f qcow2 -o compression_type=zstd -b base/base.raw -F raw top.img 64M
        qemu-io top.img -c 'write -q -c -P 90 32M 64k'
        qemu-img convert top.img ../whole.raw
        md5sum <../whole.raw >../chain.md5
        rm -r ../whole.raw ../tree
        "#,
    );
}
