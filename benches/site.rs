//! Where the sessions of a benchmark that needs no root run: on the host's own KVM, and without that in the lab.

use std::fs::{self, File};
use std::path::Path;

use lacuna_emulator::recipe::STARTER;
use lacuna_lab::{SharedLab, native_sh, release_folder};

/// Some hosts have a `/dev/kvm` with no hardware behind it, which cannot boot these guests.
pub fn has_kvm() -> bool {
    let processors = fs::read_to_string("/proc/cpuinfo").unwrap();
    processors.split_whitespace().any(|flag| matches!(flag, "vmx" | "svm"))
        && !Path::new("/sys/module/kvm_pvm").exists()
        && File::options().read(true).write(true).open("/dev/kvm").is_ok()
}

/// `case` runs scripts, which have `lacuna` and `$STARTER`, in the folder of the images. In the lab, `set_up` runs first.
pub fn with<T>(
    (lab, set_up): (&SharedLab, &str),
    make_images: fn(&Path),
    case: impl Fn(&dyn Fn(&str) -> String) -> T,
) -> T {
    if !has_kvm() {
        return lab.with(|lab| {
            lab.sh(set_up);
            case(&|script| lab.sh(&format!("cd /images; {script}")))
        });
    }
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    make_images(folder.path());
    for (target, name) in [(&*STARTER.get().unwrap(), "starter"), (release_folder(), "release")] {
        std::os::unix::fs::symlink(target, folder.path().join(name)).unwrap();
    }
    case(&|script| {
        let script = format!("PATH=$PWD/release:$PATH STARTER=starter; {script}");
        native_sh(folder.path(), &script).trim_end().into()
    })
}
