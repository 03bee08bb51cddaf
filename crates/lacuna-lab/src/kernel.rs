//! The lab's kernel modules. A kernel other than Debian's comes as a folder with the emulated host's
//! `kernel` and `initrd`, its `release`, `modules/` and `busybox`, and Lacuna's modules in `lacuna/`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use lacuna_images::recipe::{DEBIAN, MODULES};

use crate::{Plan, native_sh};

const RECIPE_FUNCTIONS: &str = r#". "$TESTS/../guest-image/common.sh""#;

/// A folder of this user's that keeps a long build between runs. Kbuild cannot work in a path with spaces, which a
/// checkout may have.
pub fn lasting_folder(name: &str) -> PathBuf {
    let folder = format!("/var/tmp/lacuna-{name}-{}", rustix::process::getuid().as_raw());
    native_sh("/".as_ref(), &format!("mkdir -p {folder}; [ -O {folder} ] && [ ! -L {folder} ]"));
    folder.into()
}

/// Compiles a copy of `kernel-patches/` against Debian's kernel, into the new folder `result`.
pub fn build_lacuna_modules(source: &Path, result: &Path) {
    fs::create_dir(result).unwrap();
    for (name, target) in [("source", source), ("debian", &DEBIAN.get().unwrap())] {
        symlink(target, result.join(name)).unwrap();
    }
    native_sh(
        result,
        &format!(
            r#"DEBIAN=$PWD/debian; {RECIPE_FUNCTIONS}
            work=$(mktemp -d /tmp/lacuna-modules.XXXXXX); trap 'rm -rf "$work"' EXIT
            build_modules source/. "$work"
            cp "$work"/modules/*.ko ."#
        ),
    );
}

pub(crate) fn copy_modules(state: &Path, other_kernel: Option<&Path>, plan: &Plan) {
    let kernel = other_kernel.map_or_else(|| DEBIAN.get().unwrap(), Path::to_owned);
    symlink(kernel, state.join("kernel")).unwrap();
    let cipher = if plan.with_lacuna_modules { "aesni-intel" } else { "" };
    native_sh(
        state,
        &format!(
            "DEBIAN=$PWD/kernel; {RECIPE_FUNCTIONS}; make_root root {} {cipher}",
            plan.modules
        ),
    );
    if other_kernel.is_some() {
        native_sh(state, "cp -r kernel/lacuna .");
    } else if plan.with_lacuna_modules {
        symlink(MODULES.get().unwrap(), state.join("built")).unwrap();
        native_sh(state, "cp -r built/lacuna .; rm built");
    }
}
