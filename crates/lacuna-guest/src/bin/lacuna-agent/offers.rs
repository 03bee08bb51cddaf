//! Puts lists of changes to the host's user, one at a time, and serves their files.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

use lacuna_base::passing;
use lacuna_guest::changes::{Change, MAX_FILE_NAME, ReviewReason};
use lacuna_guest::messages::{AgentEvent, ChangeFilter, ReviewVerdict};

use crate::changes::{Changes, List, Listed, open_file, version};
use crate::monitor::{Monitor, Stream};
use crate::{during, local, lock};

const OFFER_SOCKET: &str = "lacuna-agent/offers";
const REVIEW_SOCKET: &str = "lacuna-agent/review";
/// The most files in one offer. Each keeps a descriptor open until the user has answered.
const MAX_OFFERED: usize = 500;
/// A program that is still running can change files during a review, and could do so for ever.
const MAX_ROUNDS: usize = 3;

/// A verdict, and the entries that it does not cover.
type Answer = (ReviewVerdict, Vec<u32>);

pub struct Offers {
    monitor: Arc<Monitor>,
    pub changes: Changes,
    /// The thread that holds this lock has its list before the user.
    answers: Mutex<Receiver<Answer>>,
    answered: Sender<Answer>,
    undecided: Mutex<Vec<u32>>,
    open: Mutex<Option<Arc<Vec<Listed>>>>,
}

impl Offers {
    /// Also listens for `lacuna-agent offer` and `lacuna-agent review`.
    pub fn start(monitor: Arc<Monitor>, changes: Changes) -> io::Result<Arc<Self>> {
        let ((answered, answers), (undecided, open)) = (channel(), Default::default());
        let offers =
            Arc::new(Self { monitor, changes, answers: answers.into(), answered, undecided, open });
        let served = offers.clone();
        local::serve(local::bind(OFFER_SOCKET)?, move |client| served.offer_files(client));
        let served = offers.clone();
        local::serve(local::bind(REVIEW_SOCKET)?, move |mut client| {
            served.review(&ChangeFilter::default())?;
            client.write_all(&[1])
        });
        Ok(offers)
    }

