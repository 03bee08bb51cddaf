mod ports;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use lacuna_disk::Disk;
use lacuna_files::FileSystem;
use lacuna_net::NetworkBackend;
use lacuna_protocol::Streams;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use vm_memory::{GuestMemoryBackend, GuestMemoryRegion};

pub use self::ports::WriteEffect;
use crate::GuestMemory;
use crate::layout::{
    AGENTS_DISK_SLOT, BALLOON_SLOT, CDROM_SLOT, DISK_SLOTS, FILES_SLOT, GPU_SLOT, NETWORK_SLOT,
    RNG_SLOT, SEED_SLOT, SOUND_SLOT, TABLET_SLOT, USB_SLOT, VSOCK_SLOT,
};
use crate::pci::{Bus, BusState, Card, SharedLines};
use crate::platform::flash::{self, Flash};
use crate::platform::fw_cfg::{Cursor, FirmwareConfig};
use crate::platform::hotplug::{Hotplug, HotplugState};
use crate::platform::keyboard::{Keyboard, KeyboardState};
use crate::platform::power::{Power, PowerState};
use crate::platform::rtc::{Rtc, RtcState};
use crate::platform::serial::{Serial, SerialState};
use crate::screen::{OnChange, Screen};
use crate::seat::Seat;
use crate::virtio::{
    Balloon, Block, DeviceState, Discard, DisplayOutput, Fs, Gpu, Net, Packets, PointerQueue, Rng,
    Scsi, Sound, SoundBackend, Tablet, VirtioDevice, VirtioPci, Vsock,
};
use crate::wiring::Wiring;
use crate::xhci::{Xhci, XhciState};

/// What varies from board to board.
#[derive(Default)]
pub struct Parts {
    pub disks: Vec<Box<dyn Disk>>,
    pub cdroms: Vec<Box<dyn Disk>>,
    /// For cloud-init.
    pub seed: Option<Box<dyn Disk>>,
    /// The memory of UEFI's variables.
    pub flash: Option<GuestMemory>,
    /// Gives the board a [`Seat`].
    pub screen: Option<OnChange>,
    pub sound: Option<(Box<dyn SoundBackend>, Streams)>,
    /// With the card's MAC address.
    pub network: Option<(Box<dyn NetworkBackend>, [u8; 6])>,
    pub has_usb: bool,
    pub agent: Option<Packets>,
    pub agents_disk: Option<Box<dyn Disk>>,
    pub files: Option<Box<dyn FileSystem>>,
    pub balloon: Option<Discard>,
}

/// Every device, and which address reaches which. Any vCPU may call it at any time.
pub struct Board {
    serial: Mutex<Serial>,
    rtc: Mutex<Rtc>,
    power: Mutex<Power>,
    firmware_config: Mutex<FirmwareConfig>,
    flash: Option<Mutex<Flash>>,
    pci: Bus,
    hotplug: Hotplug,
    seat: Option<Seat>,
    usb: Option<Arc<Xhci>>,
}

/// The devices' registers. Guest memory and the disks' contents are not part of it.
#[derive(Serialize, Deserialize)]
pub struct BoardState {
    serial: SerialState,
    rtc: RtcState,
    power: PowerState,
    firmware_config: Cursor,
    flash: Option<flash::Mode>,
    pci: BusState,
    hotplug: HotplugState,
    keyboard: Option<KeyboardState>,
    usb: Option<XhciState>,
}

impl BoardState {
    pub fn has_agent(&self) -> bool {
        let vsock = self.pci.function(VSOCK_SLOT).and_then(|it| it.device.as_ref());
        matches!(vsock, Some(DeviceState::Vsock { has_had_stream: true }))
    }
}

