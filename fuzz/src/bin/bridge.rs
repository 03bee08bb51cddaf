//! virtio-net and the bridge, on a wire that sends each frame back.
#![no_main]

use std::time::Instant;

use arbitrary::Arbitrary;
use lacuna_devices::layout::NETWORK_SLOT;
use lacuna_devices::virtio::VirtioNet;
use lacuna_fuzz::frames::{Sending, Wire};
use lacuna_fuzz::virtio::{Step, abuse};
use lacuna_net::bridge;
use lacuna_test_driver::Guest;

#[derive(Arbitrary, Debug)]
enum Input {
    Frame(Sending),
    Rings(Vec<Step<()>>),
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let mut bridge = bridge::start(Wire::default());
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
