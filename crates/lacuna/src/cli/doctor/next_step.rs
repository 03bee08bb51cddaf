//! Chooses the one step that would help most.

use lacuna_erase::module::ModuleRefusal;
use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::diagnosis::Diagnosis;
use crate::config::{Channel, Level, Net, SessionConfig};
use crate::host::modules::{self, ModuleObstacle, OLDEST_KERNEL};
use crate::host::protection::Protection;
use crate::host::verified::Standing;
use crate::host::{kvm, setup};

const SETUP: &str = "Run `lacuna setup`.";
const NEEDS_SCREEN: [Channel; 3] = [Channel::Display, Channel::Input, Channel::Audio];

/// What the step depends on, beside the levels.
#[derive(Clone, Copy, Default)]
pub struct Circumstances {
    has_virtualization: bool,
    is_kvm_denied: bool,
    /// `None` if they are all in use, or fail for a cause that `lacuna setup` does not mend.
    modules: Option<ModuleObstacle>,
    has_desktop: bool,
}

impl Circumstances {
    pub fn of_host(protection: Option<&Protection>, has_desktop: bool) -> Self {
        let modules = match protection.and_then(Protection::stock).map(|stock| &stock.refusal) {
            Some(ModuleRefusal::NotLoaded) => Some(ModuleObstacle::of_host()),
            Some(ModuleRefusal::Denied | ModuleRefusal::OtherVersion(_)) => {
                Some(ModuleObstacle::NotLoaded)
            }
            Some(_) => None,
            None => (!modules::unloaded().is_empty() || setup::has_outdated_modules())
                .then_some(ModuleObstacle::NotLoaded),
        };
        Self {
            has_virtualization: kvm::driver().is_some(),
            is_kvm_denied: access("/dev/kvm", Access::READ_OK | Access::WRITE_OK)
                == Err(Errno::ACCESS),
            modules,
            has_desktop,
        }
    }
}

/// `None` if nothing is left to improve.
pub fn choose(
    diagnosis: &Diagnosis,
    config: &SessionConfig,
    host: Circumstances,
) -> Option<String> {
    if config.emulate {
        return Some("Leave out --emulate.".into());
    }
    to_start(diagnosis, host)
        .or_else(|| host.modules.map(to_load_modules))
        .or_else(|| to_check_again(diagnosis))
        .or_else(|| to_seal_a_channel(diagnosis, config, host))
        .or_else(|| to_check(diagnosis))
}

fn to_check_again(diagnosis: &Diagnosis) -> Option<String> {
    let standings = [Standing::Failed, Standing::StaleFailure, Standing::Stale].into_iter();
    let mut doubtful = standings.flat_map(|it| diagnosis.with_standing(it)).peekable();
    let has_failed = doubtful.peek()?.verification.standing == Some(Standing::Failed);
    let option = if doubtful.any(|it| NEEDS_SCREEN.contains(&it.channel)) { " --all" } else { "" };
    let then = if has_failed { ", and send its report to Lacuna's developers" } else { "" };
    Some(format!("Run `lacuna verify --this-host{option}` again{then}."))
}

fn to_check(diagnosis: &Diagnosis) -> Option<String> {
    let is_checked = diagnosis.with_standing(Standing::Passed).next().is_some();
    (!is_checked).then(|| {
        "Run `lacuna verify --this-host`, to see that this holds on your own machine.".into()
    })
}

fn to_start(diagnosis: &Diagnosis, host: Circumstances) -> Option<String> {
    let failure =
        ["kvm", "scratch", "bios"].into_iter().find_map(|name| diagnosis.failure(name))?;
    Some(match failure.name {
        "kvm" if !host.has_virtualization => {
            "Turn on virtualization (VT-x, AMD-V or SVM) in this computer's \
            firmware settings. If it is itself a virtual machine, turn on nested virtualization."
                .into()
        }
        "kvm" if host.is_kvm_denied => {
            format!("{SETUP} It lets you start sessions, and seals what it can.")
        }
        _ => format!("Mend this: {}.", failure.detail),
    })
}

