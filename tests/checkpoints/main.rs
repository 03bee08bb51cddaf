//! Checkpoints, forks and the return of memory, for an ordinary user in one lab.

mod density;
mod fork;
mod residue;
mod restore;
mod stored;

use lacuna_lab::experiment::{UNTIL_ERASED, make_image};
use lacuna_lab::{Lab, Plan, SharedLab};

static LAB: SharedLab = SharedLab::new(Plan {
    with_lacuna_modules: true,
    make_images: |folder| {
        make_image(folder);
        stored::make_files(folder);
    },
    ..Plan::named("checkpoints")
});

fn set_modules(lab: &Lab, are_loaded: bool) {
    lab.sh(UNTIL_ERASED);
    lab.sh(if are_loaded {
        "[ -e /dev/lacuna ] || load-modules"
    } else {
        "[ ! -e /dev/lacuna ] || unload-modules"
    });
}

fn with_modules(case: impl Fn(&Lab)) {
    LAB.with(|lab| {
        set_modules(lab, true);
        case(lab);
    });
}

/// On a stock kernel, and then with the modules, which the case is told.
fn on_both_kernels(case: impl Fn(&Lab, bool)) {
    LAB.with(|lab| {
        for has_modules in [false, true] {
            set_modules(lab, has_modules);
            lab.sh("dmesg -C");
            case(lab, has_modules);
            lab.sh("! dmesg | grep -e WARNING -e BUG -e kvm");
        }
    });
}

/// What the host has free, in MiB.
#[expect(clippy::unwrap_used, reason = "a test helper")]
fn free_mib(lab: &Lab) -> i64 {
    lab.sh(lacuna_lab::saved::FREE_KIB).parse::<i64>().unwrap() >> 10
}
