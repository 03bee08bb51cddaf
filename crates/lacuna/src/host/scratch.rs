//! The file for the ciphertext of the guest's writes. It has no name, so it ends with the session.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, fstatfs, fstatvfs, memfd_create};

use super::capacity::MemoryCapacity;

pub struct ScratchFile {
    pub file: File,
    /// A limit of Lacuna's own. A folder has none but its file system's.
    pub capacity: u64,
    pub place: String,
    /// Whether it is on a tmpfs, because no folder on a real disk was writable.
    pub fell_back: bool,
}

impl ScratchFile {
    pub fn create(choice: Option<&Path>) -> Result<Self> {
        match choice {
            Some(word) if word.as_os_str() == "memory" => Ok(Self {
                file: memfd_create("lacuna-scratch", MemfdFlags::CLOEXEC)?.into(),
                // As a tmpfs has, so that a guest's writes cannot exhaust the host's memory.
                capacity: MemoryCapacity::of_host().obtainable.bytes() / 2,
                place: "memory".into(),
                fell_back: false,
            }),
            Some(folder) if folder == Path::new(lacuna_emulator::SCRATCH) => {
                // Nobody can free space in the emulated host, so its room is a limit. The file's extents take some of it.
                let scratch = Self::in_folder(folder)?;
                Ok(Self { capacity: scratch.room()? / 100 * 99, ..scratch })
            }
            Some(folder) => Self::in_folder(folder),
            None => Self::in_best_of(&default_folders()),
        }
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let place = folder.display().to_string();
        let file =
            tempfile::tempfile_in(folder).map_err(|error| std::io::Error::from(error.kind()));
        let file = file.with_context(|| {
            format!("--scratch needs a folder that you can write to, or the word memory: {place}")
        })?;
        Ok(Self { file, capacity: u64::MAX, place, fell_back: false })
    }

    fn in_best_of(folders: &[PathBuf]) -> Result<Self> {
        const RAMFS_MAGIC: i64 = 0x8584_58f6;
        let mut in_memory = None;
        for scratch in folders.iter().filter_map(|folder| Self::in_folder(folder).ok()) {
            if !matches!(fstatfs(&scratch.file)?.f_type, libc::TMPFS_MAGIC | RAMFS_MAGIC) {
                return Ok(scratch);
            }
            in_memory.get_or_insert(Self { fell_back: true, ..scratch });
        }
        in_memory.context(
            "no temporary folder is writable; name one with --scratch DIR, or use --scratch memory",
        )
    }

    /// How large the file can grow now.
    pub fn room(&self) -> Result<u64> {
        let volume = fstatvfs(&self.file)?;
        let free = if volume.f_blocks == 0 {
            u64::MAX
        } else {
            volume.f_bavail.saturating_mul(volume.f_frsize)
        };
        Ok(free.min(self.capacity))
    }
}

fn default_folders() -> Vec<PathBuf> {
    let cache = lacuna_images::recipe::cache_folder()
        .ok()
        .and_then(|ours| ours.parent().map(Path::to_owned));
    let candidates = [
        Some("/var/tmp".into()),
        cache,
        std::env::home_dir(),
        Some(std::env::temp_dir()),
        Some("/dev/shm".into()),
    ];
    candidates.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_prefers_a_disk_and_notes_a_tmpfs() {
        let [missing, tmpfs, disk] = ["/no/such/folder", "/dev/shm", "/var/tmp"].map(PathBuf::from);
        let best = ScratchFile::in_best_of(&[missing.clone(), tmpfs.clone(), disk]).unwrap();
        assert_eq!((&*best.place, best.fell_back), ("/var/tmp", false));
        let fallback = ScratchFile::in_best_of(&[missing, tmpfs]).unwrap();
        assert_eq!((&*fallback.place, fallback.fell_back), ("/dev/shm", true));
    }

    #[test]
    fn the_file_has_no_name() {
        let folder = tempfile::tempdir().unwrap();
        let _scratch = ScratchFile::create(Some(folder.path())).unwrap();
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}
