//! The audit of the tokens. Their key is the test's, and only returns its input.

use std::io::{self, BufRead, BufReader, PipeReader, Seek, Write};
use std::sync::Barrier;
use std::sync::mpsc::{Receiver, channel};

use lacuna_base::frame;
use lacuna_monitor::agent_service::Pool;
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{self, Consent, MemfdPayload, Question, ToWarden};
use lacuna_protocol::guest::ReviewVerdict;
use lacuna_protocol::token::{
    KeyOperation, MAX_LOG_FRAME, MAX_MESSAGE, PublicKey, STREAM_PORTS, Scheme, Token, TokenConfig,
    TokenLogEntry, TokenRefusal, TokenReply, TokenRequest,
};
use proptest::prelude::*;

use crate::session::{DATA, REQUEST, RESET, Session};

const PORT: u32 = STREAM_PORTS.start;
const CREDIT_UPDATE: u32 = 6;

struct Audited {
    session: Session,
    /// The inputs that have reached the key.
    uses: Receiver<Vec<u8>>,
}

/// Each use waits at `meeting` first.
fn start(asks_first: bool, notice_output: Descriptor, meeting: usize) -> Audited {
    let (barrier, (used, uses)) = (Barrier::new(meeting), channel());
    let pool = Pool::new(move |work| {
        let _over = used.send(work.input.clone());
        barrier.wait();
        TokenReply::Output(work.input.iter().copied().take(64).collect())
    })
    .unwrap();
    for _ in 0..2 {
        std::thread::spawn(pool.worker());
    }
    let list = vec![Token { name: "key".into(), key: PublicKey::Ed25519(vec![0; 32]) }];
    let list = MemfdPayload::pack(&list).unwrap();
    let tokens = TokenConfig {
        list,
        certificates: Vec::new(),
        threads: 2,
        asks_first,
        notice_output: Some(notice_output),
    };
    Audited { session: Session::with(Some(tokens), pool, false), uses }
}

fn with_pipe(asks_first: bool, meeting: usize) -> (Audited, BufReader<PipeReader>) {
    let (reader, writer) = io::pipe().unwrap();
    (start(asks_first, Descriptor::new(writer), meeting), BufReader::new(reader))
}

fn signing(input: &[u8]) -> Vec<u8> {
    frame::encode(&TokenRequest::Use(KeyOperation {
        token: 0,
        scheme: Scheme::Eddsa,
        input: input.into(),
    }))
    .unwrap()
}

impl Session {
    fn next_reply(&self) -> Result<Vec<u8>, TokenRefusal> {
        frame::decode::<TokenReply>(&self.expect(DATA).1).unwrap().into_output()
    }

    /// Returns once the agent service has acted on all that came before.
    fn log(&self) -> Vec<(bool, u64)> {
        self.catch_up();
        let mut file = tempfile::tempfile().unwrap();
        let request = agent_service::ServiceRequest::ReadLog(Descriptor::copy_of(&file).unwrap());
        self.agent_socket.ask(&request).unwrap().wait().unwrap();
        file.rewind().unwrap();
        let entries = frame::receive::<Vec<TokenLogEntry>>(file, MAX_LOG_FRAME).unwrap();
        let runs = entries.chunk_by(|first, second| first.was_allowed == second.was_allowed);
        runs.map(|run| (run[0].was_allowed, run.iter().map(|it| it.count).sum())).collect()
    }

    fn next_question(&self) -> Question {
        let ToWarden::Ask(question) = self.agent_socket.0.receive().unwrap().unwrap() else {
            unreachable!()
        };
        question
    }

    fn consent(&self, consent: Consent) {
        assert!(matches!(self.next_question(), Question::MayUse(usage) if usage.token == "key"));
        self.send_consent(consent);
    }

    /// The same without waiting for a question.
    fn send_consent(&self, consent: Consent) {
        self.agent_socket
            .ask(&agent_service::ServiceRequest::Consent(consent))
            .unwrap()
            .wait()
            .unwrap();
    }
}

#[test]
fn two_uses_run_at_once_and_each_has_its_line_without_its_data() {
    let (Audited { session, .. }, lines) = with_pipe(false, 2);
    [PORT, PORT + 1].into_iter().for_each(|port| session.open(port));
    [PORT, PORT + 1].into_iter().for_each(|port| session.send(port, DATA, &signing(b"secret")));
    assert_eq!([(); 2].map(|()| session.next_reply().unwrap()), [b"secret"; 2]);
    assert_eq!(
        Vec::from_iter(lines.lines().take(2).map(Result::unwrap)),
        [1, 2].map(|number| format!("lacuna: key use {number}: key, to sign (EdDSA)"))
    );
}

