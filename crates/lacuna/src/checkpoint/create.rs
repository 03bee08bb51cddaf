//! `lacuna checkpoint create`.

use std::fs::File;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lacuna_protocol::Descriptor;
use lacuna_protocol::saving::{Door, Moment, Processor};
use lacuna_vmm::checkpoint::Manifest;
use nix::sys::signal::SigSet;

use super::Store;
use crate::message::say;
use crate::network::Net;
use crate::options::{Cpu, CreateOptions, ExecOptions, Role, RunOptions};
use crate::size::Size;
use crate::{run, sessions};

const PATIENCE: Duration = Duration::from_mins(10);
const EMULATED_PATIENCE: Duration = Duration::from_hours(1);
const PROGRESS: Duration = Duration::from_secs(30);

pub fn run(options: CreateOptions) -> Result<u8> {
    let CreateOptions { name, exec, of, until, cpu, replace, run: mut options } = options;
    let session = &mut options.session;
    let store = Store::reach(session.in_emulated_host)?;
    if !replace {
        store.check_free(&name)?;
    }
    let is_relayed = of.is_none() && session.starts_emulator();
    let (draft, tidies) =
        ((!is_relayed).then(|| store.draft()).transpose()?, !session.in_emulated_host);
    let file = draft.as_ref().map(|draft| draft.as_file().try_clone()).transpose()?;
    let status = match (of, file) {
        (Some(id), Some(file)) => save_primary(id.as_deref(), file).map(|()| 0),
        (_, file) => {
            let patience = if session.emulate { EMULATED_PATIENCE } else { PATIENCE };
            let when = Moment::Ready { words: until.map(Into::into), patience };
            let processor =
                if cpu == Some(Cpu::Baseline) { Processor::Baseline } else { Processor::Host };
            session.role = Role::Template { file, when, processor };
            boot(options, exec)
        }
    }?;
    if let Some(draft) = draft.filter(|_| status == 0) {
        let whole = Manifest::read(draft.as_file()).ok();
        whole.context("the machine ended before it was ready; --console shows why")?;
        let size = Size { mib: draft.as_file().metadata()?.len().div_ceil(1 << 20) };
        store.commit(draft, &name, replace)?;
        say(&format!("the checkpoint {name} is saved ({size})"));
    }
    if tidies {
        store.tidy();
    }
    Ok(status)
}

pub fn save_primary(id: Option<&str>, file: File) -> Result<()> {
    let door = sessions::admission(id, ", after --of")?.saver;
    let door = door.context("that session is private, and can never be checkpointed")?;
    Ok(Door::new(door)?.save(Descriptor::new(file), Moment::Now)?.wait()?)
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
        run::program(ExecOptions { hide, hide_home, session: options.session, program })
    } else {
        run::guest(options)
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
