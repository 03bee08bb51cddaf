//! Opens what starts the guest: firmware, or a kernel.

use std::path::Path;

use anyhow::Result;
use lacuna_protocol::guest::{DriverGroup, SAYS_READY};
use lacuna_protocol::{BootFiles, Descriptor};

use super::guests;
use crate::config::{BootConfig, BuiltinGuest, Net, SessionConfig};
use crate::host::exec::kernel::ExecKernel;
use crate::host::firmware;
use crate::host::image::open_file;
use crate::plan::{MachinePlan, Peripherals};

/// These leave out the ciphers' self-tests, and the probes and tables that the starter guest has no use for.
pub const STARTER_OPTIONS: &str = "quiet cryptomgr.notests 8250.nr_uarts=1 \
    initcall_blacklist=crypto_kdf108_init,init_encrypted,jent_mod_init,trace_eval_init";

/// A guest that is restored still needs its files, for a reboot. `exec` never reboots.
pub fn open(config: &SessionConfig, plan: &MachinePlan, is_restored: bool) -> Result<BootFiles> {
    match (config.guest(), plan.uses_uefi) {
        (None, _) if is_restored => Ok(BootFiles::Never),
        (None, _) => exec_kernel(config, plan.peripherals),
        (Some(guest), None) => {
            kernel(&guest.boot, plan.peripherals.linux_console(), config.role.is_template())
        }
        (Some(_), Some(true)) => {
            let [variables, code] = firmware::uefi()?;
            Ok(BootFiles::Uefi([file(variables)?, file(code)?]))
        }
        (Some(_), Some(false)) => {
            let video = plan
                .peripherals
                .has_screen
                .then(|| file(firmware::bios_video(plan.platform.is_standard)?))
                .transpose()?;
            Ok(BootFiles::Bios { firmware: file(firmware::bios()?)?, video })
        }
    }
}

fn file(path: impl AsRef<Path>) -> Result<Descriptor> {
    Ok(Descriptor::new(open_file(path.as_ref())?.0))
}

/// The user's own, or the starter guest's.
fn kernel(boot: &BootConfig, console: &str, is_template: bool) -> Result<BootFiles> {
    if let Some(kernel) = &boot.kernel {
        return Ok(BootFiles::Kernel {
            kernel: file(kernel)?,
            initrd: boot.initrd.as_ref().map(file).transpose()?,
            cmdline: boot.cmdline.as_deref().unwrap_or(console).into(),
        });
    }
    let folder = guests::get(BuiltinGuest::Minimal)?;
    let for_saving = if is_template { format!("{SAYS_READY}=1") } else { String::new() };
    let added = boot.cmdline.as_ref().unwrap_or(&for_saving);
    Ok(BootFiles::Kernel {
        kernel: file(folder.join("kernel"))?,
        initrd: Some(file(folder.join("initrd"))?),
        cmdline: format!("{console} {STARTER_OPTIONS} {added}"),
    })
}

fn exec_kernel(config: &SessionConfig, peripherals: Peripherals) -> Result<BootFiles> {
    let is_template = config.role.is_template();
    let wanted = [
        (DriverGroup::Base, true),
        (DriverGroup::Disk, true),
        (DriverGroup::Network, is_template || config.network.net != Net::None),
        (DriverGroup::Sound, peripherals.card.is_some()),
        (DriverGroup::Display, peripherals.has_screen),
    ];
    let drivers =
        wanted.into_iter().filter_map(|(drivers, is_wanted)| is_wanted.then_some(drivers));
    ExecKernel::choose()?.boot(drivers, is_template)
}
