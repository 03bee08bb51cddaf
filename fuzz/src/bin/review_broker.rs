//! The requests of a window that a guest has taken over. The broker must outlive them, and change no file of the user's.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use arbitrary::Arbitrary;
use lacuna_files::review::broker::{self, BrokerClient, TransferWatcher};
use lacuna_files::review::{Destinations, SaveRules, UnsavedChanges};
use lacuna_protocol::agent_service::AgentSocket;
use lacuna_protocol::guest::{Change, ReviewReason};

const NAMES: [&str; 9] = ["new", "docs", "letter", ".ssh", "link", "a.desktop", "..", ".", "\n"];
/// A path has at most this many names, and the session's folder lies as deep. So no `..` leaves the target's own folder.
const DEPTH: usize = 4;
const WATCHER: TransferWatcher =
    TransferWatcher { show_progress: &|_, _| {}, is_stopped: &|| false };

#[derive(Arbitrary, Debug)]
enum Request {
    Save(Vec<u8>),
    Copy(Vec<u8>, Vec<u8>, bool),
    Diff(usize),
    SuggestCopy(Vec<u8>),
    ListFolder(Vec<u8>),
    Conclude,
}

fn path(folder: &Path, names: &[u8]) -> PathBuf {
    let name = |index: &u8| NAMES[usize::from(*index) % NAMES.len()];
    folder.join(names.iter().take(DEPTH).map(name).collect::<PathBuf>())
}

libfuzzer_sys::fuzz_target!(|requests: Vec<Request>| {
    let top = tempfile::tempdir_in("/dev/shm").unwrap();
    let folder = top.path().join("in/".repeat(DEPTH));
    let [letter, hidden] = ["docs/letter", ".ssh"].map(|name| folder.join(name));
    fs::create_dir_all(folder.join("docs")).and_then(|()| fs::write(&letter, "own")).unwrap();
    fs::create_dir(&hidden)
        .and_then(|()| std::os::unix::fs::symlink(&hidden, folder.join("link")))
        .unwrap();

    let rules = SaveRules { folder: folder.clone().into(), ..SaveRules::default() };
    let (near, far) = UnixStream::pair().unwrap();
    let agent_socket = AgentSocket::new(UnixStream::pair().unwrap().0);
    let broker = std::thread::spawn(move || {
        broker::serve(&far, Destinations::create(&rules)?, &agent_socket)
    });
    // The files are empty, so no guest is needed.
    let changes = ["a", "b", "c/d"].map(|name| Change::new_file(name.into(), 0));
    let client = BrokerClient::new(near.into(), || unreachable!("the broker has ended"));
    let mut review = client.open(changes.into(), ReviewReason::Offer).unwrap().unwrap();

    let indices = |chosen: Vec<u8>| chosen.into_iter().map(|it| usize::from(it % 4)).collect();
    for request in requests.into_iter().take(20) {
        match request {
            Request::Save(chosen) => _ = review.save(indices(chosen), WATCHER),
            Request::Copy(chosen, names, may_replace) => {
                _ = review.save_copy(
                    indices(chosen),
                    (path(&folder, &names), may_replace),
                    WATCHER,
                );
            }
            Request::Diff(index) => _ = review.diff(index, WATCHER),
            Request::SuggestCopy(chosen) => _ = review.suggest_copy(indices(chosen)),
            Request::ListFolder(names) => _ = review.list_folder(&path(&folder, &names)),
            Request::Conclude => _ = review.conclude(UnsavedChanges::Declined),
        }
    }
    drop((review, client));
    let _stream_ended = broker.join().unwrap();
    assert_eq!((fs::read(letter).unwrap(), hidden.read_dir().unwrap().count()), (b"own".into(), 0));
});
