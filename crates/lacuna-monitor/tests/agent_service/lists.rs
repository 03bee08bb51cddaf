//! Lists of changes, from the agent's events to the host's files, and folders on their way in.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::{fs, thread};

use lacuna_base::frame;
use lacuna_channel::DesktopKeys;
use lacuna_files::review::{
    Destinations, GuestContents, Review, SaveReport, SaveRules, UnsavedChanges,
};
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::{
    AgentSocket, MemfdPayload, Question, ServiceReply, ServiceRequest, ToWarden,
};
use lacuna_protocol::guest::{
    self, AgentCommand, AgentEvent, Change, ChangeFilter, MAX_PATH, MONITORS_PORT, ReviewReason,
    ReviewVerdict,
};

use crate::session::{DATA, RESET, SHUTDOWN, Session};

impl Session {
    fn tell(&self, events: impl IntoIterator<Item = AgentEvent>) {
        events
            .into_iter()
            .for_each(|it| self.send(MONITORS_PORT, DATA, &frame::encode(&it).unwrap()));
    }

    fn list(&self, reason: ReviewReason, names: &[&str]) {
        let changes = names.iter().map(|name| AgentEvent::Change(Change::new_file(name.into(), 4)));
        self.tell(
            [AgentEvent::CanReview].into_iter().chain(changes).chain([AgentEvent::Listed(reason)]),
        );
    }

    /// As the warden gets it.
    fn next_review(&self, folder: &Path) -> Review {
        let destinations =
            Destinations::create(&SaveRules { folder: folder.into(), ..SaveRules::default() })
                .unwrap();
        let mut changes = Vec::new();
        loop {
            match self.agent_socket.0.receive().unwrap().unwrap() {
                ToWarden::Change(change) => changes.push(change),
                ToWarden::Ask(Question::Review(reason)) => {
                    return Review::new(destinations.into(), changes, reason).unwrap();
                }
                _ => unreachable!("it tells of something else"),
            }
        }
    }

    fn next_notice(&self) -> String {
        let ToWarden::Notice(text) = self.agent_socket.0.receive().unwrap().unwrap() else {
            unreachable!()
        };
        text
    }

    /// Answers the next request with these bytes.
    fn deliver(&self, bytes: &[u8]) -> guest::StreamRequest {
        let (port, request) = self.accept();
        self.send(port, DATA, bytes);
        self.send(port, SHUTDOWN, &[]);
        request
    }

    /// Saves all, while the guest answers one request with these bytes.
    fn save(&self, review: &mut Review, bytes: &[u8]) -> (SaveReport, guest::StreamRequest) {
        thread::scope(|scope| {
            let saving = scope.spawn(|| {
                review
                    .save(&review.unsaved(), &mut GuestContents::new(&self.agent_socket, &|| false))
            });
            let request = self.deliver(bytes);
            (saving.join().unwrap(), request)
        })
    }
}

fn texts(folder: &Path) -> Vec<String> {
    let mut texts: Vec<_> = folder
        .read_dir()
        .unwrap()
        .map(|it| fs::read_to_string(it.unwrap().path()).unwrap())
        .collect();
    texts.sort();
    texts
}

#[test]
fn only_the_listed_number_of_bytes_makes_a_file_and_only_while_the_list_is_open() {
    let (session, folder) = (Session::start(), tempfile::tempdir().unwrap());
    session.list(ReviewReason::Offer, &["a", "b"]);
    let mut review = session.next_review(folder.path());
    assert_eq!(
        (session.save(&mut review, b"far too many").0.failed, texts(folder.path()).len()),
        (2, 0)
    );
    let (report, request) = session.save(&mut review, b"fourcu");
    assert!(matches!(request, guest::StreamRequest::Fetch(indices) if indices == [0, 1]));
    assert_eq!((report.failed, texts(folder.path())), (1, vec!["four".into()]));

    review.conclude(&session.agent_socket, UnsavedChanges::DeclinedAll).unwrap();
    assert!(matches!(session.next_command(), AgentCommand::Verdict(ReviewVerdict::DeclinedAll)));
    let (_, pipe) = std::io::pipe().unwrap();
    let late = session
        .agent_socket
        .ask(&ServiceRequest::Fetch { indices: vec![0], pipe: Descriptor::new(pipe) })
        .unwrap();
    assert!(late.wait().is_err());
}

