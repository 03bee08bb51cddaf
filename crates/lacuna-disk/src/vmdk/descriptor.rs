//! The text that lists a VMDK image's extents.

use crate::{DiskError, Result, SECTOR};

pub const MAX_LEN: u64 = 1 << 20;
/// VMware splits a disk into parts of 2 GiB or more, and each takes a file descriptor.
const MAX_EXTENTS: usize = 256;
const FIRST_LINE: &[u8] = b"# Disk DescriptorFile";

pub enum ExtentKind {
    Sparse,
    /// From this offset of its file on.
    Flat(u64),
    Zeros,
}

pub struct ExtentLine {
    pub size: u64,
    pub kind: ExtentKind,
    pub name: Vec<u8>,
}

#[derive(Default)]
pub struct Descriptor {
    pub extents: Vec<ExtentLine>,
    /// A snapshot names the image that it has changed.
    pub parent: Option<Vec<u8>>,
}

pub fn is_descriptor(start: &[u8]) -> bool {
    let start = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    start.get(..FIRST_LINE.len()).is_some_and(|it| it.eq_ignore_ascii_case(FIRST_LINE))
}

fn bytes_of(sectors: &str) -> Option<u64> {
    // The sum of all extents must not overflow either.
    sectors.parse::<u64>().ok().filter(|it| *it < 1 << 46).map(|it| it * SECTOR)
}

/// A name stays as its bytes, since the file is not always UTF-8.
pub fn parse(text: &[u8]) -> Result<Descriptor> {
    const BAD_LINE: DiskError =
        DiskError::Invalid("its descriptor has an extent that makes no sense");
    let mut descriptor = Descriptor::default();
    for line in text.split(|byte| b"\n\r\0".contains(byte)) {
        let mut parts = line.splitn(3, |byte| *byte == b'"');
        let [before, name, after] = [(); 3].map(|()| parts.next().unwrap_or_default());
        let words = String::from_utf8_lossy(&[before, b" ", after].concat()).to_ascii_uppercase();
        let (sectors, kind) = match Vec::from_iter(words.split_whitespace())[..] {
            ["PARENTFILENAMEHINT=" | "PARENTFILENAMEHINT", ..] if !name.is_empty() => {
                descriptor.parent = Some(name.into());
                continue;
            }
            ["RW" | "RDONLY" | "NOACCESS", sectors, kind, ref rest @ ..] => match (kind, rest) {
                ("SPARSE", _) => (sectors, ExtentKind::Sparse),
                ("ZERO", _) => (sectors, ExtentKind::Zeros),
                ("FLAT" | "VMFS", []) => (sectors, ExtentKind::Flat(0)),
                ("FLAT" | "VMFS", [offset, ..]) => {
                    (sectors, ExtentKind::Flat(bytes_of(offset).ok_or(BAD_LINE)?))
                }
                _ => {
                    return Err(DiskError::Unsupported(
                        "a kind of extent that only ESXi has".into(),
                    ));
                }
            },
            _ => continue,
        };
        if descriptor.extents.len() == MAX_EXTENTS {
            return Err(DiskError::Unsupported(format!("more than {MAX_EXTENTS} extents")));
        }
        descriptor.extents.push(ExtentLine {
            size: bytes_of(sectors).ok_or(BAD_LINE)?,
            kind,
            name: name.into(),
        });
    }
    Ok(descriptor)
}
