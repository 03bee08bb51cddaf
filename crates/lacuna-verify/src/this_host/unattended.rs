//! The channels that need nobody's help. All the sessions run at once, so that RAM and swap are searched seldom, and no
//! later boot reuses the pages that one of them has freed.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::marked_files::{MARKED_MIB, write_file, write_key};
use super::markers::{Counts, Form, Marker};
use super::protocol::{Place, Request};
use super::shell::{MarkedShell, ShellKind};
use super::testbed::{Observation, Testbed, diagnose, lacuna_command};
use crate::endings::EndingKind;
use crate::report::{ControlResult, ExperimentResult};
use crate::scanner::Copies;

pub const FORMS: &[Form] = &[Form::Text];
const ENDINGS: [EndingKind; 4] =
    [EndingKind::PowerOff, EndingKind::KillWarden, EndingKind::KillMonitor, EndingKind::KillAll];
const CHANNELS: [&str; 5] = ["memory", "disk", "console", "files", "token"];
const CONTROL: &str = "a shell that does the same";
const RUNNING_CONTROL: &str =
    "a shell that does the same, while it runs, since this kernel zeroes what it frees";

/// The markers and the files of one session, or of the control.
struct Workload {
    folder: PathBuf,
    ram: Marker,
    writes: Marker,
    reads: Marker,
    /// For the console, a shared file and a token.
    others: Option<[Marker; 3]>,
}

impl Workload {
    fn prepare(testbed: &Testbed, name: &str, has_others: bool) -> Result<Self> {
        let three = || testbed.scanner.new_markers();
        let ([ram, writes, reads], others) = (three()?, has_others.then(three).transpose()?);
        let folder = testbed.folder.join(name);
        fs::create_dir_all(folder.join("shared"))?;
        write_file(&folder.join("image"), reads)?;
        if let Some([_, file, key]) = others {
            write_file(&folder.join("shared/file"), file)?;
            write_key(&folder.join("key"), key)?;
        }
        Ok(Self { folder, ram, writes, reads, others })
    }

    /// In the order of [`CHANNELS`].
    fn markers(&self) -> Vec<Vec<Marker>> {
        let others = self.others.into_iter().flatten().map(|marker| vec![marker]);
        [vec![self.ram], vec![self.writes, self.reads]].into_iter().chain(others).collect()
    }

    /// Subshells keep the markers out of the waiting shell's registers, which have tests of their own.
    fn start_session(&self, testbed: &Testbed) -> Result<MarkedShell> {
        let mut run = lacuna_command(
            testbed.lacuna,
            "run --net none --display none --memory 192 --cpus 1 --disk image --scratch .",
        );
        if self.others.is_some() {
            run.args(["--share", "shared", "--token", "key"]);
        }
        run.current_dir(&self.folder);
        let mut guest = MarkedShell::start(&run, ShellKind::StarterGuest, Some(&testbed.scanner))?;
        let [ram, writes] = [self.ram, self.writes].map(Marker::text_in_shell);
        guest.process.ask(&format!(
            "(fill {ram} 512 >/tmp/marked) && (fill {writes} 64 >/tmp/writes) &&
            dd if=/tmp/writes of=/dev/vda conv=fsync && dd if=/dev/vda of=/tmp/reads bs=1M skip={MARKED_MIB} count=1 &&
            md5sum /tmp/marked /tmp/writes /tmp/reads >/tmp/sums"
        ))?;
        if let Some([printed, ..]) = self.others {
            let printed = printed.text_in_shell();
            guest.process.ask(&format!("(fill {printed} 2) && cat /share/file >/dev/null"))?;
        }
        Ok(guest)
    }

    fn start_control(&self, testbed: &Testbed) -> Result<MarkedShell> {
        let mut control = testbed.start_control()?;
        let [ram, writes] = [self.ram, self.writes].map(Marker::text_in_shell);
        control.process.ask(&format!(
            "cd control.d; used=$(fill {ram} 256); idle=$(fill {ram} 256); (fill {writes} 64 >&3) && cat image >/dev/null"
        ))?;
        if let Some([printed, ..]) = self.others {
            // One copy of the key lies in one page, which the next process often gets.
            control.process.ask(&format!(
                "(fill {} 2) && cat shared/file >/dev/null && key=$(sed -n 2p key | base64 -d | tail -c 32) &&
                for i in $(seq 14); do key=$key$key; done",
                printed.text_in_shell()
            ))?;
        }
        Ok(control)
    }
}