#[test]
fn a_diff_for_the_window_is_encrypted_on_its_way() {
    let (session, folder) = (Session::start(), tempfile::tempdir().unwrap());
    session.list(ReviewReason::Offer, &["a"]);
    let mut review = session.next_review(folder.path());
    let mut diff = |bytes: &[u8]| {
        thread::scope(|scope| {
            let diff = scope.spawn(|| {
                let contents = GuestContents::new(&session.agent_socket, &|| false);
                review.diff(0, &mut contents.with_sealed_previews()).map_err(|it| it.to_string())
            });
            session.deliver(bytes);
            diff.join().unwrap()
        })
    };
    assert_eq!(diff(b"abc\n").unwrap(), ["@@ -0,0 +1 @@", "+abc"]);
    assert_eq!(diff(b"ab").unwrap_err(), "it has changed in the session since it was listed");
    assert_eq!(diff(b"too many").unwrap_err(), "the session sent more than it listed");

    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let request = ServiceRequest::Preview { index: 0, stream: Descriptor::new(theirs) };
    let _client = session.agent_socket.ask(&request).unwrap();
    drop(request);
    let mut keys = DesktopKeys::<(), Vec<u8>>::agree(&mut ours).unwrap();
    session.deliver(b"abc\n");
    let mut sent = Vec::new();
    ours.read_to_end(&mut sent).unwrap();
    assert!(!sent.windows(4).any(|it| it == b"abc\n"));
    assert_eq!(keys.opener.receive(&mut &*sent).unwrap(), b"abc\n");
}

#[test]
fn the_offer_of_an_agent_from_an_old_checkpoint_is_a_list_of_one() {
    let (session, folder) = (Session::start(), tempfile::tempdir().unwrap());
    session.tell([AgentEvent::Offer { name: b"Host/a".into(), size: 4 }]);
    let mut review = session.next_review(folder.path());
    assert!(matches!(session.save(&mut review, b"four").1, guest::StreamRequest::Export));
    review.conclude(&session.agent_socket, UnsavedChanges::Declined).unwrap();
    assert!(matches!(session.next_command(), AgentCommand::Verdict(ReviewVerdict::Saved)));
    assert_eq!(fs::read(folder.path().join("a")).unwrap(), b"four");

    let review = |only| {
        session
            .agent_socket
            .ask(&ServiceRequest::Review(
                MemfdPayload::pack(&ChangeFilter { scope: None, only }).unwrap(),
            ))
            .unwrap()
            .wait()
    };
    assert!(
        review(None).is_ok()
            && review(Some(Vec::new())).unwrap_err().to_string().contains("too old")
    );
}

#[test]
fn the_user_can_give_up_on_a_guest_that_stalls_and_nothing_is_left() {
    let (session, folder) = (Session::start(), tempfile::tempdir().unwrap());
    session.list(ReviewReason::Offer, &["a"]);
    let (mut review, (begun, has_begun)) =
        (session.next_review(folder.path()), std::sync::mpsc::channel());
    thread::scope(|scope| {
        let agent_socket = &session.agent_socket;
        let saving = scope.spawn(move || {
            review
                .save(&[0], &mut GuestContents::new(agent_socket, &|| has_begun.try_recv().is_ok()))
        });
        session.send(session.accept().0, DATA, b"f");
        begun.send(()).unwrap();
        assert_eq!(saving.join().unwrap().cause.unwrap(), "you have stopped it");
    });
    assert_eq!(texts(folder.path()), [""; 0]);
}

#[test]
fn a_last_list_that_is_put_off_or_cut_short_is_counted_aloud_and_a_no_is_not() {
    let (session, folder) = (Session::start(), tempfile::tempdir().unwrap());
    session.list(ReviewReason::End, &["a"]);
    session
        .next_review(folder.path())
        .conclude(&session.agent_socket, UnsavedChanges::Declined)
        .unwrap();
    session.next_command();
    session.list(ReviewReason::End, &["a", "b", "c"]);
    session
        .next_review(folder.path())
        .conclude(&session.agent_socket, UnsavedChanges::PutOff)
        .unwrap();
    assert_eq!(session.next_notice(), "3 changes were not saved");
    assert!(
        matches!(session.next_command(), AgentCommand::Undecided(entries) if entries == [0, 1, 2])
    );
    session.list(ReviewReason::End, &["a"]);
    session.next_review(folder.path());
    let told = session.stop().0.receive().unwrap().unwrap();
    assert!(matches!(told, ToWarden::Notice(text) if text == "1 change was not saved"));
}

#[test]
fn a_guest_cannot_start_a_save_with_no_question_or_list_past_the_limits() {
    let session = Session::start();
    session.list(ReviewReason::Save, &["a"]);
    assert!(matches!(session.next_command(), AgentCommand::Verdict(ReviewVerdict::Unasked)));
    session.list(ReviewReason::End, &[&"x".repeat(MAX_PATH + 1)]);
    assert_eq!(session.expect(RESET).0, MONITORS_PORT);
    assert!(session.next_notice().contains("is cut off"));
}

