//! The experiment of the Lacuna paper's §6.1: plant markers, disturb the host, end the session, search.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::keys::Key;
use crate::residue::{Copies, marker, marker_in_guest, search};
use crate::{Lab, Process, keys, native_sh};

pub const LACUNA: &str = "lacuna run --net none /images/marked.qcow2 --memory 192 --cpus 1 \
    --kernel $STARTER/kernel --initrd $STARTER/initrd --cmdline 'console=ttyS0 quiet'";
pub const WARDEN: &str = "$(cat /tmp/warden)";
pub const MONITOR: &str = "$(cat /tmp/monitor)";

/// `fill MARKER COUNT` prints that many lines of 4 KiB.
pub const FILL: &str = "fill() { l=$1; for i in 1 2 3 4 5 6 7 8; do l=$l$l; done; yes ${l%?} | dd bs=4k count=$2 iflag=fullblock 2>/dev/null; }";

/// The kernel would go on for a minute over pages that it cannot free, so this stops it once five
/// seconds have freed less than a MiB.
const RECLAIM_ALL: &str = r#"sync; sh -c 'echo 1G >/sys/fs/cgroup/memory.reclaim' 2>/dev/null &
    free() { awk '/^MemFree/ { print $2 }' /proc/meminfo; }
    while before=$(free); timeout 5 tail -s 0.2 --pid $! -f /dev/null || :; [ $(free) -gt $((before + 1024)) ]; do :; done
    kill $! 2>/dev/null || :; wait"#;

/// Each trial has markers of its own, and a marked block at this many MiB into the image.
static NEXT_TRIAL: AtomicU64 = AtomicU64::new(0);
const MAX_TRIALS: u64 = 48;

pub fn as_user() -> String {
    format!("as-tester \"{LACUNA}\"")
}

pub fn make_image(folder: &Path) {
    let raw = File::create(folder.join("raw")).unwrap();
    raw.set_len(64 << 20).unwrap();
    for trial in 0..MAX_TRIALS {
        raw.write_all_at(&marker(&format!("image{trial}")).repeat(256), trial << 20).unwrap();
    }
    native_sh(folder, "qemu-img convert -f raw -O qcow2 raw marked.qcow2; rm raw");
}

/// What is left of each kind of marker.
#[derive(Debug, PartialEq, Eq)]
pub struct Residue {
    pub of_ram: Copies,
    pub of_writes: Copies,
    pub of_reads: Copies,
}

impl Residue {
    pub const NONE: Self =
        Self { of_ram: Copies::NONE, of_writes: Copies::NONE, of_reads: Copies::NONE };

    pub fn outside_ram(&self) -> usize {
        let kinds = [self.of_ram, self.of_writes, self.of_reads];
        kinds.iter().map(|copies| copies.disk + copies.swap + copies.log).sum()
    }
}

/// A session whose guest holds markers, on a host that has done its worst.
pub struct Trial<'a> {
    lab: &'a Lab,
    number: u64,
    older_keys: BTreeSet<Key>,
    pub guest: Process<'a>,
}

impl<'a> Trial<'a> {
    /// Without `huge_pages`, the host gives guests only small pages, which compaction moves.
    pub fn start(lab: &'a Lab, command: &str, huge_pages: bool) -> Self {
        let boot = || {
            let mut guest = lab.spawn(command);
            guest.enter_guest();
            guest
        };
        Self::start_with(lab, boot, huge_pages)
    }

    /// `enter` starts the session, and returns its shell.
    pub fn start_with(lab: &'a Lab, enter: impl FnOnce() -> Process<'a>, huge_pages: bool) -> Self {
        let number = NEXT_TRIAL.fetch_add(1, Ordering::Relaxed);
        assert!(number < MAX_TRIALS);
        let policy = if huge_pages { "never" } else { "deny" };
        lab.sh(&format!(
            "dmesg -C; echo {policy} >/sys/kernel/mm/transparent_hugepage/shmem_enabled
            echo never >/sys/kernel/mm/transparent_hugepage/enabled"
        ));
        let mut fragments = lab.spawn("exec lacuna-lab-probe fragment");
        fragments.expect("fragmented");

        let migrations = || lab.sh("grep pgmigrate_success /proc/vmstat");
        // The module compacts the host itself, as it looks for huge pages.
        let before_module = (lab.try_sh("[ -e /dev/lacuna ]").status == 0).then(migrations);
        let older_keys = keys::all(lab);
        let mut guest = enter();
        let [ram, writes, reads] =
            ["ram", "writes", "image"].map(|kind| marker_in_guest(&format!("{kind}{number}")));
        // Each block of the disk starts with a marker. Subshells keep these markers
        // out of the waiting shell's registers, which `registers.rs` covers.
        guest.ask(FILL);
        guest.ask(&format!("(fill {ram} 2048 >/tmp/marked) && md5sum /tmp/marked >/tmp/sum"));
        let write = "dd of=/dev/vda bs=1M seek=56 iflag=fullblock conv=fsync 2>/dev/null";
        guest.ask(&format!("(fill {writes} 512 | {write})"));
        let read = format!("dd if=/dev/vda bs=4k skip={} count=1 2>/dev/null", number * 256);
        guest.ask(&format!("({read} | grep -q {reads})"));

        // Compaction takes pages from the bottom of a zone, so it runs both before and after the
        // neighbours of the guest's pages become free.
        let moved =
            || lab.sh("echo 1 >/proc/sys/vm/compact_memory; grep pgmigrate_success /proc/vmstat");
        let before = before_module.unwrap_or_else(migrations);
        moved();
        fragments.send("\n");
        fragments.finish();
        assert_ne!(moved(), before, "compaction moved nothing");
        lab.sh(RECLAIM_ALL);
        guest.ask("md5sum -cs /tmp/sum");
        // Where the session swaps, this brings the disk's key back.
        guest.ask("dd if=/dev/vda of=/dev/null bs=1M skip=56 count=1 iflag=direct 2>/dev/null");
        Self { lab, number, older_keys, guest }
    }

