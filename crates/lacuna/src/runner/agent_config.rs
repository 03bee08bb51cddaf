//! What the session's socket for files and programs starts with.

use anyhow::{Result, ensure};
use lacuna_files::review::SaveRules;
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::AgentConfig;

use super::{System, destinations};
use crate::cli::options::Role;
use crate::config::size::Size;
use crate::host::exec;
use crate::host::scratch::Scratch;
use crate::plan::levels::{Channel, allows_exposing};
use crate::session::guest_tasks::{GuestTasks, Import, Main};

/// In the emulated host it only saves the machine: the real host has its own.
pub fn receive(system: System, has_window: bool) -> Result<(GuestTasks, AgentConfig)> {
    let options = system.options();
    if let Role::Template { file, when, .. } = &options.role {
        let file = file.as_ref().map(Descriptor::copy_of).transpose()?;
        return GuestTasks::new(
            (Vec::new(), &SaveRules::default()),
            file.map(|it| Main::Checkpoint(it, when.clone())),
            false,
        );
    }
    if options.in_emulated_host {
        return GuestTasks::new((Vec::new(), &SaveRules::default()), None, false);
    }
    let may_lack_agent = system.guest().is_some_and(|guest| !guest.desktop);
    let (rules, mut imports) = (destinations::rules(system, has_window)?, Vec::new());
    let document = system.document().map(|path| (path, true));
    for (path, is_document) in
        document.into_iter().chain(options.import.iter().map(|path| (path, false)))
    {
        ensure!(!is_document || !path.is_dir(), "{} is a folder, not a file", path.display());
        let mut import = Import::open(path, &rules.hidden)?;
        (import.may_lack_agent, import.is_document) = (may_lack_agent, is_document);
        imports.push(import);
    }
    let main = match (&options.role, system.host()) {
        (Role::Child { .. }, _) => Some(Main::Child),
        (Role::Primary, _) => Some(Main::Primary(options.arguments.clone())),
        (_, Some(host)) => {
            Some(Main::Program(host.program.clone(), exec::setting(options, has_window)?.into()))
        }
        _ => system.document().map(|_| Main::Document),
    };
    let (guest_tasks, mut agent_config) =
        GuestTasks::new((imports, &rules), main, may_expose(system, Channel::Console))?;
    // The answers would go to the primary.
    agent_config.has_terminal &= !matches!(options.role, Role::Child { takes_terminal: false });
    Ok((guest_tasks, agent_config))
}

/// Refuses imports that cannot fit. The guest may have less room still, and an import then fails after the boot.
pub fn check_room(
    system: System,
    guest_tasks: &GuestTasks,
    memory: Size,
    scratch: Option<&Scratch>,
) -> Result<()> {
    /// What the desktop guest's own system leaves of its disk.
    const DESKTOP_ROOM: u64 = 14 << 30;
    let needed: u64 = guest_tasks.workload.imports.iter().map(|it| it.size).sum();
    let on_disk = scratch.filter(|_| system.host().is_some() || system.file().is_some());
    let own_limit = match system {
        System::Host(_) => exec::LARGEST_DISK,
        System::Guest(guest) if guest.desktop => DESKTOP_ROOM,
        System::Guest(_) => u64::MAX,
    };
    let (room, fix) = match on_disk.map(Scratch::room).transpose()? {
        // A guest without a disk has its home folder in a tmpfs.
        None => (memory.bytes() / 2, "--memory gives the guest more"),
        Some(room) if room > own_limit => {
            (own_limit, "`exec` and `run --share` read files where they are")
        }
        Some(room) => (room, "free some space, or name a larger disk with --scratch"),
    };
    let [needed_mib, room_mib] = [needed.div_ceil(1 << 20), room >> 20].map(|mib| Size { mib });
    ensure!(
        needed <= room,
        "not started: the imports take {needed_mib}, and the session has room for {room_mib}; {fix}"
    );
    Ok(())
}

pub fn may_expose(system: System, channel: Channel) -> bool {
    system.options().role.is_public() || allows_exposing(&system.options().require, channel)
}
