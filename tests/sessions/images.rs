//! What `/images` holds.

use std::fs;
use std::path::Path;

use lacuna_images::recipe::{DEBIAN, STARTER};
use lacuna_lab::native_sh;
use lacuna_lab::residue::marker;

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

/// Reads each MSR of several blocks, and writes it back, or writes 1 where the read faulted.
fn msr_sweep() -> Vec<u8> {
    let mut code = [
        &b"\xeb\x09"[..],                        // jump over the fault handler:
        b"\x55\x89\xe5\x83\x46\x02\x02\x5d\xcf", //   which skips two bytes
        b"\xfa\x31\xc0\x8e\xd8",                 // cli; ds = 0
        b"\x66\xc7\x06\x34\x00\x02\x7c\x00\x00", // install it as vector 13
    ]
    .concat();
    let blocks = [
        (0_u32, 0x1000_u16),
        (0x4000_0000, 0x120),
        (0x4b56_4d00, 0x20),
        (0xc000_0000, 0x400),
        (0xc001_0000, 0x1100),
    ];
    for (first, count) in blocks {
        code.extend(
            [&b"\x66\xb9"[..], &first.to_le_bytes(), b"\xbe", &count.to_le_bytes()].concat(),
        );
        code.extend(b"\x66\x31\xd2\x66\x31\xc0\x40"); // edx:eax = 1
        code.extend(b"\x0f\x32\x0f\x30\x66\x41\x4e\x75\xf0"); // rdmsr; wrmsr; the next, until si is 0
    }
    code
}

#[expect(clippy::unwrap_used, reason = "a test helper")]
pub fn make(folder: &Path) {
    // mov dx, 0x3f8; mov al, '@'; out dx, al
    let greet = b"\xba\xf8\x03\xb0@\xee";
    // cli; hlt
    fs::write(folder.join("idle.img"), boot_sector(&[greet, &b"\xfa\xf4"[..]].concat())).unwrap();
    let sweep = [&msr_sweep()[..], greet, b"\xf4"].concat();
    fs::write(folder.join("msrs.img"), boot_sector(&sweep)).unwrap();
    // jmp to the out
    fs::write(folder.join("chatter.img"), boot_sector(&[greet, &b"\xeb\xfd"[..]].concat()))
        .unwrap();

    let login = [b"#cloud-config\npassword: ", &marker("login")[..]].concat();
    fs::write(folder.join("login.yaml"), login).unwrap();

    let (debian, starter) = (DEBIAN.get().unwrap(), STARTER.get().unwrap());
    fs::create_dir_all(folder.join("tree/boot/grub")).unwrap();
    fs::copy(debian.join("vmlinuz"), folder.join("tree/boot/vmlinuz")).unwrap();
    fs::copy(starter.join("initrd"), folder.join("tree/boot/initrd")).unwrap();
    native_sh(
        folder,
        r#"
        printf '%s\n' 'linux /boot/vmlinuz console=ttyS0 quiet cryptomgr.notests' 'initrd /boot/initrd' boot >tree/boot/grub/grub.cfg
        echo 'from the image' >tree/greeting
        "$TESTS/../guest-image/desktop/grub-disk" tree 40 bios bios.qcow2
        "$TESTS/../guest-image/desktop/grub-disk" tree 40 uefi uefi.qcow2
        grub-mkrescue -o live.iso tree

        mkdir -p -- '-a b,é%s/base'
        rm -r tree/boot
        xorriso -as mkisofs -quiet -V DATA -o data.iso tree
        truncate -s 1M blank.raw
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