impl Board {
    pub fn new(
        wiring: &Wiring,
        cpus: u8,
        mut firmware_config: FirmwareConfig,
        parts: Parts,
    ) -> io::Result<Self> {
        let lines = Arc::new(SharedLines::new(wiring.interrupts.clone()));
        let mut functions = Vec::new();
        let mut plug = |slot, device: Box<dyn VirtioDevice>| {
            let function = Arc::new(VirtioPci::new(slot, device, wiring, &lines)?);
            functions.push(function.clone());
            io::Result::Ok(function)
        };
        plug(RNG_SLOT, Box::new(Rng))?;
        if !parts.cdroms.is_empty() {
            plug(CDROM_SLOT, Box::new(Scsi::new(parts.cdroms)))?;
        }
        for (index, (slot, disk)) in DISK_SLOTS.into_iter().zip(parts.disks).enumerate() {
            plug(slot, Box::new(Block::new(disk, index)))?;
        }
        if let Some(disk) = parts.seed {
            plug(SEED_SLOT, Box::new(Block::read_only(disk, "lacuna-seed")))?;
        }
        if let Some((backend, streams)) = parts.sound {
            plug(SOUND_SLOT, Box::new(Sound::new(backend, streams)))?;
        }
        if let Some((network, mac)) = parts.network {
            plug(NETWORK_SLOT, Box::new(Net::new(network, mac)))?;
        }
        if let Some(packets) = parts.agent {
            plug(VSOCK_SLOT, Box::new(Vsock::new(packets)))?;
        }
        if let Some(files) = parts.files {
            plug(FILES_SLOT, Box::new(Fs::new(files)))?;
        }
        if let Some(disk) = parts.agents_disk {
            plug(AGENTS_DISK_SLOT, Box::new(Block::read_only(disk, "lacuna-agent")))?;
        }
        if let Some(discard) = parts.balloon {
            plug(BALLOON_SLOT, Box::new(Balloon::new(discard)))?;
        }
        let mut seat = None;
        if let Some(on_change) = parts.screen {
            let screen = Arc::new(Screen::new(wiring.memory.clone(), on_change));
            firmware_config.add_ramfb(wiring.memory.clone(), screen.clone());
            let (output, motions) =
                (Arc::new(DisplayOutput::new()), Arc::<PointerQueue>::default());
            let gpu = Gpu::new(screen.clone(), output.clone(), wiring.memory.clone());
            seat = Some(Seat {
                screen,
                keyboard: Mutex::new(Keyboard::new(wiring.interrupts.clone())),
                gpu: (plug(GPU_SLOT, Box::new(gpu))?, output),
                tablet: (plug(TABLET_SLOT, Box::new(Tablet::new(motions.clone())))?, motions),
            });
        }
        let usb = parts.has_usb.then(|| Xhci::new(wiring, &lines).map(Arc::new)).transpose()?;
        let pci = Bus::new(functions);
        pci.cards.write().extend(usb.clone().map(|usb| (USB_SLOT, usb as _)));
        let ram = wiring.memory.iter().map(GuestMemoryRegion::len).sum();
        Ok(Self {
            serial: Mutex::new(Serial::new(wiring.interrupts.clone())?),
            rtc: Mutex::new(Rtc::new(ram, cpus, wiring.interrupts.clone())?),
            power: Mutex::new(Power::new(PowerState::default())),
            firmware_config: Mutex::new(firmware_config),
            flash: parts.flash.map(|memory| Flash::new(memory).into()),
            pci,
            hotplug: Hotplug::new(wiring.interrupts.clone()),
            seat,
            usb,
        })
    }

    pub fn seat(&self) -> Option<&Seat> {
        self.seat.as_ref()
    }

    pub fn usb(&self) -> Option<&Arc<Xhci>> {
        self.usb.as_ref()
    }

    /// A guest that is running learns of it from [`Board::hotplug`].
    pub fn insert(&self, slot: u8, card: Arc<dyn Card>) {
        self.pci.cards.write().insert(slot, card);
    }

    /// Returns once no vCPU is using the card.
    pub fn remove(&self, slot: u8) {
        self.pci.cards.write().remove(&slot);
    }

    pub fn hotplug(&self) -> &Hotplug {
        &self.hotplug
    }

    fn with_keyboard<T>(&self, access: impl FnOnce(&mut Keyboard) -> T) -> Option<T> {
        self.seat().map(|seat| access(&mut seat.keyboard.lock()))
    }

