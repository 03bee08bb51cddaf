//! virtio-rng, the balloon, virtio-mem, the tablet, the touchpad and virtio-vsock, which parse little beyond the rings.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use lacuna_devices::layout::{
    BALLOON_SLOT, MEMORY_SLOT, RNG_SLOT, TABLET_SLOT, TOUCHPAD_SLOT, VSOCK_SLOT,
};
use lacuna_devices::virtio::{VirtioBalloon, VirtioMem, VirtioRng, VirtioVsock, VsockPackets};
use lacuna_fuzz::virtio::{Step, abuse_with};
use lacuna_protocol::desktop::{Contact, PointerEvent};
use lacuna_test_driver::Guest;

const SLOTS: [u8; 6] =
    [RNG_SLOT, MEMORY_SLOT, BALLOON_SLOT, TABLET_SLOT, VSOCK_SLOT, TOUCHPAD_SLOT];

libfuzzer_sys::fuzz_target!(|input: (u8, Vec<Step<u16>>)| {
    let ([agent, agent_service], slot) =
        (VsockPackets::pair().unwrap(), SLOTS[usize::from(input.0 % 6)]);
    let guest = Guest::new(|board| {
        board.plug_virtio("rng", RNG_SLOT, VirtioRng)?;
        board.plug_virtio("vsock", VSOCK_SLOT, VirtioVsock::new(agent))?;
        board.plug_virtio("balloon", BALLOON_SLOT, VirtioBalloon::new(Box::new(drop)))?;
        board.plug_virtio("memory", MEMORY_SLOT, VirtioMem::new(133 << 20))?;
        board.plug_seat(Box::new(|| {}))?;
        board.plug_touchpad()
    });
    abuse_with(
        guest,
        slot,
        input.1,
        |_, _| {},
        |guest, _, event| {
            let Some(number) = event else { return };
            guest.board.seat().unwrap().point(PointerEvent::Move { x: number, y: number });
            let contact = Contact { finger: 0, x: number, y: number, is_palm: number % 3 == 0 };
            let frame = std::array::from_fn(|slot| (number >> slot & 1 == 1).then_some(contact));
            guest.board.seat().unwrap().touch(frame);
            agent_service.send(agent_service.receive().unwrap_or(vec![
                0;
                VsockPackets::HEADER
                    + usize::from(number)
            ]));
        },
    );
});
