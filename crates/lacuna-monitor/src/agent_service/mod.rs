//! Talks to the guest's agent, on one thread: for programs' streams, files in and out, the clipboard, and tokens.
//! With `--emulate` it runs on the real host.

mod agent;
mod children;
mod client;
mod job;
mod lists;
mod pacing;
mod peer;
mod review_queue;
mod tokens;
mod transfer;
mod user;
mod vsock;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use lacuna_base::Notifier;
use lacuna_base::wait::{PollFlags, Sources};
use lacuna_devices::virtio::VsockPackets;
use lacuna_protocol::agent_service::{AgentConfig, MemfdPayload, ToWarden};
use lacuna_protocol::{Descriptor, Link};

use self::agent::Agent;
pub use self::agent::Keyboard;
use self::children::Children;
use self::client::Client;
use self::pacing::QuestionPacer;
pub use self::tokens::Pool;
use self::tokens::Tokens;
use self::user::{UserInterface, WindowStream};
use self::vsock::Sockets;
use crate::clock::AgentClock;
use crate::console::ConsoleHold;

pub struct AgentService {
    agent: Agent,
    clients: Vec<Client>,
}

#[derive(PartialEq)]
enum Source {
    Stop,
    VsockPackets,
    TokenReplies,
    ClockJump,
    NewClient,
    /// The link of the client with this index.
    Client(usize),
    /// A job's standard stream or the output for the uses of keys. Each turn of the loop tries all of those.
    Stream,
}

/// Dropping it makes the descriptor that came with it readable, which tells a thread to end.
pub struct Stopper(Notifier);

impl Stopper {
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let stop = Notifier::new()?;
        let theirs = stop.as_fd().try_clone_to_owned()?;
        Ok((Self(stop), theirs))
    }
}

impl Drop for Stopper {
    fn drop(&mut self) {
        self.0.notify();
    }
}

impl AgentService {
    /// Agrees keys with the window's process, or gives up when `cancel` is readable.
    pub fn new(
        config: AgentConfig,
        (packets, hold): (VsockPackets, ConsoleHold),
        pool: Pool,
        on_keyboard: Box<dyn Fn(Keyboard) + Send>,
        cancel: BorrowedFd,
    ) -> io::Result<(Self, Stopper)> {
        let opens_at_once = config.environment.is_none();
        let connect =
            |it: Descriptor| WindowStream::connect(it.into_file()?, opens_at_once, cancel);
        let (stopper, stop) = Stopper::new()?;
        let user = UserInterface {
            window: config.window.map(connect).transpose()?,
            agent_socket: Link::new(config.agent_socket.into_file()?.into()),
            has_terminal: config.has_terminal,
            questions: QuestionPacer::default(),
            hold,
            stop,
        };
        let tokens = Tokens::new(config.tokens, pool)?;
        let children = Children::new(config.is_primary);
        let mut agent = Agent::new(Sockets::new(packets), user, tokens, children, on_keyboard)?;
        agent.environment = config.environment.map(MemfdPayload::unpack).transpose()?;
        agent.network_change = config.network_change;
        Ok((Self { agent, clients: Vec::new() }, stopper))
    }

    pub(crate) fn clock(&self) -> Arc<AgentClock> {
        self.agent.clock.clone()
    }

    /// Returns once it is stopped, or the socket is gone.
    pub fn run(mut self) {
        let mut is_busy = true;
        while let Ok(true) = self.wait(is_busy).inspect_err(|error| {
            self.agent.user.tell(&format!("the link to the guest's agent has failed: {error}"))
        }) {
            let Self { agent, clients } = &mut self;
            is_busy = agent.sockets.receive();
            let count = clients.len();
            clients.retain_mut(|client| !client.advance(agent));
            // The clients come first: whether a program has ended decides what the agent's next offer means.
            agent.listen();
            is_busy |= agent.sockets.flush() || clients.len() < count;
        }
        self.agent.tell_loss(self.agent.review_queue.unanswered(), "");
        if let count @ 1.. = self.agent.tokens.uses() {
            self.agent.user.report(&ToWarden::KeysUsed(count));
        }
    }

    /// Sleeps until something happens, and takes the clients' new requests. Returns whether to go on.
    fn wait(&mut self, is_busy: bool) -> io::Result<bool> {
        let Self { agent, clients } = self;
        let mut sources = Sources::new();
        for (index, client) in clients.iter().enumerate() {
            let (link, events) = client.source();
            sources.extend([(Source::Client(index), link, events)]);
            let streams = client.awaited(agent).into_iter();
            sources.extend(streams.map(|(file, events)| (Source::Stream, file, events)));
        }
        let notice_output = agent.tokens.awaited(&agent.user);
        sources.extend(notice_output.map(|file| (Source::Stream, file, PollFlags::OUT)));
        let now = Instant::now();
        let deadlines = clients.iter().map(|client| client.deadline);
        let ready = sources
            .readable(Source::Stop, &agent.user.stop)
            .readable_fd(Source::VsockPackets, agent.sockets.packets.notifier())
            .readable_fd(Source::TokenReplies, agent.tokens.notifier())
            .readable(Source::ClockJump, &agent.clock.is_due)
            .readable(Source::NewClient, &agent.user.agent_socket)
            .wait(deadlines.chain([agent.due(now), is_busy.then_some(now)]).flatten().min())?;
        if ready.has(Source::VsockPackets) {
            agent.sockets.packets.clear_notifier();
        }
        if ready.has(Source::ClockJump) {
            agent.send_time();
        }
        if ready.has(Source::TokenReplies) {
            agent.tokens.deliver(&mut agent.sockets);
        }
        let count = clients.len();
        let mut are_ready = (0..count).map(|index| ready.has(Source::Client(index)));
        clients
            .retain_mut(|client| !(are_ready.next() == Some(true) && client.handle(agent, count)));
        if ready.has(Source::NewClient) {
            let Some(socket) = agent.user.agent_socket.receive()? else { return Ok(false) };
            clients.push(Client::new(socket)?);
        }
        Ok(!ready.has(Source::Stop))
    }
}
