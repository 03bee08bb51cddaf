//! The agent's own stream, and what its news sets off. The agent is hostile.

use std::collections::BTreeSet;
use std::time::{Instant, UNIX_EPOCH};

use lacuna_protocol::guest::{
    Cable, MAX_NAME, MONITORS_PORT, News, Order, Resumption, Setting, Verdict, frame,
};
use lacuna_protocol::liaison::{Offer, Question};
use rustix::rand::{GetRandomFlags, getrandom};

use super::children::Children;
use super::powerbox::Powerbox;
use super::tokens::Tokens;
use super::user::User;
use super::vsock::Sockets;

const LONGEST_NEWS: usize = MAX_NAME + 32;

/// What the agent says of an assigned USB keyboard.
pub enum Keyboard {
    IsWatched,
    GoesBack,
}

pub struct Agent {
    pub sockets: Sockets,
    pub powerbox: Powerbox,
    pub tokens: Tokens,
    pub user: User,
    setting: Option<Setting>,
    /// For a machine that is restored.
    cable: Option<Cable>,
    children: Children,
    on_keyboard: Box<dyn Fn(Keyboard) + Send>,
    epoch: u64,
    told: BTreeSet<&'static str>,
}

fn resumption(cable: Cable) -> Option<Resumption> {
    let mut seed = [0; 32];
    getrandom(&mut seed, GetRandomFlags::empty()).ok()?;
    Some(Resumption { time: UNIX_EPOCH.elapsed().ok()?, seed, cable })
}

impl Agent {
    pub fn new(
        sockets: Sockets,
        (user, tokens): (User, Tokens),
        (setting, cable): (Option<Setting>, Option<Cable>),
        children: Children,
        on_keyboard: Box<dyn Fn(Keyboard) + Send>,
    ) -> Self {
        Self {
            sockets,
            powerbox: Powerbox::default(),
            tokens,
            user,
            setting,
            cable,
            children,
            on_keyboard,
            epoch: 0,
            told: BTreeSet::new(),
        }
    }

    pub fn is_there(&mut self) -> bool {
        self.sockets.get(MONITORS_PORT).is_some_and(|socket| !socket.has_ended())
    }

    /// An agent that reads none loses the later ones.
    pub fn order(&mut self, order: &Order) {
        if let Some(socket) = self.sockets.get(MONITORS_PORT).filter(|it| it.room() > 0) {
            socket.write(&frame::encode(order).unwrap_or_default());
        }
    }

    pub fn answer(&mut self, verdict: Verdict) {
        self.user.has_answered(verdict == Verdict::Saved);
        if self.powerbox.answer(verdict, self.epoch, Instant::now()) {
            self.order(&Order::Verdict(verdict));
        }
    }

    pub fn listen(&mut self) {
        if std::mem::replace(&mut self.epoch, self.sockets.epoch) != self.epoch {
            self.powerbox.drop_waiting();
            self.order(&Order::Hello(self.cable.and_then(resumption)));
            self.setting.clone().into_iter().for_each(|it| self.order(&Order::Settle(it.into())));
        }
        while let Some(news) = self.next_news() {
            match news {
                News::Watching => (self.on_keyboard)(Keyboard::IsWatched),
                News::ReturnInput => (self.on_keyboard)(Keyboard::GoesBack),
                News::WantsWindow => self.user.open_window(),
                News::NoCompositor => self.tell_once(
                    "the program wants a display, and its compositor did not start; see the line for cage in `lacuna doctor`",
                ),
                News::Offer { name, size } => self.hear_offer(Offer { name, size }),
                News::Fork { takes_terminal } => self.fork(takes_terminal),
                News::SignalChild { child, signal } => {
                    self.children.signal(child, signal).iter().for_each(|it| self.user.report(it))
                }
            }
        }
        self.tokens.advance(&mut self.sockets, &mut self.user);
        if self.user.questions.may_open(Instant::now())
            && let Some(offer) = self.powerbox.next_question(self.epoch)
        {
            self.user.ask(Question::Offer(offer));
        }
    }

    /// When [`Agent::listen`] has a question for the user.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        let has_question = self.powerbox.has_question() || self.tokens.has_question();
        self.user.questions.due(now).filter(|_| has_question)
    }

    fn fork(&mut self, takes_terminal: bool) {
        let forked = self.children.fork(takes_terminal);
        self.user.hold.lend_keys(self.children.have_terminal());
        match forked {
            Ok(order) => self.user.report(&order),
            Err(refusal) => self.order(&Order::Forked(Err(refusal))),
        }
    }

    pub fn note_birth(&mut self) {
        self.children.note_birth().into_iter().for_each(|order| self.order(&order));
    }

    pub fn note_end(&mut self, child: u32, status: u8) {
        let order = self.children.note_end(child, status);
        self.user.hold.lend_keys(self.children.have_terminal());
        self.order(&order);
    }

    fn hear_offer(&mut self, offer: Offer) {
        let can_ask = self.user.can_be_asked();
        if !can_ask && self.setting.is_none() {
            self.tell_once("the session has offered a file, and there is neither a window nor a terminal to ask on");
        }
        let verdict = if can_ask {
            self.powerbox.hear(offer, self.epoch, Instant::now())
        } else {
            Some(Verdict::Unasked)
        };
        verdict.into_iter().for_each(|it| self.order(&Order::Verdict(it)));
    }

    fn tell_once(&mut self, text: &'static str) {
        if self.told.insert(text) {
            self.user.tell(text);
        }
    }

    fn next_news(&mut self) -> Option<News> {
        let incoming = &mut self.sockets.get(MONITORS_PORT)?.incoming;
        let len = frame::body_len(incoming.make_contiguous())?;
        let news = match len {
            ..=LONGEST_NEWS if incoming.len() < 4 + len => return None,
            ..=LONGEST_NEWS => frame::receive(incoming).ok(),
            _ => None,
        };
        if news.is_none() {
            self.sockets.close(MONITORS_PORT);
            self.tell_once("the guest's agent makes no sense, and is cut off; is it of this version of Lacuna?");
        }
        news
    }
}
