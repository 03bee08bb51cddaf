//! Saved state, in CBOR. Fields and variants are stored by name, so their names are part of the checkpoint's format.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Far deeper than any saved type, and shallow enough for a thread's small stack.
const MAX_DEPTH: usize = 16;

/// A kind of device, as checkpoints name it.
#[derive(Clone, Copy)]
pub struct DeviceModel {
    pub name: &'static str,
    /// Raise it when an older Lacuna would misread the state. States of earlier versions must still decode, so a new
    /// field has `#[serde(default)]`.
    pub version: u32,
}

/// All of a board but guest memory and the disks' contents.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BoardState {
    /// The register at port 0xcf8.
    pub config_address: u32,
    /// By the names under which they were plugged in.
    pub devices: BTreeMap<String, DeviceState>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct DeviceState {
    pub model: String,
    pub version: u32,
    pub pci: Option<PciState>,
    pub data: EncodedState,
}

/// What the bus keeps for a PCI function.
#[derive(Clone, Serialize, Deserialize)]
pub struct PciState {
    #[serde(with = "serde_bytes")]
    pub config: Vec<u8>,
    #[serde(with = "serde_bytes")]
    pub msix_table: Vec<u8>,
    pub msix_pending: u64,
}

/// One CBOR item, or nothing for a device that has no state. It is parsed only by the device that knows its type.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EncodedState(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl EncodedState {
    pub fn new(state: &impl Serialize) -> Result<Self> {
        let mut bytes = Vec::new();
        ciborium::into_writer(state, &mut bytes).ok().context("cannot encode the state")?;
        Ok(Self(bytes))
    }

    /// The error leaves out the parser's own, which would quote the file.
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T> {
        let state = ciborium::de::from_reader_with_recursion_limit(&self.0[..], MAX_DEPTH);
        state.ok().context("its saved state is damaged")
    }
}
