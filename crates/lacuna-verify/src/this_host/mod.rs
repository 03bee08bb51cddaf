//! `lacuna verify --this-host`: runs sessions on this host's own kernel and drivers, and searches its RAM and swap.

mod attended;
mod client;
mod machine;
mod marked_files;
mod markers;
mod protocol;
mod scanner;
mod shell;
mod testbed;
mod unattended;

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use lacuna_images::recipe::STARTER;
use lacuna_protocol::packages::{ALSA_UTILS, advice};

use self::client::ScannerClient;
use self::protocol::{Place, Request};
pub use self::scanner::{count_in_file, serve as serve_scanner};
pub use self::testbed::VERIFYING;
use self::testbed::{Observation, Testbed, diagnose};
use crate::report::{KernelKind, VerifyReport};
use crate::run::VerifyExtent;

const SCOPE: &str = "This checks this machine, with the kernel and the drivers that it runs now.";

type Experiment = (fn(&Testbed) -> Result<Vec<Observation>>, fn(&Testbed) -> Vec<Observation>);

/// A run that nothing is known to stand in the way of.
pub struct HostVerification<'a> {
    lacuna: &'a Path,
    extent: VerifyExtent,
    kernel: KernelKind,
}

impl<'a> HostVerification<'a> {
    /// Does all that can fail or take long before the user is asked for root.
    pub fn prepare(lacuna: &'a Path, extent: VerifyExtent) -> Result<Self> {
        let diagnosis = diagnose(lacuna, &[])?;
        diagnosis.require("kvm").context("no session can start on this machine")?;
        if extent == VerifyExtent::All {
            attended::open_terminal()?;
            let has_player = Path::new("/usr/bin/aplay").exists();
            ensure!(has_player, "the experiment with sound needs aplay; {}", advice(&[ALSA_UTILS]));
        }
        STARTER.get()?;
        let has_modules = diagnosis.require("modules").is_ok();
        Ok(Self {
            lacuna,
            extent,
            kernel: if has_modules { KernelKind::Modules } else { KernelKind::Stock },
        })
    }

    /// `scanner` runs [`serve_scanner`] as root. `say` gets the progress, and what goes wrong in an experiment.
    pub fn run(
        self,
        scanner: &mut Command,
        zeroes_freed_pages: bool,
        say: fn(&str),
    ) -> Result<VerifyReport> {
        let Self { lacuna, extent, kernel } = self;
        let folder = tempfile::Builder::new().prefix("lacuna-verify.").tempdir_in("/var/tmp");
        let folder = folder.context("the experiments need a folder in /var/tmp")?;
        let scanner = ScannerClient::start(scanner)?;
        let testbed = Testbed {
            lacuna,
            scanner,
            folder: folder.path().canonicalize()?,
            kernel,
            zeroes_freed_pages,
            say,
        };

        let (mut observations, mut forms) = (Vec::new(), unattended::FORMS.to_vec());
        let mut not_checked = "the screen, the keyboard and sound, which --all adds; encryption keys, the network, USB and the clipboard";
        // The user's part comes first, so that they need not wait for it.
        if extent == VerifyExtent::All {
            observations.extend(attempt(&testbed, (attended::seat, attended::unfinished_seat)));
            observations.extend(attempt(&testbed, (attended::sound, attended::unfinished_sound)));
            say("the rest needs no help");
            forms.extend(attended::FORMS);
            not_checked = "encryption keys, the pointer, the microphone, windows, the network, USB and the clipboard";
        }
        observations.splice(..0, attempt(&testbed, (unattended::run, unattended::unfinished)));

        say("searching swap again");
        let in_swap = testbed.scanner.count(Place::Swap, &forms)?;
        let mut report = VerifyReport::new(SCOPE, not_checked);
        report.machine = Some(machine::describe(&testbed.scanner.facts));
        for Observation { mut finding, markers, control } in observations {
            finding.found.swap = finding.found.swap.max(in_swap.of(&markers));
            report.add(finding, control);
        }
        // The report is worth having even so.
        if let Err(error) = testbed.scanner.ask(&Request::Record(report.outcomes())) {
            say(&format!("cannot record the result: {error:#}"));
        }
        Ok(report)
    }
}

/// An experiment that breaks off gives rows that prove nothing.
fn attempt(testbed: &Testbed, (run, unfinished): Experiment) -> Vec<Observation> {
    run(testbed).unwrap_or_else(|error| {
        format!("that broke off: {error:#}").lines().for_each(testbed.say);
        unfinished(testbed)
    })
}
