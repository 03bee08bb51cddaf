//! Takes the best protection for a session's memory that the host offers. `doctor` takes the same
//! steps as `run`, so it reports what works, and not what ought to.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use lacuna_erase::module::{self, ModuleRefusal, SessionKind};
use lacuna_erase::{Pinner, SecretMemory};

use super::cgroup::{self, SessionCgroup};
use super::hibernation::{self, Hibernation, HibernationGuard};
use super::read;

/// What the running kernel offers of one of its features. Each lack has another fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeatureSupport {
    Usable,
    /// To this user or this process.
    Denied,
    /// By a boot option, or because its module is not loaded.
    TurnedOff,
    NotBuilt,
}

#[derive(Clone, Copy)]
pub struct StockSafeguards {
    pub udmabuf: FeatureSupport,
    pub memfd_secret: FeatureSupport,
    pub has_systemd: bool,
    pub warden_has_own_cgroup: bool,
    pub cgroup_forbids_swap: bool,
    pub host_has_swap: bool,
    pub hibernation: Hibernation,
    pub freed_pages_are_zeroed: bool,
}

impl StockSafeguards {
    pub fn is_pinned(&self) -> bool {
        self.udmabuf == FeatureSupport::Usable
    }

    pub fn has_swap_within_reach(&self) -> bool {
        self.host_has_swap && !self.cgroup_forbids_swap
    }
}

#[derive(Clone, Copy)]
pub enum HostKernel {
    WithModule { can_swap: bool },
    Stock(StockSafeguards),
}

#[derive(Clone, Copy)]
pub struct Safeguards {
    pub kernel: HostKernel,
    pub dumps_on_crash: bool,
}

impl Safeguards {
    pub fn swaps_encrypted(&self) -> bool {
        matches!(self.kernel, HostKernel::WithModule { can_swap: true })
    }

    pub fn stays_in_ram(&self) -> bool {
        match self.kernel {
            HostKernel::WithModule { can_swap } => !can_swap,
            HostKernel::Stock(stock) => stock.is_pinned() || !stock.has_swap_within_reach(),
        }
    }
}

/// It lasts until it is dropped, which is after the wipe.
pub enum Protection {
    /// A session of the kernel module.
    Module {
        session: OwnedFd,
        safeguards: Safeguards,
    },
    Stock(StockProtection),
}

pub struct StockProtection {
    safeguards: Safeguards,
    /// Why the kernel module is not used.
    pub refusal: ModuleRefusal,
    pub udmabuf: Option<OwnedFd>,
    pub secret: Option<SecretMemory>,
    pub cgroup: Option<&'static SessionCgroup>,
    _hibernation: HibernationGuard,
}

impl Protection {
    pub fn take(keep_in_ram: bool) -> Self {
        let dumps_on_crash = read("/sys/kernel/kexec_crash_loaded").trim() == "1";
        match module::create_session(if keep_in_ram {
            SessionKind::PrivateInRam
        } else {
            SessionKind::Private
        }) {
            Ok(session) => Self::with_module(session, dumps_on_crash),
            Err(refusal) => Self::Stock(StockProtection::take(refusal, dumps_on_crash)),
        }
    }

    /// A primary needs none. It uses the module only to share its pages with its children.
    pub fn for_primary() -> Option<Self> {
        module::create_session(SessionKind::Public)
            .ok()
            .map(|session| Self::with_module(session, false))
    }

    fn with_module(session: OwnedFd, dumps_on_crash: bool) -> Self {
        let kernel = HostKernel::WithModule { can_swap: module::can_swap(session.as_fd()) };
        Self::Module { session, safeguards: Safeguards { kernel, dumps_on_crash } }
    }

    pub fn safeguards(&self) -> Safeguards {
        let (Self::Module { safeguards, .. } | Self::Stock(StockProtection { safeguards, .. })) =
            self;
        *safeguards
    }

    pub fn module_session(&self) -> Option<&OwnedFd> {
        if let Self::Module { session, .. } = self { Some(session) } else { None }
    }

    pub fn stock(&self) -> Option<&StockProtection> {
        if let Self::Stock(stock) = self { Some(stock) } else { None }
    }
}

