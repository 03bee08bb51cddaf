//! The review broker, asked as a window would ask, and as one that a guest has taken over might.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;

use lacuna_files::review::broker::{self, BrokerClient, BrokeredReview, TransferWatcher};
use lacuna_files::review::{Copied, Destinations, SaveRules};
use lacuna_protocol::agent_service::AgentSocket;
use lacuna_protocol::guest::{Change, ReviewReason};

use crate::host::Host;

const WATCHER: TransferWatcher =
    TransferWatcher { show_progress: &|_, _| {}, is_stopped: &|| false };

/// The files are empty, so no guest is needed.
fn offer(host: &Host, names: &[&str]) -> BrokeredReview {
    let rules = SaveRules { scope: None, ..host.rules.clone() };
    let (near, far) = UnixStream::pair().unwrap();
    let agent_socket = AgentSocket::new(UnixStream::pair().unwrap().0);
    std::thread::spawn(move || broker::serve(&far, Destinations::create(&rules)?, &agent_socket));
    let changes = names.iter().map(|name| Change::new_file(name.into(), 0)).collect();
    let client = BrokerClient::new(near.into(), || unreachable!("the broker has ended"));
    client.open(changes, ReviewReason::Offer).unwrap().unwrap()
}

#[test]
fn a_long_list_crosses_and_shows_what_is_saved() {
    let host = Host::with("echo old >0000");
    let names = Vec::from_iter((0..2000).map(|number| format!("{number:04}")));
    let mut review = offer(&host, &Vec::from_iter(names.iter().map(String::as_str)));
    let warnings = [false, true].map(|replaces| review.items()[0].warning(replaces).unwrap());
    assert_eq!(
        warnings,
        ["will be saved beside the old one, as 0000 (2)", "replaces the host's file"]
    );
    assert_eq!(review.diff(0, WATCHER).unwrap().last().unwrap(), "-old");
    assert_eq!(review.save(vec![0, 1999], WATCHER).unwrap().saved, 2);
    assert_eq!(review.unsaved(), Vec::from_iter(1..1999));
    assert_eq!(host.sh("ls; cat 0000"), "0000\n0000 (2)\n1999\nold");
}

#[test]
fn a_window_names_only_the_lists_own_changes() {
    let host = Host::with("");
    let mut review = offer(&host, &["a", "b"]);
    for chosen in [vec![2], vec![0, 0], vec![usize::MAX, 0]] {
        assert!(review.save(chosen.clone(), WATCHER).is_err());
        assert!(review.suggest_copy(chosen.clone()).is_err());
        assert!(review.save_copy(chosen, (host.path("c"), false), WATCHER).is_err());
    }
    assert!(review.diff(2, WATCHER).is_err());
    assert_eq!(host.sh("ls"), "");
}

#[test]
fn a_windows_copy_goes_nowhere_hidden_and_replaces_no_other_file() {
    let host =
        Host::with("mkdir -p .ssh/keys docs; ln -s .ssh link; echo kept >letter; echo old >c");
    let mut review = offer(&host, &["a", "b", "c"]);
    let subfolders = |name| {
        Vec::from_iter(review.list_folder(&host.path(name)).entries.into_iter().map(|it| it.name))
    };
    assert_eq!(["", ".ssh", "link"].map(subfolders), [vec!["docs", "link"], vec![], vec![]]);
    let mut copy = |chosen: &[usize], path, may_replace| -> io::Result<bool> {
        let copied = review.save_copy(chosen.into(), (host.path(path), may_replace), WATCHER)?;
        Ok(matches!(copied, Copied::Tried(_, report) if report.saved == chosen.len()))
    };
    for path in [".bashrc", ".ssh/config", "link/config", "docs/../.x", "a.desktop", "letter"] {
        assert!(copy(&[0], path, true).is_err(), "{path}");
    }
    assert!(copy(&[0, 1], ".config/autostart", false).is_err());
    assert!(copy(&[0], "docs/new", false).unwrap());
    assert_eq!([false, true].map(|it| copy(&[1], "docs/new", it).unwrap()), [false, true]);
    assert!(copy(&[2], "c", true).unwrap());
    assert_eq!(host.sh("find . -type f | sort; cat c letter"), "./c\n./docs/new\n./letter\nkept");
}

#[test]
fn a_new_folder_is_made_only_when_a_copy_goes_there() {
    let host = Host::with("");
    let mut review = offer(&host, &["a"]);
    assert!(review.list_folder(&host.path("new/inner")).problem.is_none());
    assert_eq!(host.sh("ls"), "");
    review.save_copy(vec![0], (host.path("new/inner/b"), false), WATCHER).unwrap();
    assert_eq!(host.sh("find . -type f"), "./new/inner/b");
}

#[test]
fn a_broker_that_is_gone_is_reported() {
    let (lost, is_lost) = mpsc::channel();
    let client = BrokerClient::new(UnixStream::pair().unwrap().0.into(), move || _ = lost.send(()));
    assert!(client.open(Vec::new(), ReviewReason::End).is_err());
    is_lost.try_recv().unwrap();
}
