//! virtio-blk through the overlay, beside `qemu-io` on a LUKS qcow2 and beside the cipher alone. Each writes a
//! new disk once, one request at a time, and then reads it back from the page cache.

use std::fs::{self, File};
use std::path::Path;

use lacuna_channel::CipherContext;
use lacuna_devices::layout::DISK_SLOT;
use lacuna_devices::virtio::VirtioBlock;
use lacuna_disk::{Overlay, OverlayLimits};
use lacuna_lab::native_sh;
use lacuna_test_driver::{FREE, Guest, Virtio};

use crate::exec::{KEY, LUKS};
use crate::measure::Aim::AtLeast;
use crate::measure::{Row, compare, seconds, work};

struct Load {
    request: u32,
    offsets: Vec<u64>,
}

impl Load {
    fn in_order(request: u32, mib: u64) -> Self {
        Self { request, offsets: (0..mib << 20).step_by(request as usize).collect() }
    }

    fn speed(&self, seconds: f64) -> f64 {
        f64::from(self.request) * self.offsets.len() as f64 / 1e9 / seconds
    }
}

pub fn run() -> Vec<Row> {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let folder = folder.path();
    native_sh(folder, "qemu-img create -qf qcow2 base 1G");
    let (large, mut small) = (Load::in_order(64 << 10, 1024), Load::in_order(4 << 10, 128));
    fastrand::Rng::with_seed(1).shuffle(&mut small.offsets);
    let rows = |name: &str, aim| {
        ["writes", "reads"].map(|verb| work(name.replace('*', verb), "GB/s").aim(AtLeast(aim)))
    };
    [
        compare(
            7,
            rows("64 KiB *, beside LUKS", 2.5),
            || lacuna(folder, &large),
            || qemu_io(folder, &large),
        ),
        compare(
            7,
            rows("4 KiB random *, beside LUKS", 3.0),
            || lacuna(folder, &small),
            || qemu_io(folder, &small),
        ),
        compare(
            7,
            rows("64 KiB *, beside the cipher", 0.5),
            || lacuna(folder, &large),
            || cipher(&large),
        ),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// The device has its own thread, and the driver waits for each request as a vCPU would.
fn lacuna(folder: &Path, load: &Load) -> [f64; 2] {
    let base = lacuna_disk::open(File::open(folder.join("base")).unwrap(), &mut |_| unreachable!())
        .unwrap();
    let overlay =
        Overlay::new(base, tempfile::tempfile_in(folder).unwrap(), OverlayLimits::NONE).unwrap();
    let guest = Guest::with_virtio(DISK_SLOT, VirtioBlock::new(Box::new(overlay), 0));
    let mut driver = Virtio::start(&guest, DISK_SLOT, 0);
    guest.put(FREE, &[0xcd; 64 << 10]);
    let mut transfer = |kind, buffer, is_read| {
        for offset in &load.offsets {
            driver.submit_block(&guest, kind, offset / 512, &[(buffer, load.request, is_read)]);
            let status = std::iter::repeat_with(|| driver.block_status(&guest)).flatten().next();
            assert_eq!(status, Some(0));
        }
    };
    let times = guest.with_workers(|| {
        [seconds(|| transfer(1, FREE, false)), seconds(|| transfer(0, 2 * FREE, true))]
    });
    assert!(guest.get(2 * FREE) == [0xcd; 4 << 10]);
    times.map(|time| load.speed(time))
}

/// It seals and opens one request in the processor's cache, as one record.
fn cipher(load: &Load) -> [f64; 2] {
    let (mut context, mut record) =
        (CipherContext::generate().unwrap(), vec![0xcd; load.request as usize]);
    let mut times = [0.0; 2];
    for _ in &load.offsets {
        let mut seal = Default::default();
        times[0] += seconds(|| seal = context.seal(&mut record).unwrap());
        times[1] += seconds(|| context.open(&seal, &mut record).unwrap());
    }
    times.map(|time| load.speed(time))
}

/// It never flushes. The time that it takes to start, to unlock the image and to read commands does not count.
fn qemu_io(folder: &Path, load: &Load) -> [f64; 2] {
    const ENCRYPTED: &str = "driver=qcow2,file.filename=luks,encrypt.key-secret=key";
    const NOTHING: &str = "driver=null-co";
    native_sh(folder, &format!("qemu-img create -qf qcow2 {KEY} {LUKS} luks 1G"));
    let time = |commands: &str| {
        fs::write(folder.join("commands"), commands).unwrap();
        let script =
            |image| format!("qemu-io -t unsafe {KEY} --image-opts {image} <commands >/dev/null");
        let [real, empty] =
            [ENCRYPTED, NOTHING].map(|image| seconds(|| drop(native_sh(folder, &script(image)))));
        real - empty
    };
    let unlocking = time("");
    let speeds = ["write", "read"].map(|verb| {
        let command = |offset| format!("{verb} -q {offset} {}\n", load.request);
        load.speed(time(&load.offsets.iter().map(command).collect::<String>()) - unlocking)
    });
    fs::remove_file(folder.join("luks")).unwrap();
    speeds
}