fn control_name(testbed: &Testbed) -> &'static str {
    if testbed.zeroes_freed_pages { RUNNING_CONTROL } else { CONTROL }
}

pub fn unfinished(testbed: &Testbed) -> Vec<Observation> {
    let row =
        |channel| testbed.unfinished(channel, testbed.harshest_ending(), control_name(testbed));
    CHANNELS.map(row).into()
}

pub fn run(testbed: &Testbed) -> Result<Vec<Observation>> {
    let Testbed { scanner, say, .. } = testbed;
    let controls = Workload::prepare(testbed, "control.d", true)?;
    let prepare = |ending: &EndingKind| {
        Workload::prepare(testbed, ending.name(), *ending == testbed.harshest_ending())
    };
    let workloads: Vec<_> = ENDINGS.iter().map(prepare).collect::<Result<_>>()?;
    let diagnosis = diagnose(testbed.lacuna, &[controls.folder.join("image").as_os_str()])?;

    say("checking that RAM has none of the markers yet");
    let all = workloads.iter().chain([&controls]).flat_map(Workload::markers).flatten();
    ensure!(
        testbed.count_in_ram(FORMS)?.of(&Vec::from_iter(all)) == 0,
        "the file system of {} has kept the markers in RAM",
        testbed.folder.display()
    );

    say("starting four sessions and their control");
    let mut control = controls.start_control(testbed)?;
    // The last to start is the first to end.
    let start = |workload: &Workload| workload.start_session(testbed);
    let mut sessions: Vec<_> = workloads.iter().rev().map(start).collect::<Result<_>>()?;
    let running = testbed.count_in_ram(FORMS)?;

    say("moving their memory and swapping it out, and searching swap");
    let pids: Vec<_> = sessions.iter().chain([&control]).flat_map(MarkedShell::pids).collect();
    let on_disk =
        scanner.count(Place::UnnamedFiles(testbed.folder.clone(), pids.clone()), FORMS)?;
    scanner.ask(&Request::Reclaim(pids))?;
    // A host may discard a slot of swap as it frees it, so this cannot wait for the end.
    let in_swap = scanner.count(Place::Swap, FORMS)?;
    for session in &mut sessions {
        session.process.ask("md5sum -cs /tmp/sums")?;
    }
    control.process.ask(": ${#used} ${#key}; cat image shared/file >/dev/null")?;
    let copies = |in_ram: Counts, markers: &[Marker]| Copies {
        ram: in_ram.of(markers),
        disk: on_disk.of(markers),
        swap: in_swap.of(markers),
        log: 0,
    };

    let left = testbed.end_control(control, FORMS)?;
    let judge_control = |(channel, markers): (&str, Vec<Marker>)| {
        let found = copies(left, &markers);
        let is_found_elsewhere = match channel {
            "memory" => found.swap > 0 || !scanner.facts.reads_all_swap,
            "disk" => found.disk > 0,
            _ => true,
        };
        let is_complete = found.ram > 0 && is_found_elsewhere;
        ControlResult { name: control_name(testbed), found, is_complete }
    };
    let controls: Vec<_> =
        CHANNELS.into_iter().zip(controls.markers()).map(judge_control).collect();

    let mut observations = Vec::new();
    for ((ending, workload), session) in
        ENDINGS.into_iter().zip(&workloads).zip(sessions.into_iter().rev())
    {
        say(&format!("ending a session ({}), and searching RAM", ending.name()));
        let (is_complete, left) = (session.end(ending)?, testbed.count_in_ram(FORMS)?);
        for ((channel, markers), &control) in
            CHANNELS.into_iter().zip(workload.markers()).zip(&controls)
        {
            let levels = [diagnosis.channel(channel)?, diagnosis.channel("memory")?];
            let finding = ExperimentResult {
                has_lost_sight_of_markers: markers.iter().any(|it| running.of(&[*it]) == 0),
                is_complete,
                ..testbed.finding(channel, ending, levels, copies(left, &markers))
            };
            observations.push(Observation { finding, markers, control });
        }
    }
    Ok(observations)
}
