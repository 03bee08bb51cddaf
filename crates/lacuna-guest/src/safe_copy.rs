//! The stream between the two sessions of a safe copy. The renderer has opened the document, so it is hostile. The
//! writer takes nothing from it but numbers and pixels, and sends it nothing but passwords. A print job reaches the
//! host in the same form.

use std::io::{self, ErrorKind, Read};

use lacuna_base::frame;
use serde::{Deserialize, Serialize};

/// The agent's commands, each with a file's path.
pub const RENDER: &str = "render-pages";
pub const RENDER_FOR_PRINT: &str = "render-for-print";
pub const WRITE: &str = "write-safe-copy";

pub const MAX_PAGES: u32 = 10_000;
/// In pixels.
pub const MAX_SIDE: u16 = 10_000;
pub const DPI: u16 = 150;
pub const PRINT_DPI: u16 = 300;
const MAX_MESSAGE: usize = 32;

/// How the writer ends, as its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Whole = 0,
    /// There is a copy, and some of its pages are missing or may be incomplete.
    Flawed = 64,
    Unsupported,
    Unreadable,
    NoPassword,
    TooManyPages,
    /// The renderer has stopped, stalled, or sent what it must not.
    BadStream,
    Cancelled,
}

impl Outcome {
    pub fn of_status(status: u8) -> Option<Self> {
        use Outcome::*;
        [Whole, Flawed, Unsupported, Unreadable, NoPassword, TooManyPages, BadStream, Cancelled]
            .into_iter()
            .find(|it| *it as u8 == status)
    }
}

/// The renderer's first message.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Opening {
    /// So many pages follow, each as an `Option<PageHeader>`, which is `None` if the page has failed.
    Pages(u32),
    /// The writer answers with a `String`, and another of these messages follows.
    NeedsPassword,
    Unsupported,
    Unreadable,
}

impl Opening {
    pub fn receive(stream: impl Read) -> io::Result<Self> {
        frame::receive(stream, MAX_MESSAGE)
    }
}

/// The page's pixels follow it, row by row, each as red, green and blue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PageHeader {
    pub width: u16,
    pub height: u16,
    /// It is lower than usual for a page that would be too large.
    pub dpi: u16,
    /// The renderer has met an error in it, so part of it may be missing.
    pub is_damaged: bool,
}

impl PageHeader {
    pub fn receive(stream: impl Read) -> io::Result<Option<Self>> {
        let header: Option<Self> = frame::receive(stream, MAX_MESSAGE)?;
        let is_valid = |it: Self| {
            [it.width, it.height].iter().all(|side| (1..=MAX_SIDE).contains(side))
                && (1..=PRINT_DPI).contains(&it.dpi)
        };
        if header.is_none_or(is_valid) { Ok(header) } else { Err(ErrorKind::InvalidData.into()) }
    }

    pub fn bytes(self) -> u64 {
        3 * u64::from(self.width) * u64::from(self.height)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_taken_only_within_the_limits() {
        let is_taken = |[width, height, dpi]: [u16; 3]| {
            let header = Some(PageHeader { width, height, dpi, is_damaged: false });
            PageHeader::receive(&*frame::encode(&header).unwrap()).is_ok()
        };
        assert!([[1, 1, 1], [MAX_SIDE, MAX_SIDE, PRINT_DPI]].into_iter().all(is_taken));
        let beyond = [
            [0, 1, 1],
            [1, 0, 1],
            [1, 1, 0],
            [MAX_SIDE + 1, 1, 1],
            [1, u16::MAX, 1],
            [1, 1, PRINT_DPI + 1],
        ];
        assert!(!beyond.into_iter().any(is_taken));
    }
}
