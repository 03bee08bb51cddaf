//! Loads the kernel's modules that the host has put into the initial RAM disk.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use lacuna_guest::layout::DriverGroup;
use rustix::io::Errno;

use crate::during;

/// Returns whether the session has such devices.
pub fn load(kit: &str, drivers: DriverGroup) -> io::Result<bool> {
    const COMPRESSED: i32 = 4;
    let Ok(list) = fs::read_to_string(Path::new(kit).join(drivers.list())) else {
        return Ok(false);
    };
    for name in list.lines() {
        let flags = if name.ends_with(".ko") { 0 } else { COMPRESSED };
        match rustix::system::finit_module(File::open(Path::new(kit).join(name))?, c"", flags) {
            // Another list has it too, or it is for another processor.
            Ok(()) | Err(Errno::EXIST | Errno::NODEV) => {}
            Err(error) => return Err(during(name)(error)),
        }
    }
    Ok(true)
}
