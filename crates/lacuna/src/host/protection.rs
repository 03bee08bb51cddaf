//! Takes the best protection for a session's memory that the host offers. `doctor` takes the same
//! steps as `run`, so it reports what works, and not what ought to.

use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use lacuna_erase::module::{self, Kind, Refusal};
use lacuna_erase::{Pinner, SecretMemory};

use super::{cgroup, read};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hibernation {
    /// By the kernel, while secret memory exists.
    Blocked,
    Unavailable,
    Inhibited,
    Possible,
}

#[derive(Clone, Copy)]
pub struct Stock {
    pub is_pinned: bool,
    pub cgroup_forbids_swap: bool,
    pub host_has_swap: bool,
    pub hibernation: Hibernation,
    pub freed_pages_are_zeroed: bool,
}

impl Stock {
    pub fn has_swap_within_reach(&self) -> bool {
        self.host_has_swap && !self.cgroup_forbids_swap
    }
}

#[derive(Clone, Copy)]
pub enum Kernel {
    WithModule { can_swap: bool },
    Stock(Stock),
}

#[derive(Clone, Copy)]
pub struct Safeguards {
    pub kernel: Kernel,
    pub dumps_on_crash: bool,
}

impl Safeguards {
    pub fn swaps_encrypted(&self) -> bool {
        matches!(self.kernel, Kernel::WithModule { can_swap: true })
    }

    pub fn stays_in_ram(&self) -> bool {
        match self.kernel {
            Kernel::WithModule { can_swap } => !can_swap,
            Kernel::Stock(stock) => stock.is_pinned || !stock.has_swap_within_reach(),
        }
    }
}

/// It lasts until it is dropped, which is after the wipe.
pub struct Protection {
    pub safeguards: Safeguards,
    /// The kernel module's session. With one, nothing below is needed.
    pub module: Result<OwnedFd, Refusal>,
    pub udmabuf: Option<OwnedFd>,
    pub secret: Option<SecretMemory>,
    _inhibitor: Option<Inhibitor>,
}

impl Protection {
    pub fn take(keep_in_ram: bool) -> Self {
        let dumps_on_crash = read("/sys/kernel/kexec_crash_loaded").trim() == "1";
        match module::create_session(if keep_in_ram { Kind::PrivateInRam } else { Kind::Private }) {
            Ok(session) => Self::with_module(session, dumps_on_crash),
            Err(refusal) => Self::on_stock_kernel(refusal, dumps_on_crash),
        }
    }

    /// A primary needs none. It uses the module only to share its pages with its children.
    pub fn for_primary() -> Option<Self> {
        module::create_session(Kind::Public).ok().map(|session| Self::with_module(session, false))
    }

    fn with_module(session: OwnedFd, dumps_on_crash: bool) -> Self {
        let kernel = Kernel::WithModule { can_swap: module::can_swap(session.as_fd()) };
        let safeguards = Safeguards { kernel, dumps_on_crash };
        Self { safeguards, module: Ok(session), udmabuf: None, secret: None, _inhibitor: None }
    }

    fn on_stock_kernel(refusal: Refusal, dumps_on_crash: bool) -> Self {
        let udmabuf = Pinner::open_device().ok();
        // Pinned pages need it too: if both processes die, the pins end before the pages are freed.
        let cgroup_forbids_swap = cgroup::forbid_swap();
        // A kernel without the file has no swap at all.
        let host_has_swap = read("/proc/swaps").lines().count() > 1;
        let can_hibernate = host_has_swap && read("/sys/power/state").contains("disk");
        let secret = SecretMemory::create().ok();
        let inhibitor = (secret.is_none() && can_hibernate).then(Inhibitor::take).flatten();
        let hibernation = match (&secret, &inhibitor) {
            (Some(_), _) => Hibernation::Blocked,
            (_, Some(_)) => Hibernation::Inhibited,
            _ if can_hibernate => Hibernation::Possible,
            _ => Hibernation::Unavailable,
        };
        let config = read(format!("/boot/config-{}", super::kernel_release()));
        let freed_pages_are_zeroed = zeroes_freed_pages(&read("/proc/cmdline"), &config);
        let stock = Stock {
            is_pinned: udmabuf.is_some(),
            cgroup_forbids_swap,
            host_has_swap,
            hibernation,
            freed_pages_are_zeroed,
        };
        let safeguards = Safeguards { kernel: Kernel::Stock(stock), dumps_on_crash };
        Self { safeguards, module: Err(refusal), udmabuf, secret, _inhibitor: inhibitor }
    }
}

fn zeroes_freed_pages(cmdline: &str, config: &str) -> bool {
    let options = cmdline.split_whitespace().take_while(|&word| word != "--");
    match options.filter_map(|word| word.strip_prefix("init_on_free=")).last() {
        Some(value) => ["1", "y", "Y", "on"].contains(&value),
        None => config.lines().any(|line| line == "CONFIG_INIT_ON_FREE_DEFAULT_ON=y"),
    }
}

/// Asks logind not to sleep, for as long as a pipe from this process stays open.
struct Inhibitor(Child);

impl Inhibitor {
    fn take() -> Option<Self> {
        let mut inhibitor = Command::new("systemd-inhibit")
            .args([
                "--what=sleep",
                "--who=Lacuna",
                "--why=Hibernation would write a private session to disk",
            ])
            .args(["sh", "-c", "echo; exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map(Self)
            .ok()?;
        // The command runs only once the lock is held.
        inhibitor.0.stdout.as_mut()?.read_exact(&mut [0]).ok()?;
        Some(inhibitor)
    }
}

impl Drop for Inhibitor {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.0.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::zeroes_freed_pages;

    #[test]
    fn the_last_kernel_option_beats_the_default() {
        const ON: &str = "CONFIG_INIT_ON_FREE_DEFAULT_ON=y\n";
        assert!(zeroes_freed_pages("quiet init_on_free=1", ""));
        assert!(zeroes_freed_pages("quiet", ON));
        assert!(!zeroes_freed_pages("init_on_free=1 init_on_free=0", ON));
        assert!(!zeroes_freed_pages("init_on_alloc=1 -- init_on_free=1", ""));
    }
}
