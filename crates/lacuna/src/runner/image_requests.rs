//! Gives the monitor what a packed or an encrypted image needs.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use lacuna_protocol::{Descriptor, MonitorCommand, ProcessEvent, ScratchConfig};

use crate::config::SessionConfig;
use crate::host::capacity::MemoryCapacity;
use crate::host::scratch::ScratchFile;
use crate::process::{MonitorProcess, OpenedImage};
use crate::session::passphrase::PassphraseAsker;
use crate::ui::message::say;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(3);

pub fn open_image(
    config: &SessionConfig,
    monitor: &MonitorProcess,
    path: &Path,
    allow_backing: &[PathBuf],
) -> Result<OpenedImage> {
    let (mut asker, mut told_at) =
        (PassphraseAsker::new(path, monitor, false, true), Instant::now());
    monitor.open_image(path, allow_backing, |request| match request {
        ProcessEvent::NeedScratch => {
            say(&format!("unpacking {} into the encrypted scratch file", path.display()));
            let ScratchFile { file, place, capacity, .. } = ScratchFile::create(config.scratch.as_deref())?;
            let map_bytes = MemoryCapacity::of_host().obtainable.bytes() / 4;
            monitor.send(&MonitorCommand::Scratch(ScratchConfig { file: Descriptor::new(file), place, capacity, map_bytes }))
        }
        ProcessEvent::Unpacked(percent) => {
            if told_at.elapsed() > PROGRESS_INTERVAL {
                told_at = Instant::now();
                say(&format!("  {percent}%"));
            }
            Ok(())
        }
        ProcessEvent::NeedPassphrase => {
            ensure!(
                !config.role.is_public() && !config.emulate,
                "it is encrypted, and a primary, a checkpoint or --emulate would leave its contents on this host"
            );
            monitor.send(&MonitorCommand::Passphrase(asker.ask()?))
        }
        _ => bail!("the monitor ended while it was reading the image"),
    })
}
