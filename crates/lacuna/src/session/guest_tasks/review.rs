//! The review of changes on the terminal, and `--save`, which needs none.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use lacuna_files::review::{
    Copied, GuestContents, Review, SaveReport, UnsavedChanges, shown_path, typed_path,
};
use lacuna_protocol::agent_service::AgentSocket;
use lacuna_protocol::guest::{ReviewReason, counted};

use crate::ui::message::say;
use crate::ui::prompt::Prompt;

/// With the question, it fits a small terminal.
const SHORT_LIST: usize = 20;
const PROGRESS_PACE: Duration = Duration::from_secs(1);

/// Returns whether the host's files are now what the session's were.
pub fn save_named(review: &mut Review, agent_socket: &AgentSocket) -> bool {
    let report = review.save_named(&mut GuestContents::new(agent_socket, &|| false));
    report.surprises().iter().for_each(|text| say(&format!("--save: {text}")));
    if report.run_later > 0 {
        say(&format!(
            "--save: saved {} that can run later, such as git hooks or start-up files",
            counted(report.run_later, "file")
        ));
    }
    report.failed + report.conflicts + report.damaged == 0
}

/// The indices that numbers and ranges such as `1 3-5` name. None at all means every one.
fn select(numbers: &str, unsaved: &[usize]) -> Option<Vec<usize>> {
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        let range = first.parse::<usize>().ok()?..=last.parse().ok()?;
        unsaved.iter().any(|index| range.contains(&(index + 1))).then_some(range)
    };
    let words = numbers.split([' ', ',']).filter(|it| !it.is_empty());
    let ranges: Vec<_> = words.map(range).collect::<Option<_>>()?;
    let is_named =
        |index: &usize| ranges.is_empty() || ranges.iter().any(|it| it.contains(&(index + 1)));
    Some(unsaved.iter().copied().filter(is_named).collect())
}

pub struct TerminalReview<'a> {
    pub review: &'a mut Review,
    pub prompt: &'a Prompt<'a>,
    pub agent_socket: &'a AgentSocket,
}

