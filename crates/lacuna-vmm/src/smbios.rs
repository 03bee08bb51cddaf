//! SMBIOS 2.8's tables, which are the same on every host. The firmware adds its own entry, and the addresses.

use lacuna_devices::FirmwareFile;

const MAKER: &str = "Lacuna";
const MEMORY_ARRAY: u8 = 0x10;
const NO_ERROR_INFORMATION: [u8; 2] = [0xfe, 0xff];

/// Its type is also its handle. `fields` follow the header, and name `strings` by their numbers from 1.
fn structure(kind: u8, fields: &[&[u8]], strings: &[&str]) -> Vec<u8> {
    let fields = fields.concat();
    let header = [kind, (4 + fields.len()).to_le_bytes()[0], kind, 0];
    [&header[..], &fields, strings.join("\0").as_bytes(), &[0, 0]].concat()
}

fn structures(cpus: u8, ram: u64) -> [Vec<u8>; 7] {
    const UUID: &[u8] = b"Lacuna's machine";
    let (mib, kib) = ((ram >> 20).to_le_bytes(), (ram >> 10).min(0x7fff_ffff).to_le_bytes());
    let short_mib = (ram >> 20).min(0x7fff).to_le_bytes();
    [
        // The system, which its power switch woke.
        structure(1, &[&[1, 2, 0, 0], UUID, &[6, 0, 0]], &[MAKER, "Private session"]),
        // Its chassis, in a safe state.
        structure(3, &[&[1, 1, 0, 0, 0, 3, 3, 3, 2], &[0; 9]], &[MAKER]),
        // One enabled processor, with no caches to speak of.
        structure(
            4,
            &[
                &[1, 3, 1, 0],
                &[0; 16],
                &[0x41, 1],
                &[0xff; 6],
                &[0, 0, 0, cpus, cpus, cpus, 4, 0, 1, 0],
            ],
            &["CPU 0"],
        ),
        // System memory, in one DIMM.
        structure(
            MEMORY_ARRAY,
            &[&[1, 3, 3], &kib[..4], &NO_ERROR_INFORMATION, &[1, 0], &[0; 8]],
            &[],
        ),
        structure(
            17,
            &[
                &[MEMORY_ARRAY, 0],
                &NO_ERROR_INFORMATION,
                &[0xff; 4],
                &short_mib[..2],
                &[9, 0, 1, 0, 7, 2, 0],
                &[0; 7],
                &mib[..4],
                &[0; 8],
            ],
            &["DIMM 0"],
        ),
        // The boot had no errors, and the table ends.
        structure(32, &[&[0; 7]], &[]),
        structure(127, &[], &[]),
    ]
}

pub fn firmware_files(cpus: u8, ram: u64) -> Vec<FirmwareFile> {
    let all = structures(cpus, ram);
    let [longest, len, count] =
        [all.iter().map(Vec::len).max().unwrap_or(0), all.concat().len(), all.len()]
            .map(usize::to_le_bytes);
    let anchor = [
        &b"_SM_\0\x1f\x02\x08"[..],
        &longest[..2],
        &[0; 6],
        b"_DMI_\0",
        &len[..2],
        &[0; 4],
        &count[..2],
        &[0x28],
    ];
    vec![("etc/smbios/smbios-anchor", anchor.concat()), ("etc/smbios/smbios-tables", all.concat())]
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_structure_has_the_length_that_the_specification_gives_it() {
        let lengths = super::structures(2, 1 << 30).map(|it| (it[0], it[1]));
        assert_eq!(
            lengths,
            [(1, 0x1b), (3, 0x16), (4, 0x2a), (16, 0x17), (17, 0x28), (32, 0x0b), (127, 4)]
        );
        assert_eq!(super::firmware_files(2, 1 << 30)[0].1.len(), 0x1f);
    }
}
