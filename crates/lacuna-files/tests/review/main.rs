//! The host's side of a review, with a stand-in for the guest.
#![expect(clippy::unwrap_used, reason = "test helpers")]

mod broker;
mod host;
mod hostile;
mod imports;

use std::os::unix::fs::MetadataExt;

use lacuna_files::review::{Copied, ItemState};
use lacuna_protocol::guest::{ContentChange, ReviewReason};

use self::host::{Host, deleted, file, folder, link, with};

#[test]
fn each_change_to_a_project_goes_to_its_own_path() {
    let host = Host::with(
        "mkdir a b docs old; for name in a/util b/util README docs/README run gone moved old/x; do echo $name >$name; done",
    );
    let mut session = host.review([
        file("/a/util", "A"),
        file("/b/util", "B"),
        file("/docs/README", "docs"),
        file("/empty", ""),
        folder("/.github"),
        file("/.github/ci", "ci"),
        link("/link", "a"),
        with(file("/run", "run\n"), ContentChange::Same, [0o644, 0o755]),
        with(
            file("/a/here", "moved\n"),
            ContentChange::MovedFrom(host.path("moved").into()),
            [0o644; 2],
        ),
        deleted("/gone"),
        deleted("/old"),
        deleted("/old/x"),
        deleted("/never"),
    ]);
    let lines = session.review.lines(None).join("\n").replace(&host.text(), "");
    let expected = "  /
      1  new      .github/
      2  new      empty (0 bytes)
      3  deleted  gone
      4  new      link (a link to a)
      5  deleted  old/
      6  mode     run (644 to 755)
  /.github/
      7  new      ci (2 bytes)
  /a/
      8  renamed  here (from /moved)
      9  changed  util (1 byte)
  /b/
     10  changed  util (1 byte)
  /docs/
     11  changed  README (4 bytes)
  /old/
     12  deleted  x";
    assert_eq!(lines, expected);
    assert_eq!(session.review.diff(8, &mut session.guest).unwrap()[1..3], ["-a/util", "+A"]);
    let report = session.save_all();
    assert_eq!((report.saved, report.surprises()), (12, Vec::new()));
    assert_eq!(
        host.files(),
        "./.github/ci:ci ./README:README ./a/here:moved ./a/util:A ./b/util:B ./docs/README:docs ./run:run"
    );
    assert_eq!(
        host.sh("readlink link; stat -c %a run empty; ls -d old gone moved 2>/dev/null || :"),
        "a\n755\n644"
    );
}

#[test]
fn some_changes_can_be_saved_and_a_file_brings_its_new_folder() {
    let host = Host::with("echo old >kept");
    let private = with(folder("/new"), ContentChange::Written, [0, 0o700]);
    let mut session =
        host.review([deleted("/kept"), private, file("/new/a", "a"), file("/new/b", "b")]);
    assert_eq!(session.review.save(&[3], &mut session.guest).saved, 2);
    assert_eq!((&*host.files(), &*host.sh("stat -c %a new")), ("./kept:old ./new/b:b", "700"));
    assert_eq!(session.review.unsaved(), [0, 2]);
}

#[test]
fn ten_thousand_changes_are_a_short_list_that_still_shows_what_would_run() {
    let host = Host::with(":");
    let files = (0..10_000).map(|it| file(&format!("/src/{}/{}/{it}", it % 5, it % 100), "x"));
    let mut session = host.review(files.chain([file("/src/3/.git/hooks/pre-commit", "x")]));
    let lines = session.review.lines(Some(20));
    assert_eq!(lines.len(), 6, "{lines:#?}");
    assert!(lines[0].ends_with("/src/0/  1-2000: 2000 new"), "{lines:#?}");
    assert!(lines[4].ends_with(".git/hooks/pre-commit (1 byte)  ! can run later"), "{lines:#?}");
    assert_eq!((session.save_all().saved, &*host.sh("find . -type f | wc -l")), (10_001, "10001"));
    assert_eq!(session.guest.requests, 40);
}

