//! Looks for a boot loader in an EFI system partition, which is FAT. Every file there has a short
//! name, and the firmware opens those too.

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, IntoBytes, transmute};

use crate::{Disk, Result, read_struct};

const ENTRY: usize = size_of::<DirectoryEntry>();
/// The most that is read of one folder: a thousand files with long names.
const MAX_LISTING: usize = 64 << 10;
/// The most that is read of all folders together. Each read can cost a compressed image milliseconds.
const MAX_CLUSTERS: u32 = 256;
const FIRST_CLUSTER: u32 = 2;

/// shim comes first because a signed GRUB may need it.
const PREFERRED: [&str; 2] = ["SHIMX64.EFI", "GRUBX64.EFI"];
/// Programs that lie beside a loader, and start no system.
const HELPERS: [&str; 4] = ["FBX64", "FWUP", "MMX64", "MOKMAN"];

#[derive(Debug, PartialEq, Eq)]
pub enum Loader {
    /// The firmware finds `\EFI\BOOT\BOOTX64.EFI` itself, or may know more of this file system.
    LeftToFirmware,
    /// The loader's path. The machine that the system was installed on kept that in a firmware variable.
    At(String),
    Missing,
}

struct Volume<'a> {
    disk: &'a mut dyn Disk,
    table: u64,
    bits: u64,
    /// FAT32 has its root in clusters instead.
    fixed_root: std::ops::Range<u64>,
    root_cluster: u32,
    cluster_bytes: u64,
    clusters: u64,
    clusters_read: u32,
}

/// The start of the volume's first sector. The last three fields are FAT32's.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct BootSector {
    _jump_and_oem_name: [u8; 11],
    bytes_per_sector: U16,
    sectors_per_cluster: u8,
    reserved_sectors: U16,
    fat_count: u8,
    root_entries: U16,
    total_sectors_16: U16,
    _media: u8,
    fat_size_16: U16,
    _geometry: [u8; 8],
    total_sectors_32: U32,
    fat_size_32: U32,
    _flags_and_version: [u8; 4],
    root_cluster: U32,
}

#[derive(FromBytes)]
#[repr(C)]
struct DirectoryEntry {
    name: [u8; 11],
    attributes: u8,
    _creation_and_access: [u8; 8],
    cluster_high: U16,
    _write_time: [u8; 4],
    cluster_low: U16,
    _size: U32,
}

struct Entry {
    name: String,
    /// The first cluster, if it is a folder.
    folder: Option<u32>,
}

/// `start` is the partition's offset.
pub fn find_loader(disk: &mut dyn Disk, start: u64) -> Result<Loader> {
    let Some(mut volume) = Volume::open(disk, start)? else { return Ok(Loader::LeftToFirmware) };
    let efi = volume.root()?.into_iter().find(|it| it.name == "EFI").and_then(|it| it.folder);
    let vendors = efi.map(|cluster| volume.list(cluster)).transpose()?.unwrap_or_default();
    let mut programs = Vec::new();
    for Entry { name: vendor, folder } in vendors {
        let Some(cluster) = folder else { continue };
        for Entry { name, folder } in volume.list(cluster)? {
            let is_helper = HELPERS.iter().any(|helper| name.starts_with(helper));
            if (&*vendor, &*name) == ("BOOT", "BOOTX64.EFI") {
                return Ok(Loader::LeftToFirmware);
            } else if folder.is_none() && name.ends_with(".EFI") && !is_helper {
                let rank = PREFERRED.iter().position(|it| *it == name).unwrap_or(PREFERRED.len());
                programs.push((rank, format!("\\EFI\\{vendor}\\{name}")));
            }
        }
    }
    Ok(programs.into_iter().min().map_or(Loader::Missing, |(_, path)| Loader::At(path)))
}

