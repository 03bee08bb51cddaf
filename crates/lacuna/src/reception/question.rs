//! Asks about an offer or a key on the terminal, while the liaison keeps the guest off it.

use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::Result;
use lacuna_files::export::{self, Outcome};
use lacuna_monitor::console::undo_guest_modes;
use lacuna_protocol::guest::Verdict;
use lacuna_protocol::liaison::{Consent, Door, Offer, Original, Question, Request};

use crate::prompt::{Echo, Prompt};

/// What comes within this time was meant for the guest, or is the terminal's answer to it.
const SETTLING: Duration = Duration::from_millis(500);

/// Returns the answer, which is a no if the user cannot be asked.
pub fn ask(door: &Door, question: &Question, originals: &[Original]) -> Request {
    std::thread::sleep(SETTLING);
    let prompt =
        Prompt::open(door.0.as_fd(), Echo::On).inspect(|it| undo_guest_modes(&it.terminal));
    match question {
        Question::Offer(offer) => Request::Answer(
            prompt.and_then(|it| save(&it, door, offer, originals)).unwrap_or(Verdict::Unasked),
        ),
        Question::MayUse(usage) => {
            let news = format!("the session wants to use the key {usage}.");
            let consent = prompt.and_then(|it| obtain_consent(&it, &news, "Allow that once?"));
            Request::Consent(consent.unwrap_or(Consent::No))
        }
    }
}

fn obtain_consent(prompt: &Prompt, news: &str, question: &str) -> Result<Consent> {
    prompt.say(news, "\n")?;
    loop {
        match &*prompt.choose(&format!("{question} [y: yes, N: no, q: no to all]"))? {
            "y" | "yes" => return Ok(Consent::Yes),
            "" | "n" | "no" => return Ok(Consent::No),
            "q" => return Ok(Consent::NoToAll),
            _ => {}
        }
    }
}

fn save(prompt: &Prompt, door: &Door, offer: &Offer, originals: &[Original]) -> Result<Verdict> {
    let (name, size) = (export::shown_name(offer), export::shown_size(offer));
    let news = format!("the session offers the file \"{name}\" ({size}).");
    match obtain_consent(prompt, &news, "Save it on the host?")? {
        Consent::Yes => {}
        Consent::No => return Ok(Verdict::Declined),
        Consent::NoToAll => return Ok(Verdict::DeclinedAll),
    }
    let working = std::env::current_dir().unwrap_or("/".into());
    let suggestion = export::original(offer, originals)
        .map_or_else(|| export::destination("", &working, offer), Into::into);
    while let Some(typed) = prompt.ask(&format!("Save as [{}]:", suggestion.display()))? {
        let path = if typed.is_empty() {
            suggestion.clone()
        } else {
            export::destination(&typed, &working, offer)
        };
        let save = |may_replace| {
            export::save(door, offer, (&path, may_replace), || prompt.is_interrupted())
        };
        let (mut outcome, exists) =
            (save(false), format!("{} exists. Replace it? [y/N]", path.display()));
        if matches!(outcome, Ok(Outcome::Exists))
            && ["y", "yes"].contains(&&*prompt.choose(&exists)?)
        {
            outcome = save(true);
        }
        match outcome {
            Ok(Outcome::Saved) => {
                prompt.say(&format!("saved {}", path.display()), "\n")?;
                return Ok(Verdict::Saved);
            }
            Ok(Outcome::Exists) => {}
            Err(error) => prompt.say(&format!("not saved: {error:#}. Ctrl-C gives up."), "\n")?,
        }
    }
    Ok(Verdict::Declined)
}
