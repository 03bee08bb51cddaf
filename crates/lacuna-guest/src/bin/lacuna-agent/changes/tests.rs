use std::process::Command;

use lacuna_guest::messages::ExecEnvironment;

use super::*;

fn sh(folder: &Path, script: &str) {
    let script = format!("umask 022; {script}");
    assert!(
        Command::new("sh").args(["-ec", &script]).current_dir(folder).status().unwrap().success()
    );
}

/// An overlay without a mount: `edit` runs on a copy of the files, and the upper layer names what differs.
fn after(folder: &Path, before: &str, edit: &str) -> Changes {
    let script = format!(
        r#"mkdir lower upper; (cd lower; {before}); cp -a lower merged
        (cd merged; find . -printf '%p %i %C@ %s\n' >../old; sleep 0.05; ({edit}); find . -printf '%p %i %C@ %s\n' >../new)
        sort old new | uniq -u | cut -d' ' -f1 | sort -u | while read -r path; do mkdir -p "upper/$path"; done"#
    );
    sh(folder, &script);
    let [merged, upper, lower] = ["merged", "upper", "lower"].map(|name| folder.join(name));
    let is_replacement = |folder: &Path| folder.ends_with("swapped");
    Changes {
        overlay: Some(OverlaySearch { merged, upper, lower, is_replacement }),
        ..at_home("/home/me".as_ref())
    }
}

fn at_home(home: &Path) -> Changes {
    let nothing = PathBuf::from("/no/such/layer");
    let (merged, upper, lower) = (nothing.clone(), home.join("empty"), nothing);
    Changes {
        account: Account(ExecEnvironment::default()).into(),
        home: home.into(),
        overlay: Some(OverlaySearch { merged, upper, lower, is_replacement: |_| false }),
        disk: DiskSearch::default(),
        since: now().into(),
        others: Mutex::default(),
        imports: Mutex::default(),
        decided: Mutex::default(),
    }
}

fn search(named: &[&str], only: Option<&[&str]>) -> ChangeFilter {
    let scope =
        ExecScope { home: "/home/me".into(), named: named.iter().map(Into::into).collect() };
    ChangeFilter { scope: Some(scope), only: only.map(|it| it.iter().map(Into::into).collect()) }
}

fn lines(list: &List) -> Vec<String> {
    let line = |Listed { change, .. }: &Listed| {
        let what = match &change.entry {
            PathState::File { content: ContentChange::Written, size, .. } => {
                format!("{size} bytes")
            }
            PathState::File { content: ContentChange::Same, mode, .. } => {
                format!("mode {:o}", mode.now)
            }
            PathState::File { content: ContentChange::MovedFrom(old), .. } => {
                format!("from {}", old.display())
            }
            PathState::File { content: ContentChange::MayBeDamaged, .. } => "damaged".into(),
            PathState::Folder(mode) => format!("folder {:o}", mode.now),
            PathState::Link(target) => format!("link to {}", target.display()),
            PathState::Deleted => "deleted".into(),
        };
        format!("{}: {what}", change.path.display())
    };
    let mut lines: Vec<_> = list.entries.iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn every_kind_of_change_to_a_project_is_listed_at_its_own_path() {
    let folder = tempfile::tempdir().unwrap();
    let changes = after(
        folder.path(),
        "mkdir -p p/a p/b p/old/__pycache__; cd p; for name in a/util b/util run same gone moved target old/__pycache__/x
        do echo $name >$name; done; ln -s target link",
        "cd p; echo A >a/util; echo BB >b/util; touch -r ../../lower/p/target b/util; chmod +x run; cp same t; mv t same
        rm -r gone old; mv moved a/here; echo through >link; : >empty; mkdir .github; echo x >.gitignore; ln -s a new",
    );
    let list = changes.all(&search(&[], None)).unwrap();
    let expected = [
        "/p/.github: folder 755",
        "/p/.gitignore: 2 bytes",
        "/p/a/here: from /p/moved",
        "/p/a/util: 2 bytes",
        "/p/b/util: 3 bytes",
        "/p/empty: 0 bytes",
        "/p/gone: deleted",
        "/p/new: link to a",
        "/p/old/__pycache__/x: deleted",
        "/p/old/__pycache__: deleted",
        "/p/old: deleted",
        "/p/run: mode 755",
        "/p/target: 8 bytes",
    ];
    assert_eq!((lines(&list), list.unlisted), (expected.map(String::from).into(), 0));

    list.entries.iter().for_each(|it| changes.note_decided(it));
    sh(folder.path(), "echo again >merged/p/a/util");
    assert_eq!(lines(&changes.all(&search(&[], None)).unwrap()), ["/p/a/util: 6 bytes"]);
}

#[test]
fn state_and_caches_are_listed_only_where_the_user_has_named_them() {
    let folder = tempfile::tempdir().unwrap();
    let changes = after(
        folder.path(),
        "mkdir -p home/me/.mozilla home/me/p tmp srv",
        "mkdir home/me/p/target; touch home/me/.mozilla/x home/me/.bash_history home/me/.bashrc tmp/a tmp/b srv/x
        touch home/me/p/target/CACHEDIR.TAG",
    );
    let listed = |named, only| lines(&changes.all(&search(named, only)).unwrap());
    assert_eq!(
        listed(&["/tmp/b"], None),
        ["/home/me/.bashrc: 0 bytes", "/srv/x: 0 bytes", "/tmp/b: 0 bytes"]
    );
    assert_eq!(
        listed(&["/home/me/p"], Some(&["/home/me/p", ""])),
        ["/home/me/p/target/CACHEDIR.TAG: 0 bytes", "/home/me/p/target: folder 755"]
    );
}

#[test]
fn a_folder_that_gives_way_to_a_link_or_another_folder_loses_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let changes = after(
        folder.path(),
        "mkdir d e swapped; echo 1 >d/x; echo 2 >e/x; echo 3 >swapped/x; ln -s e l",
        "rm -r d l; ln -s e d; mkdir l; echo 2 >l/x; rm swapped/x",
    );
    sh(folder.path(), "rmdir upper/swapped/x");
    assert_eq!(
        lines(&changes.all(&search(&[], None)).unwrap()),
        [
            "/d/x: deleted",
            "/d: link to e",
            "/l/x: 2 bytes",
            "/l: folder 755",
            "/swapped/x: deleted"
        ]
    );
}

