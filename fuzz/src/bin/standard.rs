//! AHCI, e1000e, HD Audio, VGA, the HPET, the TPM's registers and the emulated USB devices.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use std::sync::Arc;

use arbitrary::Arbitrary;
use lacuna_devices::layout::{
    DISK_SLOT, EMULATED_USB_SLOT, GPU_SLOT, HPET_ADDRESS, NETWORK_SLOT, SOUND_SLOT, TPM_ADDRESS,
};
use lacuna_devices::standard::{Ahci, AhciDrive, E1000e, HdAudio};
use lacuna_devices::usb::{UsbDevice, UsbStick};
use lacuna_devices::{
    DiskWait, SoundBackend, SoundBacklog, SoundLost, TPM_BUFFER_SIZE, TpmBackend,
};
use lacuna_fuzz::frames::Wire;
use lacuna_fuzz::machine::{Access, Place, Value, look_at_the_screen};
use lacuna_fuzz::{Payload, Sparse};
use lacuna_net::bridge;
use lacuna_protocol::SoundStreams;
use lacuna_protocol::desktop::{MAX_SAMPLES, SOUND_FRAME, SoundDirection};
use lacuna_test_driver::{Guest, PlainVideoRam};
use zeroize::Zeroizing;

const AHCI: u32 = 0x9000_0000;
const CARD: u32 = 0x9010_0000;
const HDA: u32 = 0x9020_0000;
const VGA: u32 = 0x9030_0000;
/// Where registers lie close together.
const BLOCKS: [u32; 17] = [
    AHCI,
    AHCI + 0x100,
    CARD,
    CARD + 0x100,
    CARD + 0x400,
    CARD + 0x2100,
    CARD + 0x2800,
    CARD + 0x3800,
    HDA,
    HDA + 0x100,
    VGA + 0x400,
    VGA + 0x500,
    0xa_0000,
    HPET_ADDRESS,
    HPET_ADDRESS + 0x100,
    TPM_ADDRESS,
    TPM_ADDRESS + 0xf00,
];

struct Speaker;

impl SoundBackend for Speaker {
    fn start(&mut self, _: SoundDirection) {}

    fn stop(&mut self, _: SoundDirection) {}

    fn backlog(&mut self) -> Result<SoundBacklog, SoundLost> {
        Ok(SoundBacklog::default())
    }

    fn play(&mut self, samples: &mut [u8]) -> Result<(), SoundLost> {
        self.record(samples).map(drop)
    }

    fn record(&mut self, samples: &mut [u8]) -> Result<usize, SoundLost> {
        assert!(samples.len() <= MAX_SAMPLES && samples.len().is_multiple_of(SOUND_FRAME));
        Ok(samples.len())
    }
}

struct Echo;

impl TpmBackend for Echo {
    fn execute(&mut self, command: &[u8]) -> Zeroizing<Vec<u8>> {
        assert!((10..=TPM_BUFFER_SIZE as usize).contains(&command.len()));
        command.repeat(2).into()
    }

    fn power_off(&mut self) {}
}

#[derive(Arbitrary, Debug)]
enum Step {
    Load(u8, u8, Value),
    Store(u8, u8, Value),
    StoreAddress(u8, u8, Place),
    PutAddress(Place, Place),
    Other(Access),
    Stick(bool, Payload),
    Look,
    Reset,
}

fn register(block: u8, offset: u8) -> u64 {
    u64::from(BLOCKS[usize::from(block) % BLOCKS.len()]) + u64::from(offset)
}

libfuzzer_sys::fuzz_target!(|steps: Vec<Step>| {
    let disk = || Box::new(Sparse(Vec::new(), 1 << 20));
    let guest = Guest::new(|board| {
        let drives = vec![AhciDrive::Disk(disk()), AhciDrive::Cdrom(disk())];
        board.plug_controller("ahci", DISK_SLOT, Ahci::new(drives, DiskWait::default()))?;
        board.plug_controller(
            "network",
            NETWORK_SLOT,
            E1000e::new(bridge::start(Wire::default()), [2; 6]),
        )?;
        board.plug_controller(
            "sound",
            SOUND_SLOT,
            HdAudio::new(Box::new(Speaker), SoundStreams::Duplex),
        )?;
        board.plug_standard_seat(Box::new(|| {}))?;
        board.plug_vga(Arc::new(PlainVideoRam::default()))?;
        board.plug_tpm(Box::new(Echo))?;
        board.plug_hpet()
    });
    for (slot, bar, address) in
        [(DISK_SLOT, 5, AHCI), (NETWORK_SLOT, 0, CARD), (SOUND_SLOT, 0, HDA), (GPU_SLOT, 2, VGA)]
    {
        guest.write_config(slot, 0x10 + 4 * bar, &address.to_le_bytes());
        guest.write_config(slot, 4, &[6, 0]);
    }
    guest.write_config(EMULATED_USB_SLOT, 4, &[6, 0]);
    let mut stick = UsbStick::new(disk(), DiskWait::default());
    for step in steps {
        match step {
            Step::Load(block, at, mut room) => {
                guest.board.read_memory(register(block, at), room.bytes())
            }
            Step::Store(block, at, mut value) => guest.store(register(block, at), value.bytes()),
            Step::StoreAddress(block, at, place) => {
                guest.store(register(block, at), &place.address().to_le_bytes())
            }
            Step::PutAddress(at, place) => {
                Access::WriteRam(at, Payload(place.address().to_le_bytes().into()))
                    .apply(&guest, 0);
            }
            Step::Other(access) => access.apply(&guest, EMULATED_USB_SLOT),
            Step::Stick(is_inward, mut data) => {
                _ = stick.transfer(u8::from(is_inward) << 7, &mut data.0).unwrap()
            }
            Step::Look => look_at_the_screen(&guest),
            Step::Reset => guest.board.reset(),
        }
        guest.run_devices();
    }
});
