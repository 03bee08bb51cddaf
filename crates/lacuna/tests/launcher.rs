//! The launcher's entries, as GLib reads them.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use lacuna_testkit::{eventually, native_sh};

const AWKWARD: &str = r#"-a b,é%f 100% "q" 'p' $HOME `id` \n;&#"#;

/// A home, and a system whose only program opens PDFs, texts and ISOs.
struct Account(tempfile::TempDir);

impl Account {
    fn new() -> Self {
        let account = Self(tempfile::tempdir().unwrap());
        account.sh(
            "mkdir -p home system/applications; ln -s /usr/share/mime system/
            printf '%s\n' '[Desktop Entry]' Type=Application Name=Viewer 'Exec=true %f' \
                'MimeType=application/pdf;text/plain;application/x-cd-image;' >system/applications/viewer.desktop
            update-desktop-database system/applications",
        );
        account
    }

    fn sh(&self, script: &str) -> String {
        let setting = format!(
            "unset XDG_DATA_HOME XDG_CONFIG_HOME XDG_CURRENT_DESKTOP DBUS_SESSION_BUS_ADDRESS
            export LC_ALL=C.UTF-8 HOME=$PWD/home XDG_DATA_DIRS=$PWD/system XDG_CONFIG_DIRS=$PWD/system
            lacuna='{}' entries=$HOME/.local/share/applications",
            env!("CARGO_BIN_EXE_lacuna")
        );
        native_sh(self.0.path(), &format!("{setting}; {script}"))
    }

