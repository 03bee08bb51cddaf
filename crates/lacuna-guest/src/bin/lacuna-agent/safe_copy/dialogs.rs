//! What the writer shows and asks: in the guest's own dialogs, or on standard error if the session has no window.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// Lacuna sets it for a session with a window.
const DISPLAY: &str = "DISPLAY";
const MAX_NAMED_PAGES: usize = 40;

pub struct Dialogs {
    title: OsString,
    /// The progress bar's process, which ends early if the user cancels.
    progress: Option<Child>,
}

/// "Page 3" or "Pages 3, 7", and then what is wrong with them.
fn sentence(pages: &[u32], flaw: &str) -> Option<String> {
    let named: Vec<_> = pages.iter().take(MAX_NAMED_PAGES).map(u32::to_string).collect();
    let more = match pages.len() - named.len() {
        0 => String::new(),
        count => format!(" and {count} more"),
    };
    let noun = if pages.len() > 1 { "Pages" } else { "Page" };
    (!pages.is_empty()).then(|| format!("{noun} {}{more} {flaw}.", named.join(", ")))
}

impl Dialogs {
    pub fn open(copy: &Path) -> io::Result<Self> {
        let mut title = OsString::from("--title=");
        title.push(copy.file_name().unwrap_or_default());
        let mut this = Self { title, progress: None };
        if std::env::var_os(DISPLAY).is_some_and(|it| !it.is_empty()) {
            this.open_progress()?;
        }
        Ok(this)
    }

    fn open_progress(&mut self) -> io::Result<()> {
        let options = ["--progress", "--button=Cancel:1", "--text=Making a safe copy"];
        self.progress = Some(self.dialog().args(options).stdin(Stdio::piped()).spawn()?);
        self.report("#Opening the document in another session");
        Ok(())
    }

    fn dialog(&self) -> Command {
        let mut command = Command::new("lacuna-dialog");
        command.arg(&self.title).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    fn report(&mut self, lines: &str) {
        let input = self.progress.as_mut().and_then(|it| it.stdin.as_mut());
        let _cancelled = input.map(|input| writeln!(input, "{lines}"));
    }

    pub fn is_cancelled(&mut self) -> bool {
        self.progress.as_mut().is_some_and(|it| !matches!(it.try_wait(), Ok(None)))
    }

    pub fn show_progress(&mut self, number: u32, count: u32) {
        match self.progress {
            Some(_) => {
                self.report(&format!("{}\n#Page {number} of {count}", 100 * (number - 1) / count))
            }
            None => _ = writeln!(io::stderr(), "lacuna: page {number} of {count}"),
        }
    }

    /// `None` if the user gives none, or cannot be asked.
    pub fn ask_password(&mut self, is_retry: bool) -> io::Result<Option<String>> {
        // A bar that appears late would take the focus, and the password's Enter would press its Cancel.
        if !self.close_progress() {
            return Ok(None);
        }
        let question = match is_retry {
            true => "--text=That password is wrong. Try again:",
            false => "--text=The document needs a password. The copy will have none.",
        };
        let options =
            ["--entry", "--hide-text", "--on-top", "--button=Cancel:1", "--button=Open:0"];
        let answer = self.dialog().args(options).arg(question).stdout(Stdio::piped()).output()?;
        let typed = String::from_utf8_lossy(&answer.stdout).trim_end_matches('\n').into();
        if !answer.status.success() {
            return Ok(None);
        }
        self.open_progress()?;
        Ok(Some(typed))
    }

    pub fn name_flaws(&mut self, missing: &[u32], damaged: &[u32]) -> io::Result<()> {
        let sentences = [
            sentence(missing, "could not be read, and the copy says so there"),
            sentence(damaged, "had errors, and may be incomplete"),
        ];
        let text = sentences.into_iter().flatten().collect::<Vec<_>>().join(" ");
        if self.close_progress() {
            self.dialog().arg("--button=OK:0").arg(format!("--text={text}")).status().map(drop)
        } else {
            writeln!(io::stderr(), "lacuna: {text}")
        }
    }

    /// Returns whether there was a progress bar.
    fn close_progress(&mut self) -> bool {
        self.progress.take().map(|mut it| it.kill().and_then(|()| it.wait())).is_some()
    }
}

impl Drop for Dialogs {
    fn drop(&mut self) {
        self.close_progress();
    }
}

#[cfg(test)]
mod tests {
    use super::sentence;

    #[test]
    fn flawed_pages_are_named_and_a_long_list_is_counted() {
        assert_eq!(sentence(&[], "failed"), None);
        assert_eq!(sentence(&[3], "failed").unwrap(), "Page 3 failed.");
        assert_eq!(sentence(&[3, 7], "failed").unwrap(), "Pages 3, 7 failed.");
        let many = sentence(&Vec::from_iter(1..=500), "failed").unwrap();
        assert!(many.ends_with(", 39, 40 and 460 more failed."));
    }
}
