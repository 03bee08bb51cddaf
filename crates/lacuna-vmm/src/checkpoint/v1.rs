//! The manifest of format 1, and its upgrade to format 2.
//!
//! Format 1 is postcard, which stores fields and variants by position, so these types must never change. Their names
//! are those of format 2, so the upgrade reads them with postcard and writes them as CBOR. Only the board changes its
//! shape on the way.

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::Result;
use lacuna_devices::state::{BoardState, DeviceState, EncodedState, PciState};
use serde::ser::Error;
use serde::{Deserialize, Serialize, Serializer};
use serde_bytes::ByteBuf;

/// Returns `None` if the manifest is damaged.
pub fn upgrade(manifest: &[u8]) -> Option<EncodedState> {
    EncodedState::new(&postcard::from_bytes::<Manifest>(manifest).ok()?).ok()
}

/// Gives each type in it both encodings.
macro_rules! stored {
    ($($item:item)*) => { $(#[derive(Serialize, Deserialize)] $item)* };
}

// KVM's structures are byte strings in both formats.
stored! {
    struct Manifest { id: [u8; 32], facts: ByteBuf, machine: Machine, ram: Section, disks: Vec<Section> }
    struct Section { runs: Vec<[u64; 3]>, sum: u64 }
    struct Machine {
        processor: Processor, saved_at: SystemTime, clock: u64, chips: Chips, vcpus: Vec<Vcpu>,
        #[serde(serialize_with = "by_name")]
        board: Board,
        variables: ByteBuf,
    }
    struct Processor { cpuid: Vec<ByteBuf>, is_baseline: bool, tsc_khz: u32 }
    struct Chips { controllers: [ByteBuf; 3], timer: ByteBuf }
    struct Vcpu {
        run_state: ByteBuf, general: ByteBuf, special: ByteBuf, vectors: ByteBuf, xcrs: ByteBuf,
        debug: ByteBuf, lapic: ByteBuf, msrs: Vec<ByteBuf>, events: ByteBuf,
    }
    struct Board {
        serial: Serial, rtc: Rtc, power: Power, firmware_config: FirmwareConfig, flash: Option<Flash>,
        pci: Pci, hotplug: Hotplug, keyboard: Option<Keyboard>, usb: Option<Xhci>,
    }

    struct Serial {
        divisor: [u8; 2], interrupt_enable: u8, line_control: u8, modem_control: u8, scratch: u8,
        fifo_enabled: bool, transmit_pending: bool, looped: Option<u8>, input_held: bool, input: Vec<u8>,
    }
    struct Rtc { index: u8, cmos: Vec<u8>, seconds_ahead: i64 }
    struct Power { enabled_events: [u8; 2], ticks: u32 }
    struct FirmwareConfig { key: u16, offset: u64, dma_high: [u8; 4], ramfb: Option<[u8; 28]> }
    enum Flash { Array, Programming, Erasing, Status { address: u64, hidden: u8 } }
    struct Hotplug { events: u8, enabled_events: u8, arrived: u32, leaving: u32, ejected: u32 }
    struct Keyboard {
        mode: u8, controller_command: Option<u8>, keyboard_command: Option<u8>, is_scanning: bool, set: u8,
        latched: u8, is_full: bool, replies: Vec<u8>, typed: Vec<u8>, held: Vec<u16>,
    }

    struct Pci { address: u32, chipset: [Vec<u8>; 3], functions: BTreeMap<u8, Function> }
    struct Msix { table: Vec<[u8; 16]>, pending: u64, control: u8 }
    struct Function {
        config: Vec<u8>, msix: Msix, common: Common, isr: u8, positions: Vec<u16>, device: Option<Device>,
    }
    struct Common {
        offered: u64, accepted: [u8; 8], offered_select: u32, accepted_select: u32, status: u8,
        config_vector: u16, queue_select: u16, queues: Vec<Queue>,
    }
    struct Queue { size: u16, vector: u16, enabled: bool, addresses: [[u8; 8]; 3] }
    enum Device { Gpu(Scene), Sound(Vec<Stream>), Vsock(Vsock), Balloon(Balloon) }
    struct Scene {
        resources: BTreeMap<u32, Resource>, pieces: u64, scanout: Option<(u32, Rect)>,
        cursor: Option<(u32, [i32; 2])>,
    }
    struct Resource { size: Size, order: [u8; 4], backing: Vec<Piece>, origin: u64 }
    struct Size { width: u32, height: u32 }
    struct Rect { x: u32, y: u32, width: u32, height: u32 }
    struct Piece { address: u64, start: u64, end: u64 }
    struct Stream { phase: Phase, buffer_bytes: u32, progress: u64 }
    enum Phase { Released, Prepared, Running, Releasing }
    struct Vsock { has_had_stream: bool }
    struct Balloon { poison: [u8; 4] }

    struct Xhci {
        #[serde(skip_serializing)]
        config: Vec<u8>,
        #[serde(skip_serializing)]
        msix: Msix,
        settings: Settings, ports: Vec<Port>,
    }
    struct Settings {
        command: u32, has_interrupted: bool, has_port_changed: bool, is_broken: bool, notifications: u32,
        configuration: u32, contexts: u64, commands: Ring, is_taking_commands: bool, events: Events,
        slots: BTreeMap<u8, Slot>,
    }
    struct Ring { dequeue: u64, cycle: bool }
    struct Events {
        is_pending: bool, is_enabled: bool, is_handler_busy: bool, moderation: u32, table_size: u32,
        table: u64, dequeue: u64, segment: Option<Segment>, backlog: Vec<Trb>,
    }
    struct Segment { start: u64, size: u64, index: u64, cycle: bool }
    struct Trb { parameter: u64, status: u32, control: u32 }
    struct Slot { output_context: Option<u64>, port: Option<u8>, endpoints: BTreeMap<u8, Endpoint> }
    struct Endpoint { output_context: u64, context: [u32; 5], state: EndpointState, ring: Ring, is_rung: bool }
    enum EndpointState { Disabled, Running, Halted, Stopped }
    struct Port { device: Option<Speed>, link: Option<u32>, changes: u32, wake: u32, is_event_due: bool }
    enum Speed { Low, Full, High, Super }
}

/// What format 2 stores for a virtio device.
#[derive(Serialize)]
struct Virtio<'a> {
    common: &'a Common,
    isr: u8,
    positions: &'a [u16],
    device: EncodedState,
}

/// The name and the model of the virtio device that format 1 had in a slot.
fn virtio_in(slot: u8) -> (String, &'static str) {
    let (name, model) = match slot {
        2 => ("gpu", "virtio-gpu"),
        3 => ("rng", "virtio-rng"),
        4 => ("cdrom", "virtio-scsi"),
        5 => ("tablet", "virtio-input"),
        6 => ("sound", "virtio-snd"),
        7 => ("network", "virtio-net"),
        8 => ("disk0", "virtio-blk"),
        10 => ("vsock", "virtio-vsock"),
        11 => ("files", "virtio-fs"),
        12..=18 => return (format!("disk{}", slot - 11), "virtio-blk"),
        19 => ("balloon", "virtio-balloon"),
        22 => ("seed", "virtio-blk"),
        23 => ("agent-disk", "virtio-blk"),
        _ => return (format!("slot{slot}"), "unknown"),
    };
    (name.into(), model)
}

fn pci(config: &[u8], msix: Option<&Msix>) -> Option<PciState> {
    Some(PciState {
        config: config.into(),
        msix_table: msix.map(|msix| msix.table.concat()).unwrap_or_default(),
        msix_pending: msix.map_or(0, |msix| msix.pending),
    })
}

fn by_name<S: Serializer>(board: &Board, serializer: S) -> Result<S::Ok, S::Error> {
    board.upgrade().map_err(S::Error::custom)?.serialize(serializer)
}

impl Board {
    fn upgrade(&self) -> Result<BoardState> {
        let mut devices = BTreeMap::new();
        let mut add = |name: &str, model: &str, pci, data| {
            devices.insert(name.into(), DeviceState { model: model.into(), version: 1, pci, data });
        };
        add("serial", "16550a", None, EncodedState::new(&self.serial)?);
        add("rtc", "mc146818", None, EncodedState::new(&self.rtc)?);
        add("power", "acpi-pm", None, EncodedState::new(&self.power)?);
        add("fw-cfg", "fw-cfg", None, EncodedState::new(&self.firmware_config)?);
        add("hotplug", "acpi-gpe", None, EncodedState::new(&self.hotplug)?);
        if let Some(flash) = &self.flash {
            add("flash", "cfi-flash", None, EncodedState::new(flash)?);
        }
        if let Some(keyboard) = &self.keyboard {
            add("keyboard", "i8042", None, EncodedState::new(keyboard)?);
        }
        if let Some(usb) = &self.usb {
            add("usb", "xhci", pci(&usb.config, Some(&usb.msix)), EncodedState::new(usb)?);
        }
        for (name, config) in
            ["host-bridge", "isa-bridge", "power-function"].iter().zip(&self.pci.chipset)
        {
            add(name, "i440fx", pci(config, None), EncodedState::default());
        }
        for (&slot, Function { config, msix, common, isr, positions, device }) in
            &self.pci.functions
        {
            let device = match device {
                Some(Device::Gpu(scene)) => EncodedState::new(scene)?,
                Some(Device::Sound(streams)) => {
                    EncodedState::new(&BTreeMap::from([("streams", streams)]))?
                }
                Some(Device::Vsock(vsock)) => EncodedState::new(vsock)?,
                Some(Device::Balloon(balloon)) => EncodedState::new(balloon)?,
                None => EncodedState::default(),
            };
            let (name, model) = virtio_in(slot);
            let state = Virtio { common, isr: *isr, positions, device };
            add(&name, model, pci(config, Some(msix)), EncodedState::new(&state)?);
        }
        Ok(BoardState { config_address: self.pci.address, devices })
    }
}
