//! Asks about changes or a key on the terminal, while the agent service keeps the guest off it.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use lacuna_files::review::{Destinations, Review, UnsavedChanges, leave_unasked};
use lacuna_monitor::console::undo_guest_modes;
use lacuna_protocol::agent_service::{AgentSocket, Consent, ServiceRequest};
use lacuna_protocol::guest::{Change, ReviewReason};
use lacuna_protocol::token::KeyUsage;

use super::review::{TerminalReview, save_named};
use crate::ui::message::say;
use crate::ui::prompt::{Echo, Prompt};

/// What comes within this time was meant for the guest, or is the terminal's answer to it.
const SETTLING: Duration = Duration::from_millis(500);

fn open_prompt(agent_socket: &AgentSocket) -> Result<Prompt<'_>> {
    std::thread::sleep(SETTLING);
    Prompt::open(agent_socket.0.as_fd(), Echo::On).inspect(|it| undo_guest_modes(&it.terminal))
}

/// The answer is a no if the user cannot be asked.
pub fn about_key(agent_socket: &AgentSocket, usage: &KeyUsage) {
    let ask = |prompt: Prompt| {
        prompt.say(&format!("the session wants to use the key {usage}."), "\n")?;
        loop {
            match &*prompt.choose("Allow that once? [y: yes, N: no, q: no to all]")? {
                "y" | "yes" => return Ok(Consent::Yes),
                "" | "n" | "no" => return Ok(Consent::No),
                "q" => return Ok(Consent::NoToAll),
                _ => {}
            }
        }
    };
    let consent = open_prompt(agent_socket).and_then(ask).unwrap_or(Consent::No);
    let _ended = agent_socket.ask(&ServiceRequest::Consent(consent)).and_then(|it| it.wait());
}

/// Calls `on_failure` before it answers, if `--save` has not done what it was given for.
pub fn about_changes(
    agent_socket: &AgentSocket,
    destinations: &Arc<Destinations>,
    (changes, reason): (Vec<Change>, ReviewReason),
    on_failure: impl Fn(),
) {
    let mut review = match Review::new(destinations.clone(), changes, reason) {
        Ok(review) => review,
        Err(error) => {
            say(&format!("cannot review the session's changes: {error}"));
            on_failure();
            return drop(leave_unasked(agent_socket));
        }
    };
    let rest = match reason {
        _ if review.items.is_empty() => UnsavedChanges::Declined,
        ReviewReason::Save => {
            if !save_named(&mut review, agent_socket) {
                on_failure();
            }
            UnsavedChanges::PutOff
        }
        ReviewReason::Offer | ReviewReason::Requested | ReviewReason::End => {
            open_prompt(agent_socket)
                .and_then(|prompt| {
                    TerminalReview { review: &mut review, prompt: &prompt, agent_socket }.run()
                })
                .unwrap_or(UnsavedChanges::PutOff)
        }
    };
    let _ended = review.conclude(agent_socket, rest);
}
