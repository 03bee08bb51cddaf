//! Chooses the experiments, and runs them in order.

use std::path::Path;

use anyhow::{Result, ensure};
use lacuna_images::recipe::{EMULATED_HOST, MODULES, STARTER};
use lacuna_protocol::packages::{
    ALSA_UTILS, PROCPS, PW_CAT, Package, WIREPLUMBER, XCLIP, XDOTOOL, XVFB, advice,
};

use crate::channels;
use crate::endings::{self, CHANNELS, CONTROL, EndingKind};
use crate::report::{ControlResult, ExperimentResult, KernelKind, VerifyReport};
use crate::runner::{ExperimentRunner, HostHardware};

const SCOPE: &str = "This checks this build on emulated hardware, not your own kernel and drivers.";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VerifyExtent {
    /// Memory and disk, after a power-off and after kills.
    Usual,
    /// Those after every ending, and each other channel after one.
    All,
}

impl VerifyExtent {
    fn ways(self, kernel: KernelKind) -> Vec<EndingKind> {
        match (self, kernel) {
            // Each process can wipe, and only the other's death shows that it does.
            (Self::Usual, KernelKind::Stock) => {
                vec![EndingKind::PowerOff, EndingKind::KillWarden, EndingKind::KillMonitor]
            }
            (Self::Usual, KernelKind::Modules) => vec![EndingKind::KillAll],
            (Self::All, KernelKind::Stock) => {
                [&EndingKind::SURVIVED[..], &[EndingKind::KillAll]].concat()
            }
            (Self::All, KernelKind::Modules) => [
                &EndingKind::SURVIVED[..],
                &[EndingKind::KillAll, EndingKind::OutOfMemory, EndingKind::HostOff],
            ]
            .concat(),
        }
    }

    fn not_checked(self) -> &'static str {
        match self {
            Self::Usual => "the other channels and endings, which --all adds",
            Self::All => "WireGuard, --vfio, hibernation; the other channels without the modules",
        }
    }

    /// The emulated host runs the real one's programs.
    fn check_programs(self) -> Result<()> {
        const NEEDS: [(&str, Package); 7] = [
            ("pgrep", PROCPS),
            ("aplay", ALSA_UTILS),
            ("pw-cat", PW_CAT),
            ("wireplumber", WIREPLUMBER),
            ("Xvfb", XVFB),
            ("xdotool", XDOTOOL),
            ("xclip", XCLIP),
        ];
        let needs = if self == Self::All { &NEEDS } else { &NEEDS[..1] };
        let lacks = |program| !Path::new("/usr/bin").join(program).exists();
        let missing: Vec<_> = needs.iter().filter(|it| lacks(it.0)).map(|it| it.1).collect();
        ensure!(
            missing.is_empty(),
            "the experiments need some more programs; {}",
            advice(&missing)
        );
        lacuna_emulator::check_qemu()
    }
}

/// `programs` is the folder of the `lacuna` to check. `say` gets the progress, and what goes wrong in an
/// experiment.
pub fn verify(programs: &Path, extent: VerifyExtent, say: fn(&str)) -> Result<VerifyReport> {
    extent.check_programs()?;
    for recipe in [&EMULATED_HOST, &STARTER, &MODULES] {
        recipe.get()?;
    }
    let others = if extent == VerifyExtent::All { channels::ALL } else { &[] };
    let [stock, modules] =
        [KernelKind::Stock, KernelKind::Modules].map(|kernel| (kernel, extent.ways(kernel)));
    let mut runner =
        ExperimentRunner::new(programs, 1 + stock.1.len() + modules.1.len() + others.len(), say)?;
    let mut report = VerifyReport::new(SCOPE, extent.not_checked());

    let controls =
        runner.run(&format!("the control, {CONTROL}"), HostHardware::Bare, endings::control)?;
    let controls = controls.unwrap_or([ControlResult::unfinished(CONTROL); 2]);
    for (kernel, ways) in [stock, modules] {
        for way in ways {
            let title = format!("memory and disk ({}, {})", kernel.name(), way.name());
            let findings =
                runner.run(&title, HostHardware::Bare, |host| way.try_on(host, kernel))?;
            let findings = findings.unwrap_or_else(|| {
                CHANNELS.map(|it| ExperimentResult::unfinished(it, kernel, way.name()))
            });
            findings
                .into_iter()
                .zip(controls)
                .for_each(|(finding, control)| report.add(finding, control));
        }
    }
    for (index, experiment) in others.iter().enumerate() {
        let earlier = others[..index].iter().filter(|it| it.channel == experiment.channel).count();
        let title = format!("{}, and its control", experiment.channel);
        let outcome =
            runner.run(&title, HostHardware::Devices, |host| experiment.run(host, earlier))?;
        let (finding, control) = outcome.unwrap_or_else(|| experiment.unfinished());
        report.add(finding, control);
    }
    Ok(report)
}
