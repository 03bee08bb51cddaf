//! What the session's window starts with.

use anyhow::Result;
use lacuna_protocol::{Descriptor, Purpose, Typing, WindowConfig};

use super::System;
use super::agent_config::may_expose;
use crate::cli::options::Input;
use crate::plan::levels::Channel;
use crate::session::guest_tasks::GuestTasks;

pub fn order(system: System, guest_tasks: &GuestTasks, news: Descriptor) -> Result<WindowConfig> {
    let (agent_socket, options) = (guest_tasks.admission()?.agent_socket, system.options());
    let purpose = match (system.host(), system.document()) {
        (Some(_), _) => Purpose::Program,
        (_, Some(_)) => Purpose::Document,
        _ if options.role.is_child() => Purpose::Document,
        _ if options.role.is_public() => Purpose::Primary,
        _ => Purpose::System,
    };
    let is_over_usb = options.hardware.input == Some(Input::Usb);
    Ok(WindowConfig {
        typing: if is_over_usb { Typing::OverUsb } else { Typing::InWindow },
        purpose,
        allows_clipboard: may_expose(system, Channel::Clipboard),
        destinations: guest_tasks.destinations.share()?,
        agent_socket,
        news,
    })
}
