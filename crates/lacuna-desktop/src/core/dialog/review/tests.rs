use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use lacuna_files::review::broker::{self, BrokerClient};
use lacuna_files::review::{Destinations, SaveRules};
use lacuna_protocol::agent_service::AgentSocket;
use lacuna_protocol::guest::Change;

use super::*;
use crate::core::keys::{DOWN, END, F7, LEFT};

fn asking(reason: ReviewReason, names: &[&str]) -> ReviewDialog {
    let destinations =
        Destinations::create(&SaveRules { folder: "/usr/share".into(), ..SaveRules::default() })
            .unwrap();
    let changes = names.iter().map(|name| Change::new_file(name.into(), 1)).collect();
    let (near, far) = UnixStream::pair().unwrap();
    let agent_socket = AgentSocket::new(UnixStream::pair().unwrap().0);
    std::thread::spawn(move || broker::serve(&far, destinations, &agent_socket));
    let review = BrokerClient::new(near.into(), || panic!("it has ended")).open(changes, reason);
    ReviewDialog::new(review.unwrap().unwrap().into())
}

fn after_the_delay(dialog: &mut ReviewDialog, choice: Choice) -> Option<Decision> {
    dialog.delay.end_now();
    dialog.choose(choice)
}

/// Answers a copy with "that exists". Returns where it was to go, and whether it could replace a file.
fn refuse_copy(dialog: &mut ReviewDialog) -> (std::path::PathBuf, bool) {
    let Some(Decision::Transfer(review, ReviewTransfer::Copy { path, may_replace, .. })) =
        after_the_delay(dialog, Choice::Yes)
    else {
        panic!("it saves no copy");
    };
    assert!(matches!(dialog.choose(Choice::No), Some(Decision::StopTransfer)));
    assert!(dialog.follow(review, TransferOutcome::Copied(Copied::Exists)).is_none());
    (path, may_replace)
}

#[test]
fn keys_that_were_meant_for_the_guest_neither_answer_nor_choose() {
    let mut dialog = asking(ReviewReason::Offer, &["a"]);
    for text in ["n", " "] {
        dialog.delay.end += Duration::from_hours(1);
        assert!(dialog.key(49, text).is_none());
    }
    dialog.delay.end += Duration::from_hours(1);
    assert!(dialog.choose(Choice::Yes).is_none());
    assert!(
        matches!(after_the_delay(&mut dialog, Choice::Yes), Some(Decision::Transfer(_, ReviewTransfer::Save(it))) if it == [0])
    );
}

#[test]
fn only_the_ticked_changes_are_saved() {
    let mut dialog = asking(ReviewReason::End, &["no such a", "no such b", "no such c"]);
    dialog.delay.end_now();
    assert!([(DOWN, ""), (57, " ")].iter().all(|(code, text)| dialog.key(*code, text).is_none()));
    assert!(
        matches!(dialog.choose(Choice::Yes), Some(Decision::Transfer(_, ReviewTransfer::Save(it))) if it == [0, 2])
    );
}

#[test]
fn only_a_second_yes_to_the_same_path_replaces_a_file_and_a_name_can_be_edited() {
    let mut dialog = asking(ReviewReason::Offer, &["../a\n.pdf"]);
    after_the_delay(&mut dialog, Choice::Copy);
    let suggested = Path::new("/usr/share/a_.pdf");
    assert_eq!(
        [(); 2].map(|()| refuse_copy(&mut dialog)),
        [(suggested.into(), false), (suggested.into(), true)]
    );
    after_the_delay(&mut dialog, Choice::Row(0));
    assert!(
        [(END, ""), (LEFT, ""), (48, "b")]
            .iter()
            .all(|(code, text)| dialog.key(*code, text).is_none())
    );
    assert_eq!(refuse_copy(&mut dialog), ("/usr/a_.pdbf".into(), false));
}

#[test]
fn a_copy_goes_to_a_usual_place_and_to_a_new_folder_with_a_plain_name() {
    let mut dialog = asking(ReviewReason::Offer, &["a"]);
    let home = std::env::home_dir().unwrap();
    for choice in [Choice::Copy, Choice::Place(0)] {
        after_the_delay(&mut dialog, choice);
    }
    assert_eq!(refuse_copy(&mut dialog).0, home.join("a"));
    for (name, answers) in [("../b", &[Choice::Yes, Choice::No][..]), ("no such b", &[Choice::Yes])]
    {
        dialog.delay.end_now();
        dialog.key(F7, "");
        dialog.key(48, name);
        assert!(answers.iter().all(|it| after_the_delay(&mut dialog, *it).is_none()));
    }
    assert_eq!(refuse_copy(&mut dialog), (home.join("no such b/a"), false));
}

#[test]
fn no_number_of_escapes_drops_the_last_reviews_changes_and_an_offer_is_only_put_off() {
    let mut dialog = asking(ReviewReason::End, &["a"]);
    after_the_delay(&mut dialog, Choice::Copy);
    refuse_copy(&mut dialog);
    assert!((0..9).all(|_| after_the_delay(&mut dialog, Choice::No).is_none()));
    assert!(
        [Choice::Yes, Choice::DontSave]
            .iter()
            .all(|it| after_the_delay(&mut dialog, *it).is_none())
    );
    assert!(matches!(
        after_the_delay(&mut dialog, Choice::DontSave),
        Some(Decision::Conclude(_, UnsavedChanges::Declined))
    ));
    let put_off = after_the_delay(&mut asking(ReviewReason::Offer, &["a"]), Choice::No);
    assert!(matches!(put_off, Some(Decision::Conclude(_, UnsavedChanges::PutOff))));
}
