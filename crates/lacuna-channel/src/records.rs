//! Messages on a byte stream: each is a frame with its ciphertext and its tag. Their order gives their
//! counters, so none can be dropped, repeated or moved.

use std::io::{self, Read};
use std::marker::PhantomData;

use lacuna_base::frame;
use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

use crate::context::{CipherContext, Seal, TAG};

/// Records are padded to this, so that keys and pointer events look alike. Their lengths stay in the kernel's freed
/// buffers.
const PADDING: usize = 32;
const MAX_RECORD: usize = 8 << 10;

pub struct Sealer<Message> {
    context: CipherContext,
    plain: Zeroizing<Vec<u8>>,
    messages: PhantomData<fn(Message)>,
}

pub struct Opener<Message> {
    context: CipherContext,
    next_counter: u64,
    messages: PhantomData<fn() -> Message>,
}

impl<Message: Serialize> Sealer<Message> {
    pub(crate) fn new(context: CipherContext) -> Self {
        Self { context, plain: vec![0; MAX_RECORD].into(), messages: PhantomData }
    }

    /// Returns the bytes to send, which must go out in this order.
    pub fn seal(&mut self, message: &Message) -> io::Result<Vec<u8>> {
        let len = postcard::to_slice(message, &mut self.plain).map_err(io::Error::other)?.len();
        let record = &mut self.plain[..len.next_multiple_of(PADDING)];
        record[len..].fill(0);
        let seal = self.context.seal(record)?;
        frame::wrap(&[record, &seal.tag])
    }
}

impl<Message: DeserializeOwned> Opener<Message> {
    pub(crate) fn new(context: CipherContext) -> Self {
        Self { context, next_counter: 0, messages: PhantomData }
    }

    pub fn receive(&mut self, stream: &mut impl Read) -> io::Result<Message> {
        let mut body = Zeroizing::new(Vec::new());
        frame::read(stream, MAX_RECORD + TAG, &mut body)?;
        let (record, tag) = body.split_last_chunk_mut().ok_or(io::ErrorKind::InvalidData)?;
        self.context.open(&Seal { counter: self.next_counter, tag: *tag }, record)?;
        self.next_counter += 1;
        postcard::from_bytes(record).map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::Records;

    fn pair() -> (Sealer<String>, Opener<String>) {
        let context = || CipherContext::with_key(Records::Small, || Ok([1; 32].into())).unwrap();
        (Sealer::new(context()), Opener::new(context()))
    }

    #[test]
    fn short_messages_arrive_and_are_equally_long() {
        let (mut sealer, mut opener) = pair();
        let texts = ["a", "twenty letters or so"];
        let records = texts.map(|text| sealer.seal(&text.into()).unwrap());
        assert_eq!(records[0].len(), records[1].len());
        assert_eq!(records.map(|record| opener.receive(&mut &*record).unwrap()), texts);
    }

    #[test]
    fn a_repeated_or_skipped_record_is_refused() {
        let (mut sealer, mut opener) = pair();
        let [first, _, third] = [(); 3].map(|()| sealer.seal(&"same".into()).unwrap());
        opener.receive(&mut &*first).unwrap();
        assert!(opener.receive(&mut &*first).is_err());
        assert!(opener.receive(&mut &*third).is_err());
    }

    #[test]
    fn a_message_that_is_too_long_is_an_error() {
        assert!(pair().0.seal(&"x".repeat(MAX_RECORD)).is_err());
    }
}
