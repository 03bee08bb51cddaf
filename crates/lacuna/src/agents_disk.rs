//! A disk with the agent, for an image that lacks it.

use std::fs::File;
use std::io::{self, Write};

use lacuna_emulator::recipe::{AGENT_BYTES, AGENT_PROGRAM};
use rustix::fs::{MemfdFlags, memfd_create};

pub const LABEL: &str = "LACUNA";

pub fn make() -> io::Result<File> {
    let mut file = File::from(memfd_create("lacuna-agents-disk", MemfdFlags::CLOEXEC)?);
    file.write_all(&lacuna_disk::iso::make(LABEL, &[(AGENT_PROGRAM, AGENT_BYTES)])).map(|()| file)
}
