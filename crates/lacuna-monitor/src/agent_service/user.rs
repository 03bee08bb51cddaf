//! The agent service's ways to the user: the window's process, and the warden's terminal.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use lacuna_channel::{MonitorKeys, Sealer};
use lacuna_protocol::agent_service::{Question, ToWarden, ToWindow};
use lacuna_protocol::guest::ReviewReason;
use lacuna_protocol::token::KeyUsage;
use lacuna_protocol::{Descriptor, Link};

use super::pacing::QuestionPacer;
use super::review_queue::PendingReview;
use crate::console::ConsoleHold;
use crate::stream::CancellableStream;

pub struct WindowStream {
    file: File,
    sealer: Sealer<ToWindow>,
    is_open: bool,
    /// What the window was last told of the agent.
    can_review: bool,
    has_question: bool,
}

impl WindowStream {
    /// Agrees keys with the desktop process. `file` must not block.
    pub fn connect(file: File, is_open: bool, cancel: BorrowedFd) -> io::Result<Self> {
        let MonitorKeys::<_, ()> { sealer, .. } =
            MonitorKeys::agree(&mut CancellableStream { file: &file, cancel })?;
        Ok(Self { file, sealer, is_open, can_review: false, has_question: false })
    }
}

pub struct UserInterface {
    pub agent_socket: Link<ToWarden, Descriptor>,
    pub window: Option<WindowStream>,
    pub has_terminal: bool,
    pub questions: QuestionPacer,
    pub hold: ConsoleHold,
    /// Readable once the session ends.
    pub stop: OwnedFd,
}

impl UserInterface {
    pub fn tell(&self, text: &str) {
        self.report(&ToWarden::Notice(text.into()));
    }

    pub fn report(&self, event: &ToWarden) {
        let _ = self.agent_socket.send(event);
    }

    pub fn window_is_open(&self) -> bool {
        self.window.as_ref().is_some_and(|window| window.is_open)
    }

    pub fn can_be_asked(&self) -> bool {
        self.has_terminal && !self.hold.is_lent() || self.window_is_open()
    }

    pub fn open_window(&mut self) {
        if self.window.as_mut().is_some_and(|it| !std::mem::replace(&mut it.is_open, true)) {
            self.send(&ToWindow::Open);
        }
    }

    pub fn ask(&mut self, question: Question) {
        self.questions.open();
        if self.window_is_open() {
            self.window.iter_mut().for_each(|window| window.has_question = true);
            self.send(&ToWindow::Ask(question));
        } else {
            self.hold.set(true);
            self.report(&ToWarden::Ask(question));
        }
    }

    /// Puts a list to the user. That of `--save` goes to the warden, which saves it with no question.
    pub fn ask_about(&mut self, PendingReview { changes, reason, .. }: &PendingReview) {
        let is_for_window = *reason != ReviewReason::Save && self.window_is_open();
        for change in changes.iter().cloned() {
            match is_for_window {
                true => _ = self.send(&ToWindow::Change(change)),
                false => self.report(&ToWarden::Change(change)),
            }
        }
        if *reason == ReviewReason::Save {
            self.questions.open();
            return self.report(&ToWarden::Ask(Question::Review(*reason)));
        }
        self.ask(Question::Review(*reason));
    }

    pub fn show_can_review(&mut self, can_review: bool) {
        let told = self.window.as_mut().map(|it| std::mem::replace(&mut it.can_review, can_review));
        if told == Some(!can_review) {
            self.send(&ToWindow::CanReview(can_review));
        }
    }

    pub fn has_answered(&mut self, is_yes: bool) {
        self.questions.close(is_yes, Instant::now());
        self.hold.set(false);
        self.window.iter_mut().for_each(|window| window.has_question = false);
    }

    /// Agrees keys with the process behind `stream`, which gets what the last one was told. Returns whether
    /// that died with a question open.
    pub fn replace_window(&mut self, stream: Option<File>, key_uses: u64) -> io::Result<bool> {
        let (is_open, stop) = (self.window_is_open(), self.stop.as_fd());
        let new = stream.map(|it| WindowStream::connect(it, is_open, stop)).transpose()?;
        let old = std::mem::replace(&mut self.window, new);
        if is_open {
            self.send(&ToWindow::Open);
        }
        self.send(&ToWindow::UsedBefore(key_uses));
        Ok(old.is_some_and(|window| window.has_question))
    }

    /// Returns whether the use has reached the window.
    pub fn show_use(&mut self, usage: KeyUsage) -> bool {
        self.open_window();
        self.send(&ToWindow::Used(usage))
    }

    /// Returns whether it is sent.
    fn send(&mut self, message: &ToWindow) -> bool {
        self.window.as_mut().is_some_and(|WindowStream { file, sealer, .. }| {
            let mut stream = CancellableStream { file, cancel: self.stop.as_fd() };
            sealer.seal(message).and_then(|it| stream.write_all(&it)).is_ok()
        })
    }
}
