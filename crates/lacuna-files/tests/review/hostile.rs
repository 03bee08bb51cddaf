//! Lists that no honest agent makes.

use lacuna_protocol::guest::{ContentChange, ReviewReason};
use proptest::prelude::*;

use crate::host::{Host, deleted, file, folder, link, with};

#[test]
fn no_link_is_followed_whether_the_guest_or_the_host_made_it() {
    let host =
        Host::with("mkdir victim; echo own >victim/key; ln -s victim hosts; ln -s victim/key key");
    let changes = [
        link("/guests", "victim"),
        file("/guests/key", "x"),
        file("/hosts/key", "x"),
        file("/key", "x"),
    ];
    let mut session = host.review(changes);
    assert_eq!((session.save_all().failed, &*host.files()), (2, "./key:x ./victim/key:own"));
    let unsaved = session.review.unsaved();
    assert!(
        session
            .review
            .save_copy(&unsaved, (&host.path("guests/new"), false), &mut session.guest)
            .is_err()
    );
}

#[test]
fn nothing_hidden_and_no_programs_state_is_written_moved_or_read_but_an_import_goes_back() {
    let mut host = Host::with(
        "mkdir -p hidden/p home/.ssh; echo own | tee hidden/key hidden/doc hidden/p/key home/.ssh/id; ln hidden/p/key alias",
    );
    host.rules.hidden = ["hidden", "hidden/p/key"].map(|it| host.path(it).into()).into();
    let moved = |to, from| {
        with(file(to, "x"), ContentChange::MovedFrom(host.path(from).into()), [0o644; 2])
    };
    let refused = [
        "/hidden/key",
        "/hidden/new",
        "/alias",
        "/home/.ssh/id",
        "/home/.ssh/new",
        "Imported/p/key",
    ];
    let others = [
        moved("/a", "hidden/key"),
        moved("/b", "home/.ssh/id"),
        deleted("/hidden/doc"),
        file("Imported/doc", "back"),
    ];
    let imports = [("doc", "hidden/doc", false), ("p", "hidden/p", false)];
    let mut session = host.review_for(
        ReviewReason::End,
        &imports,
        refused.map(|it| file(it, "x")).into_iter().chain(others),
    );
    let hidden =
        session.review.items.iter().position(|it| it.path() == host.path("hidden/key")).unwrap();
    assert!(!session.review.diff(hidden, &mut session.guest).unwrap().concat().contains("own"));
    assert_eq!(session.save_all().failed, refused.len());
    assert_eq!(
        host.files(),
        "./a:x ./alias:own ./b:x ./hidden/doc:back ./hidden/key:own ./hidden/p/key:own ./home/.ssh/id:own"
    );
}

fn path() -> impl Strategy<Value = String> {
    let names = ["", ".", "..", "Imported", "Host", "in", "victim", "key", "l", ".rc", "\0"];
    (prop::collection::vec(prop::sample::select(names.to_vec()), 1..5))
        .prop_map(|names| names.join("/"))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: prop::test_runner::RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn a_guest_without_the_hosts_files_changes_only_its_import_and_new_names(
        list in prop::collection::vec((0..5, path(), path()), 1..40),
    ) {
        let mut host = Host::with("mkdir -p out/victim out/in victim; echo own | tee victim/key out/victim/key out/key");
        (host.rules.scope, host.rules.folder) = (None, host.path("out").into());
        let changes = list.iter().map(|(kind, path, other)| match kind {
            0 => file(path, "x"),
            1 => folder(path),
            2 => link(path, &host.path("victim").display().to_string()),
            3 => with(file(path, "x"), ContentChange::MovedFrom(other.into()), [0, 0o7777]),
            _ => deleted(path),
        });
        host.review_for(ReviewReason::End, &[("in", "out/in", false)], changes).save_all();
        let kept = host.sh("grep -r . victim out/victim out/key; ls -A; ls -A out | grep '^\\.' || test -d out/in");
        prop_assert_eq!(kept, "victim/key:own\nout/victim/key:own\nout/key:own\nout\nvictim");
    }
}
