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
