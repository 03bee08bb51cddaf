//! The agent service, with a guest that speaks vsock's packets, and clients at its socket.
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod lists;
mod session;
mod streams;
mod tokens;
mod window;

use std::io::{Read, Write};
use std::thread;

use lacuna_base::frame;
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{
    MemfdPayload, PendingRequest, ServiceReply, ServiceRequest, ToWarden,
};
use lacuna_protocol::guest::{
    AgentCommand, AgentEvent, Change, ChunkKind, JobControl, JobSpec, MONITORS_PORT, ReviewReason,
    ReviewVerdict,
};
use proptest::prelude::*;
use rustix::event::{PollFd, PollFlags, poll};

use self::session::{DATA, RESET, RESPONSE, SHUTDOWN, Session, nowhere};

fn last_reply(client: &PendingRequest) -> ServiceReply {
    std::iter::from_fn(|| client.0.receive().unwrap()).last().unwrap()
}

#[test]
fn a_jobs_bytes_pass_unchanged_and_its_status_comes_after_them() {
    let (session, (input, mut typed), (mut shown, output)) =
        (Session::start(), std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let client = session.run([Descriptor::new(input), Descriptor::new(output), nowhere()]);
    let (port, _) = session.accept();
    session.send(port, DATA, &ChunkKind::Started.with(&[]));
    typed.write_all(b"\x1d\x1d\x03").unwrap();
    drop(typed);
    assert_eq!(
        [session.expect(DATA), session.expect(SHUTDOWN)],
        [(port, b"\x1d\x1d\x03".into()), (port, Vec::new())]
    );
    client.0.send(&ServiceRequest::ControlJob(JobControl::Signal(15))).unwrap();
    assert!(
        matches!(session.next_command(), AgentCommand::ControlJob { job, control: JobControl::Signal(15) } if job == port)
    );

    let said = [
        ChunkKind::Output.with(b"\x1b]0;x\x07"),
        ChunkKind::Errors.with(b"no"),
        ChunkKind::Output.with(b"\n"),
        ChunkKind::Exited.with(&[7]),
    ];
    said.concat().iter().for_each(|byte| session.send(port, DATA, &[*byte]));
    session.send(port, SHUTDOWN, &[]);
    let mut all = String::new();
    shown.read_to_string(&mut all).unwrap();
    assert_eq!((&*all, last_reply(&client)), ("\x1b]0;x\x07\n", ServiceReply::Exited(7)));
}

#[test]
fn a_reboot_fails_a_job_and_a_signal_ends_one_that_waits_for_the_agent() {
    let session = Session::start();
    let running = session.run([(); 3].map(|()| nowhere()));
    session.accept();
    session.packets.send(Vec::new());
    assert!(matches!(last_reply(&running), ServiceReply::Failed(_)));
    let waiting = session.run([(); 3].map(|()| nowhere()));
    assert_eq!(waiting.next_reply().unwrap(), ServiceReply::Waiting);
    waiting.0.send(&ServiceRequest::ControlJob(JobControl::Signal(2))).unwrap();
    assert_eq!(last_reply(&waiting), ServiceReply::Abandoned(130));
}

#[test]
fn a_ctrl_c_after_the_programs_end_does_not_drop_its_documents() {
    let session = Session::start();
    let task = MemfdPayload::pack(&JobSpec { is_main: true, ..JobSpec::default() }).unwrap();
    let client = session
        .agent_socket
        .ask(&ServiceRequest::Run { task, streams: [(); 3].map(|()| nowhere()) })
        .unwrap();
    let (port, _) = session.accept();
    session.send(port, DATA, &ChunkKind::Exited.with(&[130]));
    session.offer(1);
    client.0.send(&ServiceRequest::ControlJob(JobControl::Signal(2))).unwrap();
    session.answer(ReviewVerdict::Declined);
    assert_eq!(client.next_reply().unwrap(), ServiceReply::Begun);
    assert_eq!(
        poll(&mut [PollFd::new(&client.0, PollFlags::IN)], Some(&Default::default())),
        Ok(0)
    );
    client.0.send(&ServiceRequest::ControlJob(JobControl::Signal(15))).unwrap();
    assert_eq!(last_reply(&client), ServiceReply::Abandoned(130));
}

#[test]
fn a_stream_that_overruns_its_window_is_reset() {
    let session = Session::start();
    let (_unread, output) = std::io::pipe().unwrap();
    let _client = session.run([nowhere(), Descriptor::new(output), nowhere()]);
    let (port, _) = session.accept();
    (0..8).for_each(|_| session.send(port, DATA, &ChunkKind::Output.with(&[0; 60_000])));
    assert_eq!(session.expect(RESET).0, port);
}

fn hostile_packet() -> impl Strategy<Value = (u32, u32, Vec<u8>)> {
    let event = (0..7_usize, any::<u64>()).prop_map(|(kind, size)| {
        let all = [
            AgentEvent::Watching,
            AgentEvent::WantsWindow,
            AgentEvent::NoCompositor,
            AgentEvent::CanReview,
            AgentEvent::Change(Change::new_file("name".into(), size)),
            AgentEvent::Listed(ReviewReason::End),
            AgentEvent::Offer { name: vec![b'/'; usize::from(size.to_le_bytes()[0]) * 5], size },
        ];
        frame::encode(&all[kind]).unwrap()
    });
    let payload =
        prop_oneof![event, prop::collection::vec(prop_oneof![0..5_u8, any::<u8>()], 0..60)];
    (
        MONITORS_PORT - 1..MONITORS_PORT + 4,
        prop_oneof![8 => Just(DATA), 1 => Just(RESPONSE), 1 => 0..9_u32],
        payload,
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: prop::test_runner::RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn a_hostile_agent_gets_at_most_one_question_and_the_next_one_is_served(packets in prop::collection::vec(hostile_packet(), 1..200)) {
        let session = Session::start();
        let (file, name) = (|| Descriptor::new(tempfile::tempfile().unwrap()), "name".into());
        let _job = session.run([(); 3].map(|()| nowhere()));
        session.accept();
        for request in [ServiceRequest::Import { name, file: file(), is_program: false }, ServiceRequest::Copy(file())] {
            std::mem::forget(session.agent_socket.ask(&request).map(|client| (session.accept(), thread::spawn(move || client.wait()))));
        }
        for (port, operation, payload) in packets {
            session.send(port, operation, &payload);
        }
        session.catch_up();
        session.connect();
        let client = session.run([(); 3].map(|()| nowhere()));
        let (port, _) = session.accept();
        session.send(port, DATA, &ChunkKind::Exited.with(&[3]));
        session.send(port, SHUTDOWN, &[]);
        prop_assert_eq!(last_reply(&client), ServiceReply::Exited(3));
        let agent_socket = session.stop();
        prop_assert!(std::iter::from_fn(|| agent_socket.0.receive().unwrap()).filter(|it| matches!(it, ToWarden::Ask(_))).count() <= 1);
    }
}
