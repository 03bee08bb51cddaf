//! Systems that other people's tools have made, as they come.

use std::fs;
use std::path::Path;

use lacuna_images::recipe::{DEBIAN, STARTER};
use lacuna_lab::{Lab, Plan, SharedLab, native_sh};

const RUN: &str = "exec as-tester lacuna run --net none --cpus 1";

fn in_lab(name: &'static str, make_images: fn(&Path), case: impl Fn(&Lab)) {
    SharedLab::new(Plan { memory_mib: 3072, make_images, ..Plan::named(name) }).with(case);
}

#[test]
fn a_live_iso_boots_from_its_own_menu_past_an_empty_disk() {
    let make = |folder: &Path| _ = native_sh(folder, r#""$TESTS/images/live" live.iso"#);
    in_lab("live", make, |lab| {
        for (firmware, menu) in [("auto", "ISOLINUX"), ("uefi", "Live system")] {
            let mut guest =
                lab.spawn(&format!("{RUN} /images/live.iso --firmware {firmware} --disk-size 20G"));
            guest.expect_on_screen(menu);
            guest.send("\r");
            guest.enter_guest();
            assert_eq!(
                guest.ask("cat /proc/1/comm; blockdev --getsize64 /dev/vda"),
                format!("systemd\n{}", 20_u64 << 30)
            );
            guest.ask("mountpoint -q /run/live/medium && echo written >/dev/vda && sync");
            guest.send("poweroff -f\n");
            assert_eq!(guest.wait(), 0);
        }
    });
}

#[expect(clippy::unwrap_used, reason = "a test helper")]
fn make_cloud_image(folder: &Path) {
    let login = "\u{feff}#cloud-config\npassword: opensesame\nchpasswd: { expire: false }\n";
    fs::write(folder.join("login.yaml"), login.replace('\n', "\r\n")).unwrap();
    native_sh(folder, r#""$TESTS/images/cloud" cloud.qcow2"#);
}

#[test]
fn cloud_init_sets_the_password_and_grows_the_file_system() {
    in_lab("cloud", make_cloud_image, |lab| {
        let mut guest = lab.spawn(&format!(
            "{RUN} /images/cloud.qcow2 --cloud-init /images/login.yaml --disk-size 8G"
        ));
        guest.expect("finished at");
        guest.send("debian\n");
        guest.expect("Password:");
        guest.send("opensesame\n");
        guest.expect(":~$ ");
        guest.send("sudo -i\n");
        guest.enter_guest();
        assert_eq!(
            guest.ask("cat /etc/hostname; df --output=size -BG / | tail -n 1 | xargs"),
            "lacuna\n8G"
        );
        guest.send("poweroff -f\n");
        assert_eq!(guest.wait(), 0);
    });
}

#[expect(clippy::unwrap_used, reason = "a test helper")]
fn make_installed_disk(folder: &Path) {
    let [debian, starter] = [&DEBIAN, &STARTER].map(|it| it.get().unwrap());
    native_sh(
        folder,
        &format!(
            r#"DEBIAN='{}' STARTER='{}' "$TESTS/images/installed" installed.qcow2; truncate -s 1M empty.raw"#,
            debian.display(),
            starter.display()
        ),
    );
}

#[test]
fn a_uefi_install_boots_and_reboots_without_the_fallback_path_and_a_dead_end_gets_advice() {
    in_lab("installed", make_installed_disk, |lab| {
        let mut guest = lab.spawn(&format!("{RUN} /images/installed.qcow2 --memory 512"));
        guest.enter_guest();
        let listing = "mount -t vfat /dev/vda1 /mnt && ls -1 --color=never /mnt /mnt/EFI | xargs";
        assert_eq!(guest.ask(listing), "/mnt: EFI /mnt/EFI: debian");
        guest.send("reboot\n");
        guest.enter_guest();
        guest.power_off();

        let dead_ends = [
            ("/images/empty.raw --firmware uefi", "try the other one with --firmware"),
            ("--kernel '$STARTER/kernel' --cmdline console=tty0", "add console=ttyS0"),
        ];
        for (options, advice) in dead_ends {
            let mut session = lab.spawn(&format!("{RUN} --memory 256 {options} 2>&1"));
            session.expect(advice);
            lab.sh("as-tester lacuna stop");
            assert_eq!(session.wait(), 0);
        }
    });
}
