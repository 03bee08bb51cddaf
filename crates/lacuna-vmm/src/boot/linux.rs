//! Boots a Linux kernel, a bzImage or an ELF, without firmware.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use lacuna_devices::GuestMemory;
use lacuna_erase::{PAGE, to_usize};
use linux_loader::bootparam::{XLF_KERNEL_64, boot_params, setup_header};
use linux_loader::loader::{BzImage, Elf, KernelLoader};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend, GuestMemoryRegion};

use super::{Entry, RESERVED, USABLE, e820, memory_map};
use crate::acpi::Linker;

const BOOT_PARAMS: u64 = 0x7000;
const CMDLINE: u32 = 0x2_0000;
const MAX_CMDLINE: usize = 2047;
const BASE_MEMORY_END: u64 = 0x9_fc00;
const ACPI: u32 = 0xe_0000;
const HIGH_MEMORY: u64 = 1 << 20;

const DOES_NOT_LOAD: &str =
    "the kernel is damaged, or does not fit the guest's memory (see --memory)";

pub struct Linux {
    pub kernel: File,
    pub initrd: Option<File>,
    pub cmdline: String,
}

pub struct Loaded {
    header: setup_header,
    entry: u64,
    /// The end of the memory that the kernel needs to start.
    end: u64,
}

impl Linux {
    pub fn load(&mut self, ram: &GuestMemory, tables: &Linker) -> Result<Entry> {
        ensure!(
            self.cmdline.len() <= MAX_CMDLINE,
            "--cmdline is longer than the {MAX_CMDLINE} bytes that Linux reads"
        );
        let Loaded { mut header, entry, end } = load_kernel(&mut self.kernel, ram)?;
        let low_end = ram.iter().next().map_or(0, GuestMemoryRegion::len);
        let initrd_len =
            self.initrd.as_ref().map(File::metadata).transpose()?.map_or(0, |file| file.len());
        let needed = end.saturating_add(initrd_len).saturating_add(PAGE as u64);
        ensure!(
            needed <= low_end,
            "the kernel and its initrd need {} MiB below 2 GiB, which the guest lacks; raise --memory",
            needed.div_ceil(1 << 20)
        );
        if let Some(initrd) = &mut self.initrd {
            let address = (low_end - initrd_len) & !(PAGE as u64 - 1);
            initrd.rewind()?;
            ram.read_exact_volatile_from(GuestAddress(address), initrd, to_usize(initrd_len))
                .context("cannot read the initrd")?;
            (header.ramdisk_image, header.ramdisk_size) =
                (address.try_into()?, initrd_len.try_into()?);
        }
        ram.write_slice(&[self.cmdline.as_bytes(), &[0]].concat(), GuestAddress(CMDLINE.into()))?;
        ram.write_slice(&tables.link(ACPI), GuestAddress(ACPI.into()))?;
        header.cmd_line_ptr = CMDLINE;
        header.type_of_loader = 0xff;

        let mut params =
            boot_params { hdr: header, acpi_rsdp_addr: ACPI.into(), ..Default::default() };
        let mut map =
            vec![e820(0..BASE_MEMORY_END, USABLE), e820(BASE_MEMORY_END..HIGH_MEMORY, RESERVED)];
        map.extend(memory_map(ram, HIGH_MEMORY));
        params.e820_table[..map.len()].copy_from_slice(&map);
        params.e820_entries = map.len().try_into()?;
        ram.write_obj(params, GuestAddress(BOOT_PARAMS))?;
        Entry::prepare(ram, entry, BOOT_PARAMS)
    }
}

pub fn load_kernel(file: &mut File, ram: &GuestMemory) -> Result<Loaded> {
    let mut start = [0; 0x206];
    let is_long_enough = file.read_exact_at(&mut start, 0).is_ok();
    let lowest = Some(GuestAddress(HIGH_MEMORY));
    if is_long_enough && start.starts_with(b"\x7fELF") {
        // An offset, even of zero, keeps the loader from parsing the notes.
        let loaded =
            Elf::load(ram, Some(GuestAddress(0)), file, lowest).ok().context(DOES_NOT_LOAD)?;
        let header = setup_header { kernel_alignment: 16 << 20, ..Default::default() };
        Ok(Loaded { header, entry: loaded.kernel_load.0, end: loaded.kernel_end })
    } else if start.ends_with(b"HdrS") {
        let loaded = BzImage::load(ram, lowest, file, None).ok().context(DOES_NOT_LOAD)?;
        let header = loaded.setup_header.context(DOES_NOT_LOAD)?;
        let is_64_bit = header.version >= 0x20c && header.xloadflags & XLF_KERNEL_64 != 0;
        ensure!(is_64_bit, "the kernel has no 64-bit entry point; boot it from a disk instead");
        let payload_end = u64::from(header.payload_offset) + u64::from(header.payload_length);
        ensure!(HIGH_MEMORY + payload_end <= loaded.kernel_end, "the kernel's file is truncated");
        let unpacked_end = header.pref_address.saturating_add(header.init_size.into());
        Ok(Loaded { header, entry: HIGH_MEMORY + 0x200, end: unpacked_end.max(loaded.kernel_end) })
    } else {
        bail!("the file given to --kernel is not a Linux kernel (a bzImage or an ELF)")
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn file(bytes: &[u8]) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        file
    }

    /// The header of a bzImage that unpacks to end at 20 MiB.
    fn bz_image(payload_length: u32) -> Vec<u8> {
        use vm_memory::ByteValued;
        let header = setup_header {
            setup_sects: 1,
            header: u32::from_le_bytes(*b"HdrS"),
            version: 0x20f,
            loadflags: 1,
            xloadflags: 1,
            pref_address: 16 << 20,
            init_size: 4 << 20,
            payload_length,
            ..Default::default()
        };
        [&[0; 0x1f1], header.as_slice(), &[0; 4096]].concat()
    }

    fn load(kernel: &[u8], initrd: &[u8], cmdline: &str) -> Result<GuestMemory> {
        let ram = GuestMemory::from_ranges(&[(GuestAddress(0), 24 << 20)])?;
        let mut linux =
            Linux { kernel: file(kernel), initrd: Some(file(initrd)), cmdline: cmdline.into() };
        linux
            .load(&ram, &crate::acpi::tables(1, &(1 << 32..1 << 36), Default::default()))
            .map(|_| ram)
    }

    #[test]
    fn the_kernel_is_told_where_its_initrd_and_command_line_are() {
        let ram = load(&bz_image(0), b"initrd", "quiet").unwrap();
        let header = ram.read_obj::<boot_params>(GuestAddress(BOOT_PARAMS)).unwrap().hdr;
        let text_at = |address: u32| ram.read_obj::<[u8; 6]>(GuestAddress(address.into())).unwrap();
        assert_eq!(text_at(header.ramdisk_image), *b"initrd");
        assert_eq!(text_at(header.cmd_line_ptr), *b"quiet\0");
    }

    #[test]
    fn each_unusable_input_is_named() {
        let cases = [
            (load(b"", b"", ""), "not a Linux kernel"),
            (load(&[b"\x7fELF", &[0; 999][..]].concat(), b"", ""), "damaged"),
            (load(&bz_image(1 << 20), b"", ""), "truncated"),
            (load(&bz_image(0), &vec![0; 5 << 20], ""), "need 26 MiB"),
            (load(&bz_image(0), b"", &"x".repeat(2048)), "--cmdline is longer"),
        ];
        for (result, cause) in cases {
            let message = result.err().unwrap().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
