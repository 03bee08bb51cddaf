//! A checkpoint holds the agent of the release that made it, so the bytes of the agent's messages never change.
//! Each line of a stored file is one message, as that release's code encoded it. Never edit those lines.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::time::Duration;

use lacuna_base::frame;
use lacuna_base::text::hex;
use lacuna_guest::changes::*;
use lacuna_guest::messages::*;
use lacuna_guest::private::*;
use lacuna_guest::scope::ExecScope;
use lacuna_guest::token::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

const TIME: Duration = Duration::new(1_700_000_000, 500);

/// The lines that are still to be compared.
struct Stored(std::str::Lines<'static>);

impl Stored {
    #[track_caller]
    fn bytes(&mut self, bytes: &[u8]) {
        assert_eq!(Some(&*hex(bytes)), self.0.next());
    }

    /// Session data has neither `Debug` nor `Eq`, so what is decoded is compared by its encoding.
    #[track_caller]
    fn messages<T: Serialize + DeserializeOwned>(&mut self, messages: &[T]) {
        for message in messages {
            let bytes = frame::encode(message).unwrap();
            self.bytes(&bytes);
            assert_eq!(frame::encode(&frame::decode::<T>(&bytes).unwrap()).unwrap(), bytes);
        }
    }
}

#[test]
fn the_first_agents_messages_keep_their_bytes() {
    let mut stored = Stored(include_str!("stored/first-agent.hex").lines());
    stored.messages(&[
        AgentEvent::Watching,
        AgentEvent::ReturnInput,
        AgentEvent::Offer { name: b"a.pdf".into(), size: 70_000 },
        AgentEvent::WantsWindow,
        AgentEvent::NoCompositor,
        AgentEvent::Fork { takes_terminal: true },
        AgentEvent::SignalChild { child: 300, signal: 15 },
    ]);
    let environment = ExecEnvironment {
        user: 1000,
        group: 1001,
        groups: vec![4, 27],
        umask: 0o22,
        host_name: "host".into(),
        folder: "/work".into(),
        environment: vec![("A".into(), "b".into())],
        display: Some(vec![("C".into(), "d".into())]),
    };
    stored.messages(&[
        AgentCommand::Configure(environment.into()),
        AgentCommand::WindowIsOpen,
        AgentCommand::Hello(None),
        AgentCommand::Forked(Ok(300)),
        AgentCommand::ChildEnded { child: 300, status: 130 },
    ]);
    let kinds = [ChunkKind::Started, ChunkKind::Output, ChunkKind::Errors, ChunkKind::Exited];
    let controls = [JobControl::Signal(2), JobControl::Resize([24, 200]), JobControl::Quit];
    for control in controls.into_iter().chain(kinds.map(JobControl::Close)) {
        stored.messages(&[AgentCommand::ControlJob { job: 1025, control }]);
    }
    use ReviewVerdict::{Declined, DeclinedAll, Saved, Unasked};
    stored.messages(&[Saved, Declined, DeclinedAll, Unasked].map(AgentCommand::Verdict));
    for network in [
        NetworkChange::Same,
        NetworkChange::Gone,
        NetworkChange::Other(None),
        NetworkChange::Other(Some([2, 3, 4, 5, 6, 7])),
    ] {
        stored.messages(&[AgentCommand::Hello(Some(Resumption {
            time: TIME,
            seed: [9; 32],
            network,
        }))]);
    }
    let errors = [ForkError::NotPrimary, ForkError::TooMany, ForkError::Failed];
    stored.messages(&errors.map(|error| AgentCommand::Forked(Err(error))));
    let terminal =
        JobTerminal { streams: [true, true, false], size: [24, 200], kind: Some("vt100".into()) };
    let task = JobSpec {
        arguments: vec!["ls".into(), "-l".into()],
        terminal: Some(terminal),
        joins_errors: true,
        is_main: false,
    };
    stored.messages(&[
        StreamRequest::Run { job: 1025, task },
        StreamRequest::Import { name: "a.pdf".into(), size: 70_000 },
        StreamRequest::Paste { size: 300 },
        StreamRequest::Export,
        StreamRequest::Copy,
    ]);
    kinds.iter().for_each(|kind| stored.bytes(&kind.with(b"ab")));

    stored.messages(&[TokenRequest::List]);
    let schemes = [
        Scheme::Pkcs1,
        Scheme::Pss { hash: Hash::Sha1, mask: Hash::Sha224, salt: 300 },
        Scheme::Pss { hash: Hash::Sha256, mask: Hash::Sha384, salt: 0 },
        Scheme::Ecdsa,
        Scheme::Eddsa,
        Scheme::Oaep { hash: Hash::Sha512, mask: Hash::Sha1, label: vec![7] },
    ];
    stored.messages(
        &schemes.map(|scheme| {
            TokenRequest::Use(KeyOperation { token: 3, scheme, input: vec![1, 200] })
        }),
    );
    let keys = [
        PublicKey::Rsa { modulus: vec![200, 1], exponent: vec![3] },
        PublicKey::P256(vec![4, 5]),
        PublicKey::Ed25519(vec![6]),
    ];
    let tokens = keys.map(|key| Token { name: "key".into(), key });
    stored.messages(&[TokenReply::Tokens(tokens.into()), TokenReply::Output(vec![1, 200])]);
    stored.messages(
        &[TokenRefusal::Unfit, TokenRefusal::Denied, TokenRefusal::Failed].map(TokenReply::Refused),
    );
    assert_eq!(stored.0.next(), None);
}

#[test]
fn the_messages_that_came_with_reviews_keep_their_bytes() {
    let mut stored = Stored(include_str!("stored/reviewing-agent.hex").lines());
    stored.messages(&[
        AgentEvent::CanReview,
        AgentEvent::Unlisted(300),
        AgentEvent::OutOfMemory,
        AgentEvent::SetsClock,
    ]);
    stored.messages(
        &[ReviewReason::Offer, ReviewReason::Save, ReviewReason::End].map(AgentEvent::Listed),
    );
    let mode = ModeChange { before: Some(0o644), now: 0o755 };
    let contents = [
        ContentChange::Written,
        ContentChange::Same,
        ContentChange::MovedFrom("old".into()),
        ContentChange::MayBeDamaged,
    ];
    let files = contents.map(|content| PathState::File {
        size: 70_000,
        mode,
        modified: Some(TIME),
        content,
    });
    for entry in files.into_iter().chain([
        PathState::Folder(mode),
        PathState::Link("target".into()),
        PathState::Deleted,
    ]) {
        stored.messages(&[AgentEvent::Change(Change { path: "new".into(), entry })]);
    }
    stored.messages(&[AgentCommand::Undecided(vec![0, 300]), AgentCommand::SetClock(TIME)]);
    let scope = ExecScope { home: "/home/me".into(), named: ["/srv".into()].into() };
    stored.messages(&[
        StreamRequest::Fetch(vec![0, 300]),
        StreamRequest::Review(ChangeFilter { scope: Some(scope), only: Some(vec!["out".into()]) }),
        StreamRequest::CloseWindows { patience: Some(TIME) },
        StreamRequest::ImportFolder { name: "folder".into() },
    ]);
    stored.messages(&[Some(Change::new_file("a".into(), 1)), None]);
    assert_eq!(stored.0.next(), None);
}

#[test]
fn the_messages_that_came_with_the_bars_buttons_keep_their_bytes() {
    let mut stored = Stored(include_str!("stored/bar-commands.hex").lines());
    stored.messages(&[AgentEvent::Listed(ReviewReason::Requested)]);
    stored.messages(&[
        StreamRequest::OfferChanges(ChangeFilter::default()),
        StreamRequest::PastePicture { size: 300 },
    ]);
    assert_eq!(stored.0.next(), None);
}

#[test]
fn the_private_commands_messages_keep_their_bytes() {
    let mut stored = Stored(include_str!("stored/private-command.hex").lines());
    let context = ExecEnvironment {
        folder: "/work".into(),
        environment: vec![("A".into(), "b".into())],
        ..ExecEnvironment::default()
    };
    stored.messages(&[
        PrivateRequest::Start { arguments: vec!["ls".into()], context, takes_terminal: true },
        PrivateRequest::List,
        PrivateRequest::Signal { child: 300, signal: 15 },
        PrivateRequest::Wait(300),
    ]);
    let child = PrivateChild { state: ChildState::Ended, arguments: vec!["ls".into()] };
    stored.messages(&[
        PrivateReply::Started(300),
        PrivateReply::InChild,
        PrivateReply::Listed(vec![(7, child)]),
        PrivateReply::Done(ChildState::Running(300)),
        PrivateReply::Done(ChildState::Exited(130)),
        PrivateReply::Refused("no".into()),
    ]);
    assert_eq!(stored.0.next(), None);
}

#[test]
fn the_ports_stay_where_old_agents_expect_them() {
    assert_eq!([MONITORS_PORT, EVENTS_PORT, REQUESTS_PORT], [1024, 1023, 1022]);
    assert_eq!(STREAM_PORTS, 896..960);
}