#[test]
fn a_folders_entries_go_to_the_guest_in_order_each_with_its_content() {
    let (session, folder) = (Session::start(), tempfile::tempdir().unwrap());
    let client =
        session.agent_socket.ask(&ServiceRequest::ImportFolder { name: "d".into() }).unwrap();
    let ((port, _), mut expected) = (session.accept(), Vec::new());
    for name in ["first", "other"] {
        fs::write(folder.path().join(name), name).unwrap();
        let (change, file) =
            (Change::new_file(name.into(), 5), fs::File::open(folder.path().join(name)).unwrap());
        expected.extend([frame::encode(&Some(&change)).unwrap(), name.into()].concat());
        client.0.send(&ServiceRequest::FolderEntry(change, Some(Descriptor::new(file)))).unwrap();
    }
    client.0.send(&ServiceRequest::FolderEnds).unwrap();
    expected.extend(frame::encode(&None::<Change>).unwrap());
    let mut received = Vec::new();
    while received.len() < expected.len() {
        received.extend(session.expect(DATA).1);
    }
    session.send(port, DATA, &[2]);
    assert_eq!((received, client.outcome().unwrap()), (expected, ServiceReply::Imported(2)));
}

#[test]
fn a_stop_after_a_partial_save_counts_only_the_rest() {
    let (session, folder) = (Session::start(), tempfile::tempdir().unwrap());
    session.list(ReviewReason::End, &["a", "b", "c"]);
    let mut review = session.next_review(folder.path());
    thread::scope(|scope| {
        let saving = scope
            .spawn(|| review.save(&[0], &mut GuestContents::new(&session.agent_socket, &|| false)));
        let (port, _) = session.accept();
        session.send(port, DATA, b"text");
        session.send(port, SHUTDOWN, &[]);
        assert_eq!(saving.join().unwrap().saved, 1);
    });
    // Requests are heard in their order, so this reply shows that the count has arrived.
    session.agent_socket.ask(&ServiceRequest::Forked).unwrap().wait().unwrap();
    let told = session.stop().0.receive().unwrap().unwrap();
    assert!(matches!(told, ToWarden::Notice(text) if text == "2 changes were not saved"));
}

#[test]
fn a_stop_in_the_middle_of_a_save_does_not_count_the_files_that_are_done() {
    let (session, folder) = (Session::start(), tempfile::tempdir().unwrap());
    session.list(ReviewReason::End, &["a", "b", "c"]);
    let mut review = session.next_review(folder.path());
    let agent_socket =
        AgentSocket::new(session.agent_socket.0.as_fd().try_clone_to_owned().unwrap());
    let (checked, checks) = std::sync::mpsc::channel();
    let is_stopped = || checked.send(folder.path().join("a").exists()).is_err();
    thread::scope(|scope| {
        scope.spawn(|| review.save(&[0, 1], &mut GuestContents::new(&agent_socket, &is_stopped)));
        session.send(session.accept().0, DATA, b"text");
        // The first check comes as the next file is begun, and the second as the saver waits for its content.
        checks.iter().filter(|has_first_file| *has_first_file).nth(1);
        session.agent_socket.ask(&ServiceRequest::Forked).unwrap().wait().unwrap();
        let told = session.stop().0.receive().unwrap().unwrap();
        assert!(matches!(told, ToWarden::Notice(text) if text == "2 changes were not saved"));
    });
}

#[test]
fn a_list_counts_as_requested_once_and_what_is_not_saved_from_it_stays_undecided() {
    let (session, folder) = (Session::start(), tempfile::tempdir().unwrap());
    let ask = || {
        let filter = MemfdPayload::pack(&ChangeFilter::default()).unwrap();
        let client = session.agent_socket.ask(&ServiceRequest::OfferChanges(filter)).unwrap();
        let (port, request) = session.accept();
        assert!(matches!(request, guest::StreamRequest::OfferChanges(_)));
        (client, port)
    };
    let (client, port) = ask();
    session.list(ReviewReason::Requested, &["a"]);
    let review = session.next_review(folder.path());
    assert_eq!(review.reason, ReviewReason::Requested);
    review.conclude(&session.agent_socket, UnsavedChanges::Declined).unwrap();
    let commands = session.expect(DATA).1;
    let first = frame::receive(&mut &commands[..], commands.len()).unwrap();
    assert!(matches!(first, AgentCommand::Undecided(it) if it == [0]));
    session.send(port, DATA, &[1]);
    assert_eq!(client.outcome().unwrap(), ServiceReply::Done);

    session.list(ReviewReason::Requested, &["b"]);
    assert_eq!(session.next_review(folder.path()).reason, ReviewReason::Offer);

    let (client, port) = ask();
    session.send(port, DATA, &[0]);
    assert_eq!(client.outcome().unwrap(), ServiceReply::Unchanged);
}