    /// Gives the sound's back end what it has room for, without waiting for the device's next tick.
    pub fn serve_sound(&self) {
        let sound = self.functions().iter().filter(|function| function.slot() == SOUND_SLOT);
        sound.for_each(|function| function.serve_pending());
    }

    pub fn serial(&self) -> MutexGuard<'_, Serial> {
        self.serial.lock()
    }

    /// Each needs a thread that calls [`VirtioPci::work`].
    pub fn functions(&self) -> &[Arc<VirtioPci>] {
        &self.pci.functions
    }

    /// Becomes readable when [`Board::tick`] is due.
    pub fn timer(&self) -> io::Result<OwnedFd> {
        self.rtc.lock().timer().try_clone_to_owned()
    }

    pub fn tick(&self) {
        self.rtc.lock().tick();
    }

    /// Firmware and boot loaders poll their devices, and only an operating system turns MSI-X on.
    pub fn has_system(&self) -> bool {
        self.functions().iter().any(|function| function.uses_messages())
    }

    /// Unassigned addresses read as all ones.
    pub fn read_memory(&self, address: u64, data: &mut [u8]) {
        if !self.pci.offer(|card| card.read_memory(address, data)) {
            data.fill(0xff);
        }
    }

    pub fn write_memory(&self, address: u64, data: &[u8]) {
        if !self.pci.offer(|card| card.write_memory(address, data)) {
            self.flash.iter().for_each(|flash| flash.lock().write(address, data));
        }
    }

    /// Returns once no emulated device touches guest memory. The caller has stopped the vCPUs.
    pub fn pause(&self) {
        self.functions().iter().for_each(|function| function.pause());
        self.usb.iter().for_each(|usb| usb.set_paused(true));
    }

    pub fn resume(&self) {
        self.functions().iter().for_each(|function| function.resume());
        self.usb.iter().for_each(|usb| usb.set_paused(false));
    }

    /// Returns every device to its state at power-on, and zeroes its buffers.
    pub fn reset(&self) {
        self.serial().restore(SerialState::default());
        self.rtc.lock().reset();
        *self.power.lock() = Power::new(PowerState::default());
        self.firmware_config.lock().restore(Cursor::default());
        self.flash.iter().for_each(|flash| flash.lock().reset());
        self.with_keyboard(|keyboard| keyboard.restore(KeyboardState::default()));
        self.hotplug.reset();
        self.pci.reset();
    }

    /// The board is paused.
    pub fn save(&self) -> BoardState {
        BoardState {
            serial: self.serial().save(),
            rtc: self.rtc.lock().save(),
            power: self.power.lock().save(),
            firmware_config: self.firmware_config.lock().save(),
            flash: self.flash.as_ref().map(|flash| flash.lock().mode),
            keyboard: self.with_keyboard(|keyboard| keyboard.save()),
            pci: self.pci.save(),
            hotplug: self.hotplug.save(),
            usb: self.usb.as_ref().map(|usb| usb.save()),
        }
    }

    /// The board is paused, and has the same parts as the one that was saved.
    pub fn restore(&self, state: BoardState) {
        self.serial().restore(state.serial);
        self.rtc.lock().restore(state.rtc);
        *self.power.lock() = Power::new(state.power);
        // The GPU's old picture goes first, or its going would turn off the restored ramfb.
        self.pci.reset();
        self.firmware_config.lock().restore(state.firmware_config);
        self.flash.iter().zip(state.flash).for_each(|(flash, mode)| flash.lock().mode = mode);
        self.with_keyboard(|keyboard| keyboard.restore(state.keyboard.unwrap_or_default()));
        self.pci.restore(state.pci);
        self.hotplug.restore(state.hotplug);
        self.usb.iter().zip(state.usb).for_each(|(usb, state)| usb.restore(state));
    }

    /// Tells a restored guest that it is a new copy, and that all around it has changed.
    pub fn after_restore(&self) {
        self.hotplug.announce_generation();
        self.functions().iter().for_each(|function| function.after_restore());
        self.seat.iter().for_each(Seat::after_restore);
    }
}
