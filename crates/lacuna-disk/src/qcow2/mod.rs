//! A read-only qcow2 reader. It ignores reference counts, snapshots and bitmaps.

mod entry;
mod header;
mod inflate;
mod luks;
mod survey;

use lacuna_erase::to_usize;

use self::entry::Source;
use self::header::Qcow2Header;
pub use self::header::{BackingFormat, MAGIC};
use self::inflate::Inflater;
use self::luks::SectorCipher;
use crate::file::ImageFile;
use crate::table_cache::TableCache;
use crate::{Disk, ImageHost, Result, clip};

pub struct Qcow2 {
    file: ImageFile,
    pub header: Qcow2Header,
    tables: TableCache,
    inflater: Inflater,
    cipher: Option<SectorCipher>,
    /// The backing file, once that is open.
    pub base: Option<Box<dyn Disk>>,
}

impl Qcow2 {
    pub fn open(mut file: ImageFile, host: &mut dyn ImageHost) -> Result<Self> {
        let header = Qcow2Header::read(&mut file)?;
        survey::check(&header, &mut file)?;
        let unlock = |[offset, len]: [u64; 2]| {
            luks::unlock(file.part(offset, len, "the LUKS header")?, host)
        };
        let (cipher, tables) = (header.luks.map(unlock).transpose()?, TableCache::default());
        Ok(Self { file, header, tables, inflater: Inflater::default(), cipher, base: None })
    }

    fn locate(&mut self, position: u64) -> Result<(Source, u64)> {
        let (header, file_len) = (&self.header, self.file.len());
        let (l1_index, within) = (position / header.l2_span(), position % header.l2_span());
        let l1_entry = self.tables.entry(&mut self.file, header.l1_offset + 8 * l1_index)?;
        let Some(table) = entry::l2_table(header, file_len, l1_entry)? else {
            return Ok((Source::Base, header.l2_span() - within));
        };
        let entry_offset = table + (within >> header.cluster_bits) * header.l2_entry_size();
        entry::source(header, file_len, self.tables.entry(&mut self.file, entry_offset)?, position)
    }

    /// Joins neighbouring clusters that one read can serve, up to `wanted` bytes.
    fn locate_run(&mut self, position: u64, wanted: u64) -> Result<(Source, u64)> {
        let (source, mut len) = self.locate(position)?;
        while len < wanted {
            let continuation = match source {
                Source::Compressed(_) => break,
                Source::File(offset) => Source::File(offset + len),
                same => same,
            };
            match self.locate(position + len)? {
                (next, more) if next == continuation => len += more,
                _ => break,
            }
        }
        Ok((source, len.min(wanted)))
    }
}

impl Disk for Qcow2 {
    fn size(&self) -> u64 {
        self.header.size
    }

    fn read_at(&mut self, mut position: u64, buffer: &mut [u8]) -> Result<()> {
        let mut rest = clip(self.header.size, position, buffer);
        while !rest.is_empty() {
            let (source, len) = self.locate_run(position, rest.len() as u64)?;
            let (part, tail) = rest.split_at_mut(to_usize(len));
            match (source, &mut self.base) {
                (Source::Base, Some(base)) => base.read_at(position, part)?,
                (Source::Base | Source::Zeros, _) => part.fill(0),
                (Source::File(offset), _) => match &self.cipher {
                    Some(cipher) => cipher.read(&mut self.file, offset, part)?,
                    None => self.file.read_at(offset, part)?,
                },
                (Source::Compressed(cluster), _) => {
                    let bytes = self.inflater.cluster(&self.header, &mut self.file, cluster)?;
                    let within = to_usize(position % self.header.cluster_size());
                    part.copy_from_slice(&bytes[within..][..part.len()]);
                }
            }
            position += len;
            rest = tail;
        }
        Ok(())
    }
}
