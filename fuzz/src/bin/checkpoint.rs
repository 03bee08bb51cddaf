//! A checkpoint's file in either format, and the restore of its devices. Its last sum is put right, or no change would
//! get past that.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use std::sync::Arc;

use lacuna_devices::layout::{DISK_SLOT, SOUND_SLOT, USB_SLOT, VSOCK_SLOT};
use lacuna_devices::pci::GuestPciAddress;
use lacuna_devices::virtio::{VirtioBlock, VirtioSound, VirtioVsock, VsockPackets};
use lacuna_devices::xhci::Xhci;
use lacuna_devices::{SoundBackend, SoundBacklog, SoundLost};
use lacuna_fuzz::Sparse;
use lacuna_fuzz::machine::look_at_the_screen;
use lacuna_protocol::SoundStreams;
use lacuna_protocol::desktop::SoundDirection;
use lacuna_test_driver::Guest;
use lacuna_vmm::checkpoint::Manifest;

struct Silence;

impl SoundBackend for Silence {
    fn start(&mut self, _: SoundDirection) {}

    fn stop(&mut self, _: SoundDirection) {}

    fn backlog(&mut self) -> Result<SoundBacklog, SoundLost> {
        Ok(SoundBacklog::default())
    }

    fn play(&mut self, _: &mut [u8]) -> Result<(), SoundLost> {
        Ok(())
    }

    fn record(&mut self, _: &mut [u8]) -> Result<usize, SoundLost> {
        Err(SoundLost)
    }
}

fn guest() -> Guest {
    Guest::new(|board| {
        let [agent, _] = VsockPackets::pair()?;
        board.plug_virtio(
            "disk0",
            DISK_SLOT,
            VirtioBlock::new(Box::new(Sparse(Vec::new(), 1 << 20)), 0),
        )?;
        board.plug_virtio(
            "sound",
            SOUND_SLOT,
            VirtioSound::new(Box::new(Silence), SoundStreams::Duplex),
        )?;
        board.plug_virtio("vsock", VSOCK_SLOT, VirtioVsock::new(agent))?;
        let usb = Xhci::new(board.wiring.memory.clone())?;
        board.plug_pci("usb", GuestPciAddress::new(USB_SLOT, 0), Arc::new(usb))?;
        board.plug_seat(Box::new(|| {}))
    })
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((rest, len)) = bytes.split_last_chunk::<16>().map(|(rest, end)| (rest, &end[..8]))
    else {
        return;
    };
    let start = rest.len().saturating_sub(usize::from_le_bytes(len.try_into().unwrap()));
    let sum = xxhash_rust::xxh64::xxh64(&rest[start..], 0).to_le_bytes();
    let file = lacuna_fuzz::file(&[rest, len, &sum].concat());
    let Ok(manifest) = Manifest::read(&file) else { return };
    for section in manifest.disks.iter().chain([&manifest.ram]) {
        let _damaged = section.read(&file, |_, _| Ok(()));
    }
    let guest = guest();
    let plugged = guest.board.save().unwrap().devices;
    let mut state = manifest.machine.board;
    state.devices.retain(|name, _| plugged.contains_key(name));
    if guest.board.restore(&state).is_ok() {
        guest.board.after_restore();
        guest.run_devices();
        guest.board.find::<Xhci>("usb").unwrap().take_requests(None);
        look_at_the_screen(&guest);
    }
});
