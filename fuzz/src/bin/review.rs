//! A guest's list of changes. Whatever it says, the host's files outside the import stay as they are.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read};
use std::time::Duration;

use arbitrary::Arbitrary;
use lacuna_files::review::{ContentSource, Destinations, ImportedOriginal, Review, SaveRules};
use lacuna_protocol::guest::{Change, ContentChange, ModeChange, PathState, ReviewReason};

#[derive(Arbitrary, Debug)]
enum Name {
    Known(u8),
    Other(String),
}

#[derive(Arbitrary, Debug)]
struct Listed {
    path: Vec<Name>,
    other: Vec<Name>,
    kind: u8,
    size: u8,
    modes: (Option<u32>, u32),
    modified: Option<Duration>,
}

fn path(names: &[Name]) -> OsString {
    const KNOWN: [&str; 9] = ["Imported", "Host", "in", "own", "a", "..", ".", "", ".git"];
    let name = |name: &Name| match name {
        Name::Known(index) => KNOWN[usize::from(*index) % KNOWN.len()].to_owned(),
        Name::Other(text) => text.clone(),
    };
    Vec::from_iter(names.iter().take(20).map(name)).join("/").into()
}

fn change(
    Listed { path: names, other, kind, size, modes: (before, now), modified }: Listed,
) -> Change {
    let mode = ModeChange { before, now };
    let file = |content| PathState::File { size: size.into(), mode, modified, content };
    let entry = match kind % 6 {
        0 => file(ContentChange::Written),
        1 => file(ContentChange::Same),
        2 => file(ContentChange::MovedFrom(path(&other))),
        3 => PathState::Folder(mode),
        4 => PathState::Link("../own".into()),
        _ => PathState::Deleted,
    };
    Change { path: path(&names), entry }
}

struct Guest<'a>(&'a [u8]);

impl Read for Guest<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl ContentSource for Guest<'_> {
    fn fetch(&mut self, _: &[u32]) -> io::Result<()> {
        Ok(())
    }

    fn advance(&mut self, _: usize, _: usize, _: usize) -> io::Result<()> {
        Ok(())
    }
}

libfuzzer_sys::fuzz_target!(|input: (Vec<Listed>, bool, &[u8])| {
    let (list, copies, contents) = input;
    let top = tempfile::tempdir_in("/dev/shm").unwrap();
    let [folder, import, own] = ["out", "out/in", "out/own"].map(|name| top.path().join(name));
    for inner in [&import, &own] {
        fs::create_dir_all(inner).and_then(|()| fs::write(inner.join("a"), "own\n")).unwrap();
    }
    let destinations =
        Destinations::create(&SaveRules { folder: folder.clone().into(), ..SaveRules::default() })
            .unwrap();
    let original = ImportedOriginal {
        name: "in".into(),
        on_host: import.into(),
        sent: Duration::MAX,
        is_document: false,
    };
    destinations.add(&original).unwrap();
    let mut review =
        Review::new(destinations.into(), list.into_iter().map(change).collect(), ReviewReason::End)
            .unwrap();
    let (all, guest) = (review.unsaved(), &mut Guest(contents));
    let diff = all.first().and_then(|first| review.diff(*first, guest).ok());
    let shown = [review.lines(None), review.lines(Some(4)), diff.unwrap_or_default()].concat();
    assert!(!shown.concat().contains(char::is_control));
    if copies {
        review.save_copy(&all, (&folder, false), guest).unwrap();
    }
    review.save(&all, guest);
    let counts = [top.path(), &own].map(|it| it.read_dir().unwrap().count());
    assert_eq!((counts, fs::read(own.join("a")).unwrap()), ([1, 1], b"own\n".into()));
});
