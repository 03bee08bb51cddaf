//! virtio-scsi, with two CD-ROMs.
#![no_main]

use lacuna_devices::layout::CDROM_SLOT;
use lacuna_devices::virtio::VirtioScsi;
use lacuna_fuzz::Sparse;
use lacuna_fuzz::virtio::{Step, abuse_with};
use lacuna_test_driver::{FREE, Guest, Virtio};

const REQUEST_QUEUE: usize = 2;

/// Its target, its bytes, and the room for its answer.
type Command = (u8, [u8; 16], u16);

fn send(guest: &Guest, drivers: &mut [Virtio], command: Option<Command>) {
    let Some((target, bytes, room)) = command else { return };
    guest.put(FREE, &[&[1, target % 3][..], &[0; 17], &bytes].concat());
    drivers[REQUEST_QUEUE].call(guest, &[(FREE, 51, false), (2 * FREE, room.into(), true)]);
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step<Command>>| {
    let cdroms = [512, 1 << 44].map(|size| Box::new(Sparse(Vec::new(), size)) as _).into();
    abuse_with(
        Guest::with_virtio(CDROM_SLOT, VirtioScsi::new(cdroms)),
        CDROM_SLOT,
        steps,
        |_, _| {},
        send,
    );
});
