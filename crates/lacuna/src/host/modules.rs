//! Says why the kernel modules cannot be used, and what to do about it.

use lacuna_erase::module::{DEVICE, INTERFACE_VERSION, ModuleRefusal};

use super::read;

const INSTALL: &str = "run `lacuna modules install`";
const OLDEST_KERNEL: (u32, u32) = (6, 12);

/// What the host shows of a module that is not loaded.
struct Signs {
    release: String,
    is_installed: bool,
    needs_signature: bool,
}

impl Signs {
    fn of_host() -> Self {
        let release = super::kernel_release();
        let lockdown = read("/sys/kernel/security/lockdown");
        Self {
            is_installed: read(format!("/lib/modules/{release}/modules.dep"))
                .contains("/lacuna_core.ko"),
            needs_signature: read("/sys/module/module/parameters/sig_enforce").trim() == "Y"
                || ["[integrity]", "[confidentiality]"].iter().any(|mode| lockdown.contains(mode)),
            release,
        }
    }

    fn is_too_old(&self) -> bool {
        let mut numbers = self.release.split(['.', '-']).map(|part| part.parse().unwrap_or(0));
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) < OLDEST_KERNEL
    }

    fn explain(&self) -> String {
        let (major, minor) = OLDEST_KERNEL;
        match self {
            _ if self.is_too_old() => format!(
                "the kernel modules need Linux {major}.{minor} or later, and this is {}",
                self.release
            ),
            Self { is_installed: false, .. } => {
                format!("the kernel modules are not installed for this kernel; {INSTALL}")
            }
            Self { needs_signature: true, .. } => "the kernel modules are installed, but with \
                Secure Boot the kernel loads only those signed by a key that it knows. Enrol the key \
                that DKMS signs with: run `sudo mokutil --import /var/lib/dkms/mok.pub` (on Ubuntu, \
                /var/lib/shim-signed/mok/MOK.der), choose a password, reboot, and give it to \
                \"Enroll MOK\". If it is enrolled already, run `sudo modprobe lacuna_swap`"
                .into(),
            _ => "the kernel modules are not loaded; run `sudo modprobe lacuna_swap`".into(),
        }
    }
}

pub fn loaded() -> Vec<String> {
    let all =
        ["core", "swap", "display", "input", "net", "snd", "usb"].map(|it| format!("lacuna_{it}"));
    all.into_iter().filter(|name| std::path::Path::new("/sys/module").join(name).exists()).collect()
}

pub fn explain(refusal: &ModuleRefusal) -> String {
    match refusal {
        ModuleRefusal::NotLoaded => Signs::of_host().explain(),
        ModuleRefusal::Denied => {
            format!("you may not use {DEVICE}; run `sudo adduser $USER kvm`, and log in again")
        }
        ModuleRefusal::OtherVersion(version) => format!(
            "the loaded kernel modules have interface version {version}, and this Lacuna needs {INTERFACE_VERSION}; end all sessions, and {INSTALL}"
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
    use super::Signs;

    #[test]
    fn a_missing_module_gets_the_first_step_that_is_missing() {
        let explain = |release: &str, is_installed, needs_signature| {
            Signs { release: release.into(), is_installed, needs_signature }.explain()
        };
        assert!(explain("6.9.7-amd64", false, false).contains("need Linux 6.12 or later"));
        assert!(explain("6.12.95+deb12-amd64", false, true).contains("lacuna modules install"));
        assert!(explain("7.0-rc1", true, true).contains("mokutil --import"));
        assert!(explain("7.3.4", true, false).contains("not loaded"));
    }
}
