//! Shows how a text file has changed.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use lacuna_base::text::harmless;
use lacuna_protocol::guest::PathState;

use sha2::{Digest, Sha256};
use similar::TextDiff;

use super::Review;
use super::contents::ContentSource;
use super::folders::open_to_read;
use super::item::{ReviewItem, STALE};
use crate::stat::is_file;

const LARGEST: u64 = 1 << 20;
/// After this time the diff is still right, but may not be the shortest.
const PATIENCE: Duration = Duration::from_secs(1);

fn lines(old: &[u8], new: &[u8]) -> Vec<String> {
    if old.contains(&0) || new.contains(&0) {
        return vec!["It is not a text file.".into()];
    }
    let [old, new] = [old, new].map(String::from_utf8_lossy);
    // Line ends show only where they are what has changed.
    let hides_returns =
        old.is_empty() || new.is_empty() || old.contains("\r\n") == new.contains("\r\n");
    let diff =
        TextDiff::configure().timeout(PATIENCE).diff_lines(&*old, &*new).unified_diff().to_string();
    let shown = |line: &str| {
        let line = line.strip_suffix('\r').filter(|_| hides_returns).unwrap_or(line);
        harmless(&line.replace('\t', "    "))
    };
    let lines: Vec<_> = diff.split_terminator('\n').map(shown).collect();
    if lines.is_empty() { vec!["Its text is the same.".into()] } else { lines }
}

impl Review {
    fn hosts_text(&self, item: &ReviewItem) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        if item.before().is_some_and(is_file) {
            let (folder, _) = self.folders.open(&item.place, false)?;
            File::from(open_to_read(&folder, item.place.name())?)
                .take(LARGEST)
                .read_to_end(&mut text)?;
        }
        Ok(text)
    }

    /// The lines of a unified diff, as text to show. From then on, only that content can be saved.
    pub fn diff(
        &mut self,
        index: usize,
        contents: &mut dyn ContentSource,
    ) -> io::Result<Vec<String>> {
        let item = &self.items[index];
        let size = match item.entry {
            _ if !item.has_text() => return Ok(vec!["No text changes.".into()]),
            PathState::File { size, .. } => size,
            _ => 0,
        };
        if size.max(item.before().map_or(0, |it| it.stx_size)) > LARGEST {
            return Ok(vec!["It is larger than 1 MiB.".into()]);
        }
        let (old, mut new) = (self.hosts_text(item)?, vec![0; lacuna_erase::to_usize(size)]);
        if size > 0 {
            contents.preview(item.index, &mut new).map_err(|error| match error.kind() {
                io::ErrorKind::UnexpectedEof => io::Error::other(STALE),
                _ => error,
            })?;
            self.items[index].digest = Some(Sha256::digest(&new).into());
        }
        Ok(lines(&old, &new))
    }
}

#[cfg(test)]
mod tests {
    use super::lines;

    #[test]
    fn a_diff_is_text_and_shows_line_ends_only_where_they_change() {
        assert_eq!(
            lines(b"a\r\nb\r\n", b"a\r\n\tc\x1b\r\n"),
            ["@@ -1,2 +1,2 @@", " a", "-b", r"+    c\u{1b}"]
        );
        assert_eq!(lines(b"a\n", b"a\r\n"), ["@@ -1 +1 @@", "-a", r"+a\r"]);
        assert_eq!(lines(b"a\n", b"\0"), ["It is not a text file."]);
    }
}
