//! A checkpoint's file. It holds, in this order:
//!
//! 1. A block with [`MAGIC`], the version in 32 bits, and zeros.
//! 2. The blocks of RAM that are not all zeros, and then each disk's written blocks.
//! 3. The [`Manifest`], in CBOR. Format 1 had it in postcard's encoding, and is upgraded as it is read.
//! 4. The manifest's length and its XXH64, in 64 bits each.
//!
//! The sums find damage. They are no defence against someone who can write the file.

mod v1;

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use lacuna_devices::state::EncodedState;
use lacuna_erase::{PAGE, to_usize};
use lacuna_protocol::saving::BlockRun;
use rustix::rand::{GetRandomFlags, getrandom};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::{Xxh64, xxh64};

use crate::MachineState;

const MAGIC: &[u8; 16] = b"Lacuna machine\n\0";
const VERSION: u32 = 2;
const BLOCK: u64 = PAGE as u64;
const TRAILER: u64 = 16;
/// Enough for about 70 million runs, which is 280 GB of writes if no two blocks are neighbours.
const MAX_MANIFEST: u64 = 1 << 30;
/// A size for transfers that fits a processor's cache.
pub const PIECE: usize = 256 << 10;

const DAMAGED: &str = "its file is damaged";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// A random number, by which the kernel module knows this checkpoint's shared pages.
    pub id: [u8; 32],
    /// The warden encodes and decodes them.
    #[serde(with = "serde_bytes")]
    pub facts: Vec<u8>,
    pub machine: MachineState,
    pub ram: Section,
    pub disks: Vec<Section>,
    /// Of the file that it was read from.
    #[serde(skip)]
    pub format_version: u32,
}

/// The stored blocks of the RAM or of one disk. Its runs follow each other in the file.
#[derive(Default, Serialize, Deserialize)]
pub struct Section {
    pub runs: Vec<BlockRun>,
    sum: u64,
}

fn header(version: u32) -> Vec<u8> {
    let mut header = [&MAGIC[..], &version.to_le_bytes()].concat();
    header.resize(PAGE, 0);
    header
}

#[derive(Debug, PartialEq)]
struct Frame {
    version: u32,
    manifest: Vec<u8>,
    /// Where the manifest starts in the file.
    start: u64,
}

fn read_frame(file: &File) -> Result<Frame> {
    let mut start = vec![0; PAGE];
    let mut trailer = [[0; 8]; 2];
    let len = file.metadata()?.len();
    let end = len.checked_sub(TRAILER).filter(|end| *end >= BLOCK).context(DAMAGED)?;
    file.read_exact_at(&mut start, 0)?;
    let version = start[MAGIC.len()..].first_chunk().map_or(0, |it| u32::from_le_bytes(*it));
    ensure!(start == header(version) && version != 0, DAMAGED);
    ensure!(version <= VERSION, "it has format {version}, which needs a newer Lacuna");
    file.read_exact_at(trailer.as_flattened_mut(), end)?;
    let [len, sum] = trailer.map(u64::from_le_bytes);
    ensure!(len <= MAX_MANIFEST.min(end - BLOCK), DAMAGED);
    let mut bytes = vec![0; to_usize(len)];
    file.read_exact_at(&mut bytes, end - len)?;
    ensure!(xxh64(&bytes, 0) == sum, DAMAGED);
    Ok(Frame { version, manifest: bytes, start: end - len })
}

impl Manifest {
    /// Checks all of the file but its sections' blocks.
    pub fn read(file: &File) -> Result<Self> {
        let Frame { version, manifest, start } = read_frame(file)?;
        let encoded =
            if version == 1 { v1::upgrade(&manifest) } else { Some(EncodedState(manifest)) };
        let manifest = encoded.and_then(|it| it.decode().ok()).context(DAMAGED)?;
        let manifest = Self { format_version: version, ..manifest };
        let end =
            manifest.disks.iter().fold(manifest.ram.follows(1), |end, disk| disk.follows(end?));
        ensure!(end.and_then(|end| end.checked_mul(BLOCK)) == Some(start), DAMAGED);
        Ok(manifest)
    }
}

impl Section {
    /// Returns where it ends, if its runs are in order and start at this block of the file.
    fn follows(&self, in_file: u64) -> Option<u64> {
        let step = |(lowest, in_file): (u64, u64), run: &BlockRun| {
            let end = run.first.checked_add(run.count).filter(|end| *end <= u64::MAX / BLOCK)?;
            (run.first >= lowest && run.in_file == in_file)
                .then_some((end, in_file.checked_add(run.count)?))
        };
        self.runs.iter().try_fold((0, in_file), step).map(|(_, end)| end)
    }

    /// Shows `visit` all its blocks, each piece with its offset. It fails at the end if any was damaged.
    pub fn read(&self, file: &File, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        let end = self.runs.last().map_or(0, |run| (run.in_file + run.count) * BLOCK);
        let mut buffer = vec![0; PIECE];
        let mut unseen = 0..0;
        let mut sum = Xxh64::new(0);
        for run in &self.runs {
            let mut done = 0;
            while done < run.count * BLOCK {
                if unseen.is_empty() {
                    let position = run.in_file * BLOCK + done;
                    unseen = 0..PIECE.min(to_usize(end - position));
                    file.read_exact_at(&mut buffer[unseen.clone()], position)?;
                    sum.update(&buffer[unseen.clone()]);
                }
                let len = unseen.len().min(to_usize(run.count * BLOCK - done));
                visit(run.first * BLOCK + done, &buffer[unseen.start..][..len])?;
                (unseen.start, done) = (unseen.start + len, done + len as u64);
            }
        }
        ensure!(sum.digest() == self.sum, DAMAGED);
        Ok(())
    }
}

