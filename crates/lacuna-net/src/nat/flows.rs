//! The table of a guest's flows, and whose turn it is.

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::io::{Errno, Result};
use smoltcp::wire::IpProtocol;

use super::connection::Connection;
use super::datagrams::Datagrams;
use super::socket::Socket;
use super::stack::BufferQuota;
use super::{FlowKey, Next};
use crate::link;
use crate::outbox::Outbox;

/// With so many flows, the datagram flow that would end first makes room. If there is none, a new flow is refused.
pub const MAX_FLOWS: usize = 4096;

pub enum FlowKind {
    Tcp(Connection),
    Datagrams(Datagrams),
}

struct Flow {
    key: FlowKey,
    socket: Socket,
    kind: FlowKind,
    is_awake: bool,
    deadline: Option<Instant>,
}

pub struct Flows {
    epoll: OwnedFd,
    ids: BTreeMap<FlowKey, u64>,
    flows: BTreeMap<u64, Flow>,
    next_id: u64,
    awake: VecDeque<u64>,
    /// No flow's deadline is earlier.
    earliest: Option<Instant>,
    scratch: Vec<u8>,
    large_buffers: BufferQuota,
}

impl Flows {
    pub fn new() -> Result<Self> {
        Ok(Self {
            epoll: epoll::create(CreateFlags::CLOEXEC)?,
            ids: BTreeMap::new(),
            flows: BTreeMap::new(),
            next_id: 0,
            awake: VecDeque::new(),
            earliest: None,
            scratch: vec![0; crate::MAX_FRAME],
            large_buffers: Default::default(),
        })
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// Makes [`Flows::source`] readable when something arrives at a socket that is no flow's.
    pub fn wake_for(&self, socket: &OwnedFd) -> Result<()> {
        epoll::add(
            &self.epoll,
            socket,
            EventData::new_u64(u64::MAX),
            EventFlags::IN | EventFlags::ET,
        )
    }

    pub fn large_buffers(&self) -> &BufferQuota {
        &self.large_buffers
    }

    pub fn contains(&self, key: FlowKey) -> bool {
        self.ids.contains_key(&key)
    }

    /// It replaces any flow of that key.
    pub fn add(
        &mut self,
        key: FlowKey,
        socket: Socket,
        kind: FlowKind,
        now: Instant,
    ) -> Result<()> {
        self.end(key);
        if self.flows.len() == MAX_FLOWS {
            let datagrams =
                self.flows.iter().filter(|(_, it)| matches!(it.kind, FlowKind::Datagrams(_)));
            let oldest = datagrams.min_by_key(|(_, it)| (it.is_awake, it.deadline.unwrap_or(now)));
            self.abort(*oldest.ok_or(Errno::MFILE)?.0);
        }
        let id = self.next_id;
        let events = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(&self.epoll, &socket, EventData::new_u64(id), events)?;
        self.next_id += 1;
        self.ids.insert(key, id);
        self.flows.insert(id, Flow { key, socket, kind, is_awake: false, deadline: None });
        Ok(())
    }

    pub fn end(&mut self, key: FlowKey) {
        if let Some(&id) = self.ids.get(&key) {
            self.abort(id);
        }
    }

    /// The socket of another flow from the same UDP port of the guest's. All of those leave from one port of the
    /// host's, as RFC 4787 demands. The gateway's addresses are left out, since two can stand for one destination.
    pub fn sibling(&self, key: FlowKey) -> Option<&Socket> {
        let is_mapped = |it: &FlowKey| !link::is_gateways(it.unaliased_remote().ip());
        (IpProtocol::from(key.protocol) == IpProtocol::Udp && is_mapped(&key)).then_some(())?;
        let later = self.ids.range(FlowKey { remote: ([0; 4], 0).into(), ..key }..);
        let mut same_port =
            later.take_while(|(it, _)| (it.protocol, it.guest) == (key.protocol, key.guest));
        Some(&self.flows.get(same_port.find(|(it, _)| is_mapped(it))?.1)?.socket)
    }

    /// Finds a flow, which then gets a turn.
    pub fn wake(&mut self, key: FlowKey) -> Option<(&mut Socket, &mut FlowKind)> {
        let flow = self.wake_id(*self.ids.get(&key)?)?;
        Some((&mut flow.socket, &mut flow.kind))
    }

    fn wake_id(&mut self, id: u64) -> Option<&mut Flow> {
        let flow = self.flows.get_mut(&id)?;
        if !std::mem::replace(&mut flow.is_awake, true) {
            self.awake.push_back(id);
        }
        Some(flow)
    }

    fn remove(&mut self, id: u64) -> Option<Flow> {
        let flow = self.flows.remove(&id)?;
        self.ids.remove(&flow.key);
        if flow.is_awake {
            self.awake.retain(|&other| other != id);
        }
        Some(flow)
    }

    fn abort(&mut self, id: u64) {
        if let Some(flow) = self.remove(id) {
            flow.socket.abort();
        }
    }

    pub fn clear(&mut self) {
        self.awake.clear();
        while let Some((&id, _)) = self.flows.first_key_value() {
            self.abort(id);
        }
        self.scratch.fill(0);
    }

    /// Gives each flow that needs it one turn, while the guest has room.
    pub fn service(&mut self, outbox: &mut Outbox, now: Instant) -> Option<Instant> {
        self.take_events();
        if self.earliest.is_some_and(|time| time <= now) {
            self.wake_the_due(now);
        }
        for _ in 0..self.awake.len() {
            if outbox.has_room()
                && let Some(id) = self.awake.pop_front()
            {
                self.give_turn(id, outbox, now);
            }
        }
        if self.awake.is_empty() { self.earliest } else { Some(now) }
    }

    fn take_events(&mut self) {
        let mut space = [MaybeUninit::uninit(); 256];
        let events = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()));
        for &mut epoll::Event { flags, data } in events.into_iter().flat_map(|(events, _)| events) {
            if let Some(Flow { socket, .. }) = self.wake_id(data.u64()) {
                let has = |wanted| flags.intersects(wanted | EventFlags::ERR | EventFlags::HUP);
                socket.may_read |= has(EventFlags::IN);
                socket.may_write |= has(EventFlags::OUT);
            }
        }
    }

    fn wake_the_due(&mut self, now: Instant) {
        let timed = self.flows.iter().filter_map(|(&id, flow)| Some((flow.deadline?, id)));
        let (due, later): (Vec<_>, Vec<_>) = timed.partition(|&(time, _)| time <= now);
        self.earliest = later.into_iter().map(|(time, _)| time).min();
        for (_, id) in due {
            self.wake_id(id);
        }
    }

    fn give_turn(&mut self, id: u64, outbox: &mut Outbox, now: Instant) {
        let Some(flow) = self.flows.get_mut(&id) else { return };
        flow.is_awake = false;
        let next = match &mut flow.kind {
            FlowKind::Tcp(it) => it.turn(&mut flow.socket, &self.large_buffers, outbox, now),
            FlowKind::Datagrams(it) => {
                it.turn(flow.key, &mut flow.socket, &mut self.scratch, outbox, now)
            }
        };
        match next {
            Next::Removal => drop(self.remove(id)),
            Next::Turn => drop(self.wake_id(id)),
            Next::Wait(deadline) => {
                flow.deadline = deadline;
                self.earliest = self.earliest.into_iter().chain(deadline).min();
            }
        }
    }
}
