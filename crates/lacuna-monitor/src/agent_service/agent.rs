//! The agent's own stream, and what its events set off. The agent is hostile.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Instant, UNIX_EPOCH};

use lacuna_base::frame;
use lacuna_protocol::guest::{
    AgentCommand, AgentEvent, ExecEnvironment, MAX_EVENT_FRAME, MAX_PATH, MONITORS_PORT,
    NetworkChange, Resumption,
};
use rustix::rand::{GetRandomFlags, getrandom};

use super::children::Children;
use super::review_queue::ReviewQueue;
use super::tokens::Tokens;
use super::user::UserInterface;
use super::vsock::Sockets;
use crate::clock::AgentClock;

/// What the agent says of an assigned USB keyboard.
pub enum Keyboard {
    IsWatched,
    GoesBack,
}

pub struct Agent {
    pub sockets: Sockets,
    pub review_queue: ReviewQueue,
    pub tokens: Tokens,
    pub user: UserInterface,
    /// For `lacuna exec`.
    pub environment: Option<ExecEnvironment>,
    /// Whether the agent can list changes. The first released one, which a checkpoint can hold, only offers files.
    pub can_review: bool,
    /// The warden has asked for the changes that `--save` names.
    pub expects_save: bool,
    /// The user has asked to save now, and that list has not come yet.
    pub is_offer_requested: bool,
    /// Whether the main job has ended: the program of `lacuna exec` or `lacuna open`, or a child's command.
    pub has_main_ended: bool,
    pub counted_notices: u32,
    pub clock: Arc<AgentClock>,
    /// Whether the agent knows [`AgentCommand::SetClock`]. An older one would take it for a broken stream.
    sets_clock: bool,
    /// It is set for a machine that is restored.
    pub network_change: Option<NetworkChange>,
    children: Children,
    on_keyboard: Box<dyn Fn(Keyboard) + Send>,
    epoch: u64,
    told: BTreeSet<&'static str>,
}

fn resumption(network: NetworkChange) -> Option<Resumption> {
    let mut seed = [0; 32];
    getrandom(&mut seed, GetRandomFlags::empty()).ok()?;
    Some(Resumption { time: UNIX_EPOCH.elapsed().ok()?, seed, network })
}

impl Agent {
    pub fn new(
        sockets: Sockets,
        user: UserInterface,
        tokens: Tokens,
        children: Children,
        on_keyboard: Box<dyn Fn(Keyboard) + Send>,
    ) -> io::Result<Self> {
        Ok(Self {
            sockets,
            review_queue: ReviewQueue::default(),
            tokens,
            user,
            environment: None,
            can_review: false,
            expects_save: false,
            is_offer_requested: false,
            has_main_ended: false,
            counted_notices: 0,
            clock: AgentClock::new()?,
            sets_clock: false,
            network_change: None,
            children,
            on_keyboard,
            epoch: 0,
            told: BTreeSet::new(),
        })
    }

    pub fn is_there(&mut self) -> bool {
        self.sockets.get(MONITORS_PORT).is_some_and(|socket| !socket.has_ended())
    }

    /// A command is dropped if the agent has left a whole window of earlier ones unread.
    pub fn command(&mut self, command: &AgentCommand) {
        self.commands_together(std::slice::from_ref(command));
    }

    /// Sends all or none, so that a long command cannot keep out the one that belongs with it.
    pub fn commands_together(&mut self, commands: &[AgentCommand]) {
        if let Some(socket) = self.sockets.get(MONITORS_PORT).filter(|it| it.room() > 0) {
            commands.iter().flat_map(frame::encode).for_each(|bytes| socket.write(&bytes));
        }
    }