impl TerminalReview<'_> {
    fn print(&self, lines: &[String]) -> io::Result<()> {
        lines.iter().try_for_each(|line| writeln!(&self.prompt.terminal, "{line}"))
    }

    fn show(&self, most: Option<usize>) -> io::Result<()> {
        let changes = counted(self.review.unsaved().len(), "change");
        let verb =
            if self.review.reason == ReviewReason::End { "is ending with" } else { "offers" };
        self.prompt.say(&format!("the session {verb} {changes}:"), "\n")?;
        self.print(&self.review.lines(most))
    }

    fn question(&self) -> String {
        let replacing = match (self.review.has_originals(), self.review.replaces) {
            (false, _) => "",
            (true, false) => ", r: replace the old files",
            (true, true) => ", r: keep the old files",
        };
        let quitting =
            if self.review.reason == ReviewReason::Offer { ", q: no to all" } else { "" };
        format!(
            "Save on the host? [y: all, y 1 3-5: some, n: none, d: diff, l: list all, c: a copy elsewhere{replacing}{quitting}]"
        )
    }

    /// Returns once nothing is left to save, or the user has said what becomes of the rest.
    pub fn run(&mut self) -> Result<UnsavedChanges> {
        let mut was_interrupted = false;
        self.show(Some(SHORT_LIST))?;
        while let unsaved @ [_, ..] = &self.review.unsaved()[..] {
            let Some(typed) = self.prompt.ask(&self.question())?.map(|it| it.to_lowercase()) else {
                if self.review.reason != ReviewReason::End
                    || std::mem::replace(&mut was_interrupted, true)
                {
                    return Ok(UnsavedChanges::PutOff);
                }
                self.prompt.say("they will be lost; Ctrl-C again ends the session", "\n")?;
                continue;
            };
            was_interrupted = false;
            let (word, numbers) =
                typed.split_at(typed.find(|it: char| !it.is_alphabetic()).unwrap_or(typed.len()));
            let Some(mut chosen) = select(numbers, unsaved) else {
                self.prompt.say("use the list's numbers, as in: y 1 3-5", "\n")?;
                continue;
            };
            let is_for_all = numbers.is_empty();
            match word {
                "y" | "yes" => {
                    chosen.retain(|index| !is_for_all || !self.review.items[*index].is_trace);
                    let report = self.transfer(|review, contents| review.save(&chosen, contents));
                    let saved = chosen.first().filter(|_| report.saved == 1 && chosen.len() == 1);
                    let place = saved.map(|index| shown_path(self.review.items[*index].path()));
                    self.tell(&report, place)?;
                }
                "c" | "copy" => self.copy(&chosen)?,
                "n" | "no" | "none" if is_for_all => return Ok(UnsavedChanges::Declined),
                "q" if is_for_all && self.review.reason == ReviewReason::Offer => {
                    return Ok(UnsavedChanges::DeclinedAll);
                }
                "d" | "diff" => self.diff(&chosen, is_for_all)?,
                "l" | "list" => self.show(None)?,
                "r" if self.review.has_originals() => {
                    self.review.replaces = !self.review.replaces;
                    self.show(Some(SHORT_LIST))?;
                }
                _ => {}
            }
        }
        Ok(UnsavedChanges::Declined)
    }

    /// Shows the progress of one that takes long. Ctrl-C stops it.
    fn transfer<T>(&mut self, action: impl FnOnce(&mut Review, &mut GuestContents) -> T) -> T {
        let is_stopped = || self.prompt.is_interrupted();
        let show = |done, all| {
            let _ = self.prompt.say(&format!("saving: {done} of {all} are done"), "\x1b[K\r");
        };
        let contents = GuestContents::new(self.agent_socket, &is_stopped);
        action(self.review, &mut contents.with_progress(PROGRESS_PACE, &show))
    }

    fn tell(&self, report: &SaveReport, place: Option<String>) -> io::Result<()> {
        if report.saved > 0 {
            let place = place.map(|it| format!(": {it}")).unwrap_or_default();
            self.prompt
                .say(&format!("saved {}{place}", counted(report.saved, "change")), "\x1b[K\n")?;
        }
        report.surprises().iter().try_for_each(|text| self.prompt.say(text, "\x1b[K\n"))?;
        if self.review.unsaved().is_empty() { Ok(()) } else { self.show(Some(SHORT_LIST)) }
    }

    /// Ctrl-C goes back to the list.
    fn copy(&mut self, chosen: &[usize]) -> Result<()> {
        let suggestion = self.review.suggest_copy(chosen);
        let question =
            if self.review.is_single_file(chosen) { "Save as" } else { "Into the folder" };
        while let Some(typed) =
            self.prompt.ask(&format!("{question} [{}]:", shown_path(&suggestion)))?
        {
            let working = std::env::current_dir().unwrap_or("/".into());
            let path =
                if typed.is_empty() { suggestion.clone() } else { typed_path(&typed, &working) };
            let mut outcome = self
                .transfer(|review, contents| review.save_copy(chosen, (&path, false), contents));
            if matches!(outcome, Ok(Copied::Exists))
                && ["y", "yes"].contains(
                    &&*self.prompt.choose("A file of that name exists. Replace it? [y/N]")?,
                )
            {
                outcome = self
                    .transfer(|review, contents| review.save_copy(chosen, (&path, true), contents));
            }
            match outcome {
                Ok(Copied::Tried(place, report)) => {
                    return Ok(self.tell(&report, Some(shown_path(&place)))?);
                }
                Ok(Copied::Exists) => {}
                Err(error) => self.prompt.say(&format!("not saved: {error}"), "\n")?,
            }
        }
        Ok(())
    }

    fn diff(&mut self, chosen: &[usize], is_for_all: bool) -> Result<()> {
        // As git does, it leaves out a repository's own files, unless they are asked for or can run.
        let is_wanted = |index: &&usize| {
            let item = &self.review.items[**index];
            !is_for_all
                || item.runs_later
                || item.has_text() && !item.path().iter().any(|name| name == ".git")
        };
        for index in Vec::from_iter(chosen.iter().filter(is_wanted).copied()) {
            self.prompt.say(
                &format!("{} {}", index + 1, shown_path(self.review.items[index].path())),
                "\n",
            )?;
            match self.transfer(|review, contents| review.diff(index, contents)) {
                Ok(lines) => {
                    self.print(&Vec::from_iter(lines.iter().map(|line| format!("    {line}"))))?
                }
                Err(error) => return Ok(self.prompt.say(&format!("no diff: {error}"), "\n")?),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_and_ranges_choose_among_the_unsaved_and_a_mistake_chooses_nothing() {
        let select = |numbers| super::select(numbers, &[0, 2, 3, 7]);
        assert_eq!([select(""), select(" 8, 2-4")], [Some(vec![0, 2, 3, 7]), Some(vec![2, 3, 7])]);
        assert_eq!(["2", "1 x", "0", "4-1", "-"].map(select), [const { None }; 5]);
    }
}
