//! What the session's door for files and programs starts with.

use anyhow::Result;
use lacuna_protocol::Descriptor;
use lacuna_protocol::liaison::Brief;

use super::System;
use crate::exec;
use crate::levels::{Channel, allows_exposing};
use crate::options::Role;
use crate::reception::{Import, Main, Reception};

/// In the emulated host it only saves the machine: the real host has its own.
pub fn receive(system: System, has_window: bool) -> Result<(Reception, Brief)> {
    let options = system.options();
    if let Role::Template { file, when, .. } = &options.role {
        let file = file.as_ref().map(Descriptor::copy_of).transpose()?;
        return Reception::new(
            Vec::new(),
            file.map(|it| Main::Checkpoint(it, when.clone())),
            false,
        );
    }
    if options.in_emulated_host {
        return Reception::new(Vec::new(), None, false);
    }
    let may_lack_agent = system.guest().is_some_and(|guest| !guest.desktop);
    let paths = system.document().into_iter().chain(&options.import);
    let imports = paths.map(|path| Import::open(path, may_lack_agent)).collect::<Result<_>>()?;
    let main = match (&options.role, system.host()) {
        (Role::Child { .. }, _) => Some(Main::Child),
        (Role::Primary, _) => Some(Main::Primary(options.arguments.clone())),
        (_, Some(host)) => {
            Some(Main::Program(host.program.clone(), exec::setting(options, has_window)?.into()))
        }
        _ => system.document().and_then(|it| it.file_name()).map(|it| Main::Document(it.into())),
    };
    let (reception, mut brief) =
        Reception::new(imports, main, may_expose(system, Channel::Console))?;
    // The answers would go to the primary.
    brief.has_terminal &= !matches!(options.role, Role::Child { takes_terminal: false });
    Ok((reception, brief))
}

pub fn may_expose(system: System, channel: Channel) -> bool {
    system.options().role.is_public() || allows_exposing(&system.options().require, channel)
}
