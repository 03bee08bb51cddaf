//! Which way a session's sound takes on this host.

mod server;

use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use lacuna_erase::module::sound;
use lacuna_protocol::SoundStreams;
use nix::sys::signal::SigSet;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use self::server::SoundOutput;
use super::protection::Protection;
use super::read;
use crate::ui::message::say;

/// How soon a session notices that the user has put headphones on.
const POLL_PERIOD: Duration = Duration::from_secs(1);

pub enum SoundPath {
    /// Through the kernel module, into this card.
    Card(u8),
    Desktop {
        server: Option<&'static str>,
        obstacle: SoundObstacle,
    },
}

/// Why the kernel module does not carry it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SoundObstacle {
    NoCoreModule,
    NotLoaded,
    /// The host's default output is no HD Audio card's analogue one, or is not known.
    OtherOutput,
    Denied,
    Busy,
}

impl SoundPath {
    /// Takes the card that the user is listening to, if the module can. Any other card could be the
    /// speakers of someone who wears headphones.
    pub fn take(protection: Option<&Protection>, streams: SoundStreams) -> Self {
        let server = server();
        let session =
            protection.and_then(Protection::module_session).ok_or(SoundObstacle::NoCoreModule);
        let card = session.and_then(|session| take_card(session, streams, server.is_some()));
        card.map_or_else(|obstacle| Self::Desktop { server, obstacle }, Self::Card)
    }
}

fn take_card(
    session: &OwnedFd,
    streams: SoundStreams,
    has_server: bool,
) -> Result<u8, SoundObstacle> {
    if !Path::new("/sys/module/lacuna_snd").exists() {
        return Err(SoundObstacle::NotLoaded);
    }
    let Some(SoundOutput::Card(card)) = SoundOutput::of_host(has_server) else {
        return Err(SoundObstacle::OtherOutput);
    };
    let taken = attach(session.as_fd(), card, streams)
        .and_then(|()| detach_when_output_moves(session.try_clone()?, card, has_server));
    taken.map(|()| card).map_err(|error| {
        let _ = sound::detach(session.as_fd());
        match Errno::from_io_error(&error) {
            Some(Errno::NOPKG | Errno::NOTTY) => SoundObstacle::NotLoaded,
            Some(Errno::ACCESS | Errno::PERM) => SoundObstacle::Denied,
            Some(Errno::BUSY) => SoundObstacle::Busy,
            _ => SoundObstacle::OtherOutput,
        }
    })
}

/// Following the host to another output would lower the session's level, so it falls silent. It stays so if the
/// output moves back, as it does when headphones lose their connection.
fn detach_when_output_moves(session: OwnedFd, card: u8, has_server: bool) -> io::Result<()> {
    let watch = move || {
        // Signals are for the thread that wipes.
        let _ = SigSet::all().thread_block();
        loop {
            std::thread::sleep(POLL_PERIOD);
            if SoundOutput::of_host(has_server).is_some_and(|now| now != SoundOutput::Card(card)) {
                break;
            }
        }
        let _ended = sound::detach(session.as_fd());
        say(
            "the host's sound has moved to another output, so this session has gone silent; a new session plays there",
        );
    };
    std::thread::Builder::new().name("sound-output".into()).spawn(watch).map(drop)
}

fn attach(session: BorrowedFd, card: u8, streams: SoundStreams) -> io::Result<()> {
    let directions = if streams == SoundStreams::Duplex { "pc" } else { "p" };
    directions.chars().try_for_each(|direction| {
        let path = format!("/dev/snd/pcmC{card}D0{direction}");
        let node = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        sound::attach(session, node.as_fd())
    })
}

/// The user's sound server. PipeWire is tried last, since it may be running for video alone.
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
