//! Chooses the experiments, and runs them in order.

use std::path::Path;

use anyhow::{Context, Result};
use lacuna_emulator::recipe::{EMULATED_HOST, MODULES, STARTER};

use crate::channels;
use crate::endings::{self, Way};
use crate::report::{Kernel, Report};
use crate::stage::{Fitting, Stage};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    /// Memory and disk, after a power-off and after kills.
    Usual,
    /// Every channel and every way of ending.
    All,
}

impl Extent {
    fn ways(self, kernel: Kernel) -> Vec<Way> {
        match (self, kernel) {
            (Self::Usual, Kernel::Stock) => vec![Way::PowerOff, Way::KillMonitor],
            (Self::Usual, Kernel::Modules) => vec![Way::KillAll],
            (Self::All, Kernel::Stock) => [&Way::SURVIVED[..], &[Way::KillAll]].concat(),
            (Self::All, Kernel::Modules) => {
                [&Way::SURVIVED[..], &[Way::KillAll, Way::OutOfMemory, Way::HostOff]].concat()
            }
        }
    }
}

/// `programs` is the folder of the `lacuna` to check. `say` gets the progress.
pub fn verify(programs: &Path, extent: Extent, say: fn(&str)) -> Result<Report> {
    lacuna_emulator::check_qemu()?;
    let others = if extent == Extent::All { channels::all()? } else { &[] };
    for recipe in [&EMULATED_HOST, &STARTER, &MODULES] {
        recipe.get()?;
    }
    let mut stage = Stage::new(programs, say)?;
    let kernels = [Kernel::Stock, Kernel::Modules];
    let steps = 1 + kernels.map(|it| extent.ways(it).len()).iter().sum::<usize>() + others.len();
    let mut numbers = 1..;
    let mut announce = |what: String| {
        say(&format!("{} of {steps}: {what}", numbers.next().unwrap_or(steps)));
        format!("the experiment could not be completed ({what})")
    };

    let (mut report, mut findings, mut controls) = (Report::new(), Vec::new(), Default::default());
    for kernel in kernels {
        let fitting = Fitting::Bare(kernel);
        for way in extent.ways(kernel) {
            let failure =
                announce(format!("memory and disk, {} kernel, {}", kernel.name(), way.name()));
            findings.push(stage.run(fitting, |host| way.try_on(host, kernel)).context(failure)?);
        }
        // Last on its host, since it reads other trials' blocks ahead into the page cache.
        if kernel == Kernel::Stock {
            let failure = announce(format!("the control, {}", endings::CONTROL));
            controls = stage.run(fitting, endings::control).context(failure)?;
        }
    }
    for (finding, control) in findings.into_iter().flat_map(|both| both.into_iter().zip(&controls))
    {
        report.add(finding, endings::CONTROL, control);
    }
    for experiment in others {
        let failure = announce(format!("{}, and its control", experiment.channel));
        let (finding, control) =
            stage.run(Fitting::Devices, |host| experiment.run(host)).context(failure)?;
        report.add(finding, experiment.control, &[control]);
    }
    Ok(report)
}
