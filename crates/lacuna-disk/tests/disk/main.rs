//! The readers against `qemu-img`, and the overlay against a model.
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod boot;
mod damaged;
mod formats;
mod journal;
mod loaders;
mod oracle;
mod overlay;
mod packed;
mod seed;

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use lacuna_disk::{Disk, OpenError};
use proptest::test_runner::{Config, RngAlgorithm, RngSeed};

fn seeded(cases: u32) -> Config {
    // The default generator, ChaCha, is slow in a debug build.
    Config {
        cases,
        rng_algorithm: RngAlgorithm::XorShift,
        rng_seed: RngSeed::Fixed(2012),
        failure_persistence: None,
        ..Config::default()
    }
}

/// A folder of images.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn sh(&self, script: &str) {
        let script = format!("PATH=$PATH:/usr/sbin; {script}");
        let run = Command::new("sh").args(["-ec", &script]).current_dir(&self.0).output().unwrap();
        assert!(run.status.success(), "{script}: {}", String::from_utf8_lossy(&run.stderr));
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn open(&self, name: &str) -> Result<Box<dyn Disk>, OpenError> {
        let mut beside =
            |name: &[u8]| File::open(self.0.path().join(std::ffi::OsStr::from_bytes(name)));
        lacuna_disk::open(beside(name.as_bytes()).unwrap(), &mut beside)
    }
}

fn contents(disk: &mut dyn Disk) -> Vec<u8> {
    let mut bytes = vec![0xee; lacuna_erase::to_usize(disk.size())];
    disk.read_at(0, &mut bytes).unwrap();
    bytes
}

/// Bytes that compress, and in which every 8-byte word says where it belongs.
fn numbered(len: usize) -> Vec<u8> {
    (1_u64..).flat_map(u64::to_le_bytes).take(len).collect()
}
