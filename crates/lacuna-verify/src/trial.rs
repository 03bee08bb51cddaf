//! The experiment of the Lacuna paper's §6.1: plant markers, disturb the host, end the session, search.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};

use crate::scanner::keys::{AesKey, decrypts};
use crate::scanner::{Copies, marker, marker_in_guest};
use crate::scripts::FILL;
use crate::{DrivenProcess, SearchableHost};

/// The kernel would go on for a minute over pages that it cannot free, so this stops it once five
/// seconds have freed less than a MiB.
const RECLAIM_ALL: &str = r#"sync; sh -c 'echo 1G >/sys/fs/cgroup/memory.reclaim' 2>/dev/null &
    free() { awk '/^MemFree/ { print $2 }' /proc/meminfo; }
    while before=$(free); timeout 5 tail -s 0.2 --pid $! -f /dev/null || :; [ $(free) -gt $((before + 1024)) ]; do :; done
    kill $! 2>/dev/null || :; wait"#;

const MAX_TRIALS: u64 = 48;

/// Each trial on a host has markers of its own, and a marked block at this many MiB into the image. They go
/// downwards, since a control reads ahead into the page cache.
const fn marked_mib(trial: u64) -> u64 {
    MAX_TRIALS - trial
}

/// The starter guest, with an image that [`write_image`] has made.
pub fn lacuna_on(image: &str) -> String {
    format!(
        "lacuna run --net none {image} --memory 192 --cpus 1 \
        --kernel $STARTER/kernel --initrd $STARTER/initrd --cmdline '{CMDLINE}'"
    )
}

/// The control. Its writes go to a deleted file on the disk that is searched.
pub fn qemu_on(image: &str) -> String {
    format!(
        "TMPDIR=/var/tmp qemu-system-x86_64 -enable-kvm -cpu host -m 192 -nodefaults -display none \
        -serial stdio -snapshot -drive file={image},if=virtio \
        -kernel $STARTER/kernel -initrd $STARTER/initrd -append '{CMDLINE}'"
    )
}

const CMDLINE: &str = "console=ttyS0 quiet cryptomgr.notests";

/// It is raw.
pub fn write_image(path: &Path) -> Result<()> {
    let raw = File::create(path)?;
    raw.set_len(64 << 20)?;
    for trial in 0..MAX_TRIALS {
        raw.write_all_at(&marker(&format!("image{trial}")).repeat(256), marked_mib(trial) << 20)?;
    }
    Ok(())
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
        [self.of_ram, self.of_writes, self.of_reads].map(Copies::outside_ram).iter().sum()
    }
}

#[derive(Clone, Copy)]
pub enum TrialEnding<'a> {
    /// On the guest's console.
    Type(&'a str),
    /// On the host.
    Run(&'a str),
    /// On the host, which it turns off.
    TurnOff(&'a str),
}

pub const POWER_OFF: TrialEnding = TrialEnding::Type("poweroff\n");

impl TrialEnding<'_> {
    /// Returns the session's exit status.
    pub fn apply(self, host: &SearchableHost, mut guest: DrivenProcess) -> Result<u8> {
        match self {
            Self::TurnOff(script) => return host.turn_off(script).map(|()| 0),
            Self::Type(input) => guest.send(input)?,
            Self::Run(script) => drop(host.sh(script)?),
        }
        guest.wait()
    }
}

/// A session whose guest holds markers, on a host that has done its worst.
pub struct Trial<'a> {
    host: &'a SearchableHost,
    number: u64,
    older_keys: BTreeSet<AesKey>,
    guest: DrivenProcess<'a>,
}

