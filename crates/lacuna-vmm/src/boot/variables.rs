//! Writes boot entries into OVMF's empty store of variables, as an installer would have.

/// The authenticated kind of store, as it lies after the volume's header.
const STORE_GUID: &[u8] = b"\x78\x2c\xf3\xaa\x7b\x94\x9a\x43\xa1\x80\x2e\x14\x4e\xc3\x77\x92";
const STORE: usize = 0x48;
pub const FIRST_VARIABLE: usize = STORE + 28;
const GLOBAL_GUID: &[u8] = b"\x61\xdf\xe4\x8b\xca\x93\xd2\x11\xaa\x0d\x00\xe0\x98\x03\x2b\x8c";

/// From the store's first bytes.
pub fn is_empty_store(start: &[u8; FIRST_VARIABLE + 2]) -> bool {
    start[STORE..].starts_with(STORE_GUID) && start.ends_with(&[0xff; 2])
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect()
}

fn variable(name: &str, data: &[u8]) -> Vec<u8> {
    const START_AND_ADDED: [u8; 4] = [0xaa, 0x55, 0x3f, 0];
    const LASTING_AND_VISIBLE: [u8; 4] = [7, 0, 0, 0];
    let name = utf16(name);
    let [name_len, data_len] = [name.len(), data.len()].map(usize::to_le_bytes);
    let parts: [&[u8]; 8] = [
        &START_AND_ADDED,
        &LASTING_AND_VISIBLE,
        // A signed variable's counter, time and key.
        &[0; 28],
        &name_len[..4],
        &data_len[..4],
        GLOBAL_GUID,
        &name,
        data,
    ];
    let mut variable = parts.concat();
    variable.resize(variable.len().next_multiple_of(4), 0xff);
    variable
}

/// A device path that has only a file's path is looked for on every file system (UEFI 3.1.2).
fn load_option(path: &str) -> Vec<u8> {
    const ACTIVE: &[u8] = &[1, 0, 0, 0];
    const FILE_PATH: &[u8] = &[4, 4];
    const END: &[u8] = &[0x7f, 0xff, 4, 0];
    let path = utf16(path);
    let device_path = [FILE_PATH, &(4 + path.len()).to_le_bytes()[..2], &path, END].concat();
    [ACTIVE, &device_path.len().to_le_bytes()[..2], &utf16("Installed system"), &device_path]
        .concat()
}

pub fn boot_entries(loaders: &[String]) -> Vec<u8> {
    let numbered = || (0_u16..).zip(loaders);
    let order: Vec<_> = numbered().flat_map(|(number, _)| number.to_le_bytes()).collect();
    numbered()
        .map(|(number, path)| variable(&format!("Boot{number:04X}"), &load_option(path)))
        .chain((!loaders.is_empty()).then(|| variable("BootOrder", &order)))
        .flatten()
        .collect()
}
