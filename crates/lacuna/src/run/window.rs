//! What the session's window, and its door for files and programs, start with.

use std::path::PathBuf;

use anyhow::Result;
use lacuna_protocol::liaison::{Brief, Parcel};
use lacuna_protocol::{Descriptor, Purpose, Typing, WindowOrder};

use super::System;
use crate::exec;
use crate::levels::{Channel, allows_exposing};
use crate::options::{Input, Role};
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

fn may_expose(system: System, channel: Channel) -> bool {
    system.options().role.is_public() || allows_exposing(&system.options().require, channel)
}

pub fn order(system: System, reception: &Reception, brief: &mut Brief) -> Result<WindowOrder> {
    let ([door, news], options) = (reception.add_window(brief)?, system.options());
    let (home, working) = (std::env::home_dir(), std::env::current_dir().ok());
    let downloads = home.as_ref().map(|home| home.join("Downloads"));
    let (purpose, folders) = match (system.host(), system.document()) {
        (Some(_), _) => (Purpose::Program, [working, downloads, home]),
        (_, Some(file)) => (
            Purpose::Document,
            [std::path::absolute(file)?.parent().map(Into::into), downloads, home],
        ),
        _ if options.role.is_child() => (Purpose::Document, [downloads, home, working]),
        _ if options.role.is_public() => (Purpose::Primary, [downloads, home, working]),
        _ => (Purpose::System, [downloads, home, working]),
    };
    let folder = folders.into_iter().flatten().find(|it| it.is_dir()).unwrap_or(PathBuf::from("/"));
    let is_over_usb = options.hardware.input == Some(Input::Usb);
    Ok(WindowOrder {
        typing: if is_over_usb { Typing::OverUsb } else { Typing::InWindow },
        purpose,
        allows_clipboard: may_expose(system, Channel::Clipboard),
        folder: folder.into(),
        originals: Parcel::pack(&reception.originals)?,
        door,
        news,
    })
}
