//! `lacuna checkpoint create`.

use std::fs::File;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use lacuna_protocol::Descriptor;
use lacuna_protocol::guest::READY;
use lacuna_protocol::saving::{CpuModel, SaveMoment};
use lacuna_vmm::checkpoint::Manifest;
use nix::sys::signal::SigSet;

use crate::cli::options::{Cpu, CreateOptions, RunOptions};
use crate::cli::session;
use crate::config::{DataSize, ExecConfig, Role, SessionConfig, Workload};
use crate::host::store::CheckpointStore;
use crate::runner::saved;
use crate::session::registry;
use crate::ui::message::say;

const PROGRESS: Duration = Duration::from_secs(30);

pub fn run(options: &CreateOptions) -> Result<u8> {
    let CreateOptions { name, of, replace, .. } = options;
    let store = CheckpointStore::of_user()?;
    if !replace {
        store.check_free(name)?;
    }
    let (mut status, mut size) = (0, DataSize::default());
    store.add(name.file().as_ref(), *replace, |file| {
        status = match of {
            Some(id) => save_primary(id.as_deref(), file).map(|()| 0),
            None => boot_and_save(options, file),
        }?;
        let is_whole = status != 0 || Manifest::read(file).is_ok();
        ensure!(is_whole, "the guest powered off, or was stopped, before it was ready; --console shows what it printed");
        size.mib = file.metadata()?.len().div_ceil(1 << 20);
        Ok(status == 0)
    })?;
    if status == 0 {
        say(&format!("the checkpoint {name} is saved ({size})"));
    }
    saved::tidy(&store);
    Ok(status)
}

fn save_primary(id: Option<&str>, file: &File) -> Result<()> {
    let admission = registry::admission(id, ", after --of")?;
    admission.access.check_not_template()?;
    saved::save(admission, Descriptor::copy_of(file)?, SaveMoment::Now)
}

fn boot_and_save(options: &CreateOptions, file: &File) -> Result<u8> {
    // A busy host can make a guest seem idle too early, or never. A --cmdline can give the starter guest more to do.
    let RunOptions { image, kernel, cmdline, session, .. } = &options.run;
    let says_so = image.path.is_none() && kernel.is_none() && cmdline.is_none();
    let words = options.until.clone().or(says_so.then(|| READY.into()));
    let when = saved::once_ready(words, session.emulate);
    let processor =
        if options.cpu == Some(Cpu::Baseline) { CpuModel::Baseline } else { CpuModel::Host };
    let role = Role::Template { when, processor };
    let config = match options.tor_gateway {
        true => SessionConfig::tor_gateway(role, session.emulate),
        false => options.run.config(role)?,
    };
    let workload =
        if options.exec { Workload::Exec(ExecConfig::default()) } else { config.workload };
    thread::spawn(show_progress);
    session::run(SessionConfig { workload, ..config }, Some(file))
}

fn show_progress() {
    // Signals are for the thread that runs the machine.
    let _ = SigSet::all().thread_block();
    for round in 1.. {
        thread::sleep(PROGRESS);
        say(&format!("not ready yet, after {} seconds", (PROGRESS * round).as_secs()));
    }
}
