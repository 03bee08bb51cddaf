use std::path::Path;

use lacuna_lab::{Plan, SharedLab, native_sh, release_folder};

fn make_root(folder: &Path) {
    let script = format!(
        r#""$TESTS/../scripts/make-deb" '{}' packages
        lintian --fail-on error,warning packages/*.deb >&2
        "$TESTS/images/packaged" packages root"#,
        release_folder().display()
    );
    native_sh(folder, &script);
}

#[test]
fn the_packages_are_clean_let_an_ordinary_user_run_a_session_and_purge_whole() {
    SharedLab::new(Plan { make_images: make_root, ..Plan::named("package") }).with(|lab| {
        lab.sh("cd /images/root; chown -R tester home/newcomer; for it in dev proc sys; do mount --rbind /$it $it; done");
        let newcomer = "exec chroot --userspec 4242:4242 --groups 4241 /images/root env -i HOME=/home/newcomer /usr/bin/lacuna";
        let report = lab.sh(&format!("{newcomer} doctor --verbose"));
        assert!(["kvm", "bios", "uefi"].iter().all(|it| report.contains(&format!("{it:10}ok"))), "{report}");
        let mut guest = lab.spawn(&format!("{newcomer} run --net none --disk-size 1G"));
        guest.enter_guest();
        assert_eq!(guest.ask("echo written >/dev/vda; sync; head -n 1 /dev/vda"), "written");
        guest.power_off();
    });
}

/// Their own tools build them, on a host that has none of their dependencies by those names.
#[test]
fn the_packages_for_fedora_and_arch_hold_what_debians_does_and_their_program_runs() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let script = format!(
        r#"here=$PWD; export CARGO_TARGET_DIR='{target}'; cd "$TESTS/.."
        scripts/install-files "$CARGO_TARGET_DIR/release" "$here/expected"
        mv "$here"/expected/usr/share/zsh/* "$here/expected/usr/share/zsh/site-functions"
        rpmbuild -bb --quiet --nodeps --build-in-place --define "_topdir $here/rpm" crates/lacuna/rpm/lacuna.spec >&2
        # makepkg refuses root.
        (cd crates/lacuna/arch; BUILDDIR=$here/arch PKGDEST=$here FAKEROOTDONTTRYCHOWN=1 \
            unshare --map-user 1000 --map-group 1000 makepkg --nodeps >&2)
        cd "$here"
        files() {{ (cd "$1"; find usr ! -type d ! -path '*/.build-id/*' ! -name LICENSE | sed 's/\.gz$//' | sort); }}
        files expected >list
        for package in rpm/RPMS/x86_64/lacuna-{version}-1.*rpm lacuna-{version}-1-x86_64.pkg.*; do
            mkdir root; bsdtar -xf "$package" -C root
            files root | diff list - >&2
            root/usr/bin/lacuna --version; rm -r root
        done"#,
        target = release_folder().with_file_name("").display(),
        version = lacuna_protocol::VERSION,
    );
    let versions = native_sh(folder.path(), &script);
    assert_eq!(
        Vec::from_iter(versions.lines()),
        [&format!("lacuna {}", lacuna_protocol::VERSION); 2]
    );
}