    /// For each type that the viewer opens, by its own right or by a parent's.
    fn defaults(&self) -> String {
        self.sh("for it in application/pdf text/plain text/html text/csv message/rfc822 text/x-python application/x-cd-image; do
            gio mime $it | sed -n '1s/.*: //p'; done | uniq")
    }
}

#[test]
fn lacuna_is_offered_and_never_becomes_the_default() {
    let account = Account::new();
    for step in
        ["$lacuna launcher install", "update-desktop-database $entries", "$lacuna launcher install"]
    {
        account.sh(step);
        assert_eq!(account.defaults(), "viewer.desktop\n", "{step}");
        account.sh("gio mime application/pdf | grep -q lacuna-open; gio mime application/x-qemu-disk | grep -q lacuna-run");
    }
    account.sh("rm $entries/mimeapps.list");
    assert!(account.defaults().contains("lacuna"), "the control: entries alone would take over");
}

#[test]
fn every_ordinary_file_is_offered_by_its_type_or_by_a_parent() {
    const PAGED: &str = "doc docx xls xlsx ppt pptx odt ods odp odg rtf csv eml mbox heic avif webp svg tiff bmp epub dcm txt html";
    const OTHER: &str = "zip 7z tar tar.gz tar.bz2 tar.xz rar m4a opus ogg wav aac amr avi 3gp";
    let account = Account::new();
    let missing = account.sh(&format!(
        "$lacuna launcher install 2>/dev/null
        check() {{
            gio mime $(gio info -a standard::content-type $1 | sed -n 's/.*content-type: //p') | grep -q lacuna-$2 || echo $1 $2
        }}
        for it in {PAGED} {OTHER}; do printf '\\1' >a.$it; check a.$it open; done
        for it in {PAGED}; do check a.$it safe-copy; done
        printf '\\320\\317\\021\\340\\241\\261\\032\\341' >a.msg; check a.msg open; check home open; check a.wav safe-copy"
    ));
    assert_eq!(missing, "a.wav safe-copy\n");
}

#[test]
fn a_file_managers_note_of_its_last_use_is_undone_and_a_chosen_default_is_kept() {
    let account = Account::new();
    account.sh("$lacuna launcher install; mkdir home/.config
        printf '[Added Associations]\napplication/pdf=zz-lacuna-open.desktop;\n' >home/.config/mimeapps.list
        gio mime image/png zz-lacuna-open.desktop");
    assert!(account.defaults().contains("lacuna"));
    account.sh("$lacuna --in-window list; gio mime image/png | head -n 1 | grep lacuna; grep image/png home/.config/mimeapps.list");
    assert_eq!(account.defaults(), "viewer.desktop\n");
}

#[test]
fn a_packages_entries_do_not_become_the_default_either() {
    let account = Account::new();
    account.sh("$lacuna write-package-files system; desktop-file-validate system/applications/*.desktop
        sed -i 's/Exec=lacuna/Exec=true/' system/applications/*.desktop; update-desktop-database system/applications
        gio mime application/pdf | grep -q lacuna-open; gio mime application/x-cd-image | grep -q lacuna-run");
    assert_eq!(account.defaults(), "viewer.desktop\n");
}

#[test]
fn remove_leaves_nothing_and_keeps_the_users_own_lines() {
    let account = Account::new();
    assert_eq!(
        account.sh(
            "$lacuna launcher install; $lacuna launcher remove; $lacuna launcher remove; ls -A home"
        ),
        ""
    );

    account.sh("mkdir -p $entries home/.config/lacuna/profiles; touch home/.config/lacuna/profiles/work.toml
        printf '[Added Associations]\ntext/plain=viewer.desktop;\n' | tee $entries/mimeapps.list >home/.config/mimeapps.list
        touch $entries/lacuna-profile-mine.desktop; cp -r home before; $lacuna launcher install; ls $entries/lacuna-profile-*
        sed -i 's/viewer.desktop;/zz-lacuna-open.desktop;&/' home/.config/mimeapps.list
        $lacuna launcher remove; diff -r before home");
    let stale = "$lacuna launcher install; rm home/.config/lacuna/profiles/*; $lacuna launcher install; ls $entries";
    assert_eq!(account.sh(stale).matches("profile").count(), 1);
    account.sh("echo mine >$entries/lacuna.desktop; $lacuna launcher install 2>&1 | grep 'of your own'; grep mine $entries/lacuna.desktop");
}

#[test]
fn a_line_that_the_user_appends_still_works_after_another_install_and_after_remove() {
    let account = Account::new();
    account.sh(
        "$lacuna launcher install; echo 'image/x-mine=viewer.desktop;' >>$entries/mimeapps.list",
    );
    for step in ["install", "remove"] {
        account
            .sh(&format!("$lacuna launcher {step}; gio mime image/x-mine | grep viewer.desktop"));
    }
}

#[test]
fn entries_are_valid_and_pass_awkward_names_whole() {
    let (account, name) = (Account::new(), AWKWARD);
    let root = account.0.path();
    let (program, profile) = (
        root.join(name).join("lacuna"),
        root.join(format!("home/.config/lacuna/profiles/{name}.toml")),
    );
    for file in [&program, &profile] {
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }
    // The installed program then gives way to one that records its arguments.
    let complaints = account.sh(
        r#"cp $lacuna ./-a*/; chmod +x ./-a*/lacuna; ./-a*/lacuna launcher install
        desktop-file-validate $entries/*.desktop
        printf '#!/bin/sh\nprintf "%%s|" "$@" >"$HOME/new"; mv "$HOME/new" "$HOME/given"' | tee ./-a*/lacuna >/dev/null"#,
    );
    assert_eq!(complaints, "");
    let launch = |entry: &str, file: &str| {
        account.sh(&format!("rm -f home/given; gio launch $entries/{entry}.desktop {file}"));
        eventually("it has run", || root.join("home/given").exists());
        fs::read(root.join("home/given")).unwrap()
    };
    assert_eq!(launch("lacuna", ""), b"--in-window|run|--desktop|");
    assert_eq!(
        launch("lacuna-profile-*", ""),
        format!("--in-window|run|{}|", profile.display()).as_bytes()
    );
    for file in [name.as_bytes(), b"two\nlines \xff.pdf"] {
        let path = root.join("files").join(OsStr::from_bytes(file));
        account.sh("rm -rf files; mkdir files");
        fs::write(&path, "").unwrap();
        for command in ["open", "run"] {
            let expected = [
                format!("--in-window|{command}|--|").as_bytes(),
                path.as_os_str().as_bytes(),
                b"|",
            ]
            .concat();
            assert_eq!(launch(&format!("zz-lacuna-{command}"), "files/*"), expected);
        }
    }
}