impl<'a> Trial<'a> {
    /// `enter` starts the session, and returns its shell. Without `huge_pages`, the host gives guests
    /// only small pages, which compaction moves.
    pub fn start(
        host: &'a SearchableHost,
        enter: impl FnOnce() -> Result<DrivenProcess<'a>>,
        huge_pages: bool,
    ) -> Result<Self> {
        let number = host.next_trial.fetch_add(1, Ordering::Relaxed);
        ensure!(number < MAX_TRIALS, "the image has no more marked blocks");
        let policy = if huge_pages { "never" } else { "deny" };
        let has_modules = host.sh(&format!(
            "dmesg -C; echo {policy} >/sys/kernel/mm/transparent_hugepage/shmem_enabled
            echo never >/sys/kernel/mm/transparent_hugepage/enabled; [ ! -e /dev/lacuna ] || echo yes"
        ))? == "yes";
        let mut fragments = host.spawn("exec lacuna fragment-memory")?;
        fragments.until("fragmented")?;

        let migrations = || host.sh("grep pgmigrate_success /proc/vmstat");
        // The module compacts the host itself, as it looks for huge pages.
        let before_module = has_modules.then(migrations).transpose()?;
        let mut trial = Self { host, number, older_keys: host.keys()?, guest: enter()? };
        trial.plant()?;

        // Compaction takes pages from the bottom of a zone, so it runs both before and after the
        // neighbours of the guest's pages become free.
        let compact =
            || host.sh("echo 1 >/proc/sys/vm/compact_memory; grep pgmigrate_success /proc/vmstat");
        let before = before_module.map_or_else(migrations, Ok)?;
        compact()?;
        fragments.send("\n")?;
        fragments.wait()?;
        ensure!(compact()? != before, "compaction moved nothing");
        host.sh(RECLAIM_ALL)?;
        trial.guest.ask("md5sum -cs /tmp/sum")?;
        // Where the session swaps, this brings the disk's key back. A page cache gets the marked block again, and
        // the guest keeps both kinds of marker, since it soon reuses a freed buffer.
        for mib in [56, marked_mib(number)] {
            let read = "dd if=/dev/vda bs=1M count=1 iflag=direct 2>/dev/null";
            trial.guest.ask(&format!("{read} skip={mib} of=/tmp/read{mib}"))?;
        }
        Ok(trial)
    }

    /// Each block of the disk starts with a marker. Subshells keep these markers out of the waiting
    /// shell's registers, which have tests of their own.
    fn plant(&mut self) -> Result<()> {
        let [ram, writes, reads] = self.seeds().map(|seed| marker_in_guest(&seed));
        let write = "dd of=/dev/vda bs=1M seek=56 iflag=fullblock conv=fsync 2>/dev/null";
        let read = format!(
            "dd if=/dev/vda bs=4k skip={} count=1 2>/dev/null",
            marked_mib(self.number) * 256
        );
        let steps = [
            FILL.into(),
            format!("(fill {ram} 2048 >/tmp/marked) && md5sum /tmp/marked >/tmp/sum"),
            format!("(fill {writes} 512 | {write})"),
            format!("({read} | grep -q {reads})"),
        ];
        steps.iter().try_for_each(|step| self.guest.ask(step).map(drop))
    }

    fn seeds(&self) -> [String; 3] {
        ["ram", "writes", "image"].map(|kind| format!("{kind}{}", self.number))
    }

    /// Finds the session's keys as an attacker would. They are complete if one opens the scratch file, and
    /// the only other is that of the swap module. That also shows that the search works.
    pub fn find_keys(&self) -> Result<SessionKeys> {
        let has_swap_key =
            self.host.sh("monitor=$(pgrep -nx lacuna-monitor); echo $monitor >/tmp/monitor
            awk '/^PPid/ { print $2 }' /proc/$monitor/status >/tmp/warden
            cat $(find /proc/$monitor/fd -lname '/var/tmp/#*') </dev/null >$STATE/scratch
            grep -c ^lacuna_swap /proc/modules || :")?
                == "1";
        let (scratch, [_, writes, _]) =
            (fs::read(self.host.state().join("scratch"))?, self.seeds());
        let found = &self.host.keys()? - &self.older_keys;
        let openers = found.iter().filter(|key| decrypts(key, &scratch, &marker(&writes))).count();
        Ok(SessionKeys {
            are_complete: (openers, found.len()) == (1, 1 + usize::from(has_swap_key)),
            found,
        })
    }

    /// Returns the exit status, and what is left once the command has exited.
    pub fn end(self, ending: TrialEnding) -> Result<(u8, Residue)> {
        let markers = self.seeds().map(|seed| marker(&seed));
        let residue = || {
            let found = self.host.search(markers.each_ref().map(Vec::as_slice));
            found.map(|[of_ram, of_writes, of_reads]| Residue { of_ram, of_writes, of_reads })
        };
        let live = residue()?;
        ensure!(
            live.of_ram.ram > 100_000 && live.of_writes != Copies::NONE,
            "the markers were not planted: {live:?}"
        );
        Ok((ending.apply(self.host, self.guest)?, residue()?))
    }
}

pub struct SessionKeys {
    pub found: BTreeSet<AesKey>,
    pub are_complete: bool,
}
