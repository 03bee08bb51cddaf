use std::path::Path;

use anyhow::{Context, Result};

/// Each candidate is a firmware's files, lowest address first.
type Candidates = &'static [&'static [&'static str]];

const BIOS: Candidates = &[&["/usr/share/seabios/bios-256k.bin"]];
const BIOS_VIDEO: Candidates = &[&["/usr/share/seabios/vgabios-ramfb.bin"]];
/// Not the Secure Boot builds, which need SMM.
const UEFI: Candidates = &[
    &["/usr/share/OVMF/OVMF_VARS_4M.fd", "/usr/share/OVMF/OVMF_CODE_4M.fd"],
    &["/usr/share/ovmf/OVMF.fd"],
];

fn find(candidates: Candidates) -> Option<&'static [&'static str]> {
    candidates.iter().copied().find(|files| files.iter().all(|file| Path::new(file).is_file()))
}

fn of_seabios(candidates: Candidates) -> Result<&'static str> {
    let file = find(candidates).map(|files| files[0]);
    file.context("SeaBIOS is not installed; run `sudo apt install seabios`")
}

pub fn bios() -> Result<&'static str> {
    of_seabios(BIOS)
}

pub fn bios_video() -> Result<&'static str> {
    of_seabios(BIOS_VIDEO)
}

pub fn uefi() -> Result<&'static [&'static str]> {
    find(UEFI).context("OVMF is not installed; run `sudo apt install ovmf`")
}