impl<'a> Volume<'a> {
    fn open(disk: &'a mut dyn Disk, start: u64) -> Result<Option<Self>> {
        let boot: BootSector = read_struct(disk, start)?;
        let either =
            |short: U16, long: U32| if short == 0 { u64::from(long) } else { short.into() };
        let sector = u64::from(boot.bytes_per_sector);
        if ![512, 1024, 2048, 4096].contains(&sector) || boot.sectors_per_cluster == 0 {
            return Ok(None);
        }
        let table = u64::from(boot.reserved_sectors) * sector;
        let table_bytes = either(boot.fat_size_16, boot.fat_size_32) * sector;
        let root = table + u64::from(boot.fat_count) * table_bytes;
        let data = root + (u64::from(boot.root_entries) * ENTRY as u64).next_multiple_of(sector);
        let cluster_bytes = u64::from(boot.sectors_per_cluster) * sector;
        let total_bytes = either(boot.total_sectors_16, boot.total_sectors_32) * sector;
        let clusters = total_bytes.saturating_sub(data) / cluster_bytes;
        let bits = match (boot.fat_size_16.get(), clusters) {
            (0, _) => 32,
            (_, ..4085) => 12,
            _ => 16,
        };
        Ok(Some(Self {
            disk,
            table: start + table,
            bits,
            fixed_root: start + root..start + data,
            root_cluster: boot.root_cluster.get(),
            cluster_bytes,
            clusters,
            clusters_read: 0,
        }))
    }

    fn root(&mut self) -> Result<Vec<Entry>> {
        if self.bits == 32 {
            return self.list(self.root_cluster);
        }
        let (mut listing, std::ops::Range { start, end }) = (Vec::new(), self.fixed_root.clone());
        self.append(&mut listing, start, end - start).map(|()| entries(&listing))
    }

    /// A chain that loops ends at a limit.
    fn list(&mut self, mut cluster: u32) -> Result<Vec<Entry>> {
        let mut listing = Vec::new();
        while let Some(index) = cluster.checked_sub(FIRST_CLUSTER).map(u64::from)
            && index < self.clusters
            && listing.len() < MAX_LISTING
            && self.clusters_read < MAX_CLUSTERS
            && listing.iter().step_by(ENTRY).all(|first| *first != 0)
        {
            self.clusters_read += 1;
            let offset = self.fixed_root.end + index * self.cluster_bytes;
            self.append(&mut listing, offset, self.cluster_bytes)?;
            let bit = u64::from(cluster) * self.bits;
            let link: U32 = read_struct(self.disk, self.table + bit / 8)?;
            cluster = link.get() >> (bit % 8) & ((1 << self.bits.min(28)) - 1);
        }
        Ok(entries(&listing))
    }

    fn append(&mut self, listing: &mut Vec<u8>, offset: u64, len: u64) -> Result<()> {
        let old = listing.len();
        listing.resize(MAX_LISTING.min(old + lacuna_erase::to_usize(len)), 0);
        self.disk.read_at(offset, &mut listing[old..])
    }
}

fn entries(listing: &[u8]) -> Vec<Entry> {
    // Pieces of long names have this attribute too.
    const LABEL: u8 = 0x08;
    const FOLDER: u8 = 0x10;
    let parse = |bytes: &[u8; ENTRY]| {
        let entry: DirectoryEntry = transmute!(*bytes);
        // A deleted entry's name is not ASCII.
        let short = str::from_utf8(&entry.name).ok().filter(|it| it.is_ascii())?;
        let (stem, extension) = (short[..8].trim_end(), short[8..].trim_end());
        let name = if extension.is_empty() { stem.into() } else { format!("{stem}.{extension}") };
        let cluster = u32::from(entry.cluster_high) << 16 | u32::from(entry.cluster_low);
        (entry.attributes & LABEL == 0 && !name.starts_with('.')).then(|| Entry {
            name: name.to_ascii_uppercase(),
            folder: (entry.attributes & FOLDER != 0).then_some(cluster),
        })
    };
    listing.as_chunks().0.iter().take_while(|entry| entry[0] != 0).filter_map(parse).collect()
}