    pub fn listen(&mut self) {
        if std::mem::replace(&mut self.epoch, self.sockets.epoch) != self.epoch {
            self.review_queue.drop_waiting();
            (self.can_review, self.sets_clock) = (false, false);
            self.command(&AgentCommand::Hello(self.network_change.and_then(resumption)));
            if let Some(environment) = self.environment.clone() {
                self.command(&AgentCommand::Configure(environment.into()));
            }
        }
        while let Some(event) = self.next_event() {
            match event {
                AgentEvent::Watching => (self.on_keyboard)(Keyboard::IsWatched),
                AgentEvent::ReturnInput => (self.on_keyboard)(Keyboard::GoesBack),
                AgentEvent::WantsWindow => self.user.open_window(),
                AgentEvent::NoCompositor => self.tell_once(
                    "the program wants a display, and its compositor did not start; see the line for sway in `lacuna doctor --verbose`",
                ),
                AgentEvent::Offer { name, size } => self.receive_single_offer(name, size),
                AgentEvent::SetsClock => self.sets_clock = true,
                AgentEvent::CanReview => self.can_review = true,
                AgentEvent::Change(change) => {
                    if !self.review_queue.arriving.push(change) {
                        self.cut_off();
                    }
                }
                AgentEvent::Listed(reason) => {
                    let changes = self.review_queue.arriving.take();
                    self.receive_list(changes, reason)
                }
                AgentEvent::Unlisted(count) => self.tell_counted(&format!(
                    "{count} of the session's files and folders cannot be saved: they are unreadable, keep changing, were written through a hard link that is gone, or have a path of more than {MAX_PATH} bytes"
                )),
                AgentEvent::OutOfMemory => self.tell_once(
                    "the session has run out of memory, so a program may have been killed or may not have saved its work; --memory gives it more",
                ),
                AgentEvent::Fork { takes_terminal } => self.fork(takes_terminal),
                AgentEvent::SignalChild { child, signal } => {
                    self.children.signal(child, signal).iter().for_each(|it| self.user.report(it))
                }
            }
        }
        self.tokens.advance(&mut self.sockets, &mut self.user);
        if self.user.questions.may_open(Instant::now())
            && let Some(list) = self.review_queue.next_question()
        {
            self.user.ask_about(list);
        }
        let can_review = self.can_review && self.is_there();
        self.user.show_can_review(can_review);
        let can_be_set = self.sets_clock && self.is_there();
        self.clock.can_be_set.store(can_be_set, Ordering::Release);
    }

    pub fn send_time(&mut self) {
        self.clock.is_due.clear();
        if let (true, Ok(time)) = (self.sets_clock, UNIX_EPOCH.elapsed()) {
            self.command(&AgentCommand::SetClock(time));
        }
    }

    /// When [`Agent::listen`] has a question for the user.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        let has_question = self.review_queue.has_question() || self.tokens.has_question();
        self.user.questions.due(now).filter(|_| has_question)
    }

    /// A question that the dead window had goes to the new one, or to the terminal. With neither, a list of
    /// changes stays open, since an answer could end the session.
    pub fn replace_window(&mut self, stream: Option<File>) -> io::Result<()> {
        if self.user.replace_window(stream, self.tokens.uses())? {
            self.tokens.ask_again(&mut self.sockets, &mut self.user);
            if let Some(list) = self.review_queue.asked().filter(|_| self.user.can_be_asked()) {
                self.user.ask_about(list);
            }
        }
        Ok(())
    }

    fn fork(&mut self, takes_terminal: bool) {
        let forked = self.children.fork(takes_terminal);
        self.user.hold.lend_keys(self.children.have_terminal());
        match forked {
            Ok(command) => self.user.report(&command),
            Err(refusal) => self.command(&AgentCommand::Forked(Err(refusal))),
        }
    }

    pub fn note_started(&mut self) {
        self.children.note_started().into_iter().for_each(|command| self.command(&command));
    }

    pub fn note_end(&mut self, child: u32, status: u8) {
        let command = self.children.note_end(child, status);
        self.user.hold.lend_keys(self.children.have_terminal());
        self.command(&command);
    }

    fn cut_off(&mut self) {
        self.sockets.close(MONITORS_PORT);
        self.tell_once(
            "the guest's agent makes no sense, and is cut off; is it of this version of Lacuna?",
        );
    }

    pub(super) fn tell_once(&mut self, text: &'static str) {
        if self.told.insert(text) {
            self.user.tell(text);
        }
    }

    fn next_event(&mut self) -> Option<AgentEvent> {
        let incoming = &mut self.sockets.get(MONITORS_PORT)?.incoming;
        let event = match frame::missing(incoming.make_contiguous(), MAX_EVENT_FRAME) {
            Ok(1..) => return None,
            _ => frame::receive(incoming, MAX_EVENT_FRAME).ok(),
        };
        if event.is_none() {
            self.cut_off();
        }
        event
    }
}
