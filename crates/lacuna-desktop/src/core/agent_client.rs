//! What the window asks of the agent service, and what it hears from there. Whatever can take time runs on a thread
//! of its own.

use std::fs::File;
use std::io::{Read, Seek, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use lacuna_channel::DesktopKeys;
use lacuna_files::review::UnsavedChanges;
use lacuna_files::review::broker::{BrokerClient, BrokeredReview, TransferWatcher};
use lacuna_protocol::agent_service::{AgentSocket, Consent, Question, ServiceRequest, ToWindow};
use lacuna_protocol::guest::{
    Change, ChangeList, MAX_CLIPBOARD, MAX_PASTED_PICTURE, ReviewReason, counted,
};
use lacuna_protocol::{Descriptor, Exposure};
use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::core::dialog::fonts;
use crate::core::event::SessionEvent;
use crate::core::key_uses::KeyUseCounts;
use crate::core::review_transfer::ReviewTransfer;
use crate::display::{Clipboard, ClipboardKind};
use crate::sound::HostSound;
use crate::warden::WardenConnection;

/// A clipboard request that has waited longer is dropped. A guest can stall the one before it, and would otherwise
/// choose when the host's clipboard is read.
const FRESH: Duration = Duration::from_secs(2);

const HAS_TEXT: &str = "The session has the text. Paste it there as usual";
const HAS_PICTURE: &str = "The session has the picture. Paste it there as usual";
const NOT_COPIED: &str = "nothing went to the host's clipboard";

pub enum TransferRequest {
    Transfer(Box<BrokeredReview>, ReviewTransfer),
    Conclude(Box<BrokeredReview>, UnsavedChanges),
    /// From the host's clipboard to the guest's, with the time of the key press.
    Paste(Instant),
    Copy(Instant),
}

pub struct AgentServiceClient {
    agent_socket: AgentSocket,
    broker: Arc<BrokerClient>,
    is_asking: AtomicBool,
    pub stops_saving: AtomicBool,
    /// The uses of keys that the window has yet to show.
    pub uses: Mutex<KeyUseCounts>,
}

impl AgentServiceClient {
    pub fn new(
        agent_socket: Descriptor,
        review_broker: Descriptor,
        warden: Arc<WardenConnection>,
    ) -> Result<Self> {
        // The warden then starts both processes anew, and the agent service asks its question again.
        let on_loss = move || warden.end(Some(&anyhow!("the process that saves changes died")));
        Ok(Self {
            agent_socket: AgentSocket::new(agent_socket.into_file()?),
            broker: BrokerClient::new(review_broker.into_file()?.into(), on_loss),
            is_asking: false.into(),
            stops_saving: false.into(),
            uses: Mutex::default(),
        })
    }

    /// For a request that takes no time. If the monitor is gone, the warden ends the window.
    pub fn tell(&self, request: &ServiceRequest) {
        let _ = self.agent_socket.ask(request);
    }

    fn conclude(&self, review: &BrokeredReview, rest: UnsavedChanges) {
        self.is_asking.store(false, Ordering::Release);
        let _lost = review.conclude(rest);
    }

    /// `None` if there is nothing to ask about.
    fn review(&self, changes: Vec<Change>, reason: ReviewReason) -> Option<Box<BrokeredReview>> {
        // Each review reads them, so that their reading says nothing about its names.
        fonts::of_host();
        let review = self.broker.open(changes, reason).ok()?;
        self.is_asking.store(review.is_some(), Ordering::Release);
        review.map(Box::new)
    }

    pub fn consent(&self, consent: Consent) {
        self.is_asking.store(false, Ordering::Release);
        self.tell(&ServiceRequest::Consent(consent));
    }

    /// Returns when the stream ends. A guest may have taken the monitor over, so it gets one question at a
    /// time whatever it sends.
    pub fn listen(&self, mut stream: &UnixStream, sound: &HostSound, post: impl Fn(SessionEvent)) {
        let Ok(DesktopKeys::<(), _> { mut opener, .. }) = DesktopKeys::agree(&mut stream) else {
            return;
        };
        let (mut is_open, mut changes) = (false, ChangeList::default());
        let mut knows_count = false;
        while let Ok(message) = opener.receive(&mut stream) {
            match message {
                ToWindow::Open if !std::mem::replace(&mut is_open, true) => {
                    post(SessionEvent::Open)
                }
                ToWindow::Ask(question) if !self.is_asking.swap(true, Ordering::AcqRel) => {
                    match question {
                        Question::MayUse(usage) => post(SessionEvent::MayUse(usage)),
                        Question::Review(reason) => {
                            let review = self.review(changes.take(), reason);
                            review.map(SessionEvent::Review).into_iter().for_each(&post);
                        }
                    }
                }
                ToWindow::Change(change) => _ = changes.push(change),
                ToWindow::CanReview(can_review) => post(SessionEvent::CanReview(can_review)),
                ToWindow::UsedBefore(count) if !std::mem::replace(&mut knows_count, true) => {
                    post(SessionEvent::UsedBefore(count))
                }
                ToWindow::Used(usage) => {
                    sound.chime();
                    let mut uses = self.uses.lock();
                    if uses.0.is_empty() {
                        post(SessionEvent::Used);
                    }
                    uses.add(usage, 1);
                }
                _ => {}
            }
        }
    }

    /// Returns once the sender of `inbox` is dropped.
    pub fn run(
        &self,
        inbox: &Receiver<TransferRequest>,
        mut clipboard: Box<dyn Clipboard>,
        warden: &WardenConnection,
        post: impl Fn(SessionEvent),
    ) {
        let exposed = Once::new();
        let expose = |what: &str| {
            exposed.call_once(|| {
                warden.expose(Exposure::Clipboard);
                warden.notice(format!("{what} has crossed, so clipboard is exposed"));
            })
        };
        for request in inbox {
            let outcome = match request {
                TransferRequest::Transfer(mut review, transfer) => {
                    let is_stopped = &|| self.stops_saving.load(Ordering::Acquire);
                    let show_progress = &|done, all| post(SessionEvent::Progress((done, all)));
                    let outcome =
                        transfer.run(&mut review, TransferWatcher { show_progress, is_stopped });
                    outcome.surprises().into_iter().for_each(|text| warden.notice(text));
                    if let saved @ 1.. = outcome.saved() {
                        let words = format!("Saved {} on the host", counted(saved, "change"));
                        post(SessionEvent::Confirm(words));
                    }
                    post(SessionEvent::Transferred(review, outcome));
                    continue;
                }
                TransferRequest::Conclude(review, rest) => {
                    self.conclude(&review, rest);
                    continue;
                }
                TransferRequest::Paste(pressed) | TransferRequest::Copy(pressed)
                    if pressed.elapsed() > FRESH =>
                {
                    Err(anyhow!("nothing has crossed: the guest was busy with an earlier request"))
                }
                TransferRequest::Paste(_) => self.paste(&mut *clipboard, expose),
                TransferRequest::Copy(_) => {
                    let copied = self.copy(&mut *clipboard).context(NOT_COPIED);
                    copied.map(|()| expose("text")).map(|()| "Copied to the host's clipboard")
                }
            };
            match outcome {
                Ok(words) => post(SessionEvent::Confirm(words.into())),
                Err(error) => {
                    warden.notice(format!("{error:#}"));
                    post(SessionEvent::Note(format!("{error:#}")));
                }
            }
        }
    }

    /// Returns the confirmation.
    fn paste(&self, clipboard: &mut dyn Clipboard, expose: impl Fn(&str)) -> Result<&'static str> {
        let (kind, bytes) = text_or_picture(clipboard)?;
        let mut file = text_file()?;
        file.write_all(&bytes)?;
        let file = Descriptor::new(file);
        let (what, request, words) = match kind {
            ClipboardKind::Text => ("text", ServiceRequest::Paste(file), HAS_TEXT),
            ClipboardKind::Png => ("a picture", ServiceRequest::PastePicture(file), HAS_PICTURE),
        };
        // The channel is exposed from here on, since the guest may keep it whatever it answers.
        expose(what);
        self.agent_socket.ask(&request)?.wait().context("the guest did not confirm the paste")?;
        Ok(words)
    }

    fn copy(&self, clipboard: &mut dyn Clipboard) -> Result<()> {
        let mut file = text_file()?;
        let mut text = Vec::new();
        self.agent_socket.ask(&ServiceRequest::Copy(Descriptor::copy_of(&file)?))?.wait()?;
        file.rewind().and_then(|()| file.take(MAX_CLIPBOARD).read_to_end(&mut text))?;
        clipboard.write(plain_text(&text))
    }
}

