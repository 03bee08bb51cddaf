//! Writes an initial RAM disk, in the `newc` format.

use std::fs::File;
use std::io::{self, Read, Write};

use rustix::fs::{MemfdFlags, memfd_create};

pub const FOLDER: u64 = 0o040_755;
pub const PROGRAM: u64 = 0o100_755;
pub const FILE: u64 = 0o100_644;

pub struct CpioArchive(File);

fn padding(len: u64) -> &'static [u8] {
    &[0; 3][..lacuna_erase::to_usize(len.wrapping_neg() % 4)]
}

impl CpioArchive {
    pub fn new() -> io::Result<Self> {
        Ok(Self(memfd_create("lacuna-initrd", MemfdFlags::CLOEXEC)?.into()))
    }

    pub fn add(&mut self, path: &str, mode: u64, len: u64, contents: impl Read) -> io::Result<()> {
        let fields = [0, mode, 0, 0, 1, 0, len, 0, 0, 0, 0, path.len() as u64 + 1, 0];
        let header =
            format!("070701{}{path}\0", fields.map(|field| format!("{field:08x}")).concat());
        self.0.write_all(&[header.as_bytes(), padding(header.len() as u64)].concat())?;
        let copied = io::copy(&mut contents.take(len), &mut self.0)?;
        (copied == len).then_some(()).ok_or(io::ErrorKind::UnexpectedEof)?;
        self.0.write_all(padding(len))
    }

    pub fn finish(mut self) -> io::Result<File> {
        self.add("TRAILER!!!", 0, 0, io::empty()).map(|()| self.0)
    }
}