fn to_load_modules(obstacle: ModuleObstacle) -> String {
    let (major, minor) = OLDEST_KERNEL;
    match obstacle {
        ModuleObstacle::KernelTooOld => format!(
            "Install Linux {major}.{minor} or later, run `lacuna setup`, and restart. On Debian 12, that kernel is in bookworm-backports."
        ),
        ModuleObstacle::KernelTooNew => {
            "Upgrade Lacuna, or start an older kernel from the boot menu. This one is too new to be sealed.".into()
        }
        ModuleObstacle::KeyNotEnrolled => {
            format!("{SETUP} Secure Boot needs your approval before anything can be sealed, and it leads you through that.")
        }
        ModuleObstacle::KeyAwaitsRestart => {
            "Restart, and approve the key on the blue screen. `lacuna setup` shows how.".into()
        }
        ModuleObstacle::NotBuilt | ModuleObstacle::NotLoaded => {
            format!("{SETUP} It adds what sealing needs, and lists each change before it asks.")
        }
    }
}

fn to_seal_a_channel(
    diagnosis: &Diagnosis,
    config: &SessionConfig,
    host: Circumstances,
) -> Option<String> {
    let is_at_screen = host.has_desktop || config.is_direct();
    let unsealed =
        diagnosis.unsealed().filter(|it| is_at_screen || !NEEDS_SCREEN.contains(&it.channel));
    // No channel is above memory.
    let weakest = unsealed.min_by_key(|it| (it.channel != Channel::Memory, it.level))?;
    Some(match (weakest.channel, weakest.level) {
        (Channel::Display, _) if !config.is_direct() => "Start sessions with `--display direct`, which shows them \
            on the whole screen, where your desktop cannot see them. `lacuna doctor --display direct` checks that."
            .into(),
        (Channel::Display, _) if weakest.fix.contains("verify") => weakest.fix.clone(),
        (Channel::Network, _) if config.network.net == Net::Nat => {
            "Start sessions with `--net none` or `--net tor`, or through a VPN with `--net wireguard:FILE`.".into()
        }
        (Channel::Audio, Level::Exposed) => "Start sessions with `--audio none`, unless you need sound.".into(),
        (channel, level) => format!("Read why {channel} is {level} in `lacuna doctor --verbose`."),
    })
}

#[cfg(test)]
mod tests {
    use Channel::{Audio, Console, Disk, Display, Memory, Network};
    use Level::{Exposed, Scrubbed, Sealed};

    use super::super::diagnosis::check;
    use super::*;
    use crate::host::verified::Verification;
    use crate::plan::levels::ChannelLevel;

    const READY: Circumstances = Circumstances {
        has_virtualization: true,
        is_kvm_denied: false,
        modules: None,
        has_desktop: true,
    };

    fn step(levels: &[(Channel, Level)], host: Circumstances) -> String {
        let finding = |&(channel, level)| ChannelLevel {
            channel,
            level,
            reason: String::new(),
            fix: String::new(),
            verification: Verification::default(),
        };
        let kvm = (host.has_virtualization && !host.is_kvm_denied).then(String::new);
        let checks = vec![check("kvm", kvm.ok_or(anyhow::anyhow!("no")))];
        let diagnosis = Diagnosis { channels: levels.iter().map(finding).collect(), checks };
        choose(&diagnosis, &SessionConfig::default(), host).unwrap_or_default()
    }

    #[test]
    fn starting_comes_before_the_modules_and_those_before_any_channel() {
        let stock = [(Memory, Scrubbed), (Display, Exposed)];
        let host = Circumstances { modules: Some(ModuleObstacle::KeyAwaitsRestart), ..READY };
        assert!(
            step(&stock, Circumstances { has_virtualization: false, ..host }).contains("firmware")
        );
        assert!(step(&stock, Circumstances { is_kvm_denied: true, ..host }).starts_with(SETUP));
        assert!(step(&stock, host).starts_with("Restart"));
        assert!(step(&stock, READY).contains("why memory is scrubbed"));
    }

    #[test]
    fn the_weakest_channel_that_a_session_here_would_use_comes_next() {
        let levels = [
            (Memory, Sealed),
            (Disk, Sealed),
            (Console, Exposed),
            (Display, Exposed),
            (Network, Exposed),
        ];
        assert!(step(&levels, READY).contains("--display direct"));
        assert!(
            step(&levels, Circumstances { has_desktop: false, ..READY }).contains("--net none")
        );
        assert!(step(&[(Display, Scrubbed), (Audio, Exposed)], READY).contains("--audio none"));
        assert!(step(&levels[..3], READY).contains("verify --this-host"));
    }
}
