//! Asks about an offer on the terminal, while the liaison keeps the guest off it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::time::Duration;

use anyhow::{Result, ensure};
use lacuna_files::export::{self, Outcome};
use lacuna_monitor::console::undo_guest_modes;
use lacuna_protocol::guest::Verdict;
use lacuna_protocol::liaison::{Door, Offer, Original};
use lacuna_protocol::text::harmless;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex, Termios, tcgetattr,
    tcsetattr,
};

use crate::host::terminal::{self, is_in_foreground};

/// What comes within this time was meant for the guest, or is the terminal's answer to it.
const SETTLING: Duration = Duration::from_millis(500);
const CTRL_C: u8 = 3;

/// Dropping it gives the terminal its earlier settings.
struct Prompt<'a> {
    terminal: File,
    earlier: Termios,
    door: &'a Door,
}

impl<'a> Prompt<'a> {
    fn open(door: &'a Door) -> Result<Self> {
        std::thread::sleep(SETTLING);
        let terminal = terminal::open()?;
        ensure!(is_in_foreground(&terminal), "the terminal is another job's");
        let earlier = tcgetattr(&terminal)?;
        let mut lines = earlier.clone();
        lines.input_modes |= InputModes::ICRNL;
        lines.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        lines.local_modes |= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ECHOE;
        // Ctrl-C is a no, and does not end the session.
        lines.local_modes -= LocalModes::ISIG;
        lines.special_codes[SpecialCodeIndex::VEOL] = CTRL_C;
        undo_guest_modes(terminal.try_clone()?);
        tcsetattr(&terminal, OptionalActions::Flush, &lines)?;
        Ok(Self { terminal, earlier, door })
    }

    fn say(&self, text: &str, end: &str) -> io::Result<()> {
        write!(&self.terminal, "lacuna: {}{end}", harmless(text))
    }

    /// `None` for Ctrl-C and Ctrl-D.
    fn read_line(&self) -> io::Result<Option<String>> {
        let mut line = [0; 4096];
        let count = (&self.terminal).read(&mut line)?;
        Ok(line[..count].strip_suffix(b"\n").map(|it| String::from_utf8_lossy(it).trim().into()))
    }

    fn ask(&self, question: &str) -> Result<Option<String>> {
        self.say(question, " ")?;
        let mut polled = [
            PollFd::new(&self.terminal, PollFlags::IN),
            PollFd::new(&self.door.0, PollFlags::RDHUP),
        ];
        rustix::io::retry_on_intr(|| poll(&mut polled, None))?;
        let typed = if polled[1].revents().is_empty() { self.read_line()? } else { None };
        if typed.is_none() {
            writeln!(&self.terminal)?;
        }
        Ok(typed)
    }

    /// Takes a line that was typed while a file is being saved.
    fn is_interrupted(&self) -> bool {
        poll(&mut [PollFd::new(&self.terminal, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
            && !matches!(self.read_line(), Ok(Some(_)))
    }

    fn choose(&self, question: &str) -> Result<String> {
        Ok(self.ask(question)?.unwrap_or_default().to_lowercase())
    }
}

impl Drop for Prompt<'_> {
    fn drop(&mut self) {
        let _ = tcsetattr(&self.terminal, OptionalActions::Now, &self.earlier);
    }
}

pub fn ask(door: &Door, offer: &Offer, originals: &[Original]) -> Result<Verdict> {
    let (prompt, working) = (Prompt::open(door)?, std::env::current_dir().unwrap_or("/".into()));
    let (name, size) = (export::shown_name(offer), export::shown_size(offer));
    prompt.say(&format!("the session offers the file \"{name}\" ({size})."), "\n")?;
    loop {
        match &*prompt.choose("Save it on the host? [y: yes, N: no, q: no to all]")? {
            "y" | "yes" => break,
            "" | "n" | "no" => return Ok(Verdict::Declined),
            "q" => return Ok(Verdict::DeclinedAll),
            _ => {}
        }
    }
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
