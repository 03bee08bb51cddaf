//! Receives frames and sound from the monitor. A guest may have taken the monitor over, so all
//! that it sends is checked.

use std::convert::Infallible;
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lacuna_channel::DesktopKeys;
use lacuna_protocol::desktop::ToDesktop;

use super::event::SessionEvent;
use crate::canvas::EncryptedFrame;
use crate::outbox::MonitorOutbox;
use crate::sound::HostSound;

/// Returns when the stream ends, which is no error: the warden knows why it did.
pub fn receive(
    stream: &UnixStream,
    outbox: &MonitorOutbox,
    sound: &HostSound,
    post: &impl Fn(SessionEvent),
) -> Result<()> {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    let Err(error) = receive_for_ever(stream, outbox, sound, post);
    match error.downcast_ref().map(io::Error::kind) {
        Some(BrokenPipe | ConnectionReset | UnexpectedEof) => Ok(()),
        _ => Err(error.context("the monitor sent what the desktop process cannot use")),
    }
}

fn receive_for_ever(
    mut stream: &UnixStream,
    outbox: &MonitorOutbox,
    sound: &HostSound,
    post: &impl Fn(SessionEvent),
) -> Result<Infallible> {
    let DesktopKeys { pixels, sealer, mut opener } = DesktopKeys::agree(&mut stream)?;
    outbox.set_sealer(sealer);
    post(SessionEvent::PixelKey(pixels));
    let (mut stream, mut frame) = (BufReader::new(stream), EncryptedFrame::default());
    // The window has one frame at a time, which bounds the memory that frames take.
    let turn = Arc::new(());
    loop {
        match opener.receive(&mut stream)? {
            ToDesktop::Patch(patch) => {
                stream.read_exact(frame.add(patch).context("a patch is too large")?)?;
            }
            ToDesktop::Frame { size, cursor } => {
                ensure!(Arc::strong_count(&turn) == 1, "a frame came out of turn");
                frame.finish(size, cursor).context("a patch lies outside the picture")?;
                post(SessionEvent::Frame(std::mem::take(&mut frame), turn.clone()));
            }
            ToDesktop::Play(samples) => sound.play(&samples)?,
            ToDesktop::Listen(is_wanted) => sound.listen(is_wanted)?,
        }
    }
}
