//! What the window's bar asks of the warden. A guest may have taken the window's process over, so a request names
//! nothing, and one of each kind runs at a time.

use std::path::Path;
use std::thread::{self, JoinHandle};

use anyhow::{Context, Result, ensure};
use lacuna_files::review::Destinations;
use lacuna_protocol::agent_service::{AgentSocket, MemfdPayload, ServiceReply, ServiceRequest};
use lacuna_protocol::guest::ChangeFilter;

use crate::host::display::WindowSystem;
use crate::process::choose_file;
use crate::ui::queue::{confirm, note_in_window};

/// A thread that waits for the user.
#[derive(Default)]
pub struct BarRequest(Option<JoinHandle<()>>);

impl BarRequest {
    /// `busy` is what the bar says if the last one is not done.
    pub fn start(&mut self, busy: &str, work: impl FnOnce() -> Result<()> + Send + 'static) {
        if self.0.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return confirm(busy);
        }
        let work = || work().unwrap_or_else(|error| note_in_window(&format!("{error:#}")));
        self.0 = Some(thread::spawn(work));
    }
}

pub fn send_chosen_file(import: impl Fn(&Path) -> Result<()>) -> Result<()> {
    ensure!(
        WindowSystem::of_host().is_some(),
        "there is no desktop on which to choose a file; run `lacuna send FILE` on another terminal"
    );
    choose_file()?.map_or(Ok(()), |path| import(&path))
}

pub fn offer_changes(agent_socket: &AgentSocket, destinations: &Destinations) -> Result<()> {
    let filter =
        MemfdPayload::pack(&ChangeFilter { scope: destinations.read()?.0.scope, only: None })?;
    let outcome = agent_socket.ask(&ServiceRequest::OfferChanges(filter))?.outcome();
    if outcome.context("cannot save now")? == ServiceReply::Unchanged {
        confirm("No file is new or changed");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn a_window_that_keeps_asking_gets_one_chooser() {
        let (mut request, (started, starts)) = (BarRequest::default(), channel());
        let (release, held) = channel::<()>();
        let first = started.clone();
        request.start("", move || Ok(first.send(1).map(|()| _ = held.recv())?));
        request.start("", move || Ok(started.send(2)?));
        drop(release);
        assert_eq!(Vec::from_iter(starts), [1]);
    }
}