#[test]
fn a_use_waits_for_a_reader_who_stalls_and_is_refused_once_there_is_none() {
    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(&[b'\n'; 64 << 10]).unwrap();
    let Audited { session, uses } = start(false, Descriptor::new(writer), 1);
    session.open(PORT);
    session.send(PORT, DATA, &signing(b"first"));
    assert_eq!((session.log(), uses.try_recv().ok()), (Vec::new(), None));
    let told = BufReader::new(reader).lines().map(Result::unwrap).find(|it| !it.is_empty());
    assert!(told.unwrap().contains("key use 1"));
    assert_eq!(session.next_reply().unwrap(), b"first");
    session.send(PORT, DATA, &signing(b"second"));
    assert_eq!(session.next_reply(), Err(TokenRefusal::Denied));
    assert_eq!((session.log(), uses.try_iter().count()), (vec![(true, 1), (false, 1)], 1));
}

#[test]
fn each_use_needs_its_own_yes_and_a_no_to_all_ends_the_questions() {
    let (Audited { session, uses }, _lines) = with_pipe(true, 1);
    session.open(PORT);
    let answers = [Some(Consent::Yes), Some(Consent::No), Some(Consent::NoToAll), None];
    let replies = answers.map(|answer| {
        session.send(PORT, DATA, &signing(b"x"));
        answer.into_iter().for_each(|it| session.consent(it));
        session.next_reply().err()
    });
    assert_eq!(
        replies,
        [None, Some(TokenRefusal::Denied), Some(TokenRefusal::Denied), Some(TokenRefusal::Denied)]
    );
    assert_eq!((session.log(), uses.try_iter().count()), (vec![(true, 1), (false, 3)], 1));
}

#[test]
fn a_question_waits_for_an_offers_and_its_result_goes_to_no_later_stream() {
    let (Audited { session, uses }, _lines) = with_pipe(true, 1);
    session.offer(1);
    session.open(PORT);
    session.send(PORT, DATA, &signing(b"first"));
    session.send_consent(Consent::Yes);
    assert_eq!(session.log(), []);
    session.answer(ReviewVerdict::Saved);
    assert!(matches!(session.next_question(), Question::MayUse(_)));
    session.open(PORT);
    session.send(PORT, DATA, &signing(b"second"));
    session.send_consent(Consent::Yes);
    session.consent(Consent::Yes);
    assert_eq!(session.next_reply().unwrap(), b"second");
    assert_eq!(Vec::from_iter(uses.try_iter()), [&b"first"[..], b"second"]);
}

#[test]
fn the_longest_message_is_signed_and_a_longer_request_ends_its_stream() {
    let (Audited { session, uses }, _lines) = with_pipe(false, 1);
    session.open(PORT);
    for piece in signing(&vec![7; MAX_MESSAGE]).chunks(32 << 10) {
        session.send(PORT, DATA, piece);
        (piece.len() == 32 << 10).then(|| session.expect(CREDIT_UPDATE));
    }
    assert_eq!((session.next_reply(), uses.recv().unwrap().len()), (Ok(vec![7; 64]), MAX_MESSAGE));
    session.send(PORT, DATA, &(2_u32 << 20).to_le_bytes());
    assert_eq!(session.expect(RESET).0, PORT);
}

fn hostile_packet() -> impl Strategy<Value = (u32, u32, Vec<u8>)> {
    let damaged = (any::<prop::sample::Index>(), any::<u8>()).prop_map(|(place, byte)| {
        let mut request = signing(b"input");
        *place.get_mut(&mut request) = byte;
        request
    });
    let flood = (1..20_usize).prop_map(|count| signing(b"input").repeat(count));
    let operation = prop_oneof![6 => Just(DATA), 3 => Just(REQUEST), 1 => 0..9_u32];
    (PORT - 1..PORT + 4, operation, prop_oneof![damaged, flood])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: prop::test_runner::RngSeed::Fixed(10), ..ProptestConfig::default() })]

    #[test]
    fn whatever_a_hostile_guest_sends_each_use_has_a_line(packets in prop::collection::vec(hostile_packet(), 1..200)) {
        let mut told = tempfile::tempfile().unwrap();
        let Audited { session, uses } = start(false, Descriptor::copy_of(&told).unwrap(), 1);
        for (port, operation, payload) in packets {
            session.send(port, operation, &payload);
        }
        session.log();
        let port = STREAM_PORTS.end - 1;
        session.open(port);
        session.send(port, DATA, &signing(b"last"));
        while session.expect(DATA).0 != port {}
        let agent_socket = session.stop();
        told.rewind().unwrap();
        let lines = BufReader::new(told).lines().count();
        prop_assert!((1..=lines).contains(&uses.iter().count()));
        prop_assert!(matches!(agent_socket.0.receive(), Ok(Some(ToWarden::KeysUsed(count))) if count == lines as u64), "the closing count");
    }
}
