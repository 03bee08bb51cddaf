//! Looks for a boot loader in an EFI system partition, which is FAT. Every file there has a short
//! name, and the firmware opens those too.

use crate::bytes::{le16, le32};
use crate::{Disk, Result};

const ENTRY: usize = 32;
/// Of one folder, which is a thousand files with long names.
const MAX_LISTING: usize = 64 << 10;
/// Of all its folders. Each read can cost a compressed image milliseconds.
const MAX_CLUSTERS: u32 = 256;
const FIRST_CLUSTER: u32 = 2;

/// shim comes first because a signed GRUB may need it.
const PREFERRED: [&str; 2] = ["SHIMX64.EFI", "GRUBX64.EFI"];
/// Programs that lie beside a loader.
const HELPERS: [&str; 4] = ["FBX64", "FWUP", "MMX64", "MOKMAN"];

#[derive(Debug, PartialEq, Eq)]
pub enum Loader {
    /// The firmware finds `\EFI\BOOT\BOOTX64.EFI` itself, or may know more of this file system.
    LeftToFirmware,
    /// The machine that it was installed on had this path in a variable.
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

struct Entry {
    name: String,
    /// Its first cluster.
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
        let mut boot = [0; 48];
        disk.read_at(start, &mut boot)?;
        let short = |at| u64::from(le16(&boot, at));
        let either = |at, long| if short(at) == 0 { le32(&boot, long).into() } else { short(at) };
        let (sector, per_cluster) = (short(11), u64::from(boot[13]));
        if ![512, 1024, 2048, 4096].contains(&sector) || per_cluster == 0 {
            return Ok(None);
        }
        let table = short(14) * sector;
        let root = table + u64::from(boot[16]) * either(22, 36) * sector;
        let data = root + (short(17) * ENTRY as u64).next_multiple_of(sector);
        let cluster_bytes = per_cluster * sector;
        let clusters = (either(19, 32) * sector).saturating_sub(data) / cluster_bytes;
        let bits = match (short(22), clusters) {
            (0, _) => 32,
            (_, ..4085) => 12,
            _ => 16,
        };
        let (table, fixed_root) = (start + table, start + root..start + data);
        let root_cluster = le32(&boot, 44);
        Ok(Some(Self {
            disk,
            table,
            bits,
            fixed_root,
            root_cluster,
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
            let (mut link, bit) = ([0; 4], u64::from(cluster) * self.bits);
            self.disk.read_at(self.table + bit / 8, &mut link)?;
            cluster = u32::from_le_bytes(link) >> (bit % 8) & ((1 << self.bits.min(28)) - 1);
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
    let parse = |entry: &[u8; ENTRY]| {
        // A deleted entry's name is not ASCII.
        let short = str::from_utf8(&entry[..11]).ok().filter(|it| it.is_ascii())?;
        let (stem, extension) = (short[..8].trim_end(), short[8..].trim_end());
        let name = if extension.is_empty() { stem.into() } else { format!("{stem}.{extension}") };
        let cluster = u32::from(le16(entry, 20)) << 16 | u32::from(le16(entry, 26));
        (entry[11] & LABEL == 0 && !name.starts_with('.')).then(|| Entry {
            name: name.to_ascii_uppercase(),
            folder: (entry[11] & FOLDER != 0).then_some(cluster),
        })
    };
    listing.as_chunks().0.iter().take_while(|entry| entry[0] != 0).filter_map(parse).collect()
}
