//! What crosses a lane: a virtio-serial port that runs one program at a time.

use std::ffi::OsString;
use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Far above the largest command line.
const MAX_FRAME: u32 = 4 << 20;

/// A program to run, as root, in the emulated host.
#[derive(Default, Serialize, Deserialize)]
pub struct Task {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub folder: Option<OsString>,
    pub environment: Vec<(OsString, OsString)>,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Start(Task),
    Input(Vec<u8>),
    EndOfInput,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Output(Vec<u8>),
    Errors(Vec<u8>),
    /// Sent once both streams have ended. A signal gives 128 plus its number.
    Exited(u8),
}

pub fn send(mut port: impl Write, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    let len = u32::try_from(body.len()).map_err(io::Error::other)?;
    port.write_all(&[&len.to_le_bytes()[..], &body].concat())
}

pub fn receive<T: DeserializeOwned>(mut port: impl Read) -> io::Result<T> {
    let mut len = [0; 4];
    port.read_exact(&mut len)?;
    let len @ ..=MAX_FRAME = u32::from_le_bytes(len) else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let mut body = vec![0; len as usize];
    port.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}
