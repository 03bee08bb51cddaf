//! An image of any format, which is also each file that it names.
#![no_main]

use std::fs::File;
use std::io::{self, ErrorKind};

use lacuna_disk::{ImageHost, OverlayLimits};
use lacuna_fuzz::file;

/// It has no passphrase, since a header may ask for half a minute's work on one.
struct Host {
    files: Vec<File>,
    pieces: usize,
}

impl ImageHost for Host {
    fn open_backing(&mut self, _: &[u8]) -> io::Result<File> {
        self.files.pop().ok_or(ErrorKind::NotFound.into())
    }

    fn scratch(&mut self) -> io::Result<(File, OverlayLimits)> {
        Ok((file(&[]), OverlayLimits::NONE))
    }

    /// As a user would, it gives up on a file that unpacks without end.
    fn report_progress(&mut self, _: u8) -> io::Result<()> {
        self.pieces += 1;
        if self.pieces < 16 { Ok(()) } else { Err(ErrorKind::Interrupted.into()) }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut host = Host { files: vec![file(&[7; 5000]), file(bytes)], pieces: 0 };
    let Ok(mut image) = lacuna_disk::open_all(file(bytes), &mut host) else { return };
    let disk = &mut image.disks[0];
    let size = disk.size();
    for offset in [0, 700, 40_000, size / 2, size.saturating_sub(900)] {
        let _damaged = disk.read_at(offset, &mut [0; 40_000]);
    }
});