#[test]
fn an_import_is_compared_with_what_arrived_and_its_removal_deletes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    sh(
        folder.path(),
        "mkdir -p empty Imported/p/sub; cd Imported; for name in a b c p/kept p/sub/gone p/moved; do echo $name >$name; done",
    );
    let changes = at_home(folder.path());
    for name in ["a", "b", "c", "p"] {
        changes.note_import(Import::record(folder.path().join(IMPORTS).join(name)).unwrap());
    }
    sh(
        folder.path(),
        "sleep 0.05; cd Imported; cp -p a ../t; echo A >a; touch -r ../t a b; rm -r c p/sub; mv p/moved p/here; echo >copy",
    );
    assert_eq!(
        lines(&changes.all(&ChangeFilter::default()).unwrap()),
        [
            "Imported/a: 2 bytes",
            "Imported/copy: 1 bytes",
            "Imported/p/here: from Imported/p/moved",
            "Imported/p/sub/gone: deleted",
            "Imported/p/sub: deleted"
        ]
    );
}

#[test]
fn a_folder_in_the_host_folder_is_listed_whole() {
    let folder = tempfile::tempdir().unwrap();
    sh(
        folder.path(),
        "mkdir -p Host/d/empty Host/d/.git; echo >Host/d/.git/HEAD; echo >Host/other",
    );
    let list = at_home(folder.path()).exports(&[folder.path().join("Host/d")].into()).unwrap();
    assert_eq!(lines(&list), ["Host/d/.git/HEAD: 1 bytes", "Host/d/empty: folder 755"]);
}

#[test]
fn saving_now_leaves_deletions_and_renames_and_a_file_that_is_changed_back_is_listed_again() {
    let folder = tempfile::tempdir().unwrap();
    let edit = "cd home/me; echo new >a; rm b; mv c d";
    let before = "mkdir -p home/me; cd home/me; echo old >a; echo b >b; echo c >c";
    let changes = after(folder.path(), before, edit);
    let now = changes.written(&search(&[], None)).unwrap();
    assert_eq!(lines(&now), ["/home/me/a: 4 bytes"]);
    changes.note_decided(&now.entries[0]);
    assert_eq!(changes.written(&search(&[], None)).unwrap().entries.len(), 0);
    sh(folder.path(), "sleep 0.05; echo old >merged/home/me/a");
    assert_eq!(
        lines(&changes.all(&search(&[], None)).unwrap()),
        ["/home/me/a: 4 bytes", "/home/me/b: deleted", "/home/me/d: from /home/me/c"]
    );
}

#[test]
fn a_write_through_a_hard_link_that_is_gone_is_counted() {
    let folder = tempfile::tempdir().unwrap();
    let overlay = after(folder.path(), ":", ":").overlay.unwrap();
    let index = "mkdir -p work/index; cd work/index; touch written linked; ln linked ../name; touch -d 2001-01-01 copied";
    sh(folder.path(), index);
    assert_eq!(overlay.count_nameless().unwrap(), 1);
}
