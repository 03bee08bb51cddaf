//! The lab's kernel modules. A kernel other than Debian's comes as a folder with the emulated host's
//! `kernel` and `initrd`, its `release`, `modules/` and `busybox`, and Lacuna's modules in `lacuna/`.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use lacuna_emulator::recipe::DEBIAN;

use crate::{Plan, native_sh, release_folder, workspace};

const RECIPE_FUNCTIONS: &str = r#". "$TESTS/../guest-image/common.sh""#;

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
        symlink(current_modules(), state.join("built")).unwrap();
        native_sh(state, "mkdir lacuna; cp built/*.ko lacuna/; rm built");
    }
}

/// Labs share one build for as long as the source and the kernel stay the same.
fn current_modules() -> PathBuf {
    let source = workspace().join("kernel-patches");
    let sum = native_sh(&source, "find . -type f | sort | xargs sha256sum | sha256sum");
    let release = fs::read_to_string(DEBIAN.get().unwrap().join("release")).unwrap();
    let labs = release_folder().join("lab");
    let (built, draft) =
        (labs.join(format!("modules-{}-{sum:.16}", release.trim())), labs.join("modules-draft"));
    let turn = File::open(&labs).unwrap();
    turn.lock().unwrap();
    if !built.exists() {
        let _absent = fs::remove_dir_all(&draft);
        build_lacuna_modules(&source, &draft);
        fs::rename(draft, &built).unwrap();
    }
    built
}
