//! Where Debian, Fedora and Arch keep the firmware, and the TPM's library.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lacuna_protocol::packages::{self, Package};

const SHARE: &str = "/usr/share";

struct Firmware<const FILES: usize> {
    name: &'static str,
    package: Package,
    places: &'static [[&'static str; FILES]],
}

const BIOS: Firmware<1> = Firmware {
    name: "SeaBIOS",
    package: packages::SEABIOS,
    places: &[["seabios/bios-256k.bin"], ["qemu/bios-256k.bin"]],
};

const BIOS_VIDEO: Firmware<2> = Firmware {
    name: "SeaBIOS's driver for the screen",
    package: packages::SEAVGABIOS,
    places: &[
        ["seabios/vgabios-isavga.bin", "seabios/vgabios-stdvga.bin"],
        ["seavgabios/vgabios-isavga.bin", "seavgabios/vgabios-stdvga.bin"],
        // QEMU's own build has the ISA card's under this name.
        ["qemu/vgabios.bin", "qemu/vgabios-stdvga.bin"],
    ],
};

/// Not the Secure Boot builds, which need SMM.
const UEFI: Firmware<2> = Firmware {
    name: "OVMF",
    package: packages::OVMF,
    places: &[
        ["OVMF/OVMF_VARS_4M.fd", "OVMF/OVMF_CODE_4M.fd"],
        ["edk2/ovmf/OVMF_VARS.fd", "edk2/ovmf/OVMF_CODE.fd"],
        ["edk2/x64/OVMF_VARS.4m.fd", "edk2/x64/OVMF_CODE.4m.fd"],
    ],
};

impl<const FILES: usize> Firmware<FILES> {
    fn find(&self, share: impl AsRef<Path>) -> Result<[PathBuf; FILES]> {
        let mut places = self.places.iter().map(|files| files.map(|it| share.as_ref().join(it)));
        places.find(|files| files.iter().all(|file| file.is_file())).with_context(|| {
            format!("{} is not installed; {}", self.name, packages::advice(&[self.package]))
        })
    }
}

pub fn bios() -> Result<PathBuf> {
    BIOS.find(SHARE).map(|[file]| file)
}

pub fn bios_video(is_on_pci: bool) -> Result<PathBuf> {
    BIOS_VIDEO.find(SHARE).map(|[isa, pci]| if is_on_pci { pci } else { isa })
}

/// Its variables and its code.
pub fn uefi() -> Result<[PathBuf; 2]> {
    UEFI.find(SHARE)
}

pub fn has_libtpms() -> bool {
    let folders = ["/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib"];
    folders.iter().any(|folder| Path::new(folder).join(lacuna_protocol::LIBTPMS).is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_firmware_is_passed_over_and_none_names_the_package() {
        let share = tempfile::tempdir().unwrap();
        let add = |names| {
            let script = format!("for it in {names}; do install -D /dev/null $it; done");
            lacuna_testkit::native_sh(share.path(), &script)
        };
        add("OVMF/OVMF_CODE_4M.fd edk2/x64/OVMF_CODE.4m.fd");
        assert!(UEFI.find(&share).unwrap_err().to_string().ends_with("ovmf`"));
        add("edk2/x64/OVMF_VARS.4m.fd");
        assert!(
            UEFI.find(&share).unwrap().iter().all(|it| it.starts_with(share.path().join("edk2")))
        );
    }
}