#[test]
fn a_file_and_a_folder_can_take_each_others_place() {
    let host = Host::with("mkdir d e; echo 1 >d/x; echo 2 >f; ln -s e l");
    let changes = [
        deleted("/d/x"),
        file("/d", "d"),
        folder("/f"),
        file("/f/x", "x"),
        folder("/l"),
        file("/l/y", "y"),
    ];
    assert_eq!(host.review(changes).save_all().surprises(), [""; 0]);
    assert_eq!(host.files(), "./d:d ./f/x:x ./l/y:y");
}

#[test]
fn what_the_host_has_changed_during_the_session_or_the_review_stays() {
    let host = Host::with("mkdir d; for name in a.txt b c gone d/x; do echo old >$name; done");
    host.sh("sleep 0.05; for name in a.txt gone c d/own; do echo host >$name; done");
    let renamed = with(
        file("/renamed", "old\n"),
        ContentChange::MovedFrom(host.path("c").into()),
        [0o644; 2],
    );
    let changes = [file("/a.txt", "guest"), file("/b", "guest"), file("/new", "guest"), renamed];
    let mut session = host.review(changes.into_iter().chain(["/gone", "/d", "/d/x"].map(deleted)));
    assert_eq!(
        session.review.items[0].warning(true).unwrap(),
        "changed on the host too, so it will be saved as a (2).txt"
    );
    host.sh("echo late >b; echo late >new");
    let report = session.save_all();
    assert_eq!((report.failed, report.conflicts, report.full_folders), (0, 5, 1));
    assert_eq!(
        host.files(),
        "./a (2).txt:guest ./a.txt:host ./b (2):guest ./b:late ./c:host ./d/own:host ./gone:host ./new (2):guest ./new:late ./renamed:old"
    );
}

#[test]
fn a_saved_file_keeps_its_mode_group_and_attributes_and_gains_no_reader() {
    let host = Host::with(
        "for name in secret listed plain; do echo old >$name; done; chmod 600 secret; chmod 4750 plain",
    );
    let group = rustix::process::getgroups()
        .unwrap()
        .last()
        .map_or(rustix::process::getegid(), |it| *it)
        .as_raw();
    let group = if rustix::process::geteuid().is_root() { 4321 } else { group };
    std::os::unix::fs::chown(host.path("listed"), None, Some(group)).unwrap();
    // The owner may write, user 1234 may read, and the group and the others may do nothing.
    let acl: Vec<u8> = [2, 0x6_0001, !0, 0x4_0002, 1234, 0x4, !0, 0x4_0010, !0, 0x20, !0_u32]
        .map(u32::to_le_bytes)
        .concat();
    let set = |name, attribute, value| {
        rustix::fs::setxattr(host.path(name), attribute, value, rustix::fs::XattrFlags::empty())
            .unwrap()
    };
    let get = |name, attribute| {
        let mut value = [0; 100];
        rustix::fs::getxattr(host.path(name), attribute, &mut value[..])
            .ok()
            .map(|len| value[..len].to_vec())
    };
    set("listed", "system.posix_acl_access", &acl[..]);
    set("listed", "user.tag", b"red");
    set(".", "system.posix_acl_default", &acl[..]);
    let host = host.restarted();

    let changes = [
        with(file("/secret", "new"), ContentChange::Written, [0o600, 0o755]),
        file("/listed", "new"),
        file("/plain", "new"),
    ];
    assert_eq!(host.review(changes).save_all().narrower, 1);
    assert_eq!(
        host.sh("stat -c %a secret listed plain; cat secret listed plain"),
        "700\n640\n750\nnewnewnew"
    );
    assert_eq!(host.path("listed").metadata().unwrap().gid(), group);
    let attributes = [
        ("listed", "system.posix_acl_access"),
        ("listed", "user.tag"),
        ("plain", "system.posix_acl_access"),
    ];
    assert_eq!(
        attributes.map(|(name, attribute)| get(name, attribute)),
        [Some(acl), Some(b"red".into()), None]
    );
}

