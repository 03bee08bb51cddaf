//! The host's devices that a session gets: USB devices, and PCI functions through VFIO.

use serde::{Deserialize, Serialize};

use crate::Descriptor;

/// The most PCI functions that one session can have.
pub const MAX_ASSIGNED: u8 = 8;

#[derive(Default, Serialize, Deserialize)]
pub struct AssignmentConfig {
    /// The functions that the session has from its start to its end.
    pub assigned: Vec<PciDevice>,
    /// Whether [`HardwareCommand::PlugController`] can come.
    pub switches_controllers: bool,
}

/// What the warden asks at any time. What comes before the start is done before the guest runs.
#[derive(Serialize, Deserialize)]
pub enum HardwareCommand {
    PlugUsb(UsbDevice),
    /// Input devices and controllers are taken only between this and
    /// [`ProcessEvent::InputReturned`](crate::ProcessEvent::InputReturned).
    TakeInput,
    PlugController(PciDevice),
    /// Follows the last of them. Answered by [`ProcessEvent::InputTaken`](crate::ProcessEvent::InputTaken).
    ConfirmInput,
    ReturnInput,
}

/// Events come through `lacuna_input`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputSealing {
    /// A device with any other of the module's doubts gives the session nothing.
    pub accepted_doubts: u32,
}

/// For a window whose keys and pointer come through `lacuna_input`.
#[derive(Serialize, Deserialize)]
pub struct PrivateInputConfig {
    /// An open `/dev/lacuna-input`.
    pub node: Descriptor,
    pub sealing: InputSealing,
    /// As `/etc/default/keyboard` has it.
    pub keyboard_layout: String,
}

/// Who has the keyboard and the mouse, where they are handed over and back.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputHolder {
    Host,
    Session,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum UsbSpeed {
    Low,
    Full,
    High,
    Super,
}

#[derive(Serialize, Deserialize)]
pub struct UsbDevice {
    /// Its vendor and product, for messages.
    pub name: String,
    /// Its node under `/dev/bus/usb`.
    pub file: Descriptor,
    /// From `lacuna_usb`, if that is loaded.
    pub claim: Option<Descriptor>,
    pub speed: UsbSpeed,
    pub configuration: u8,
    /// Whether it goes back and forth with the keyboard.
    pub is_input: bool,
    /// The host's drivers have left it as a reset would.
    pub is_untouched: bool,
}

/// A function of the host's that is bound to vfio-pci.
#[derive(Clone, Serialize, Deserialize)]
pub struct PciDevice {
    /// As in `/sys/bus/pci/devices`.
    pub address: String,
    /// Its level counts on a reset, so it is refused if that fails.
    pub must_reset: bool,
}
