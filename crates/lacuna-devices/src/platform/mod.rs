//! The devices that are not on the PCI bus, but at addresses that never change.

pub(crate) mod flash;
pub(crate) mod fw_cfg;
pub(crate) mod hotplug;
pub(crate) mod hpet;
pub(crate) mod keyboard;
pub(crate) mod power;
pub(crate) mod reset;
pub(crate) mod rtc;
pub(crate) mod serial;
pub(crate) mod tpm;
