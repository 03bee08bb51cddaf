//! The bus with the devices that every machine has, and the monitor's handles to some of them.

use std::ops::Deref;
use std::sync::Arc;

use anyhow::{Context, Result};
use parking_lot::{Mutex, MutexGuard};
use vm_memory::{GuestMemoryBackend, GuestMemoryRegion};

use crate::GuestMemory;
use crate::bus::Bus;
use crate::disk_wait::DiskWait;
use crate::layout::{EMULATED_USB_SLOT, GPU_SLOT, ISA_VIDEO_RAM, TABLET_SLOT, TOUCHPAD_SLOT};
use crate::pci::{GuestPciAddress, chipset};
use crate::platform::flash::Flash;
use crate::platform::fw_cfg::{FirmwareConfig, FirmwareFile};
use crate::platform::hotplug::Hotplug;
use crate::platform::hpet::Hpet;
use crate::platform::keyboard::Ps2Keyboard;
use crate::platform::power::Power;
use crate::platform::reset::ResetControl;
use crate::platform::rtc::Rtc;
use crate::platform::serial::Serial;
use crate::platform::tpm::{Tpm, TpmBackend};
use crate::screen::{OnChange, Screen};
use crate::seat::{Seat, SeatDevices};
use crate::standard::{Controller, ControllerPci, Vga};
use crate::usb::{KeyReports, UsbDevice, UsbKeyboard, UsbTablet};
use crate::virtio::{
    DisplayOutput, PointerQueue, TouchQueue, VirtioDevice, VirtioGpu, VirtioPci, VirtioTablet,
    VirtioTouchpad,
};
use crate::wiring::{VideoRam, Wiring};
use crate::xhci::Xhci;

/// It is built in three steps: [`Board::new`], the plugging in of the session's devices, and [`Board::finish`].
pub struct Board {
    bus: Bus,
    /// For the constructors of devices.
    pub wiring: Wiring,
    /// What the session's devices want the guest to find through fw_cfg.
    pub guest_files: Vec<FirmwareFile>,
    pub disk_wait: DiskWait,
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
            disk_wait: DiskWait::default(),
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

    /// The same for a standard device.
    pub fn plug_controller(&self, name: &str, slot: u8, controller: impl Controller) -> Result<()> {
        let function = Arc::new(ControllerPci::new(controller, &self.wiring)?);
        self.plug_pci(name, GuestPciAddress::new(slot, 0), function)
    }

    /// Gives the device the next port of the controller for emulated devices, which comes with the first of them.
    pub fn plug_usb(&self, device: impl UsbDevice + 'static) -> Result<Arc<Xhci>> {
        const NAME: &str = "emulated-usb";
        let controller = match self.find(NAME) {
            Some(controller) => controller,
            None => {
                let controller = Arc::new(Xhci::new(self.wiring.memory.clone())?);
                self.plug_pci(
                    NAME,
                    GuestPciAddress::new(EMULATED_USB_SLOT, 0),
                    controller.clone(),
                )?;
                controller
            }
        };
        controller.attach(Box::new(device));
        Ok(controller)
    }

    /// Adds a screen with virtio-gpu, a keyboard and a tablet.
    pub fn plug_seat(&mut self, on_change: OnChange) -> Result<()> {
        self.add_seat(on_change, |board, screen, output, pointer_events| {
            let gpu = VirtioGpu::new(screen, output, board.wiring.memory.clone());
            let gpu = board.add_virtio("gpu", GPU_SLOT, gpu)?;
            let tablet =
                board.add_virtio("tablet", TABLET_SLOT, VirtioTablet::new(pointer_events))?;
            Ok(SeatDevices::Virtio { gpu, tablet })
        })
    }

    /// Adds a screen for [`Board::plug_vga`], both keyboards and a USB tablet.
    pub fn plug_standard_seat(&mut self, on_change: OnChange) -> Result<()> {
        self.add_seat(on_change, |board, _, _, pointer_events| {
            let keys = Arc::<Mutex<KeyReports>>::default();
            board.plug_usb(UsbTablet::new(pointer_events))?;
            Ok(SeatDevices::Usb { controller: board.plug_usb(UsbKeyboard(keys.clone()))?, keys })
        })
    }

    fn add_seat(
        &mut self,
        on_change: OnChange,
        plug: impl FnOnce(
            &Self,
            Arc<Screen>,
            Arc<DisplayOutput>,
            Arc<PointerQueue>,
        ) -> Result<SeatDevices>,
    ) -> Result<()> {
        let screen = Arc::new(Screen::new(self.wiring.memory.clone(), on_change));
        let keyboard = Arc::new(Mutex::new(Ps2Keyboard::new(self.wiring.interrupts.clone())));
        self.plug("keyboard", keyboard.clone())?;
        let (output, pointer_events) =
            (Arc::new(DisplayOutput::new()), Arc::<PointerQueue>::default());
        let devices = plug(self, screen.clone(), output.clone(), pointer_events.clone())?;
        self.seat =
            Some(Seat { screen, keyboard, output, pointer_events, devices, touchpad: None });
        Ok(())
    }

    /// Adds a VGA card to the seat. Beside virtio-gpu, it is an ISA card.
    pub fn plug_vga(&self, ram: Arc<dyn VideoRam>) -> Result<()> {
        let seat = self.seat.as_ref().context("a VGA card needs a screen")?;
        let vga = Arc::new(Vga::new(ram.clone(), seat.screen.clone(), seat.output.clone()));
        if seat.has_gpu() {
            ram.move_to(Some(ISA_VIDEO_RAM));
            return self.plug("vga", vga);
        }
        self.plug_pci("vga", GuestPciAddress::new(GPU_SLOT, 0), vga)
    }

    pub fn plug_hpet(&self) -> Result<()> {
        self.plug("hpet", Arc::new(Mutex::new(Hpet::new(self.wiring.interrupts.clone())?)))
    }

    pub fn plug_tpm(&self, backend: Box<dyn TpmBackend>) -> Result<()> {
        self.plug("tpm", Arc::new(Tpm::new(backend)?))
    }

    /// Sets the RTC so many seconds ahead of UTC.
    pub fn set_rtc_offset(&self, seconds: i32) {
        self.find::<Mutex<Rtc>>("rtc").inspect(|rtc| rtc.lock().set_offset(seconds));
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
        if let Some(seat) = self.seat.as_ref().filter(|seat| seat.has_gpu()) {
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
        self.serve("sound");
    }
}
