//! A NoCloud seed: the disk on which cloud-init looks for the user's settings.

use std::fs::File;

use zeroize::Zeroizing;

use crate::file::ImageFile;
use crate::{Disk, DiskError, Result, clip, iso};

const MAX_USER_DATA: u64 = 4 << 20;
const META_DATA: &[u8] = b"instance-id: lacuna\nlocal-hostname: lacuna\n";
const GZIP: &[u8] = b"\x1f\x8b";
/// cloud-init ignores user data that begins otherwise, and the guest would then have no login.
const BEGINNINGS: [&str; 9] = [
    "#cloud-config",
    "#!",
    "#include",
    "#cloud-boothook",
    "#part-handler",
    "## template: jinja",
    "content-type:",
    "mime-version:",
    "from ",
];

pub struct CloudInitSeed(Zeroizing<Vec<u8>>);

impl CloudInitSeed {
    pub fn read(user_data: File) -> Result<Self> {
        let mut file = ImageFile::new(user_data)?;
        if file.len() > MAX_USER_DATA {
            return Err(DiskError::BadUserData("it is larger than 4 MiB"));
        }
        let mut bytes = Zeroizing::new(vec![0; lacuna_erase::to_usize(file.len())]);
        file.read_at(0, &mut bytes)?;
        if !bytes.starts_with(GZIP) {
            bytes = as_cloud_init_reads_it(&bytes)?;
        }
        Ok(Self(iso::make("CIDATA", &[("meta-data", META_DATA), ("user-data", &bytes)]).into()))
    }
}

fn as_cloud_init_reads_it(bytes: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
    let text = str::from_utf8(bytes).or(Err(DiskError::BadUserData("save it as UTF-8")))?;
    let text = text.trim_start_matches('\u{feff}').trim_start();
    let begins =
        |start: &&str| text.get(..start.len()).is_some_and(|it| it.eq_ignore_ascii_case(start));
    if !BEGINNINGS.iter().any(begins) {
        return Err(DiskError::BadUserData(
            "its first line must be #cloud-config, or a script's #!",
        ));
    }
    Ok(text.replace("\r\n", "\n").into_bytes().into())
}

impl Disk for CloudInitSeed {
    fn size(&self) -> u64 {
        self.0.len() as u64
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        let inside = clip(self.size(), offset, buffer);
        let start = lacuna_erase::to_usize(offset.min(self.size()));
        inside.copy_from_slice(&self.0[start..][..inside.len()]);
        Ok(())
    }
}
