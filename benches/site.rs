//! Where the sessions of a benchmark that needs no root run: on the host's own KVM, and without that in the lab.

use std::path::Path;

use lacuna_images::recipe::STARTER;
use lacuna_lab::{Lab, Plan, Process, SharedLab, apart, native_spawn, release_folder};

pub fn has_kvm() -> bool {
    lacuna::open_kvm().is_ok()
}

/// Its scripts have `lacuna` and `$STARTER`, and start in the folder of the images.
pub enum Site<'a> {
    Host(&'a Path),
    Lab(&'a Lab),
}

impl Site<'_> {
    pub fn spawn(&self, script: &str) -> Process<'_> {
        match self {
            Self::Lab(lab) => lab.spawn(&format!("cd /images; {script}")),
            Self::Host(folder) => {
                native_spawn(apart(folder, "sh").args([
                    "-ec",
                    &format!("PATH=$PWD/release:$PATH STARTER=$PWD/starter; {script}"),
                ]))
            }
        }
    }

    pub fn sh(&self, script: &str) -> String {
        self.spawn(script).finish().into_output(script).unwrap()
    }
}

/// On the host, only the plan's images count.
pub fn with<T>(plan: Plan, case: impl Fn(&Site) -> T) -> T {
    if !has_kvm() {
        return SharedLab::new(plan).with(|lab| {
            if plan.with_lacuna_modules {
                lab.sh("load-modules");
            }
            case(&Site::Lab(lab))
        });
    }
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    (plan.make_images)(folder.path());
    for (target, name) in [(&*STARTER.get().unwrap(), "starter"), (release_folder(), "release")] {
        std::os::unix::fs::symlink(target, folder.path().join(name)).unwrap();
    }
    case(&Site::Host(folder.path()))
}
