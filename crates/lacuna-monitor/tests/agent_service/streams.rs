//! A job whose standard streams fail, close, outlive its program, or lead to another session.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{MemfdPayload, ServiceReply, ServiceRequest};
use lacuna_protocol::guest::{AgentCommand, ChunkKind, JobControl, JobSpec};

use crate::last_reply;
use crate::session::{DATA, SHUTDOWN, Session, nowhere};

fn full() -> Descriptor {
    Descriptor::new(File::options().write(true).open("/dev/full").unwrap())
}

/// The agent says `pieces`, is steered once, and then reports success.
fn steered(streams: [Descriptor; 3], pieces: &[Vec<u8>]) -> (JobControl, ServiceReply) {
    let session = Session::start();
    let client = session.run(streams);
    let (port, _) = session.accept();
    session.send(port, DATA, &[ChunkKind::Started.with(&[]), pieces.concat()].concat());
    let AgentCommand::ControlJob { control, .. } = session.next_command() else { unreachable!() };
    session.send(port, DATA, &ChunkKind::Exited.with(&[0]));
    session.send(port, SHUTDOWN, &[]);
    (control, last_reply(&client))
}

fn failed(cause: &str) -> ServiceReply {
    ServiceReply::Failed(cause.into())
}

#[test]
fn lost_output_fails_a_program_that_succeeded_and_a_closed_pipe_does_not() {
    let said = [ChunkKind::Output, ChunkKind::Errors].map(|kind| kind.with(b"hello"));
    let no_space = "No space left on device (os error 28)";
    assert_eq!(
        steered([nowhere(), full(), nowhere()], &said),
        (
            JobControl::Close(ChunkKind::Output),
            failed(&format!("cannot write standard output: {no_space}"))
        )
    );
    assert_eq!(
        steered([nowhere(), nowhere(), full()], &said),
        (
            JobControl::Close(ChunkKind::Errors),
            failed(&format!("cannot write standard error: {no_space}"))
        )
    );
    let unread = Descriptor::new(std::io::pipe().unwrap().1);
    assert_eq!(
        steered([nowhere(), unread, nowhere()], &said),
        (JobControl::Close(ChunkKind::Output), ServiceReply::Exited(0))
    );
}

#[test]
fn input_that_cannot_be_read_ends_the_program_and_fails_it() {
    let folder = Descriptor::new(File::open("/").unwrap());
    assert_eq!(
        steered([folder, nowhere(), nowhere()], &[]),
        (JobControl::Quit, failed("cannot read standard input: Is a directory (os error 21)"))
    );
}

#[test]
fn a_leftover_writer_is_awaited_for_a_pipe_while_that_has_a_reader_and_never_for_a_device() {
    let (session, (reader, writer)) = (Session::start(), std::io::pipe().unwrap());
    let _client = session.run([nowhere(), Descriptor::new(writer), nowhere()]);
    let (port, _) = session.accept();
    let next_closed = || match session.next_command() {
        AgentCommand::ControlJob { control: JobControl::Close(kind), .. } => Some(kind),
        _ => None,
    };
    let pieces =
        [ChunkKind::Started, ChunkKind::Output, ChunkKind::Errors].map(|kind| kind.with(&[]));
    session.send(port, DATA, &pieces.concat());
    assert_eq!(next_closed(), Some(ChunkKind::Errors));
    drop(reader);
    assert_eq!(next_closed(), Some(ChunkKind::Output));
}

#[test]
fn the_program_of_a_primarys_child_waits_for_no_leftover_writer() {
    let (session, (_reader, writer)) = (Session::start(), std::io::pipe().unwrap());
    let task = MemfdPayload::pack(&JobSpec { is_main: true, ..JobSpec::default() }).unwrap();
    let streams = [nowhere(), Descriptor::new(writer), nowhere()];
    let _client = session.agent_socket.ask(&ServiceRequest::Run { task, streams }).unwrap();
    let (port, _) = session.accept();
    let pieces = [ChunkKind::Started, ChunkKind::Output].map(|kind| kind.with(&[]));
    session.send(port, DATA, &pieces.concat());
    let AgentCommand::ControlJob { control, .. } = session.next_command() else { unreachable!() };
    assert_eq!(control, JobControl::Close(ChunkKind::Output));
}

#[test]
fn linked_programs_hear_each_other_and_the_stream_between_them_has_only_ciphertext() {
    const PIXELS: &[u8] = &[b'p'; 20_000];
    let sessions = [Session::start(), Session::start()];
    // The test stands between the two, as the kernel's buffers do.
    let [(first, near), (second, far)] = [(); 2].map(|()| UnixStream::pair().unwrap());
    let relays = [(&near, &far), (&far, &near)].map(|(from, to)| {
        let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
        std::thread::spawn(move || {
            let (mut seen, mut piece) = (Vec::<u8>::new(), [0; 1000]);
            while let Ok(count @ 1..) = from.read(&mut piece) {
                seen.extend(&piece[..count]);
                to.write_all(&piece[..count]).unwrap();
            }
            seen
        })
    });
    let clients = [(0, first), (1, second)].map(|(index, peer)| {
        peer.set_nonblocking(true).unwrap();
        let request = ServiceRequest::RunLinked {
            task: MemfdPayload::pack(&JobSpec::default()).unwrap(),
            peer: Descriptor::new(peer),
            speaks_first: index == 0,
            errors: nowhere(),
        };
        sessions[index].agent_socket.ask(&request).unwrap()
    });
    let ports = sessions.each_ref().map(|session| {
        let (port, _) = session.accept();
        session.send(port, DATA, &ChunkKind::Started.with(&[]));
        port
    });
    for (from, to, bytes) in [(0, 1, PIXELS), (1, 0, b"password")] {
        sessions[from].send(ports[from], DATA, &ChunkKind::Output.with(bytes));
        let mut heard = Vec::new();
        while heard.len() < bytes.len() {
            heard.extend(sessions[to].expect(DATA).1);
        }
        assert_eq!(heard, bytes);
    }
    drop((clients, sessions.map(Session::stop)));
    let [there, back] = relays.map(|it| it.join().unwrap());
    assert!(there.len() > PIXELS.len() && !there.windows(8).any(|it| it == &PIXELS[..8]));
    assert!(!back.windows(8).any(|it| it == b"password"));
}
