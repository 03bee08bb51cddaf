//! An appliance: a tar archive with an OVF descriptor (DMTF's DSP0243) and the disks that it lists.

use lacuna_protocol::MAX_DRIVES;
use roxmltree::{Document, Node, ParsingOptions};

use crate::file::ImageFile;
use crate::{DiskError, Result, SECTOR};

pub const MAGIC: (usize, &[u8]) = (257, b"ustar");
const MAX_MEMBERS: usize = 256;
const MAX_DESCRIPTOR: u64 = 4 << 20;
const MAX_NODES: u32 = 100_000;
/// CIM's number for that kind of resource.
const MEMORY: &str = "4";

pub struct Appliance {
    pub disks: Vec<ImageFile>,
    pub memory_mib: Option<u64>,
}

fn until_zero(field: &[u8]) -> &[u8] {
    field.split(|byte| *byte == 0).next().unwrap_or_default()
}

/// It is octal, or from 8 GiB on binary after a mark.
fn parse_size(field: &[u8]) -> Option<u64> {
    match field {
        [0x80, 0, 0, 0, binary @ ..] => Some(u64::from_be_bytes(binary.try_into().ok()?)),
        _ => u64::from_str_radix(str::from_utf8(until_zero(field)).ok()?.trim(), 8).ok(),
    }
}

/// Each with its name. OVF allows no folders and no long names.
fn members(file: &mut ImageFile) -> Result<Vec<(Vec<u8>, ImageFile)>> {
    let (mut members, mut offset) = (Vec::new(), 0);
    while offset < file.len() && members.len() < MAX_MEMBERS {
        let header = file.read_whole(offset, SECTOR, "the archive's next file")?;
        let name @ [_, ..] = until_zero(&header[..100]) else { break };
        let size =
            parse_size(&header[124..136]).ok_or(DiskError::Invalid("a file in it has no size"))?;
        let member = file.part(offset + SECTOR, size, "a file in the archive")?;
        members.push((name.strip_prefix(b"./").unwrap_or(name).into(), member));
        offset += SECTOR + size.next_multiple_of(SECTOR);
    }
    Ok(members)
}

/// Programs differ in the namespaces that they use, so those are ignored.
fn elements<'a>(within: Node<'a, 'a>, name: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    within.descendants().filter(move |it| it.tag_name().name() == name)
}

fn attribute<'a>(element: Node<'a, 'a>, name: &str) -> Option<&'a str> {
    element.attributes().find(|it| it.name() == name).map(|it| it.value())
}

fn memory_mib(root: Node) -> Option<u64> {
    fn text<'a>(item: Node<'a, 'a>, name: &'a str) -> Option<&'a str> {
        Some(item.children().find(|it| it.tag_name().name() == name)?.text()?.trim())
    }
    let item = elements(root, "Item").find(|it| text(*it, "ResourceType") == Some(MEMORY))?;
    let unit = text(item, "AllocationUnits").unwrap_or("MB").replace(' ', "").to_ascii_lowercase();
    let bits = match &*unit {
        "megabytes" | "mb" => 20,
        "gigabytes" | "gb" => 30,
        _ => unit.strip_prefix("byte*2^")?.parse().ok()?,
    };
    let bytes = text(item, "VirtualQuantity")?
        .parse::<u64>()
        .ok()?
        .checked_mul(1_u64.checked_shl(bits)?)?;
    Some(bytes >> 20).filter(|mib| *mib > 0)
}

pub fn open(mut file: ImageFile) -> Result<Appliance> {
    let mut members = members(&mut file)?;
    // macOS adds a hidden file for each.
    let is_descriptor =
        |name: &[u8]| name.to_ascii_lowercase().ends_with(b".ovf") && !name.starts_with(b"._");
    let (_, descriptor) =
        members.iter_mut().find(|(name, _)| is_descriptor(name)).ok_or(DiskError::Packed("tar"))?;
    let text = descriptor.read_whole(0, descriptor.len().min(MAX_DESCRIPTOR), "the descriptor")?;
    let (text, options) = (
        String::from_utf8_lossy(&text),
        ParsingOptions { nodes_limit: MAX_NODES, ..Default::default() },
    );
    let document = Document::parse_with_options(&text, options)
        .or(Err(DiskError::Invalid("its OVF descriptor is not XML in UTF-8")))?;
    let root = document.root();
    let mut disks = Vec::new();
    for id in elements(root, "Disk").filter_map(|disk| attribute(disk, "fileRef")) {
        let reference = elements(root, "File").find(|it| attribute(*it, "id") == Some(id));
        let reference =
            reference.ok_or(DiskError::Invalid("its descriptor lacks a disk's file"))?;
        if attribute(reference, "chunkSize").is_some() || disks.len() == MAX_DRIVES {
            return Err(DiskError::Unsupported(format!(
                "a disk in chunks, or more than {MAX_DRIVES} disks"
            )));
        }
        let name = attribute(reference, "href").unwrap_or_default().as_bytes();
        let index = members
            .iter()
            .position(|(it, _)| it == name)
            .ok_or(DiskError::Truncated("a disk that it lists"))?;
        disks.push(members.swap_remove(index).1);
    }
    if disks.is_empty() {
        return Err(DiskError::Invalid("its descriptor lists no disk"));
    }
    Ok(Appliance { disks, memory_mib: memory_mib(root) })
}
