//! Where the built-in guests come from, and what is said of their age. Each mirror here is a folder.

use std::fs;

use lacuna_images::recipe::{DEBIAN, STARTER, cache_folder};
use lacuna_testkit::native_sh;
use serde_json::{Value, json};

use crate::Folder;

const FOLDER_MIRRORS: &str = r#"mkdir lacuna; for key in mirror security-mirror; do
    echo "$key = 'file:$PWD/mirror'"; done >lacuna/guests.toml"#;

/// Returns all that it printed, and its status. `hidden` is a pattern for the programs that the host lacks.
fn lacuna_without(folder: &Folder, hidden: &str, arguments: &str) -> String {
    let script = format!(
        r#"rm -rf bin; mkdir bin; ln -s /usr/bin/* bin/; (cd bin; rm -f {hidden})
        PATH=$PWD/bin XDG_CONFIG_HOME=$PWD XDG_CACHE_HOME=$PWD/cache XDG_DATA_HOME=$PWD/data '{}' {arguments} 2>&1 ||
            echo "status $?""#,
        env!("CARGO_BIN_EXE_lacuna")
    );
    native_sh(folder.0.path(), &script)
}

#[test]
fn the_hosts_mirror_is_used_only_where_it_is_debians_and_a_setting_comes_first() {
    let chosen = |origin: &str, suite: &str, setting: &str| {
        let script = format!(
            r#"mkdir lists; : >status
            add() {{
                echo "deb [trusted=yes] http://mirror.example/$1 $2 main" >>sources.list
                printf '%s\n' 'Origin: {origin}' "Label: $3" "Codename: $2" >lists/mirror.example_$1_dists_$2_Release
                : >lists/mirror.example_$1_dists_$2_main_binary-amd64_Packages
            }}
            add safe {suite}-security {origin}-Security; add all {suite} {origin}
            echo "Dir::Etc \"$PWD\"; Dir::State \"$PWD\"; Dir::Cache \"$PWD\";" >config
            export APT_CONFIG=$PWD/config; {setting}
            . "$TESTS/../guest-image/debian/archive.sh"; choose_mirrors; sources $MIRROR $SECURITY_MIRROR key | cut -d ' ' -f 3,4"#
        );
        native_sh(Folder::with(":").0.path(), &script).trim().to_owned()
    };
    let expected = |main: &str, security: &str| {
        format!("{main} bookworm\n{main} bookworm-updates\n{security} bookworm-security")
    };
    let [main, security] = ["", "-security"].map(|it| format!("http://deb.debian.org/debian{it}"));
    assert_eq!(chosen("Ubuntu", "noble", ""), expected(&main, &security));
    assert_eq!(chosen("Ubuntu", "noble", "MIRROR=http://own"), expected("http://own", &security));
    let [all, safe] = ["http://mirror.example/all/", "http://mirror.example/safe/"];
    assert_eq!(chosen("Debian", "trixie", ""), expected(all, safe));
    assert_eq!(
        chosen("Debian", "trixie", "SECURITY_MIRROR=http://own"),
        expected(all, "http://own")
    );
}

#[test]
fn a_mirror_that_has_changed_debians_lists_is_refused_with_and_without_apt() {
    DEBIAN.get().unwrap();
    let lists = cache_folder().unwrap().join("downloads/lists");
    for (change, causes) in [
        ("s/^Label: .*/Label: changed/", ["lack Debian's signature"; 2]),
        ("/^-----BEGIN PGP SIGNATURE/,$d; 1,3d", ["lack Debian's signature"; 2]),
        // The control: the signature holds, and the list of packages is another than the one that it covers.
        ("", ["cannot get the package lists", "is not the file that Debian has signed"]),
    ] {
        let folder = Folder::with(&format!(
            r#"{FOLDER_MIRRORS}
            for suite in bookworm bookworm-updates bookworm-security; do
                mkdir -p mirror/dists/$suite/main/binary-amd64
                sed '{change}' '{}'/*_${{suite}}_InRelease >mirror/dists/$suite/InRelease
                echo 'Package: apt' | xz >mirror/dists/$suite/main/binary-amd64/Packages.xz
            done"#,
            lists.display()
        ));
        for (hidden, cause) in ["nothing", "apt* dpkg*"].into_iter().zip(causes) {
            let said = lacuna_without(&folder, hidden, "image build minimal");
            assert!(said.contains(cause) && said.contains("status 1"), "{change}: {said}");
        }
    }
}

#[test]
fn an_old_guest_shows_its_age_and_stays_when_its_refresh_fails() {
    let name = STARTER.get().unwrap().file_name().unwrap().display().to_string();
    let folder = Folder::with(&format!("{FOLDER_MIRRORS}; mkdir -p cache/lacuna/{name}"));
    let date = folder.0.path().join(format!("cache/lacuna/{name}/date"));
    let lacuna = |arguments| lacuna_without(&folder, "nothing", arguments);
    let make_old = |days: u64| {
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        fs::write(&date, format!("{}\n", now - days * 86400)).unwrap();
    };
    make_old(6);
    assert_eq!(lacuna("image upkeep").trim(), "");
    make_old(9);
    let said = lacuna("image upkeep");
    assert!(said.contains("cannot get the package lists") && said.contains("status 1"), "{said}");
    let table = lacuna("image list");
    assert!(table.contains("minimal   9 days\ndesktop   not built"), "{table}");
    let rows: Value = serde_json::from_str(&lacuna("image list --json")).unwrap();
    assert_eq!([&rows[0]["age_days"], &rows[1]["path"]], [&json!(9), &Value::Null]);
}

#[test]
fn upkeep_tries_the_checkpoint_for_exec_again_only_after_a_failure() {
    let folder = Folder::with("mkdir -p cache/lacuna");
    let upkeep = || lacuna_without(&folder, "qemu*", "image upkeep --emulate");
    assert_eq!(upkeep().trim(), "");
    fs::write(folder.0.path().join("cache/lacuna/exec.failure"), "no memory").unwrap();
    let said = upkeep();
    assert!(said.contains("checkpoint create auto-exec") && said.contains("status 1"), "{said}");
}

#[test]
fn only_the_desktop_guest_takes_packages_and_only_by_their_names() {
    let folder = Folder::with(":");
    folder.refuses("image build minimal --with vim", &["for the desktop guest"]);
    folder
        .refuses("image build desktop --with 'vim;reboot'", &["not the name of a Debian package"]);
    folder.refuses("image build desktop --without vim", &["vim was not added"]);
}
