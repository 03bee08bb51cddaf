//! A window whose process dies, and the next one.

use std::os::unix::net::UnixStream;

use lacuna_base::frame;
use lacuna_channel::DesktopKeys;
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{Question, ServiceRequest, ToWarden, ToWindow};
use lacuna_protocol::guest::{AgentCommand, AgentEvent, MONITORS_PORT, ReviewVerdict};

use crate::session::{DATA, Session};

/// Returns what the new window hears.
fn replace_window(session: &Session) -> impl Iterator<Item = ToWindow> + use<> {
    let (near, mut far) = UnixStream::pair().unwrap();
    near.set_nonblocking(true).unwrap();
    let client = session
        .agent_socket
        .ask(&ServiceRequest::ReplaceWindow(Some(Descriptor::new(near))))
        .unwrap();
    let mut keys = DesktopKeys::<(), ToWindow>::agree(&mut far).unwrap();
    client.wait().unwrap();
    std::iter::from_fn(move || keys.opener.receive(&mut far).ok())
}

#[test]
fn an_open_question_goes_to_the_next_window_and_at_last_to_the_terminal() {
    let session = Session::start();
    let mut first = replace_window(&session);
    for event in [AgentEvent::WantsWindow, AgentEvent::Offer { name: b"name".into(), size: 4 }] {
        session.send(MONITORS_PORT, DATA, &frame::encode(&event).unwrap());
    }
    assert!(first.any(|it| matches!(it, ToWindow::Ask(_))));
    drop(first);

    assert!(matches!(
        replace_window(&session).take(4).collect::<Vec<_>>()[..],
        [
            ToWindow::Open,
            ToWindow::UsedBefore(0),
            ToWindow::Change(_),
            ToWindow::Ask(Question::Review(_))
        ]
    ));

    session.agent_socket.ask(&ServiceRequest::ReplaceWindow(None)).unwrap().wait().unwrap();
    assert!(matches!(
        [(); 2].map(|()| session.agent_socket.0.receive().unwrap().unwrap()),
        [ToWarden::Change(_), ToWarden::Ask(Question::Review(_))]
    ));
    session.answer(ReviewVerdict::Declined);
    assert!(matches!(
        session.next_command(),
        AgentCommand::Undecided(_) | AgentCommand::Verdict(ReviewVerdict::Declined)
    ));
}
