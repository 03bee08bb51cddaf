//! A disk with the agent and the PKCS#11 module, for an image that lacks them.

use std::fs::File;
use std::io::{self, Write};

use crate::recipe::KIT_FILES;
use rustix::fs::{MemfdFlags, memfd_create};

pub const LABEL: &str = "LACUNA";

pub fn make() -> io::Result<File> {
    let mut file = File::from(memfd_create("lacuna-agents-disk", MemfdFlags::CLOEXEC)?);
    file.write_all(&lacuna_disk::iso::make(LABEL, &KIT_FILES)).map(|()| file)
}