    /// Finds the session's keys as an attacker would, which also shows that the search works: the one
    /// that opens the scratch file, and with the swap module, that of its pages.
    pub fn find_keys(&self) -> Vec<Key> {
        let has_swap_key =
            self.lab.sh("monitor=$(pgrep -nx lacuna-monitor); echo $monitor >/tmp/monitor
            awk '/^PPid/ { print $2 }' /proc/$monitor/status >/tmp/warden
            cat $(find /proc/$monitor/fd -lname '/var/tmp/#*') >$STATE/scratch
            grep -c ^lacuna_swap /proc/modules || :")
                == "1";
        let scratch = fs::read(self.lab.state().join("scratch")).unwrap();
        let found: Vec<_> = keys::all(self.lab).difference(&self.older_keys).copied().collect();
        let openers =
            found.iter().filter(|key| keys::decrypts(key, &scratch, &self.marker("writes")));
        assert_eq!(
            (openers.count(), found.len()),
            (1, 1 + usize::from(has_swap_key)),
            "keys found"
        );
        found
    }

    fn marker(&self, kind: &str) -> Vec<u8> {
        marker(&format!("{kind}{}", self.number))
    }

    pub fn residue(&self) -> Residue {
        let markers = ["ram", "writes", "image"].map(|kind| self.marker(kind));
        let [of_ram, of_writes, of_reads] = search(self.lab, markers.each_ref().map(Vec::as_slice));
        Residue { of_ram, of_writes, of_reads }
    }

    /// Returns the exit status, and what is left once the command has exited.
    pub fn end(mut self, ending: Ending) -> (u8, Residue) {
        let live = self.residue();
        assert!(
            live.of_ram.ram > 100_000 && live.of_writes != Copies::NONE,
            "the markers were not planted: {live:?}"
        );
        match ending {
            Ending::TurnOff(script) => {
                self.lab.turn_off(script);
                return (0, self.residue());
            }
            Ending::Type(input) => self.guest.send(input),
            Ending::Run(script) => drop(self.lab.sh(script)),
        }
        let status = self.guest.wait();
        (status, self.residue())
    }

    /// As [`Trial::end`], for Lacuna. Neither half of any key may remain.
    pub fn end_and_lose_key(self, ending: Ending) -> (u8, Residue) {
        let (keys, lab) = (self.find_keys(), self.lab);
        let outcome = self.end(ending);
        keys::assert_gone(lab, keys);
        outcome
    }
}

#[derive(Clone, Copy)]
pub enum Ending<'a> {
    /// On the guest's console.
    Type(&'a str),
    /// On the host.
    Run(&'a str),
    /// On the host, which it turns off.
    TurnOff(&'a str),
}

pub const POWER_OFF: Ending = Ending::Type("poweroff\n");

/// Freezes both processes first, so that neither sees the other die. The kernel takes a moment to free
/// their memory, and nobody is left to wait for that.
pub fn kill_both() -> String {
    format!(
        "mkdir -p /sys/fs/cgroup/doomed; cd /sys/fs/cgroup/doomed
        for process in {WARDEN} {MONITOR}; do echo $process >cgroup.procs; done
        echo 1 >cgroup.freeze; until grep -q 'frozen 1' cgroup.events; do sleep 0.1; done
        echo 1 >cgroup.kill; while [ -e /proc/{MONITOR} ] || [ -e /proc/{WARDEN} ]; do sleep 0.1; done
        {UNTIL_ERASED}"
    )
}

/// Kills all that runs in a cgroup at once.
pub fn kill_cgroup(name: &str) -> String {
    format!(
        "cd /sys/fs/cgroup/{name}; echo 1 >cgroup.kill
        until grep -q 'populated 0' cgroup.events; do sleep 0.1; done; {UNTIL_ERASED}"
    )
}

/// The core module is in use, by more than the other modules, until its last session is erased.
pub const UNTIL_ERASED: &str = "core=/sys/module/lacuna_core
    while [ -d $core ] && [ $(cat $core/refcnt) != $(ls $core/holders | wc -l) ]; do sleep 0.1; done";

/// A channel's level, and its reason.
pub fn finding(lab: &Lab, prefix: &str, channel: &str) -> (String, String) {
    let report: serde_json::Value =
        serde_json::from_str(&lab.sh(&format!("{prefix} lacuna doctor --json"))).unwrap();
    let rows = report["channels"].as_array().unwrap();
    let row = rows.iter().find(|row| row["channel"] == channel).unwrap();
    (row["level"].as_str().unwrap().into(), row["reason"].as_str().unwrap().into())
}
