//! What the session's window starts with.

use std::path::PathBuf;

use anyhow::Result;
use lacuna_protocol::liaison::{Brief, Parcel};
use lacuna_protocol::{Purpose, Typing, WindowOrder};

use super::System;
use super::door::may_expose;
use crate::levels::Channel;
use crate::options::Input;
use crate::reception::Reception;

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
