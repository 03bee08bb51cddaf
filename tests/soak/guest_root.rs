//! Runs the desktop guest's programs without an emulator, in which each would take minutes to start.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::path::PathBuf;
use std::process::Command;

use lacuna_images::recipe::{DESKTOP, DESKTOP_IMAGE};
use lacuna_lab::x11::X11;
use lacuna_lab::{native_sh, native_spawn, workspace};

/// The guest's files in `root`, and its user's in `home`.
pub struct GuestRoot {
    pub desk: X11,
    pub folder: tempfile::TempDir,
}

impl GuestRoot {
    pub fn unpack() -> Self {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let image = DESKTOP.get().unwrap().join(DESKTOP_IMAGE);
        native_sh(
            folder.path(),
            &format!(
                "qemu-img convert '{}' disk; mkdir root; debugfs -R 'rdump / root' disk?offset=$((10 << 20)) 2>/dev/null
                rm disk; cp -r root/home/user home",
                image.display()
            ),
        );
        Self { desk: X11::without_manager(folder.path(), [1000, 700], &[]), folder }
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    pub fn command(&self, script: &str) -> Command {
        let mut command = self.desk.sh("exec sh \"$0\" root home sh -ec \"$1\"");
        command.arg(workspace().join("tests/soak/in-guest-root.sh")).arg(script);
        command
    }

    pub fn sh(&self, script: &str) -> String {
        let finished = native_spawn(&mut self.command(script)).finish();
        assert_eq!(finished.status, 0, "{script}: {finished:?}");
        finished.output
    }
}
