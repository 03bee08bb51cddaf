//! Whole sessions, in one lab.

mod disks;
mod drives;
mod emulate;
mod firmware;
mod images;
mod lifecycle;
mod machine;
mod trace;

use lacuna_lab::{Lab, Plan, Process, SharedLab};

static LAB: SharedLab = SharedLab::new(Plan {
    memory_mib: 3072,
    modules: "xfs btrfs loop",
    make_images: images::make,
    ..Plan::named("sessions")
});

/// Options that start the starter guest's kernel beside an image.
const WITH_STARTER: &str = "--memory 256 --kernel $STARTER/kernel --initrd $STARTER/initrd --cmdline 'console=ttyS0 quiet cryptomgr.notests'";

/// Runs a command that starts a Linux guest, and waits for its shell.
fn boot<'a>(lab: &'a Lab, command: &str) -> Process<'a> {
    let mut session = lab.spawn(command);
    session.enter_guest();
    session
}
