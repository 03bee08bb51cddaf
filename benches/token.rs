//! RSA-2048 signatures through virtio-vsock, the agent service, its audit and the pool, beside `openssl speed`.

use std::fs;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use lacuna_base::frame;
use lacuna_devices::layout::VSOCK_SLOT;
use lacuna_devices::virtio::{VirtioVsock, VsockPackets};
use lacuna_lab::native_sh;
use lacuna_monitor::agent_service::Pool;
use lacuna_protocol::agent_service::MemfdPayload;
use lacuna_protocol::guest::{GUEST_CID, HOST_CID};
use lacuna_protocol::token::{
    Hash, KeyOperation, STREAM_PORTS, Scheme, Token, TokenConfig, TokenReply, TokenRequest,
};
use lacuna_test_driver::{FREE, Guest, Virtio};
use lacuna_token::{KeyFile, TokenKey};
use rustix::event::{PollFd, PollFlags, poll};

use crate::agent_service_rig::{DATA, REQUEST, RESPONSE, Session, nowhere};
use crate::measure::Aim::AtLeast;
use crate::measure::{Row, compare, work};

const SECONDS: u64 = 2;

pub fn run() -> Vec<Row> {
    let folder = tempfile::tempdir().unwrap();
    native_sh(folder.path(), "openssl genrsa -out key 2048");
    let file = KeyFile::parse(&fs::read(folder.path().join("key")).unwrap()).unwrap();
    let key = Arc::new(file.unlock(b"").unwrap());
    let digest = Hash::Sha256.digest_info(&[7; 32]);
    let alone = || {
        let start = Instant::now();
        let signatures = std::iter::repeat_with(|| key.perform(&Scheme::Pkcs1, &digest));
        [signatures.take_while(|_| start.elapsed().as_secs() < SECONDS).count() as f64
            / SECONDS as f64]
    };
    let mut rows =
        compare(5, [work("the key alone, without the device", "a second")], alone, || [openssl(1)]);
    for callers in [1, 2, 4, 8] {
        let row = work(format!("RSA-2048 signatures, {callers} at once"), "a second");
        let row = row.aim(AtLeast(0.9)).paper("about 1,000");
        rows.extend(compare(5, [row], || [lacuna(&key, &digest, callers)], || [openssl(callers)]));
    }
    rows
}

fn openssl(processes: usize) -> f64 {
    let script = format!(
        "openssl speed -elapsed -seconds {SECONDS} -multi {processes} rsa2048 2>/dev/null |
        awk '/sign\\/s/ {{ for (i = 1; i <= NF; i++) if ($i == \"sign/s\") at = i + 3 }} END {{ print $at }}'"
    );
    native_sh("/".as_ref(), &script).trim().parse().unwrap()
}

fn lacuna(key: &Arc<TokenKey>, digest: &[u8], callers: usize) -> f64 {
    let (shared, threads) = (key.clone(), thread::available_parallelism().unwrap().get());
    let pool = Pool::new(move |it| shared.perform(&it.scheme, &it.input)).unwrap();
    for _ in 0..threads {
        thread::spawn(pool.worker());
    }
    let list =
        MemfdPayload::pack(&vec![Token { name: "key".into(), key: key.public().clone() }]).unwrap();
    let tokens = TokenConfig {
        list,
        certificates: Vec::new(),
        threads,
        asks_first: false,
        notice_output: Some(nowhere()),
    };
    let session = Session::with(Some(tokens), pool, false);
    let signature = key.perform(&Scheme::Pkcs1, digest);
    let usage = KeyOperation { token: 0, scheme: Scheme::Pkcs1, input: digest.into() };
    drive(&session.packets, &frame::encode(&TokenRequest::Use(usage)).unwrap(), &signature, callers)
}

/// One thread is the guest's driver and the device. Each caller sends its next request when it has a reply.
fn drive(device: &VsockPackets, request: &[u8], expected: &TokenReply, callers: usize) -> f64 {
    const INCOMING: u64 = 2 * FREE;
    let guest = Guest::with_virtio(VSOCK_SLOT, VirtioVsock::new(device.clone()));
    let [mut receive, mut transmit] = Virtio::start_all(&guest, VSOCK_SLOT, [0, 1]);
    let mut send = |port, operation: u32, payload: &[u8]| {
        let len = u32::try_from(payload.len()).unwrap();
        let header =
            [GUEST_CID, 0, HOST_CID, 0, port, port, len, operation << 16 | 1, 0, 1 << 30, 0];
        guest.put(FREE, &[header.map(u32::to_le_bytes).as_flattened(), payload].concat());
        transmit.submit(&guest, &[(FREE, 44 + len, false)]);
        guest.run_devices();
    };
    STREAM_PORTS.take(callers).for_each(|port| send(port, REQUEST, &[]));
    let (start, mut signatures) = (Instant::now(), 0);
    while start.elapsed() < Duration::from_secs(SECONDS) {
        receive.submit(&guest, &[(INCOMING, 512, true)]);
        guest.run_devices();
        while receive.used(&guest).is_none() {
            poll(&mut [PollFd::from_borrowed_fd(device.notifier(), PollFlags::IN)], None).unwrap();
            device.clear_notifier();
            guest.run_devices();
        }
        let packet = guest.get::<512>(INCOMING);
        let word = |index: usize| u32::from_le_bytes(packet.as_chunks().0[index]);
        if word(7) >> 16 == DATA {
            assert!(
                frame::decode::<TokenReply>(&packet[VsockPackets::HEADER..]).unwrap() == *expected
            );
            signatures += 1;
        }
        if matches!(word(7) >> 16, DATA | RESPONSE) {
            send(word(4), DATA, request);
        }
    }
    f64::from(signatures) / start.elapsed().as_secs_f64()
}
