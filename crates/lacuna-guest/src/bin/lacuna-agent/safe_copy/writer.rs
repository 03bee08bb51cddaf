//! Makes a searchable PDF of the renderer's pixels. No parser here ever sees a byte that the renderer has chosen,
//! other than as a pixel's colour.

use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use lacuna_base::frame;
use lacuna_base::wait::{PollFlags, until_ready};
use lacuna_guest::safe_copy::{MAX_PAGES, Opening, Outcome, PageHeader};

use super::dialogs::Dialogs;
use super::{succeed, tool, work_folder};

/// For the conversion, and then for each page.
const PATIENCE: Duration = Duration::from_mins(30);
/// How often a wait looks whether the user has cancelled.
const GLANCE: Duration = Duration::from_secs(1);

/// The renderer's stream, until a deadline passes or the user cancels.
struct Incoming {
    stream: File,
    deadline: Instant,
    dialogs: Dialogs,
}

impl Read for Incoming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.dialogs.is_cancelled() && Instant::now() < self.deadline {
            if until_ready(&self.stream, PollFlags::IN, Some(Instant::now() + GLANCE))? {
                return self.stream.read(buffer);
            }
        }
        Err(ErrorKind::TimedOut.into())
    }
}

struct Writer<'a> {
    incoming: BufReader<Incoming>,
    folder: &'a Path,
}

pub fn run(copy: &Path) -> io::Result<Outcome> {
    let (copy, folder) = (std::path::absolute(copy)?, work_folder()?);
    let stream = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let incoming = Incoming { stream, deadline: Instant::now(), dialogs: Dialogs::open(&copy)? };
    let mut writer =
        Writer { incoming: BufReader::with_capacity(1 << 16, incoming), folder: &folder };
    let outcome = writer.write(&copy);
    fs::remove_dir_all(&folder)?;
    let is_of_stream = |error: &io::Error| {
        use ErrorKind::{BrokenPipe, InvalidData, TimedOut, UnexpectedEof};
        matches!(error.kind(), BrokenPipe | InvalidData | TimedOut | UnexpectedEof)
    };
    match outcome {
        Err(_) if writer.dialogs().is_cancelled() => Ok(Outcome::Cancelled),
        Err(error) if is_of_stream(&error) => Ok(Outcome::BadStream),
        outcome => outcome,
    }
}

impl Writer<'_> {
    fn dialogs(&mut self) -> &mut Dialogs {
        &mut self.incoming.get_mut().dialogs
    }

    /// The stream, with a new deadline.
    fn next(&mut self) -> &mut impl Read {
        self.incoming.get_mut().deadline = Instant::now() + PATIENCE;
        &mut self.incoming
    }

    fn write(&mut self, copy: &Path) -> io::Result<Outcome> {
        let count = match self.count_pages()? {
            Ok(count) => count,
            Err(outcome) => return Ok(outcome),
        };
        let (mut missing, mut damaged) = (Vec::new(), Vec::new());
        for number in 1..=count {
            self.dialogs().show_progress(number, count);
            match PageHeader::receive(self.next())? {
                Some(header) => {
                    self.write_page(number, header)?;
                    damaged.extend(header.is_damaged.then_some(number));
                }
                None => {
                    self.write_gap(number)?;
                    missing.push(number);
                }
            }
        }
        self.join(count, copy)?;
        if missing.is_empty() && damaged.is_empty() {
            return Ok(Outcome::Whole);
        }
        self.dialogs().name_flaws(&missing, &damaged)?;
        Ok(Outcome::Flawed)
    }

    fn count_pages(&mut self) -> io::Result<Result<u32, Outcome>> {
        let mut is_retry = false;
        loop {
            match Opening::receive(self.next())? {
                Opening::Pages(count @ 1..=MAX_PAGES) => return Ok(Ok(count)),
                Opening::Pages(0) | Opening::Unreadable => return Ok(Err(Outcome::Unreadable)),
                Opening::Pages(_) => return Ok(Err(Outcome::TooManyPages)),
                Opening::Unsupported => return Ok(Err(Outcome::Unsupported)),
                Opening::NeedsPassword => {}
            }
            let Some(password) = self.dialogs().ask_password(is_retry)? else {
                return Ok(Err(Outcome::NoPassword));
            };
            frame::send(io::stdout(), &password)?;
            io::stdout().flush()?;
            is_retry = true;
        }
    }

    fn write_page(&mut self, number: u32, header: PageHeader) -> io::Result<()> {
        let mut picture = File::create(self.folder.join("page.ppm"))?;
        write!(picture, "P6\n{} {}\n255\n", header.width, header.height)?;
        if io::copy(&mut self.next().take(header.bytes()), &mut picture)? < header.bytes() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let arguments = [number.to_string(), header.dpi.to_string()];
        succeed(tool("lacuna-ocr", self.folder).arg("page.ppm").args(arguments)).map(drop)
    }

    /// A page that says what is missing, so that nobody takes the copy for whole.
    fn write_gap(&self, number: u32) -> io::Result<()> {
        let page = format!(
            "%%MediaBox 0 0 595 842\n%%Font F Helvetica\n\
            BT /F 18 Tf 72 760 Td (Page {number} of the original could not be read.) Tj ET\n"
        );
        fs::write(self.folder.join("gap.txt"), page)?;
        let arguments = ["create", "-o", &format!("{number}.pdf"), "gap.txt"];
        succeed(tool("mutool", self.folder).args(arguments)).map(drop)
    }

    /// From an empty file, qpdf takes only the pages, and none of their files' metadata.
    fn join(&self, count: u32, copy: &Path) -> io::Result<()> {
        let mut qpdf = tool("qpdf", self.folder);
        qpdf.args(["--empty", "--deterministic-id", "--pages"]);
        qpdf.args((1..=count).map(|number| format!("{number}.pdf"))).args(["--", "copy.pdf"]);
        succeed(&mut qpdf)?;
        // Only a whole copy is ever offered.
        fs::create_dir_all(copy.parent().unwrap_or(copy))?;
        succeed(tool("mv", self.folder).arg("copy.pdf").arg(copy)).map(drop)
    }
}
