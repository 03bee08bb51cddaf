//! `lacuna checkpoint create`.

use std::fs::File;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lacuna_protocol::Descriptor;
use lacuna_protocol::saving::{CheckpointSocket, Moment, Processor};
use lacuna_vmm::checkpoint::Manifest;
use nix::sys::signal::SigSet;

use super::Store;
use crate::cli::options::{Cpu, CreateOptions, ExecOptions, Role, RunOptions};
use crate::config::size::Size;
use crate::host::network::Net;
use crate::runner;
use crate::session::guest_tasks::Admission;
use crate::session::registry;
use crate::ui::message::say;

const PATIENCE: Duration = Duration::from_mins(10);
const EMULATED_PATIENCE: Duration = Duration::from_hours(1);
const PROGRESS: Duration = Duration::from_secs(30);

pub fn run(options: CreateOptions) -> Result<u8> {
    let CreateOptions { name, exec, of, until, cpu, replace, run: mut options } = options;
    let session = &mut options.session;
    let processor = if cpu == Some(Cpu::Baseline) { Processor::Baseline } else { Processor::Host };
    let when = once_ready(until, session.emulate);
    if session.in_emulated_host {
        // The real host has the file, and asks for the machine.
        session.role = Role::Template { file: None, when, processor };
        return boot(options, exec);
    }
    let store = Store::of_user()?;
    if !replace {
        store.check_free(&name)?;
    }
    let draft = store.draft()?;
    let file = draft.file.try_clone()?;
    let status = match of {
        Some(id) => save_primary(id.as_deref(), file).map(|()| 0),
        None => {
            session.role = Role::Template { file: Some(file), when, processor };
            boot(options, exec)
        }
    }?;
    if status == 0 {
        let whole = Manifest::read(&draft.file).ok();
        whole.context("the machine ended before it was ready; --console shows why")?;
        let size = Size { mib: draft.file.metadata()?.len().div_ceil(1 << 20) };
        store.commit(draft, &name, replace)?;
        say(&format!("the checkpoint {name} is saved ({size})"));
    }
    store.tidy();
    Ok(status)
}

pub fn once_ready(until: Option<String>, is_emulated: bool) -> Moment {
    let patience = if is_emulated { EMULATED_PATIENCE } else { PATIENCE };
    Moment::Ready { words: until.map(Into::into), patience }
}

fn save_primary(id: Option<&str>, file: File) -> Result<()> {
    save(registry::admission(id, ", after --of")?, Descriptor::new(file), Moment::Now)
}

pub fn save(session: Admission, file: Descriptor, when: Moment) -> Result<()> {
    let socket = session.saver.context("that session is private, and can never be checkpointed")?;
    Ok(CheckpointSocket::new(socket)?.save(file, when)?.wait()?)
}

fn boot(options: RunOptions, is_exec: bool) -> Result<u8> {
    super::check_self_contained(&options)?;
    let session = &options.session;
    ensure!(
        session.import.is_empty()
            && session.from.is_none()
            && !session.keep_in_ram
            && session.require.is_empty(),
        "--import, --from, --require and --keep-in-ram are for sessions, and a checkpoint is public"
    );
    ensure!(
        matches!(session.network.net, Net::None | Net::Nat),
        "a checkpoint is made with --net nat or none; each session then chooses its own network"
    );
    if !session.in_emulated_host {
        thread::spawn(show_progress);
    }
    if is_exec {
        let (hide, hide_home, program) = Default::default();
        runner::program(ExecOptions {
            hide,
            hide_home,
            saving: Default::default(),
            session: options.session,
            program,
        })
    } else {
        runner::guest(options)
    }
}

fn show_progress() {
    // Signals are for the thread that runs the machine.
    let _ = SigSet::all().thread_block();
    for round in 1.. {
        thread::sleep(PROGRESS);
        say(&format!("not ready yet, after {} seconds", (PROGRESS * round).as_secs()));
    }
}
