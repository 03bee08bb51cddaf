//! virtio-blk through the overlay, beside `qemu-io` on a LUKS qcow2. Both write a new disk once, in
//! order and one request at a time, and then read it back from the page cache.

use std::fs::{self, File};
use std::path::Path;

use lacuna_devices::Parts;
use lacuna_devices::driver::{FREE, Guest, Virtio};
use lacuna_devices::layout::DISK_SLOT;
use lacuna_disk::{Limits, Overlay};
use lacuna_lab::native_sh;

use crate::{compare, seconds};

const REQUEST: u32 = 64 << 10;
const REQUESTS: u32 = 16 << 10;
const GIGABYTES: f64 = REQUEST as f64 * REQUESTS as f64 / 1e9;

fn offsets() -> impl Iterator<Item = u64> {
    (0..REQUESTS).map(|index| u64::from(index) * u64::from(REQUEST))
}

pub fn run() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let folder = folder.path();
    native_sh(folder, "qemu-img create -qf qcow2 base 1G");
    let rows = ["64 KiB writes", "64 KiB reads"];
    compare(7, rows, "GB/s", || lacuna(folder), || qemu_io(folder));
}

/// The device has its own thread, and the driver waits for each request as a vCPU would.
fn lacuna(folder: &Path) -> [f64; 2] {
    let base = lacuna_disk::open(File::open(folder.join("base")).unwrap(), &mut |_| unreachable!())
        .unwrap();
    let overlay = Overlay::new(base, tempfile::tempfile_in(folder).unwrap(), Limits::NONE).unwrap();
    let guest = Guest::new(Parts { disks: vec![Box::new(overlay)], ..Parts::default() });
    let mut driver = Virtio::start(&guest, DISK_SLOT, 0);
    let disk = guest.board.functions().iter().find(|function| function.name() == "disk").unwrap();
    guest.put(FREE, &[0xcd; REQUEST as usize]);
    let speeds = std::thread::scope(|scope| {
        scope.spawn(|| disk.work());
        let speeds = [(1, FREE, false), (0, 2 * FREE, true)].map(|(kind, buffer, is_read)| {
            GIGABYTES
                / seconds(|| {
                    for offset in offsets() {
                        driver.submit_block(
                            &guest,
                            kind,
                            offset / 512,
                            &[(buffer, REQUEST, is_read)],
                        );
                        let status =
                            std::iter::repeat_with(|| driver.block_status(&guest)).flatten().next();
                        assert_eq!(status, Some(0));
                    }
                })
        });
        disk.retire();
        speeds
    });
    assert!(guest.get(2 * FREE) == [0xcd; REQUEST as usize]);
    speeds
}

/// It never flushes, and the time that it takes to start and to unlock the image does not count.
fn qemu_io(folder: &Path) -> [f64; 2] {
    const SECRET: &str = "--object secret,id=key,data=word";
    native_sh(
        folder,
        &format!(
            "qemu-img create -qf qcow2 {SECRET} -o encrypt.format=luks,encrypt.key-secret=key,encrypt.iter-time=10 luks 1G"
        ),
    );
    let time = |commands: String| {
        fs::write(folder.join("commands"), commands).unwrap();
        let image = "--image-opts driver=qcow2,file.filename=luks,encrypt.key-secret=key";
        seconds(|| {
            drop(native_sh(
                folder,
                &format!("qemu-io -t unsafe {SECRET} {image} <commands >/dev/null"),
            ))
        })
    };
    let start_up = time(String::new());
    let speeds = ["write", "read"].map(|verb| {
        GIGABYTES
            / (time(offsets().map(|offset| format!("{verb} -q {offset} {REQUEST}\n")).collect())
                - start_up)
    });
    fs::remove_file(folder.join("luks")).unwrap();
    speeds
}
