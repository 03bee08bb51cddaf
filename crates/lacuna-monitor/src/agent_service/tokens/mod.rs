//! The guest's uses of its tokens. None reaches a key before the user has been told of it.

mod printer;
mod streams;

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Instant, SystemTime};

use lacuna_base::frame;
use lacuna_protocol::agent_service::{Consent, Question};
use lacuna_protocol::token::{
    self, Certificates, KeyOperation, KeyUsage, OperationKind, Token, TokenRefusal, TokenReply,
    TokenRequest,
};
use lacuna_token::TokenLog;

use self::printer::UsePrinter;
use self::streams::{Caller, TokenStreams};
use super::pacing::RefusalPeriod;
use super::user::UserInterface;
use super::vsock::Sockets;

pub type Pool = lacuna_token::TokenPool<Caller>;

struct QueuedUse {
    caller: Caller,
    usage: KeyUsage,
    work: KeyOperation,
}

/// A use of a key passes through the last four fields in their order. It skips the first two unless `asks_first`.
pub struct Tokens {
    list: Vec<Token>,
    certificates: Vec<Certificates>,
    asks_first: bool,
    printer: Option<UsePrinter>,
    pool: Pool,
    streams: TokenStreams,
    refusal: RefusalPeriod,
    log: TokenLog,
    unasked: VecDeque<QueuedUse>,
    in_question: Option<QueuedUse>,
    allowed: VecDeque<QueuedUse>,
    half_told: Option<QueuedUse>,
}

impl Tokens {
    pub fn new(config: Option<token::TokenConfig>, pool: Pool) -> io::Result<Self> {
        let (list, certificates, asks_first, printer) = match config {
            Some(it) => (it.list.unpack()?, it.certificates, it.asks_first, it.notice_output),
            None => (Vec::new(), Vec::new(), false, None),
        };
        Ok(Self {
            list,
            certificates,
            asks_first,
            printer: printer.map(|it| it.into_file().map(UsePrinter::new)).transpose()?,
            pool,
            streams: TokenStreams::default(),
            refusal: RefusalPeriod::default(),
            log: TokenLog::default(),
            unasked: VecDeque::new(),
            in_question: None,
            allowed: VecDeque::new(),
            half_told: None,
        })
    }

    /// Readable when [`Tokens::deliver`] has something.
    pub fn notifier(&self) -> BorrowedFd<'_> {
        self.pool.notifier()
    }

    pub fn awaited(&self, user: &UserInterface) -> Option<BorrowedFd<'_>> {
        self.printer.as_ref().filter(|_| !user.hold.is_set())?.awaited()
    }

    pub fn has_question(&self) -> bool {
        !self.unasked.is_empty()
    }

    pub fn uses(&self) -> u64 {
        self.log.uses()
    }

    pub fn deliver(&mut self, sockets: &mut Sockets) {
        for (caller, reply) in self.pool.take_finished() {
            self.streams.reply(caller, &reply, sockets);
        }
    }

    pub fn advance(&mut self, sockets: &mut Sockets, user: &mut UserInterface) {
        self.step(sockets, user);
        while std::mem::take(&mut self.streams.may_have_held_back) {
            self.step(sockets, user);
        }
    }

    fn step(&mut self, sockets: &mut Sockets, user: &mut UserInterface) {
        for (caller, request) in self.streams.receive(sockets) {
            match request {
                TokenRequest::List => {
                    self.streams.reply(caller, &TokenReply::Tokens(self.list.clone()), sockets)
                }
                TokenRequest::Use(work) => self.admit(caller, work, sockets),
                TokenRequest::Certificates(token) => {
                    let found = self.certificates.get(token).cloned().unwrap_or_default();
                    self.streams.reply(caller, &TokenReply::Certificates(found), sockets)
                }
            }
        }
        // Uses are told first, since a question on the terminal would hold their lines back.
        self.tell(sockets, user);
        self.ask(sockets, user);
    }

    fn admit(&mut self, caller: Caller, work: KeyOperation, sockets: &mut Sockets) {
        let fits = |token: &&Token| token.key.takes(&work.scheme, work.input.len());
        let Some(token) = self.list.get(work.token).filter(fits) else {
            return self.streams.reply(caller, &TokenReply::Refused(TokenRefusal::Unfit), sockets);
        };
        let usage =
            KeyUsage { token: token.name.clone(), operation: OperationKind::of(&work.scheme) };
        let queue = if self.asks_first { &mut self.unasked } else { &mut self.allowed };
        queue.push_back(QueuedUse { caller, usage, work });
    }

    fn ask(&mut self, sockets: &mut Sockets, user: &mut UserInterface) {
        let now = Instant::now();
        while let Some(request) = self.unasked.pop_front() {
            if self.printer.is_none() {
                user.open_window();
            }
            if self.refusal.holds(now) || !user.can_be_asked() || !request.caller.is_there(sockets)
            {
                self.conclude(request, false, sockets);
            } else if !user.questions.may_open(now) {
                return self.unasked.push_front(request);
            } else {
                user.ask(Question::MayUse(request.usage.clone()));
                self.in_question = Some(request);
            }
        }
    }

    /// For a window that has died: repeats its open question, if that was about a key.
    pub fn ask_again(&mut self, sockets: &mut Sockets, user: &mut UserInterface) {
        match &self.in_question {
            Some(request) if user.can_be_asked() => {
                user.ask(Question::MayUse(request.usage.clone()))
            }
            _ => self.answer(Consent::No, sockets, user),
        }
    }

    pub fn answer(&mut self, consent: Consent, sockets: &mut Sockets, user: &mut UserInterface) {
        let Some(request) = self.in_question.take() else { return };
        user.has_answered(consent == Consent::Yes);
        self.refusal = RefusalPeriod::after(consent == Consent::NoToAll, Instant::now());
        match consent {
            Consent::Yes => self.allowed.push_back(request),
            Consent::No | Consent::NoToAll => self.conclude(request, false, sockets),
        }
    }

    fn tell(&mut self, sockets: &mut Sockets, user: &mut UserInterface) {
        while !user.hold.is_set() {
            let is_begun = self.half_told.is_some();
            let Some(request) = self.half_told.take().or_else(|| self.allowed.pop_front()) else {
                return;
            };
            let is_told = match self.printer.as_mut().filter(|_| is_begun || !user.window_is_open())
            {
                Some(printer) => {
                    if !is_begun {
                        printer.begin(self.log.uses() + 1, &request.usage);
                    }
                    printer.flush()
                }
                None => Some(user.show_use(request.usage.clone())),
            };
            match is_told {
                Some(is_told) => self.conclude(request, is_told, sockets),
                None => return self.half_told = Some(request),
            }
        }
    }

    fn conclude(&mut self, request: QueuedUse, may_go_on: bool, sockets: &mut Sockets) {
        self.log.record(request.usage, may_go_on, SystemTime::now());
        let reply = if !may_go_on {
            TokenReply::Refused(TokenRefusal::Denied)
        } else if sockets.streams().count() == 1 {
            // No other caller can be kept waiting, and a worker's thread would take long to wake.
            self.pool.perform_now(&request.work)
        } else {
            return self.pool.submit(request.caller, request.work);
        };
        self.streams.reply(request.caller, &reply, sockets);
    }

    pub fn write_log(&self, file: File) -> io::Result<()> {
        frame::send(file, &self.log.entries())
    }
}