    fn offer_files(&self, mut client: &UnixStream) -> io::Result<()> {
        let (mut name, mut entries) = ([0; MAX_FILE_NAME], Vec::new());
        while entries.len() < MAX_OFFERED
            && let (len @ 1.., mut files) = passing::receive(client, &mut name)?
        {
            let file = File::from(files.pop().ok_or(io::ErrorKind::InvalidInput)?);
            let status = file.metadata()?;
            entries.push(Listed {
                change: Change::new_file(OsStr::from_bytes(&name[..len]).into(), status.len()),
                real: fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))
                    .unwrap_or_default(),
                file: Some(file),
                version: Some(version(&status)),
                moved_from: None,
            });
        }
        let verdict = self.offer(|_| Ok(List { entries, ..List::default() }))?;
        client.write_all(&[(verdict == ReviewVerdict::Saved).into()])
    }

    /// Waits until no other list is open, and only then makes this one.
    pub fn offer(
        &self,
        list: impl FnOnce(&Changes) -> io::Result<List>,
    ) -> io::Result<ReviewVerdict> {
        let turn = lock(&self.answers);
        Ok(self.ask(list(&self.changes)?, ReviewReason::Offer, &turn)?.0)
    }

    /// For a user who wants to save now. Returns whether there was anything.
    pub fn offer_changes(&self, search: &ChangeFilter) -> io::Result<bool> {
        let turn = lock(&self.answers);
        let list = self.changes.written(search)?;
        let has_any = !list.entries.is_empty();
        self.ask(list, ReviewReason::Requested, &turn).map(|_| has_any)
    }

    /// Returns once the user or `--save` has dealt with all that the session would lose.
    pub fn review(&self, search: &ChangeFilter) -> io::Result<()> {
        let reason = if search.only.is_some() { ReviewReason::Save } else { ReviewReason::End };
        let (turn, mut rounds) = (lock(&self.answers), 0);
        let mut list = self.changes.all(search)?;
        loop {
            rounds += usize::from(!list.is_partial);
            let (verdict, undecided) = self.ask(list, reason, &turn)?;
            if verdict != ReviewVerdict::Saved || !undecided.is_empty() {
                return Ok(());
            }
            list = List { unlisted: 0, ..self.changes.all(search)? };
            if rounds == MAX_ROUNDS {
                list = List { unlisted: list.entries.len() as u64, ..List::default() };
            }
        }
    }

    fn ask(&self, list: List, reason: ReviewReason, turn: &Receiver<Answer>) -> io::Result<Answer> {
        if list.unlisted > 0 {
            self.monitor.tell(&AgentEvent::Unlisted(list.unlisted))?;
        }
        if list.entries.is_empty() {
            return Ok((ReviewVerdict::Unasked, Vec::new()));
        }
        let entries = Arc::new(list.entries);
        turn.try_iter().for_each(drop);
        *lock(&self.open) = Some(entries.clone());
        let event = entries.iter().map(|it| AgentEvent::Change(it.change.clone()));
        let told =
            event.chain([AgentEvent::Listed(reason)]).try_for_each(|it| self.monitor.tell(&it));
        let answer = told.and_then(|()| turn.recv().map_err(io::Error::other));
        *lock(&self.open) = None;
        let (verdict, mut undecided) = answer?;
        undecided.sort_unstable();
        for (index, listed) in (0..).zip(entries.iter()) {
            if verdict != ReviewVerdict::Unasked && undecided.binary_search(&index).is_err() {
                self.changes.note_decided(listed);
            }
        }
        Ok((verdict, undecided))
    }

    pub fn note_undecided(&self, entries: Vec<u32>) {
        *lock(&self.undecided) = entries;
    }

    pub fn conclude(&self, verdict: ReviewVerdict) {
        let _never_closed =
            self.answered.send((verdict, std::mem::take(&mut lock(&self.undecided))));
    }

    /// A file that has changed since it was listed is cut short, and the host then keeps none of it.
    pub fn send_contents(&self, indices: &[u32], mut stream: &Stream) -> io::Result<()> {
        let (entries, mut buffer) =
            (lock(&self.open).clone().unwrap_or_default(), vec![0; 128 << 10]);
        for listed in indices.iter().map_while(|index| entries.get(*index as usize)) {
            let Ok(file) = self.changes.open(listed) else { break };
            let (size, mut offset) = (listed.change.size().unwrap_or(0), 0);
            while offset < size {
                let count = file.read_at(&mut buffer, offset)?;
                if count == 0 || Some(version(&file.metadata()?)) != listed.version {
                    return Ok(());
                }
                stream.write_all(&buffer[..count])?;
                offset += count as u64;
            }
        }
        Ok(())
    }
}

fn await_yes(mut agent: &UnixStream) -> io::Result<bool> {
    let mut answer = [0];
    agent.read_exact(&mut answer).map(|()| answer == [1])
}

/// `lacuna-agent offer`, for any user. It fails unless every file was saved.
pub fn offer_command(paths: &[OsString]) -> io::Result<()> {
    let mut are_all_saved = true;
    for paths in paths.chunks(MAX_OFFERED) {
        let agent = local::connect(OFFER_SOCKET)?;
        for path in paths.iter().map(Path::new) {
            let file = match path.is_dir() {
                true => Err(io::Error::other("it is a folder; copy it into ~/Host")),
                false => open_file(path),
            };
            match file.map_err(during(format!("{path:?}"))).inspect_err(crate::report_error) {
                Ok(file) => {
                    passing::send(&agent, path.file_name().unwrap_or_default().as_bytes(), &[file])?
                }
                Err(_) => are_all_saved = false,
            }
        }
        agent.shutdown(Shutdown::Write)?;
        are_all_saved &= await_yes(&agent)?;
    }
    let failure = if paths.len() == 1 { "it was not saved" } else { "not all of them were saved" };
    are_all_saved.then_some(()).ok_or(io::Error::other(failure))
}

/// `lacuna-agent review`, for a guest that is about to power off.
pub fn review_command() -> io::Result<()> {
    await_yes(&local::connect(REVIEW_SOCKET)?).map(drop)
}
