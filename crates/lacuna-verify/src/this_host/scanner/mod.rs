//! The part of `verify --this-host` that runs as root. It picks the markers, and tells only how often it finds each.

mod area;
mod pressure;
mod ram;
mod swap;

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use lacuna_base::frame;

use self::area::Area;
use self::ram::Ram;
use self::swap::Swap;
use super::markers::{Counts, Form, MARKERS};
use super::protocol::{Answer, Greeting, LONGEST_MESSAGE, Place, Request, ScannerFacts};
use crate::report::ChannelOutcome;

/// No host lets the processor read these.
const NEVER_READ: [&str; 3] = [
    "video memory, and the memory of other devices",
    "RAM that the firmware keeps, which includes a built-in graphics chip's",
    "pages that the kernel has unmapped, as it does for memfd_secret",
];

/// Answers requests on its standard streams, until they end. `record` stores the outcomes.
pub fn serve(record: impl Fn(Vec<ChannelOutcome>) -> Result<()>) -> Result<()> {
    let scanner = match Scanner::open() {
        Ok(scanner) => scanner,
        Err(error) => return send(&Greeting::Err(format!("{error:#}"))),
    };
    send(&Greeting::Ok(scanner.facts()))?;
    while let Ok(request) = frame::receive(io::stdin(), LONGEST_MESSAGE) {
        let done = |outcome: Result<()>| outcome.map(|()| Counts::default());
        let answer = match request {
            Request::Enclose(pid) => done(pressure::enclose(pid)),
            Request::Reclaim(pids) => done(pressure::reclaim(&pids)),
            Request::Count(place, forms) => scanner.count(&place, &forms),
            Request::Record(outcomes) => done(record(outcomes)),
        };
        send::<Answer>(&answer.map_err(|error| format!("{error:#}")))?;
    }
    Ok(())
}

/// Searches a file as RAM is searched, for the benchmark. It needs no root.
pub fn count_in_file(path: &Path, marker: u64) -> Result<usize> {
    let whole = 0..path.metadata()?.len();
    let area = Area::in_kernel(path.into(), [whole].into());
    Ok(area.count(&[marker; MARKERS], &[Form::Text])?.0[0])
}

fn send<T: serde::Serialize>(message: &T) -> Result<()> {
    frame::send(io::stdout(), message)?;
    Ok(io::stdout().flush()?)
}

struct Scanner {
    ram: Ram,
    swap: Swap,
}

impl Scanner {
    fn open() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "the scanner needs root");
        // Its buffers hold what it has just read, and must not take that to swap.
        let flags = rustix::mm::MlockAllFlags::FUTURE | rustix::mm::MlockAllFlags::ONFAULT;
        rustix::mm::mlockall(flags)?;
        Ok(Self { ram: Ram::open()?, swap: Swap::of_host() })
    }

    fn facts(&self) -> ScannerFacts {
        let unread = NEVER_READ.into_iter().chain(self.swap.unread()).map(String::from).collect();
        ScannerFacts {
            markers: self.ram.markers,
            route: self.ram.route().into(),
            ram_bytes: self.ram.len(),
            swap_bytes: self.swap.areas.iter().map(Area::len).sum(),
            reads_all_swap: !self.swap.areas.is_empty() && !self.swap.has_unread_file,
            unread,
        }
    }

    fn count(&self, place: &Place, forms: &[Form]) -> Result<Counts> {
        let in_areas = |areas: &[Area]| {
            let mut each = areas.iter().map(|area| area.count(&self.ram.markers, forms));
            each.try_fold(Counts::default(), |sum, more| Ok(sum.plus(more?)))
        };
        match place {
            Place::Ram => self.ram.count(forms),
            Place::Swap => in_areas(&self.swap.areas),
            Place::UnnamedFiles(folder, pids) => in_areas(&unnamed_files(folder, pids)?),
        }
    }
}

impl Drop for Scanner {
    fn drop(&mut self) {
        pressure::remove_cgroup();
    }
}

fn unnamed_files(folder: &Path, pids: &[i32]) -> Result<Vec<Area>> {
    let mut areas = Vec::new();
    for pid in pids {
        for link in fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten() {
            let link = link?.path();
            let target = fs::read_link(&link).unwrap_or_default();
            if target.starts_with(folder) && target.to_string_lossy().ends_with(" (deleted)") {
                let whole = 0..link.metadata()?.len();
                areas.push(Area::on_disk(link, [whole].into()));
            }
        }
    }
    Ok(areas)
}
