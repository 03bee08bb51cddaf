//! Frames on a byte stream: a length in four little-endian bytes, and then a body of that length. A typed message is
//! a frame whose body is postcard. Each reader gives a limit for the body, since the writer may be hostile.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

const PREFIX: usize = size_of::<u32>();

/// Returns one frame whose body is these parts.
pub fn wrap(parts: &[&[u8]]) -> io::Result<Vec<u8>> {
    let len: usize = parts.iter().map(|part| part.len()).sum();
    let mut frame = Vec::with_capacity(PREFIX + len);
    frame.extend(u32::try_from(len).map_err(io::Error::other)?.to_le_bytes());
    parts.iter().for_each(|part| frame.extend_from_slice(part));
    Ok(frame)
}

fn body_len(prefix: [u8; PREFIX], limit: usize) -> io::Result<usize> {
    let len = u32::from_le_bytes(prefix) as usize;
    if len <= limit { Ok(len) } else { Err(io::ErrorKind::InvalidData.into()) }
}

/// Replaces `body` with that of the next frame.
pub fn read(mut stream: impl Read, limit: usize, body: &mut Vec<u8>) -> io::Result<()> {
    let mut prefix = [0; PREFIX];
    stream.read_exact(&mut prefix)?;
    body.resize(body_len(prefix, limit)?, 0);
    stream.read_exact(body)
}

/// For a reader that must not block: how many more bytes, at least, the first frame in `bytes` needs.
pub fn missing(bytes: &[u8], limit: usize) -> io::Result<usize> {
    let body = bytes.first_chunk().map_or(Ok(0), |prefix| body_len(*prefix, limit))?;
    Ok((PREFIX + body).saturating_sub(bytes.len()))
}

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    wrap(&[&postcard::to_stdvec(message).map_err(io::Error::other)?])
}

/// Decodes the message that `bytes` begin with.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    receive(bytes, bytes.len())
}

pub fn send(mut stream: impl Write, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&encode(message)?)
}

pub fn receive<T: DeserializeOwned>(stream: impl Read, limit: usize) -> io::Result<T> {
    let mut body = Vec::new();
    read(stream, limit, &mut body)?;
    postcard::from_bytes(&body).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_whole_only_with_its_last_byte() {
        let bytes = [wrap(&[b"a", b"b"]).unwrap(), b"next".into()].concat();
        let needed = (0..8).map(|len| missing(&bytes[..len], 2).unwrap());
        assert_eq!(Vec::from_iter(needed), [4, 3, 2, 1, 2, 1, 0, 0]);
    }

    #[test]
    fn a_length_over_the_limit_is_refused_before_any_allocation() {
        let (frame, mut body) = (wrap(&[b"abc"]).unwrap(), Vec::new());
        assert!(missing(&frame, 2).is_err() && read(&*frame, 2, &mut body).is_err());
        assert_eq!(body.capacity(), 0);
        read(&*frame, 3, &mut body).unwrap();
        assert_eq!(body, b"abc");
    }
}
