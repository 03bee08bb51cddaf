//! Tables point to each other, and firmware chooses where they go. So they are built with offsets,
//! beside a list of what to patch: QEMU's table loader script.

const ROOT_FILE: &str = "etc/acpi/rsdp";
const TABLES_FILE: &str = "etc/acpi/tables";

#[derive(Clone, Copy)]
pub enum Part {
    Root,
    Tables,
}

enum Patch {
    /// Add the tables' address to the 32 bits at this offset.
    Pointer(usize),
    Checksum {
        at: usize,
        start: usize,
        len: usize,
    },
}

#[derive(Default)]
pub struct Linker {
    parts: [Vec<u8>; 2],
    patches: Vec<(Part, Patch)>,
}

impl Linker {
    /// Appends a structure, and returns its offset. `pointers` are the places in it that hold offsets
    /// of tables; each of `checksums` is a checksum's place and how many bytes it covers.
    pub fn add(
        &mut self,
        part: Part,
        structure: &[u8],
        pointers: &[usize],
        checksums: &[(usize, usize)],
    ) -> u32 {
        let bytes = &mut self.parts[part as usize];
        let start = bytes.len().next_multiple_of(64);
        bytes.resize(start, 0);
        bytes.extend(structure);
        self.patches.extend(pointers.iter().map(|at| (part, Patch::Pointer(start + at))));
        for &(at, len) in checksums {
            bytes[start + at] = 0;
            self.patches.push((part, Patch::Checksum { at: start + at, start, len }));
        }
        u32::from_le_bytes(le32(start))
    }

    /// The files from which firmware installs the tables.
    pub fn firmware_files(&self) -> [(&'static str, Vec<u8>); 3] {
        const ALLOCATE: u32 = 1;
        const ADD_POINTER: u32 = 2;
        const ADD_CHECKSUM: u32 = 3;
        const HIGH_MEMORY: u8 = 1;
        const F_SEGMENT: u8 = 2;
        let name = |part: Part| padded([ROOT_FILE, TABLES_FILE][part as usize].as_bytes(), 56);
        let command = |kind: u32, fields: &[&[u8]]| {
            padded(&[&kind.to_le_bytes()[..], &fields.concat()].concat(), 128)
        };
        let mut script = command(ALLOCATE, &[&name(Part::Root), &le32(16), &[F_SEGMENT]]);
        script.extend(command(ALLOCATE, &[&name(Part::Tables), &le32(64), &[HIGH_MEMORY]]));
        for (part, patch) in &self.patches {
            script.extend(match *patch {
                Patch::Pointer(at) => {
                    command(ADD_POINTER, &[&name(*part), &name(Part::Tables), &le32(at), &[4]])
                }
                Patch::Checksum { at, start, len } => {
                    command(ADD_CHECKSUM, &[&name(*part), &le32(at), &le32(start), &le32(len)])
                }
            });
        }
        let [root, tables] = self.parts.clone();
        [(ROOT_FILE, root), (TABLES_FILE, tables), ("etc/table-loader", script)]
    }

    /// Does the firmware's work, for a boot without one. The root pointer is at `address`.
    pub fn link(&self, address: u32) -> Vec<u8> {
        const ROOT_ROOM: u32 = 64;
        let mut parts = self.parts.clone();
        for (part, patch) in &self.patches {
            let bytes = &mut parts[*part as usize];
            match *patch {
                Patch::Pointer(at) => {
                    if let Some(field) = bytes[at..].first_chunk_mut() {
                        *field = (u32::from_le_bytes(*field) + address + ROOT_ROOM).to_le_bytes();
                    }
                }
                Patch::Checksum { at, start, len } => {
                    bytes[at] = bytes[start..][..len]
                        .iter()
                        .fold(0_u8, |sum, &byte| sum.wrapping_sub(byte));
                }
            }
        }
        let [root, tables] = parts;
        [padded(&root, ROOT_ROOM as usize), tables].concat()
    }
}

/// The tables take a few kilobytes in all.
fn le32(value: usize) -> [u8; 4] {
    u32::try_from(value).unwrap_or(u32::MAX).to_le_bytes()
}

fn padded(bytes: &[u8], len: usize) -> Vec<u8> {
    bytes.iter().copied().chain(std::iter::repeat(0)).take(len).collect()
}