impl StockProtection {
    fn take(refusal: ModuleRefusal, dumps_on_crash: bool) -> Self {
        let config = kernel_config();
        let exists = |path: &str| Path::new(path).exists();
        let udmabuf = Pinner::open_device().ok();
        // Pinned pages need its ban on swap too: if both processes die, the pins end before the pages
        // are freed.
        let cgroup = SessionCgroup::get();
        // A kernel without the file has no swap at all.
        let host_has_swap = read("/proc/swaps").lines().count() > 1;
        let secret = SecretMemory::create();
        let (guard, hibernation) = match secret {
            Ok(_) => (HibernationGuard::default(), Hibernation::Blocked),
            Err(_) => HibernationGuard::take(host_has_swap),
        };
        let stock = StockSafeguards {
            udmabuf: match udmabuf {
                Some(_) => FeatureSupport::Usable,
                None => udmabuf_lack(exists, &config),
            },
            memfd_secret: match &secret {
                Ok(_) => FeatureSupport::Usable,
                Err(error) => memfd_secret_lack(exists, error),
            },
            has_systemd: hibernation::has_systemd(),
            warden_has_own_cgroup: cgroup.is_some(),
            cgroup_forbids_swap: cgroup::forbids_swap(),
            host_has_swap,
            hibernation,
            freed_pages_are_zeroed: zeroes_freed_pages(&read("/proc/cmdline"), &config),
        };
        let safeguards = Safeguards { kernel: HostKernel::Stock(stock), dumps_on_crash };
        let secret = secret.ok();
        Self { safeguards, refusal, udmabuf, secret, cgroup, _hibernation: guard }
    }
}

fn udmabuf_lack(exists: impl Fn(&str) -> bool, config: &str) -> FeatureSupport {
    if exists("/sys/class/misc/udmabuf") {
        FeatureSupport::Denied
    } else if config.lines().any(|line| line == "CONFIG_UDMABUF=m") {
        FeatureSupport::TurnedOff
    } else {
        FeatureSupport::NotBuilt
    }
}

fn memfd_secret_lack(exists: impl Fn(&str) -> bool, error: &std::io::Error) -> FeatureSupport {
    if error.raw_os_error() != Some(libc::ENOSYS) {
        FeatureSupport::Denied
    } else if exists("/sys/module/secretmem/parameters/enable") {
        FeatureSupport::TurnedOff
    } else {
        FeatureSupport::NotBuilt
    }
}

pub fn kernel_config() -> String {
    read(format!("/boot/config-{}", super::kernel_release()))
}

pub fn kernel_zeroes_freed_pages() -> bool {
    zeroes_freed_pages(&read("/proc/cmdline"), &kernel_config())
}

fn zeroes_freed_pages(cmdline: &str, config: &str) -> bool {
    let options = cmdline.split_whitespace().take_while(|&word| word != "--");
    match options.filter_map(|word| word.strip_prefix("init_on_free=")).last() {
        Some(value) => ["1", "y", "Y", "on"].contains(&value),
        None => config.lines().any(|line| line == "CONFIG_INIT_ON_FREE_DEFAULT_ON=y"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_that_the_kernel_lacks_is_told_from_one_that_is_off_or_denied() {
        assert_eq!(
            udmabuf_lack(|_| false, "# CONFIG_UDMABUF is not set\n"),
            FeatureSupport::NotBuilt
        );
        assert_eq!(udmabuf_lack(|_| false, "CONFIG_UDMABUF=m\n"), FeatureSupport::TurnedOff);
        assert_eq!(udmabuf_lack(|_| true, "CONFIG_UDMABUF=y\n"), FeatureSupport::Denied);
        let lack = |exists, errno| {
            memfd_secret_lack(|_| exists, &std::io::Error::from_raw_os_error(errno))
        };
        assert_eq!(lack(false, libc::ENOSYS), FeatureSupport::NotBuilt);
        assert_eq!(lack(true, libc::ENOSYS), FeatureSupport::TurnedOff);
        assert_eq!(lack(true, libc::EAGAIN), FeatureSupport::Denied);
    }

    #[test]
    fn the_last_kernel_option_beats_the_default() {
        const ON: &str = "CONFIG_INIT_ON_FREE_DEFAULT_ON=y\n";
        assert!(zeroes_freed_pages("quiet init_on_free=1", ""));
        assert!(zeroes_freed_pages("quiet", ON));
        assert!(!zeroes_freed_pages("init_on_free=1 init_on_free=0", ON));
        assert!(!zeroes_freed_pages("init_on_alloc=1 -- init_on_free=1", ""));
    }
}
