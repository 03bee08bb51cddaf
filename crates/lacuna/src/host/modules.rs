//! Says why the kernel modules cannot be used, and what to do about it.

use std::cmp::Ordering;
use std::path::Path;

use lacuna_erase::module::{DEVICE, INTERFACE_VERSION, ModuleRefusal};

use super::read;
use super::secure_boot::{Enrolment, SigningKey};

const SETUP: &str = "run `lacuna setup`";
/// The first and the last series of Linux that the residue tests have run on. `dkms.conf` builds for no other, since
/// modules that compile there might still miss something that they should erase.
pub const OLDEST_KERNEL: (u32, u32) = (6, 12);
pub const NEWEST_KERNEL: (u32, u32) = (7, 3);
/// The modules that sessions use.
pub const AT_BOOT: &str = include_str!("../../../../kernel-patches/modules-load.conf");

/// Where a kernel's release lies, compared with those that the modules know.
pub fn compare_with_known(release: &str) -> Ordering {
    let mut numbers =
        release.split(|it: char| !it.is_ascii_digit()).map(|it| it.parse().unwrap_or(0));
    let series = (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0));
    series.cmp(&series.clamp(OLDEST_KERNEL, NEWEST_KERNEL))
}

/// The first thing that keeps the modules from being loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModuleObstacle {
    KernelTooOld,
    KernelTooNew,
    NotBuilt,
    KeyNotEnrolled,
    KeyAwaitsRestart,
    NotLoaded,
}

impl ModuleObstacle {
    pub fn of_host() -> Self {
        let release = super::kernel_release();
        Self::first(&release, !built_for(&release).is_empty(), SigningKey::of_host().enrolment())
    }

    fn first(release: &str, is_built: bool, enrolment: Enrolment) -> Self {
        match (compare_with_known(release), enrolment) {
            (Ordering::Less, _) => Self::KernelTooOld,
            (Ordering::Greater, _) => Self::KernelTooNew,
            _ if !is_built => Self::NotBuilt,
            (_, Enrolment::Missing | Enrolment::Impossible) => Self::KeyNotEnrolled,
            (_, Enrolment::Requested) => Self::KeyAwaitsRestart,
            (_, Enrolment::NotNeeded | Enrolment::Done) => Self::NotLoaded,
        }
    }

    pub fn explain_on(self, release: &str) -> String {
        let [oldest, newest] =
            [OLDEST_KERNEL, NEWEST_KERNEL].map(|(major, minor)| format!("{major}.{minor}"));
        match self {
            Self::KernelTooOld => {
                format!("the kernel modules need Linux {oldest} or later, and this is {release}")
            }
            Self::KernelTooNew => format!(
                "the kernel modules are tested only up to Linux {newest}, and this is {release}; upgrade Lacuna, or boot an older kernel"
            ),
            Self::NotBuilt => format!("the kernel modules are not installed for this kernel; {SETUP}"),
            Self::KeyNotEnrolled => {
                format!("Secure Boot refuses the kernel modules until their key is enrolled; {SETUP}")
            }
            Self::KeyAwaitsRestart => {
                "Secure Boot refuses the kernel modules until you restart and enrol their key; `lacuna setup` shows how".into()
            }
            Self::NotLoaded => format!("the kernel modules are not loaded; {SETUP}"),
        }
    }
}

/// Those of [`AT_BOOT`] that are installed for a kernel. One without sound or USB has fewer.
pub fn built_for(release: &str) -> Vec<&'static str> {
    let installed = read(format!("/lib/modules/{release}/modules.dep"));
    AT_BOOT.lines().filter(|name| installed.contains(&format!("/{name}.ko"))).collect()
}

pub fn is_loaded(name: &str) -> bool {
    Path::new("/sys/module").join(name).exists()
}

pub fn loaded() -> Vec<&'static str> {
    AT_BOOT.lines().filter(|name| is_loaded(name)).collect()
}

/// Those that are installed for the running kernel, and are not loaded.
pub fn unloaded() -> Vec<&'static str> {
    built_for(&super::kernel_release()).into_iter().filter(|name| !is_loaded(name)).collect()
}

/// Whether a session should say why it goes without them. That is so once they are installed, for any kernel.
pub fn is_unexpected(refusal: &ModuleRefusal) -> bool {
    !matches!(refusal, ModuleRefusal::NotLoaded) || Path::new("/var/lib/dkms/lacuna").exists()
}

pub fn explain(refusal: &ModuleRefusal) -> String {
    match refusal {
        ModuleRefusal::NotLoaded => ModuleObstacle::of_host().explain_on(&super::kernel_release()),
        ModuleRefusal::Denied => {
            format!("you may not use {DEVICE}; run `sudo adduser $USER kvm`, and log in again")
        }
        ModuleRefusal::OtherVersion(version) => format!(
            "the loaded kernel modules have interface version {version}, and this Lacuna needs {INTERFACE_VERSION}; end all sessions, and {SETUP}"
        ),
        ModuleRefusal::ProbesAreOff => {
            "the kernel modules need kprobes, which are turned off; run \
            `sudo sysctl kernel.ftrace_enabled=1`, and check /sys/kernel/debug/kprobes/enabled"
                .into()
        }
        ModuleRefusal::TooManySessions => {
            "you have all the sessions that the kernel modules allow one user; end some".into()
        }
        ModuleRefusal::Failed(error) => format!("{DEVICE} gives no session: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use super::ModuleObstacle::*;
    use super::*;

    #[test]
    fn dkms_builds_for_exactly_the_known_kernels() {
        let script = r#"eval "$(grep ^BUILD_EXCLUSIVE_KERNEL= ../../kernel-patches/dkms.conf)"
            printf '%s\n' "$@" | grep -E "$BUILD_EXCLUSIVE_KERNEL""#;
        // Linux has no series above x.19.
        let series = (5..12).flat_map(|major| (0..20).map(move |minor| format!("{major}.{minor}")));
        let releases: Vec<_> = series
            .flat_map(|it| [".7-amd64", "-rc1", "+deb14"].map(|end| format!("{it}{end}")))
            .collect();
        let shell =
            std::process::Command::new("sh").args(["-c", script, "sh"]).args(&releases).output();
        let known: Vec<_> = releases.iter().filter(|it| compare_with_known(it).is_eq()).collect();
        assert_eq!(
            String::from_utf8(shell.unwrap().stdout).unwrap().lines().collect::<Vec<_>>(),
            known
        );
        assert!(known.len() > 3);
    }

    #[test]
    fn a_missing_module_gets_the_first_step_that_is_missing() {
        for (release, is_built, enrolment, obstacle) in [
            ("6.9.7-amd64", false, Enrolment::NotNeeded, KernelTooOld),
            ("99.0.1", false, Enrolment::Missing, KernelTooNew),
            ("6.12.95+deb12-amd64", false, Enrolment::Missing, NotBuilt),
            ("7.0-rc1", true, Enrolment::Missing, KeyNotEnrolled),
            ("7.0+deb14-amd64", true, Enrolment::Requested, KeyAwaitsRestart),
            ("7.3.4", true, Enrolment::Done, NotLoaded),
        ] {
            assert_eq!(ModuleObstacle::first(release, is_built, enrolment), obstacle, "{release}");
        }
    }
}
