//! The bus with the devices that every machine has, and the monitor's handles to some of them.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::{Mutex, MutexGuard};
use vm_memory::{GuestMemoryBackend, GuestMemoryRegion};

use crate::GuestMemory;
use crate::bus::Bus;
use crate::device::BusDevice;
use crate::layout::{GPU_SLOT, TABLET_SLOT, TOUCHPAD_SLOT};
use crate::pci::{GuestPciAddress, chipset};
use crate::platform::flash::Flash;
use crate::platform::fw_cfg::{FirmwareConfig, FirmwareFile};
use crate::platform::hotplug::Hotplug;
use crate::platform::keyboard::Ps2Keyboard;
use crate::platform::power::Power;
use crate::platform::reset::ResetControl;
use crate::platform::rtc::Rtc;
use crate::platform::serial::Serial;
use crate::screen::{OnChange, Screen};
use crate::seat::Seat;
use crate::virtio::{
    DisplayOutput, PointerQueue, TouchQueue, VirtioDevice, VirtioGpu, VirtioPci, VirtioTablet,
    VirtioTouchpad,
};
use crate::wiring::Wiring;

/// It is built in three steps: [`Board::new`], the plugging in of the session's devices, and [`Board::finish`].
pub struct Board {
    bus: Bus,
    /// For the constructors of devices.
    pub wiring: Wiring,
    /// What the session's devices want the guest to find through fw_cfg.
    pub guest_files: Vec<FirmwareFile>,
    serial: Arc<Mutex<Serial>>,
    hotplug: Arc<Hotplug>,
    seat: Option<Seat>,
}

impl Deref for Board {
    type Target = Bus;

    fn deref(&self) -> &Bus {
        &self.bus
    }
}

impl Board {
    /// `boot_ram` is the part of the memory that firmware is told of.
    pub fn new(wiring: Wiring, boot_ram: &GuestMemory, cpus: u8) -> Result<Self> {
        let interrupts = &wiring.interrupts;
        let ram = boot_ram.iter().map(GuestMemoryRegion::len).sum();
        let rtc = Rtc::new(ram, cpus, interrupts.clone())?;
        let board = Self {
            bus: Bus::new(interrupts.clone()),
            guest_files: Vec::new(),
            serial: Arc::new(Serial::new(interrupts.clone())?.into()),
            hotplug: Arc::new(Hotplug::new(interrupts.clone())),
            seat: None,
            wiring,
        };
        board.plug("serial", board.serial.clone())?;
        board.plug("rtc", Arc::new(Mutex::new(rtc)))?;
        board.plug("hotplug", board.hotplug.clone())?;
        board.plug("power", Arc::new(Mutex::new(Power::default())))?;
        for (name, address, function) in chipset() {
            board.plug_pci(name, address, Arc::new(function))?;
        }
        Ok(board)
    }

    /// Puts a virtio device behind the PCI transport, as function 0 of a slot.
    pub fn plug_virtio(&self, name: &str, slot: u8, device: impl VirtioDevice) -> Result<()> {
        self.add_virtio(name, slot, device).map(drop)
    }

    fn add_virtio(
        &self,
        name: &str,
        slot: u8,
        device: impl VirtioDevice,
    ) -> Result<Arc<VirtioPci>> {
        let function = Arc::new(VirtioPci::new(name, device, &self.wiring)?);
        self.plug_pci(name, GuestPciAddress::new(slot, 0), function.clone()).map(|()| function)
    }

    /// Adds a screen, a keyboard and a tablet.
    pub fn plug_seat(&mut self, on_change: OnChange) -> Result<()> {
        let screen = Arc::new(Screen::new(self.wiring.memory.clone(), on_change));
        let keyboard = Arc::new(Mutex::new(Ps2Keyboard::new(self.wiring.interrupts.clone())));
        self.plug("keyboard", keyboard.clone())?;
        let output = Arc::new(DisplayOutput::new());
        let gpu = VirtioGpu::new(screen.clone(), output.clone(), self.wiring.memory.clone());
        let gpu = self.add_virtio("gpu", GPU_SLOT, gpu)?;
        let pointer_events = Arc::<PointerQueue>::default();
        let tablet =
            self.add_virtio("tablet", TABLET_SLOT, VirtioTablet::new(pointer_events.clone()))?;
        self.seat =
            Some(Seat { screen, keyboard, gpu, output, tablet, pointer_events, touchpad: None });
        Ok(())
    }

    /// Adds a touchpad to the seat.
    pub fn plug_touchpad(&mut self) -> Result<()> {
        let frames = Arc::<TouchQueue>::default();
        let touchpad =
            self.add_virtio("touchpad", TOUCHPAD_SLOT, VirtioTouchpad::new(frames.clone()))?;
        let Some(seat) = &mut self.seat else { anyhow::bail!("a touchpad needs a screen") };
        seat.touchpad = Some((touchpad, frames));
        Ok(())
    }

    /// Adds the chip that holds UEFI's variables in this memory.
    pub fn plug_flash(&self, memory: GuestMemory) -> Result<()> {
        self.plug("flash", Arc::new(Mutex::new(Flash::new(memory))))
    }

    /// Adds the devices that depend on which others there are. Saved guests know the files by their order.
    pub fn finish(self, cpus: u8, files: Vec<FirmwareFile>) -> Result<Arc<Self>> {
        let mut firmware_config = FirmwareConfig::new(cpus, files);
        if let Some(seat) = &self.seat {
            firmware_config.add_ramfb(self.wiring.memory.clone(), seat.screen.clone());
        }
        self.plug("fw-cfg", Arc::new(Mutex::new(firmware_config)))?;
        self.plug("reset", Arc::new(ResetControl { has_keyboard: self.seat.is_some() }))?;
        Ok(Arc::new(self))
    }

    pub fn seat(&self) -> Option<&Seat> {
        self.seat.as_ref()
    }

    pub fn hotplug(&self) -> &Hotplug {
        &self.hotplug
    }

    pub fn serial(&self) -> MutexGuard<'_, Serial> {
        self.serial.lock()
    }

    /// Gives the sound's back end what it has room for, without waiting for the device's next tick.
    pub fn serve_sound(&self) {
        self.find::<VirtioPci>("sound").inspect(|sound| sound.serve_pending());
    }
}
