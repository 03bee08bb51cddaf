//! Receives frames and sound from the monitor. A guest may have taken the monitor over, so all
//! that it sends is checked.

use std::convert::Infallible;
use std::io::{self, BufReader, ErrorKind};
use std::os::unix::net::UnixStream;

use anyhow::Result;
use lacuna_channel::DesktopKeys;
use lacuna_protocol::desktop::ToDesktop;

use super::event::SessionEvent;
use crate::canvas::FrameAssembler;
use crate::outbox::MonitorOutbox;
use crate::sound::HostSound;

/// Returns when the stream ends, which is no error: the warden knows why it did.
pub fn receive(
    stream: &UnixStream,
    frames: FrameAssembler,
    outbox: &MonitorOutbox,
    sound: &HostSound,
    post: &impl Fn(SessionEvent),
) -> Result<()> {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let Err(error) = receive_for_ever(stream, frames, outbox, sound, post);
    match error.downcast_ref().map(io::Error::kind) {
        Some(BrokenPipe | ConnectionReset | UnexpectedEof) => Ok(()),
        _ => Err(error.context("the monitor sent what the desktop process cannot use")),
    }
}

fn receive_for_ever(
    mut stream: &UnixStream,
    mut frames: FrameAssembler,
    outbox: &MonitorOutbox,
    sound: &HostSound,
    post: &impl Fn(SessionEvent),
) -> Result<Infallible> {
    let DesktopKeys { pixels, sealer, mut opener } = DesktopKeys::agree(&mut stream)?;
    outbox.set_sealer(sealer);
    post(SessionEvent::PixelKey(pixels));
    let mut stream = BufReader::new(stream);
    loop {
        match opener.receive(&mut stream)? {
            ToDesktop::Patch(patch) => frames.add(patch, &mut stream)?,
            ToDesktop::Frame { size, cursor } => {
                post(SessionEvent::Frame(frames.finish(size, cursor)?))
            }
            ToDesktop::Play(samples) => sound.play(&samples)?,
            ToDesktop::Listen(is_wanted) => sound.listen(is_wanted)?,
        }
    }
}
