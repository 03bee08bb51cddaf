//! Recognises an image by its content, and opens its chain of backing files.

use std::fs::File;
use std::io;

use crate::file::ImageFile;
use crate::host::OnlyBacking;
use crate::qcow2::{self, BackingFormat, Qcow2};
use crate::vmdk::{self, Vmdk};
use crate::{
    Disk, DiskError, ImageHost, MAX_CHAIN, OpenError, Result, ova, packed, vdi, vhd, vhdx,
};

const OTHER_FORMATS: [(&[u8], &str); 4] = [
    (b"COWD", "ESXi's sparse"),
    (b"QED\0", "QED"),
    (b"WithouFreSpacExt", "Parallels"),
    (b"WithoutFreeSpace", "Parallels"),
];

const ARCHIVES: [(&[u8], &str); 2] = [(b"BZh91AY&SY", "bzip2"), (b"7z\xbc\xaf\x27\x1c", "7-Zip")];

/// What a file holds. Only an appliance has more than one disk, or a size of memory.
pub struct Image {
    pub disks: Vec<Box<dyn Disk>>,
    pub memory_mib: Option<u64>,
    /// It has another hypervisor's format, so its system was installed without virtio.
    pub is_foreign: bool,
}

/// Opens an image for reading.
pub fn open_all(file: File, host: &mut dyn ImageHost) -> Result<Image, OpenError> {
    let mut chain = Chain { host, may_name_files: true, layer: 0, is_foreign: false };
    chain.open_top(file).map_err(|cause| match cause {
        DiskError::ChainTooLong => OpenError { layer: 0, cause },
        _ => OpenError { layer: chain.layer, cause },
    })
}

/// The same for the first disk of an image that is neither packed nor encrypted.
pub fn open(
    file: File,
    open_backing: &mut dyn FnMut(&[u8]) -> io::Result<File>,
) -> Result<Box<dyn Disk>, OpenError> {
    let first = open_all(file, &mut OnlyBacking(open_backing))?.disks.into_iter().next();
    first.ok_or(OpenError { layer: 0, cause: DiskError::Empty })
}

struct Chain<'a> {
    host: &'a mut dyn ImageHost,
    /// A disk in an appliance has no folder, and may name no file.
    may_name_files: bool,
    /// Counts the files that were opened after the image.
    layer: usize,
    is_foreign: bool,
}

fn read_start(file: &mut ImageFile) -> Result<[u8; 512]> {
    if file.len() == 0 {
        return Err(DiskError::Empty);
    }
    crate::read_struct(file, 0)
}

fn has(start: &[u8], (offset, magic): (usize, &[u8])) -> bool {
    start[offset..].starts_with(magic)
}

impl Chain<'_> {
    fn unpack(&mut self, mut file: ImageFile) -> Result<ImageFile> {
        let start = read_start(&mut file)?;
        packed::unpack(file, &start, self.host)
    }

    fn open_top(&mut self, file: File) -> Result<Image> {
        let mut file = self.unpack(ImageFile::new(file)?)?;
        if !has(&read_start(&mut file)?, ova::MAGIC) {
            let disks = vec![self.open_layer(file, None, 0)?];
            return Ok(Image { disks, memory_mib: None, is_foreign: self.is_foreign });
        }
        self.may_name_files = false;
        let ova::Appliance { disks, memory_mib } = ova::open(file)?;
        let disks = disks
            .into_iter()
            .map(|disk| self.unpack(disk).and_then(|it| self.open_layer(it, None, 0)));
        Ok(Image { disks: disks.collect::<Result<_>>()?, memory_mib, is_foreign: true })
    }

    fn open_named(&mut self, name: &[u8]) -> Result<ImageFile> {
        if !self.may_name_files {
            return Err(DiskError::Invalid("a disk in it names another file"));
        }
        let file = self.host.open_backing(name).map_err(DiskError::Read)?;
        self.layer += 1;
        ImageFile::new(file)
    }

    fn open_base(
        &mut self,
        name: &[u8],
        format: Option<BackingFormat>,
        depth: usize,
    ) -> Result<Box<dyn Disk>> {
        if depth == MAX_CHAIN {
            return Err(DiskError::ChainTooLong);
        }
        let file = self.open_named(name)?;
        self.open_layer(file, format, depth + 1)
    }

    fn open_layer(
        &mut self,
        mut file: ImageFile,
        declared: Option<BackingFormat>,
        depth: usize,
    ) -> Result<Box<dyn Disk>> {
        let start = read_start(&mut file)?;
        // A raw backing file is never recognised by its content: a guest wrote that, and may have forged a header.
        if declared == Some(BackingFormat::Raw) {
            return Ok(Box::new(file));
        }
        if start.starts_with(qcow2::MAGIC) {
            let mut image = Box::new(Qcow2::open(file, self.host)?);
            let backing = image.header.backing.as_ref();
            image.base =
                backing.map(|it| self.open_base(&it.name, it.format, depth)).transpose()?;
            return Ok(image);
        }
        if declared == Some(BackingFormat::Qcow2) {
            return Err(DiskError::Damaged(
                "its overlay says that it is qcow2, but it has no such header",
            ));
        }
        if vmdk::is_vmdk(&start) {
            self.is_foreign = true;
            let mut image = Box::new(Vmdk::open(file, &start, |name| self.open_named(name))?);
            image.base =
                image.parent.as_ref().map(|name| self.open_base(name, None, depth)).transpose()?;
            return Ok(image);
        }
        let size = file.size();
        let disk = open_single(file, &start)?;
        // Only a raw image is as large as its file.
        self.is_foreign |= disk.size() != size;
        Ok(disk)
    }
}

/// Opens an image of a format that names no other file.
fn open_single(file: ImageFile, start: &[u8]) -> Result<Box<dyn Disk>> {
    let name_among = |kinds: &[(&[u8], &'static str)]| {
        kinds.iter().find(|(magic, _)| start.starts_with(magic)).map(|it| it.1)
    };
    let refusal = name_among(&OTHER_FORMATS).map(DiskError::OtherFormat);
    refusal.or(name_among(&ARCHIVES).map(DiskError::Packed)).map_or(Ok(()), Err)?;
    Ok(match start {
        _ if packed::is_packed(start) => return Err(DiskError::Packed("a compressor")),
        _ if has(start, vdi::MAGIC) => Box::new(vdi::open(file)?),
        _ if start.starts_with(vhdx::MAGIC) => Box::new(vhdx::open(file)?),
        _ if start.starts_with(vhd::MAGIC) => Box::new(vhd::open_dynamic(file)?),
        _ => Box::new(vhd::without_footer(file)?),
    })
}
