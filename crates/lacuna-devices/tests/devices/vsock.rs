#![expect(clippy::unwrap_used, reason = "test helpers")]

use lacuna_devices::layout::VSOCK_SLOT;
use lacuna_devices::virtio::{VirtioVsock, VsockPackets};
use lacuna_test_driver::{FREE, Guest, Virtio};

fn start() -> (Guest, [Virtio; 2], VsockPackets) {
    let [device, host] = VsockPackets::pair().unwrap();
    let guest = Guest::with_virtio(VSOCK_SLOT, VirtioVsock::new(device));
    let queues = Virtio::start_all(&guest, VSOCK_SLOT, [0, 1]);
    assert_eq!(host.receive(), Some(Vec::new()), "a reset is announced");
    (guest, queues, host)
}

#[test]
fn the_guests_packets_arrive_and_wait_while_the_host_takes_none() {
    let (guest, [_, mut transmit], host) = start();
    guest.put(FREE, &[7; 50]);
    let sent =
        (0..1000).take_while(|_| transmit.call(&guest, &[(FREE, 50, false)]).is_some()).count();
    assert!((1..1000).contains(&sent));
    assert_eq!(host.receive(), Some(vec![7; 50]));
    guest.run_devices();
    assert_eq!(transmit.used(&guest), Some(0));
}

#[test]
fn a_long_packet_is_split_to_fit_the_guests_buffers() {
    let (guest, [mut receive, _], host) = start();
    host.send([&[1; VsockPackets::HEADER][..], b"abcdefgh"].concat());
    for payload in [&b"abcde"[..], b"fgh"] {
        let len = u8::try_from(payload.len()).unwrap();
        assert_eq!(receive.call(&guest, &[(FREE, 49, true)]), Some(44 + u32::from(len)));
        assert_eq!(guest.get(FREE + 23), [1, len, 0, 0, 0, 1]);
        assert!(guest.get::<5>(FREE + 44).starts_with(payload));
    }
    assert_eq!(receive.call(&guest, &[(FREE, 49, true)]), None);
}

#[test]
fn a_restored_guest_hears_once_that_its_streams_are_gone() {
    let [device, _host] = VsockPackets::pair().unwrap();
    let guest = Guest::with_virtio(VSOCK_SLOT, VirtioVsock::new(device));
    let [_, _, mut events] = Virtio::start_all(&guest, VSOCK_SLOT, [0, 1, 2]);
    guest.put(FREE, &[7; 4]);
    assert_eq!(events.call(&guest, &[(FREE, 4, true)]), None);
    guest.board.after_restore();
    guest.run_devices();
    assert_eq!((events.used(&guest), guest.get(FREE)), (Some(4), [0; 4]));
    assert_eq!(events.call(&guest, &[(FREE, 4, true)]), None);
}
