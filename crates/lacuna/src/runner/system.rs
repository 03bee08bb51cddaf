//! What a session runs, and all that follows from that alone.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use lacuna_protocol::guest::DriverGroup;
use lacuna_protocol::{Boot, ImageFacts};

use super::boot;
use crate::cli::options::{ExecOptions, Firmware, Input, Role, RunOptions, SessionOptions};
use crate::config::size::Size;
use crate::host::capacity::Capacity;
use crate::host::exec::kernel::Kernel;
use crate::host::network::Net;
use crate::host::share::Shared;
use crate::plan::peripherals::Peripherals;
use crate::session::registry::{Details, Kind};

const STARTER_MEMORY: Size = Size { mib: 256 };

/// The memory and the processors that a system needs, as far as half of the host's go.
fn usual_size(
    is_desktop: bool,
    is_emulated: bool,
    (obtainable, cores): (Size, usize),
) -> (Size, u8) {
    let needed = if is_desktop { 4096 } else { 2048 } >> u8::from(is_emulated);
    let cpus = match cores {
        _ if is_emulated => 1,
        8.. if is_desktop => 4,
        6.. if is_desktop => 3,
        2.. => 2,
        _ => 1,
    };
    (Size { mib: (obtainable.mib / 2).clamp(STARTER_MEMORY.mib, needed) }, cpus)
}

#[derive(Clone, Copy)]
pub enum System<'a> {
    /// An image, a kernel or the starter guest.
    Guest(&'a RunOptions),
    /// The host's own programs.
    Host(&'a ExecOptions),
}

impl<'a> System<'a> {
    pub fn options(self) -> &'a SessionOptions {
        match self {
            Self::Guest(guest) => &guest.session,
            Self::Host(host) => &host.session,
        }
    }

    pub fn guest(self) -> Option<&'a RunOptions> {
        if let Self::Guest(guest) = self { Some(guest) } else { None }
    }

    pub fn host(self) -> Option<&'a ExecOptions> {
        if let Self::Host(host) = self { Some(host) } else { None }
    }

    /// The user's own image or kernel.
    pub fn file(self) -> Option<&'a PathBuf> {
        self.guest().and_then(|guest| guest.image.path.as_ref().or(guest.kernel.as_ref()))
    }

    /// Whether a program has this process's standard streams.
    pub fn runs_program(self) -> bool {
        let role = &self.options().role;
        role.is_child() || self.host().is_some() && !role.is_template()
    }

    pub fn document(self) -> Option<&'a PathBuf> {
        self.guest()?.document.as_ref()
    }

    /// Only a system of the user's own can ignore its serial port.
    pub fn console_patience(self, peripherals: Peripherals) -> Option<Duration> {
        let seconds = if self.options().emulate { 180 } else { 20 };
        let boots_at_console = !peripherals.has_screen
            && self.options().origin.is_none()
            && !self.options().role.is_template();
        self.file().filter(|_| boots_at_console).map(|_| Duration::from_secs(seconds))
    }

    pub fn shares_files(self) -> bool {
        self.guest().is_none_or(|guest| !guest.share.is_empty())
    }

    /// What the session can neither read nor have written. A tunnel's file and a token's have keys, so they are
    /// always hidden.
    pub fn hidden(self) -> Vec<PathBuf> {
        let keys = self.options().tokens.token.iter();
        let mut hidden: Vec<_> = keys.filter_map(|file| file.canonicalize().ok()).collect();
        if let Net::WireGuard(file) = &self.options().network.net {
            hidden.extend(file.canonicalize());
        }
        if let Self::Host(host) = self {
            let account = || nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten();
            let homes = host.hide_home.then(|| [std::env::home_dir(), account().map(|it| it.dir)]);
            hidden.extend(homes.into_iter().flatten().flatten().filter(|home| home.exists()));
            hidden.extend(host.hide.iter().cloned());
        }
        hidden
    }

    /// The paths of `--save`.
    pub fn saved(self) -> &'a [PathBuf] {
        match self {
            Self::Guest(guest) => &guest.saving.save,
            Self::Host(host) => &host.saving.save,
        }
    }

    pub fn share(self) -> Result<Option<Shared>> {
        let hidden = self.hidden();
        match self {
            Self::Guest(guest) if guest.share.is_empty() => Ok(None),
            Self::Guest(guest) => Shared::folders(&guest.share, &hidden).map(Some),
            Self::Host(_) => Shared::system(&hidden).map(Some),
        }
    }

    /// Fills in the defaults, and refuses what cannot work.
    pub fn settle(self, in_ram: Capacity, has_screen: bool) -> Result<Details> {
        if let Self::Guest(guest) = self {
            let uses_firmware = guest.image.path.is_some() && guest.kernel.is_none();
            ensure!(
                uses_firmware || guest.firmware == Firmware::Auto,
                "--firmware needs an image, and cannot go with --kernel"
            );
            ensure!(
                !uses_firmware || guest.cmdline.is_none(),
                "--cmdline needs --kernel; an image's own boot loader sets its command line"
            );
        }
        let options = self.options();
        let (memory, cpus) = if self.guest().is_some() && self.file().is_none() {
            (STARTER_MEMORY, 1)
        } else {
            let cores = std::thread::available_parallelism().map_or(1, usize::from);
            usual_size(
                self.guest().is_some() && has_screen,
                options.emulate,
                (in_ram.obtainable, cores),
            )
        };
        Ok(Details {
            image: self.file().map(|path| path.display().to_string()),
            program: self.host().and_then(|host| Some(host.program.first()?.display().to_string())),
            memory_mib: options.memory.unwrap_or(memory).mib,
            cpus: options.cpus.unwrap_or(cpus),
            emulated: options.emulate,
            usb_input: options.hardware.input == Some(Input::Usb),
            kind: match options.role {
                Role::Private => Kind::Private,
                Role::Child { .. } => Kind::Child,
                Role::Primary => Kind::Primary,
                Role::Template { .. } => Kind::Checkpoint,
            },
            uptime_seconds: 0,
        })
    }

    pub fn boot(self, peripherals: Peripherals, bootable: Option<ImageFacts>) -> Result<Boot> {
        let host = match self {
            Self::Guest(guest) => return boot::files(guest, peripherals, bootable),
            Self::Host(host) if host.session.origin.is_some() => return Ok(Boot::Never),
            Self::Host(host) => host,
        };
        let is_template = host.session.role.is_template();
        let wanted = [
            (DriverGroup::Base, true),
            (DriverGroup::Disk, true),
            (DriverGroup::Network, is_template || host.session.network.net != Net::None),
            (DriverGroup::Sound, peripherals.card.is_some()),
            (DriverGroup::Display, peripherals.has_screen),
        ];
        Kernel::choose()?.boot(
            wanted.into_iter().filter_map(|(drivers, is_wanted)| is_wanted.then_some(drivers)),
            is_template,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_desktop_gets_more_as_far_as_the_host_can_spare_it() {
        let usual = |is_desktop, mib, cores| {
            let (memory, cpus) = usual_size(is_desktop, false, (Size { mib }, cores));
            (memory.mib, cpus)
        };
        assert_eq!([usual(true, 30_000, 16), usual(false, 30_000, 16)], [(4096, 4), (2048, 2)]);
        assert_eq!([usual(true, 3000, 4), usual(true, 100, 1)], [(1500, 2), (256, 1)]);
    }
}
