//! What the targets in `bin/` share. Each fails on a panic, a hang or memory without bound.
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

pub mod frames;
pub mod machine;
pub mod virtio;

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;

use arbitrary::{Arbitrary, Unstructured};
use lacuna_disk::Disk;
use rustix::fs::{MemfdFlags, memfd_create};

/// Their length comes first. A `Vec` would draw lots for its end at each byte, and so seldom be long.
#[derive(Debug)]
pub struct Payload(pub Vec<u8>);

impl Arbitrary<'_> for Payload {
    fn arbitrary(input: &mut Unstructured) -> arbitrary::Result<Self> {
        let len: usize = match input.arbitrary()? {
            u8::MAX => input.int_in_range(0..=2000)?,
            short => short.into(),
        };
        let mut bytes = vec![0; len];
        input.fill_buffer(&mut bytes).map(|()| Self(bytes))
    }
}

pub fn file(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file
}

/// It has these bytes, and then zeros.
pub struct Sparse(pub Vec<u8>, pub u64);

impl Disk for Sparse {
    fn size(&self) -> u64 {
        self.1
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> lacuna_disk::Result<()> {
        let rest = self.0.get(usize::try_from(offset).unwrap()..).unwrap_or_default();
        let len = rest.len().min(buffer.len());
        buffer[..len].copy_from_slice(&rest[..len]);
        buffer[len..].fill(0);
        Ok(())
    }
}

/// Runs a script in a new folder.
pub fn folder_with(script: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let status = Command::new("sh").args(["-ec", script]).current_dir(&folder).status();
    assert!(status.unwrap().success());
    folder
}

/// Starts this program again in a namespace with only a loopback of its own, so that no input reaches a real socket.
pub fn leave_the_network() {
    const MARK: &str = "LACUNA_FUZZ_HAS_NO_NETWORK";
    if std::env::var_os(MARK).is_none() {
        let script = r#"PATH=$PATH:/usr/sbin; ip link set lo up; exec "$@""#;
        let mut again = Command::new("unshare");
        again.args(["-rn", "sh", "-ec", script, "-"]).args(std::env::args_os()).env(MARK, "1");
        unreachable!("{}", again.exec());
    }
}
