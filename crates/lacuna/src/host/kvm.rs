//! Opens `/dev/kvm`, or says why it cannot be used.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Result, anyhow, bail};

const EMULATE: &str = "--emulate runs a guest anyway, slowly and with no privacy";
const ENABLE: &str = "turn on VT-x or AMD-V in the firmware's settings, or nested virtualization if this host is itself a VM";

/// The module for this processor's hardware virtualization, if it has any.
pub fn driver() -> Option<&'static str> {
    let cpuinfo = super::read("/proc/cpuinfo");
    let has = |flag| {
        cpuinfo.lines().any(|line| {
            line.starts_with("flags") && line.split_whitespace().any(|word| word == flag)
        })
    };
    let driver =
        [("vmx", "kvm_intel"), ("svm", "kvm_amd")].into_iter().find(|(flag, _)| has(*flag));
    // PVM offers a /dev/kvm that runs only kernels built for it.
    driver.filter(|_| !Path::new("/sys/module/kvm_pvm").exists()).map(|(_, driver)| driver)
}

pub fn open() -> Result<File> {
    let device = diagnose(File::options().read(true).write(true).open("/dev/kvm"), driver())?;
    lacuna_vmm::check_capabilities(&device).map_err(|lack| anyhow!("{lack}. {EMULATE}"))?;
    Ok(device)
}

fn diagnose(opened: io::Result<File>, driver: Option<&str>) -> Result<File> {
    let error = match (opened, driver) {
        (Ok(device), Some(_)) => return Ok(device),
        (Ok(_), None) => bail!(
            "/dev/kvm cannot run ordinary guests, because there is no hardware virtualization behind it; {ENABLE}. {EMULATE}"
        ),
        (Err(error), _) => error,
    };
    match (error.kind(), driver) {
        (ErrorKind::NotFound, Some(driver)) => {
            bail!("/dev/kvm is missing; load its driver with `sudo modprobe {driver}`. {EMULATE}")
        }
        (ErrorKind::NotFound, None) => bail!("/dev/kvm is missing; {ENABLE}. {EMULATE}"),
        (ErrorKind::PermissionDenied, Some(_)) => bail!(
            "permission to use /dev/kvm is denied; run `sudo adduser $USER kvm`, and log in again"
        ),
        (ErrorKind::PermissionDenied, None) => bail!(
            "permission to use /dev/kvm is denied, and hardware virtualization is off; {ENABLE}, then run `sudo adduser $USER kvm`. {EMULATE}"
        ),
        _ => bail!("cannot open /dev/kvm: {error}. {EMULATE}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_cause_has_its_own_message_and_fix() {
        let message = |opened, driver| diagnose(opened, driver).unwrap_err().to_string();
        let missing = message(Err(ErrorKind::NotFound.into()), Some("kvm_amd"));
        assert!(missing.contains("is missing") && missing.contains("modprobe kvm_amd"));
        let denied = message(Err(ErrorKind::PermissionDenied.into()), Some("kvm_amd"));
        assert!(denied.contains("is denied") && denied.contains("adduser"));
        let unable = message(File::open("/dev/null"), None);
        assert!(unable.contains("cannot run ordinary guests") && unable.contains("--emulate"));
    }
}
