//! Which way a session's sound takes on this host.

use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;

use lacuna_erase::module::sound;
use lacuna_protocol::Streams;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::protection::Protection;
use super::read;

/// ALSA numbers no more.
const MAX_CARDS: u8 = 32;

pub enum Route {
    /// Through the kernel module, into this card.
    Card(u8),
    Desktop {
        server: Option<&'static str>,
        obstacle: Obstacle,
    },
}

/// Why the kernel module does not carry it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    NoCoreModule,
    NotLoaded,
    NoCard,
    Denied,
    Busy,
}

impl Route {
    /// Takes a free card for the session, if the module can. It holds it until the session ends.
    pub fn take(protection: Option<&Protection>, streams: Streams) -> Self {
        let Some(Protection { module: Ok(session), .. }) = protection else {
            return Self::Desktop { server: server(), obstacle: Obstacle::NoCoreModule };
        };
        let mut obstacle = Obstacle::NoCard;
        for card in 0..MAX_CARDS {
            let Err(error) = attach(session.as_fd(), card, streams) else {
                return Self::Card(card);
            };
            let _ = sound::detach(session.as_fd());
            obstacle = match Errno::from_io_error(&error) {
                Some(Errno::NOPKG | Errno::NOTTY) => Obstacle::NotLoaded,
                Some(Errno::ACCESS | Errno::PERM) => Obstacle::Denied,
                Some(Errno::BUSY) => Obstacle::Busy,
                _ => obstacle,
            };
        }
        Self::Desktop { server: server(), obstacle }
    }
}

/// Device 0 is a card's analogue one. HDMI's have higher numbers.
fn attach(session: BorrowedFd, card: u8, streams: Streams) -> io::Result<()> {
    let directions = if streams == Streams::Duplex { "pc" } else { "p" };
    directions.chars().try_for_each(|direction| {
        let path = format!("/dev/snd/pcmC{card}D0{direction}");
        let node = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        sound::attach(session, node.as_fd())
    })
}

/// PipeWire comes last, since it may be running for video alone.
fn server() -> Option<&'static str> {
    let user = rustix::process::getuid().as_raw();
    let processes = fs::read_dir("/proc").ok()?.flatten();
    let own = processes.filter(|entry| entry.metadata().is_ok_and(|about| about.uid() == user));
    let names: Vec<_> = own.map(|entry| read(entry.path().join("comm"))).collect();
    [("pulseaudio", "PulseAudio"), ("jackd", "JACK"), ("pipewire", "PipeWire")]
        .into_iter()
        .find_map(|(program, name)| {
            names.iter().any(|running| running.trim_end() == program).then_some(name)
        })
}
