//! Restores a machine from a checkpoint or a fork.

use std::fs::File;

use anyhow::Result;
use lacuna_protocol::saving::RestoreConfig;
use lacuna_vmm::checkpoint::Manifest;
use lacuna_vmm::{CpuChoice, VirtualMachine};

pub struct CheckpointReader {
    file: File,
    manifest: Manifest,
    has_base: bool,
    is_disposable: bool,
}

impl CheckpointReader {
    pub fn open(
        RestoreConfig { checkpoint, has_base, is_disposable }: RestoreConfig,
    ) -> Result<Self> {
        let file = checkpoint.into_file()?;
        Ok(Self { manifest: Manifest::read(&file)?, file, has_base, is_disposable })
    }

    pub fn processor(&self) -> CpuChoice {
        self.manifest.machine.processor()
    }

    pub fn restore(self, machine: &mut VirtualMachine) -> Result<()> {
        if !self.has_base {
            self.manifest.ram.read(&self.file, |offset, bytes| machine.write_ram(offset, bytes))?;
        }
        if self.is_disposable {
            self.file.set_len(0)?;
        }
        machine.restore(self.manifest.machine)
    }
}
