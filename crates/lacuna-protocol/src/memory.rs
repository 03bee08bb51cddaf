//! How the warden hands another process its private memory.

use std::io;

use lacuna_erase::{Pinner, PrivateMemory, SecretMemory, heap};
use serde::{Deserialize, Serialize};

use crate::Descriptor;

/// Private memory that the warden made for another process, and will wipe after it.
#[derive(Serialize, Deserialize)]
pub struct SessionMemory {
    pub file: Descriptor,
    pub provider: MemoryProvider,
}

#[derive(Serialize, Deserialize)]
pub enum MemoryProvider {
    Memfd { pinning: Option<Pinning>, secret_memory: bool },
    Module,
}

#[derive(Serialize, Deserialize)]
pub struct Pinning {
    pub device: Descriptor,
    pub holder: Descriptor,
}

impl SessionMemory {
    /// Moves this process's heap into it.
    pub fn adopt(self) -> io::Result<&'static PrivateMemory> {
        let (provider, secret) = match self.provider {
            MemoryProvider::Module => (lacuna_erase::MemoryBacking::Module, None),
            MemoryProvider::Memfd { pinning, secret_memory } => (
                lacuna_erase::MemoryBacking::Memfd(pinning.map(pinner).transpose()?),
                secret_memory.then(SecretMemory::create).transpose()?,
            ),
        };
        Ok(heap::adopt(PrivateMemory::from_parts(self.file.into_file()?.into(), provider), secret))
    }
}

fn pinner(Pinning { device, holder }: Pinning) -> io::Result<Pinner> {
    Ok(Pinner { device: device.into_file()?.into(), holder: holder.into_file()?.into() })
}
