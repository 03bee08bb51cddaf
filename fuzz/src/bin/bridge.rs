//! virtio-net and the bridge, on a wire that sends each frame back.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use std::io::PipeReader;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use arbitrary::Arbitrary;
use lacuna_devices::layout::NETWORK_SLOT;
use lacuna_devices::virtio::VirtioNet;
use lacuna_fuzz::frames::Sending;
use lacuna_fuzz::virtio::{Step, abuse};
use lacuna_net::bridge::{self, BridgePort};
use lacuna_test_driver::Guest;

struct Wire(Option<Vec<u8>>, PipeReader);

impl BridgePort for Wire {
    fn send(&mut self, frame: &mut [u8]) {
        assert!((14..=1514).contains(&frame.len()));
        self.0 = Some(frame.into());
    }

    fn receive(&mut self, room: &mut [u8]) -> Option<usize> {
        let frame = self.0.take()?;
        room[..frame.len()].copy_from_slice(&frame);
        Some(frame.len())
    }

    fn source(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }
}

#[derive(Arbitrary, Debug)]
enum Input {
    Frame(Sending),
    Rings(Vec<Step<()>>),
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let mut bridge = bridge::start(Wire(None, std::io::pipe().unwrap().0));
    match input {
        Input::Frame(sending) => sending.apply(&mut *bridge, Instant::now()),
        Input::Rings(steps) => {
            abuse(
                Guest::with_virtio(NETWORK_SLOT, VirtioNet::new(bridge, [2; 6])),
                NETWORK_SLOT,
                steps,
            );
        }
    }
});