/// The host never looks into the picture.
fn text_or_picture(clipboard: &mut dyn Clipboard) -> Result<(ClipboardKind, Vec<u8>)> {
    let mut failure = anyhow!("the host's clipboard has neither text nor a picture");
    for (kind, limit) in
        [(ClipboardKind::Text, MAX_CLIPBOARD), (ClipboardKind::Png, MAX_PASTED_PICTURE)]
    {
        match clipboard.read(kind) {
            Ok(bytes) if bytes.is_empty() => {}
            Ok(bytes) => {
                let fits = bytes.len() as u64 <= limit;
                ensure!(
                    fits,
                    "the host's clipboard has more than {} MiB; send it as a file",
                    limit >> 20
                );
                return Ok((kind, bytes));
            }
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

fn text_file() -> Result<File> {
    Ok(memfd_create("lacuna-text", MemfdFlags::CLOEXEC)?.into())
}

/// Drops control characters, since the user may paste it into a terminal.
fn plain_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes)
        .replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes of its text and its picture.
    struct Holding([u64; 2]);

    impl Clipboard for Holding {
        fn read(&mut self, kind: ClipboardKind) -> Result<Vec<u8>> {
            Ok(vec![0; self.0[kind as usize].try_into()?])
        }

        fn write(&mut self, _: String) -> Result<()> {
            unreachable!("a paste only reads")
        }
    }

    #[test]
    fn a_picture_is_pasted_only_where_there_is_no_text_and_each_has_a_limit() {
        let pasted = |sizes| text_or_picture(&mut Holding(sizes)).ok().map(|(kind, _)| kind);
        assert_eq!(pasted([1, 1]), Some(ClipboardKind::Text));
        assert_eq!(pasted([0, MAX_CLIPBOARD + 1]), Some(ClipboardKind::Png));
        assert_eq!(
            [[0, 0], [MAX_CLIPBOARD + 1, 1], [0, MAX_PASTED_PICTURE + 1]].map(pasted),
            [None; 3]
        );
    }

    #[test]
    fn the_guests_text_keeps_lines_and_tabs_and_loses_other_controls() {
        assert_eq!(plain_text("é\t1\r\n\x1b[201~\u{9b}2".as_bytes()), "é\t1\n[201~2");
    }
}
