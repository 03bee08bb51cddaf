//! Guests that start from a checkpoint, and primaries with their children.

use crate::experiment::{Residue, Trial, TrialEnding};
use crate::{Lab, Process};

/// The starter guest, beside the image of [`crate::experiment::make_image`].
pub const MARKED: &str = "--net none /images/marked.qcow2 --memory 192 --cpus 1 \
    --kernel $STARTER/kernel --initrd $STARTER/initrd --cmdline 'console=ttyS0 quiet cryptomgr.notests'";
/// The user's checkpoints, on the disk that is searched.
pub const STORE: &str = "/var/tmp/data/lacuna/checkpoints";

/// Prints the lab's free memory, with its caches dropped, and with what each CPU keeps at hand.
pub const FREE_KIB: &str = "sync; echo 3 >/proc/sys/vm/drop_caches
    awk '/pages free/ { free += $3 } / count:/ { free += $2 } END { print 4 * free }' /proc/zoneinfo";

/// A script that runs `lacuna` as the ordinary user.
pub fn lacuna(arguments: &str) -> String {
    format!(
        "install -d -o tester /var/tmp/data; as-tester \"env XDG_DATA_HOME=/var/tmp/data lacuna {arguments}\""
    )
}

/// Makes the checkpoint, unless the lab has it.
pub fn provide(lab: &Lab, name: &str, options: &str) {
    let create = lacuna(&format!("checkpoint create {name} {options}"));
    lab.sh(&format!("[ -e {STORE}/{name}.checkpoint ] || {{ {create}; }}"));
}

/// For a guest whose prompt was printed before it was saved.
pub fn wake(mut guest: Process) -> Process {
    guest.send("\n");
    guest.enter_guest();
    guest
}

pub fn restore<'a>(lab: &'a Lab, name: &str) -> Process<'a> {
    wake(lab.spawn(&lacuna(&format!("run --net none --from {name}"))))
}

pub fn boot_primary<'a>(lab: &'a Lab, options: &str) -> Process<'a> {
    let mut primary = lab.spawn(&lacuna(&format!("primary {options}")));
    primary.enter_guest();
    primary.ask("until lacuna-agent private list 2>/dev/null; do sleep 0.2; done");
    primary
}

/// Afterwards [`Process::ask`] reaches a child's shell. When that exits, the primary runs `then`.
pub fn enter_child(primary: &mut Process, then: &str) {
    primary.send(&format!("lacuna-agent private run sh -c 'echo \"<\"child; exec sh'; {then}\n"));
    primary.expect("<child");
    primary.enter_shell();
}

/// Returns what is left of a session from a checkpoint.
pub fn left_of_restored(lab: &Lab, ending: TrialEnding) -> Residue {
    provide(lab, "marked", MARKED);
    Trial::start_with(lab, || restore(lab, "marked"), true).end_and_lose_key(ending).1
}

/// Returns what is left of a child. Its primary powers off after it.
pub fn left_of_child(lab: &Lab, ending: TrialEnding) -> Residue {
    let enter = || {
        let mut primary = boot_primary(lab, MARKED);
        enter_child(&mut primary, "poweroff");
        primary
    };
    Trial::start_with(lab, enter, true).end_and_lose_key(ending).1
}
