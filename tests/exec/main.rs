//! `lacuna exec`, files in and out, and tokens, for an ordinary user in one lab.

mod agent;
mod changes;
mod habits;
mod program;
mod residue;
mod terminal;
mod token;

use std::path::Path;

use lacuna_images::recipe::DEBIAN;
use lacuna_lab::{Lab, Plan, Process, SharedLab, native_sh};

static LAB: SharedLab =
    SharedLab::new(Plan { with_lacuna_modules: true, make_images, ..Plan::named("exec") });

/// The user's home is on the lab's own disk.
const HOME: &str = "/var/tmp/home";
const EXEC: &str = "lacuna exec --memory 256 --cpus 1 --net none";

/// [`EXEC`] with these options in the place of its `--net`.
fn exec_with(options: &str) -> String {
    EXEC.replace("--net none", options)
}

/// `modules/` is a small `/lib/modules`, as kmod's depmod describes it, with its files compressed.
#[expect(clippy::unwrap_used, reason = "a test helper")]
fn make_images(folder: &Path) {
    residue::make_files(folder);
    token::make_files(folder);
    std::os::unix::fs::symlink(DEBIAN.get().unwrap(), folder.join("debian")).unwrap();
    native_sh(
        folder,
        r#"export DEBIAN=$PWD/debian; . "$TESTS/../guest-image/common.sh"; to=$PWD/lib/modules/$(cat debian/release)
        make_root plain virtiofs virtio_blk ext4 crc32c_generic overlay vmw_vsock_virtio_transport virtio_net virtio-gpu virtio_input evdev
        mkdir -p $to; cp debian/modules/modules.builtin* debian/modules/modules.order $to
        for module in plain/lib/modules/*/*.ko; do (cd debian/modules; cp --parents $(find . -name ${module##*/}.xz) $to); done
        depmod -b . $(cat debian/release); rm -r plain debian; truncate -s 1M blank.img"#,
    );
}

/// A script that runs `script` as the user, with `$HOME` as its folder. The text has no apostrophe.
fn as_user(script: &str) -> String {
    format!("cd {HOME}; HOME={HOME} exec {} sh -ec '{script}'", lacuna_lab::experiment::AS_TESTER)
}

/// The case gets an empty home folder.
fn with_home(case: impl Fn(&Lab)) {
    LAB.with(|lab| {
        lab.sh(&format!("rm -rf {HOME}; install -d -o tester -g tester {HOME}"));
        case(lab);
    });
}

/// `command` starts a shell that has no prompt.
fn enter<'a>(lab: &'a Lab, command: &str) -> Process<'a> {
    let mut shell = lab.spawn(command);
    shell.enter_shell();
    shell
}