/// Writes a checkpoint: the RAM's section, then each disk's, and then the manifest.
pub struct Writer {
    file: File,
    blocks: u64,
    runs: Vec<BlockRun>,
    sum: Xxh64,
}

impl Writer {
    /// `file` is empty.
    pub fn new(mut file: File) -> Result<Self> {
        file.write_all(&header(VERSION))?;
        Ok(Self { file, blocks: 1, runs: Vec::new(), sum: Xxh64::new(0) })
    }

    /// Takes whole blocks, which lie after all earlier ones of their section.
    pub fn add(&mut self, offset: u64, bytes: &[u8]) -> Result<()> {
        let first = offset / BLOCK;
        let count = bytes.len() as u64 / BLOCK;
        BlockRun { first, count, in_file: self.blocks }.append_to(&mut self.runs);
        self.blocks += count;
        self.sum.update(bytes);
        Ok(self.file.write_all(bytes)?)
    }

    pub fn add_unless_zeros(&mut self, mut offset: u64, bytes: &[u8]) -> Result<()> {
        let are_zeros: Vec<_> = bytes.chunks(PAGE).map(|block| *block == [0; PAGE]).collect();
        let mut rest = bytes;
        for alike in are_zeros.chunk_by(|first, second| first == second) {
            let part;
            (part, rest) = rest.split_at(alike.len() * PAGE);
            if !alike[0] {
                self.add(offset, part)?;
            }
            offset += part.len() as u64;
        }
        Ok(())
    }

    pub fn end_section(&mut self) -> Section {
        let sum = std::mem::replace(&mut self.sum, Xxh64::new(0)).digest();
        Section { runs: std::mem::take(&mut self.runs), sum }
    }

    pub fn finish(
        self,
        facts: Vec<u8>,
        machine: MachineState,
        ram: Section,
        disks: Vec<Section>,
    ) -> Result<()> {
        let mut id = [0; 32];
        getrandom(&mut id, GetRandomFlags::empty())?;
        let manifest = Manifest { id, facts, machine, ram, disks, format_version: VERSION };
        self.close(EncodedState::new(&manifest)?.0)
    }

    fn close(mut self, mut manifest: Vec<u8>) -> Result<()> {
        let trailer = [manifest.len() as u64, xxh64(&manifest, 0)].map(u64::to_le_bytes);
        manifest.extend(trailer.as_flattened());
        Ok(self.file.write_all(&manifest)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Blocks 1, 2 and 70 to 199 hold their own numbers.
    fn ram() -> Vec<u8> {
        let holds = |block: &u8| matches!(block, 1 | 2 | 70..200);
        (0..=255).flat_map(|block| [Some(block).filter(holds).unwrap_or(0); PAGE]).collect()
    }

    fn written() -> (File, Section) {
        let file = tempfile::tempfile().unwrap();
        let mut writer = Writer::new(file.try_clone().unwrap()).unwrap();
        for (index, piece) in ram().chunks(PIECE).enumerate() {
            writer.add_unless_zeros((index * PIECE) as u64, piece).unwrap();
        }
        let section = writer.end_section();
        writer.close(b"manifest".into()).unwrap();
        (file, section)
    }

    #[test]
    fn only_blocks_with_data_are_stored_and_all_come_back() {
        let (file, section) = written();
        assert_eq!((section.runs.len(), section.follows(1)), (2, Some(133)));
        assert_eq!(
            read_frame(&file).unwrap(),
            Frame { version: VERSION, manifest: b"manifest".into(), start: 133 * BLOCK }
        );
        let mut restored = vec![0; ram().len()];
        let put = |offset, bytes: &[u8]| {
            restored[to_usize(offset)..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        };
        section.read(&file, put).unwrap();
        assert!(restored == ram());
    }

    #[test]
    fn a_flipped_bit_in_any_part_and_a_cut_at_any_place_are_found() {
        let len = written().0.metadata().unwrap().len();
        let places = [0, 100, BLOCK, 100 * BLOCK + 7].into_iter().chain(len - 25..len);
        for place in places {
            let (file, section) = written();
            let check = || read_frame(&file).and_then(|_| section.read(&file, |_, _| Ok(())));
            let mut byte = [0];
            file.read_exact_at(&mut byte, place).unwrap();
            file.write_all_at(&[byte[0] ^ 1], place).unwrap();
            assert_eq!(check().unwrap_err().to_string(), DAMAGED, "flipped at {place}");
            file.set_len(place).unwrap();
            assert!(check().is_err(), "cut at {place}");
        }
    }

    #[test]
    fn a_later_format_is_not_called_damaged() {
        let (file, _) = written();
        file.write_all_at(&header(VERSION + 1), 0).unwrap();
        assert!(read_frame(&file).unwrap_err().to_string().contains("needs a newer Lacuna"));
    }
}
