//! Fragments the emulated host's memory: takes nearly all that is free, gives every other page back, and holds
//! the rest until its input ends. Compaction moves nothing unless memory was fragmented first.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use lacuna_erase::PAGE;
use rustix::fs::{FallocateFlags, MemfdFlags, fallocate, memfd_create};

const SPARE: u64 = 48 << 20;
/// The kernel hands out the last pages that were freed, and compaction moves only the low ones. So each
/// sweep frees pages at this distance, all over memory.
const STRIDE: u64 = 2 << 20;

pub fn run() -> Result<()> {
    ensure!(Path::new(lacuna_emulator::SCRATCH).exists(), "this runs only in the emulated host");
    let meminfo = fs::read_to_string("/proc/meminfo")?;
    let free = meminfo.lines().find_map(|line| line.strip_prefix("MemFree:")?.strip_suffix("kB"));
    let len = (free.context("no MemFree")?.trim().parse::<u64>()? << 10)
        .checked_sub(SPARE)
        .context("no memory")?;
    let pages = File::from(memfd_create("fragments", MemfdFlags::CLOEXEC)?);
    fallocate(&pages, FallocateFlags::empty(), 0, len)?;
    let sweep = |first| (0..len / STRIDE).map(move |step| step * STRIDE + first);
    for offset in (0..STRIDE).step_by(2 * PAGE).flat_map(sweep) {
        fallocate(
            &pages,
            FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
            offset,
            PAGE as u64,
        )?;
    }
    writeln!(io::stdout(), "fragmented")?;
    let _ended = io::stdin().read(&mut [0])?;
    Ok(())
}
