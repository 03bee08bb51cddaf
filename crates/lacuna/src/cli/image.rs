//! `lacuna image build`.

use std::io::IsTerminal;

use anyhow::Result;
use lacuna_images::recipe::DESKTOP_IMAGE;
use lacuna_protocol::guest::AGENT;

use crate::config::BuiltinGuest;
use crate::runner::guests;
use crate::ui::message;

pub fn build(guest: BuiltinGuest, refresh: bool) -> Result<()> {
    let folder = if refresh { guests::recipe(guest).refresh() } else { guests::get(guest) }?;
    let (path, next_step) = match guest {
        BuiltinGuest::Minimal => (folder, "the starter guest is ready; start it with `lacuna run`"),
        BuiltinGuest::Agent => (
            folder.join(AGENT),
            "the agent is ready; copy it into your image, and run `lacuna-agent serve USER` there as root",
        ),
        BuiltinGuest::Desktop => (
            folder.join(DESKTOP_IMAGE),
            "the desktop guest is ready; start it with `lacuna run --desktop`",
        ),
        BuiltinGuest::EmulatedHost => (folder, "the emulated host is ready"),
    };
    if std::io::stdout().is_terminal() {
        message::say(next_step);
    }
    Ok(message::print(&format!("{}\n", path.display()))?)
}