#[test]
fn a_failed_save_has_no_name_deletes_nothing_and_can_be_tried_again() {
    let host = Host::with("echo old >a; echo old >gone");
    let mut session = host.review([file("/a", "new text"), deleted("/gone")]);
    let root = host.path(".");
    session.guest.before_read = Box::new(move |sent| {
        assert_eq!(root.read_dir().unwrap().count(), 2, "a kill now would leave a fragment");
        if sent > 0 { Err(std::io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    });
    assert_eq!((session.save_all().failed, &*host.files()), (2, "./a:old ./gone:old"));
    session.guest.before_read = Box::new(|_| Ok(()));
    assert_eq!((session.save_all().saved, &*host.files()), (2, "./a:new text"));
}

#[test]
fn a_file_that_is_cut_short_or_differs_from_its_diff_replaces_nothing_and_spoils_no_other() {
    let host = Host::with("for name in a b c; do echo old >$name; done");
    let mut session = host.review([file("/a", "new"), file("/b", "new"), file("/c", "new")]);
    session.review.diff(1, &mut session.guest).unwrap();
    (session.guest.files[0], session.guest.files[1]) = ("n".into(), "bad".into());
    assert_eq!((session.save_all().failed, &*host.files()), (2, "./a:old ./b:old ./c:new"));
    assert_eq!(session.review.items[0].state, ItemState::Stale);
}

#[test]
fn a_copy_keeps_the_trees_shape_and_never_mixes_with_other_files() {
    let host = Host::with("mkdir a full; echo old >a/util; echo old >gone; echo own >full/own");
    let changes =
        || [file("/a/util", "A"), file("/b/util", "B"), deleted("/gone"), file("/.bashrc", "rc")];
    for (typed, inside) in [("copy", "copy"), ("full", "full/Session changes")] {
        let mut session = host.review(changes());
        let copied = session
            .review
            .save_copy(&[0, 1, 2, 3], (&host.path(typed), false), &mut session.guest)
            .unwrap();
        assert!(
            matches!(copied, Copied::Tried(place, _) if place == host.path(inside))
                && session.review.unsaved().is_empty()
        );
        assert_eq!(
            host.sh(&format!("cd '{inside}'; stat -c %a . a/util; cat a/util b/util .bashrc")),
            "700\n600\nABrc"
        );
    }
    assert_eq!(host.sh("cat a/util gone"), "old\nold");

    let mut session = host.review(changes());
    let mut copy = |may_replace| {
        session
            .review
            .save_copy(&[2], (&host.path("gone"), may_replace), &mut session.guest)
            .unwrap()
    };
    assert!(matches!(copy(false), Copied::Exists) && host.sh("cat gone") == "old");
    assert!(matches!(copy(true), Copied::Tried(..)) && host.sh("cat gone") == "A");
}

#[test]
fn the_save_option_saves_what_is_at_or_under_its_path_and_no_more() {
    let mut host = Host::with("echo old >outside");
    host.rules.saved_unasked.push(host.path("new/out").into());
    let moved = with(
        file("/new/out/moved", "old\n"),
        ContentChange::MovedFrom(host.path("outside").into()),
        [0o644; 2],
    );
    let changes = [
        folder("/new"),
        file("/new/out/a", "a"),
        file("/new/outer", "b"),
        deleted("/outside"),
        moved,
    ];
    let mut session = host.review_for(ReviewReason::Save, &[], changes);
    assert_eq!(session.review.save_named(&mut session.guest).failed, 0);
    assert_eq!(
        (&*host.files(), session.review.unsaved().len()),
        ("./new/out/a:a ./outside:old", 3)
    );
}

#[test]
fn after_lost_writes_no_original_is_replaced_or_deleted() {
    let host = Host::with("echo old | tee a gone");
    let damaged = with(file("/a", "zeros"), ContentChange::MayBeDamaged, [0o644; 2]);
    let report = host.review([damaged, deleted("/gone")]).save_all();
    assert_eq!((report.damaged, report.conflicts), (2, 0));
    assert_eq!(host.files(), "./a (2):zeros ./a:old ./gone:old");
}
