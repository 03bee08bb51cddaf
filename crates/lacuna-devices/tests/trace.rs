//! What `--trace` says of a driver that goes wrong. Tracing is on for a whole process, so this has its own.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;

use lacuna_base::trace;
use lacuna_devices::layout::RNG_SLOT;
use lacuna_devices::virtio::VirtioRng;
use lacuna_test_driver::{Guest, RAM, Virtio};

#[test]
fn the_trace_follows_a_driver_to_its_fault_and_has_no_value_that_it_wrote_elsewhere() {
    let (mut reader, writer) = io::pipe().unwrap();
    trace::start(File::from(OwnedFd::from(writer))).unwrap();
    let guest = Guest::new(|board| board.plug_virtio("rng", RNG_SLOT, VirtioRng));
    guest.input::<1>(0x2f9);
    guest.store(0xfed0_0000, b"mark");
    let mut driver = Virtio::start(&guest, RNG_SLOT, 0);
    guest.write_config(RNG_SLOT, guest.capabilities(RNG_SLOT)[&(0x11, 0)] + 3, &[0x80]);
    driver.call(&guest, &[(RAM, 8, true)]);
    trace::flush();

    let mut output = [0; 4096];
    let len = io::Read::read(&mut reader, &mut output).unwrap();
    let lines = str::from_utf8(&output[..len]).unwrap().lines();
    assert_eq!(
        Vec::from_iter(lines.map(|line| line.splitn(3, ": ").last().unwrap())),
        [
            "no device answers a 1-byte read of port 0x2f9",
            "no device takes a 4-byte write to address 0xfed00000",
            "rng (00:03.0): command register is 0x0006",
            "rng (00:03.0): BAR 0 answers at address 0x80018000",
            "rng: status is 0x0b, with features 0x100000000 of 0x130000000",
            "rng: status is 0x0f, with features 0x100000000 of 0x130000000",
            "rng (00:03.0): interrupts go by MSI-X",
            "rng: stops until it is reset, because in queue 0 a buffer lies outside RAM",
        ]
    );
}
