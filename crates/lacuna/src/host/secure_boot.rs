//! Whether the kernel would accept the modules that DKMS signs.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::{entries, read};

/// The GUID of shim's UEFI variables.
const SHIM: &str = "605dab50-e046-4300-abb6-3dd810dd8b23";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enrolment {
    /// The kernel loads unsigned modules too.
    NotNeeded,
    /// The kernel demands signatures, and did not boot through shim, which enrols keys.
    Impossible,
    Missing,
    /// MokManager will ask about it at the next boot.
    Requested,
    Done,
}

/// The files that DKMS signs with. It makes them at its first build.
pub struct SigningKey {
    pub private: PathBuf,
    pub certificate: PathBuf,
}

impl SigningKey {
    pub fn of_host() -> Self {
        let mut additions: Vec<_> = entries("/etc/dkms/framework.conf.d").collect();
        additions.retain(|path| path.extension().is_some_and(|it| it == "conf"));
        additions.sort();
        let files = ["/etc/dkms/framework.conf".into()].into_iter().chain(additions);
        let settings: Vec<_> = files.map(read).collect();
        Self::configured(&settings.join("\n"), &read("/etc/os-release"))
    }

    fn configured(settings: &str, os_release: &str) -> Self {
        let setting = |name| {
            let value = settings.lines().rev().find_map(|line| line.trim().strip_prefix(name))?;
            Some(value.trim_matches(['"', '\''])).filter(|it| !it.is_empty())
        };
        let is_ubuntu = os_release.lines().any(|it| it.starts_with("ID") && it.contains("ubuntu"));
        let (private, certificate) = match setting("mok_signing_key=") {
            None if is_ubuntu => {
                ("/var/lib/shim-signed/mok/MOK.priv", "/var/lib/shim-signed/mok/MOK.der")
            }
            private => (
                private.unwrap_or("/var/lib/dkms/mok.key"),
                setting("mok_certificate=").unwrap_or("/var/lib/dkms/mok.pub"),
            ),
        };
        Self { private: private.into(), certificate: certificate.into() }
    }

    pub fn enrolment(&self) -> Enrolment {
        let lockdown = read("/sys/kernel/security/lockdown");
        let needs_signature = read("/sys/module/module/parameters/sig_enforce").trim() == "Y"
            || ["[integrity]", "[confidentiality]"].iter().any(|mode| lockdown.contains(mode));
        if !needs_signature {
            return Enrolment::NotNeeded;
        }
        self.enrolment_in_firmware()
    }

    /// The same, even while Secure Boot is off.
    pub fn enrolment_in_firmware(&self) -> Enrolment {
        self.enrolment_in("/sys/firmware/efi/efivars".as_ref())
    }

    fn enrolment_in(&self, variables: &Path) -> Enrolment {
        let certificate = fs::read(&self.certificate).unwrap_or_default();
        let variable = |name: &str| fs::read(variables.join(format!("{name}-{SHIM}")));
        let is_in = |list: &[u8]| {
            !certificate.is_empty() && list.windows(certificate.len()).any(|it| it == certificate)
        };
        match (variable("MokListRT"), variable("MokNew")) {
            (Ok(enrolled), _) if is_in(&enrolled) => Enrolment::Done,
            (_, Ok(requested)) if is_in(&requested) => Enrolment::Requested,
            // Only root may read a request. One that can be of this key is taken for it.
            (_, Err(error))
                if error.kind() == ErrorKind::PermissionDenied && !certificate.is_empty() =>
            {
                Enrolment::Requested
            }
            (Err(error), _) if error.kind() == ErrorKind::NotFound => Enrolment::Impossible,
            _ => Enrolment::Missing,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_looked_for_where_dkms_keeps_it() {
        let certificate = |settings, os| SigningKey::configured(settings, os).certificate;
        assert_eq!(
            certificate("# mok_certificate=/a", "ID=debian"),
            Path::new("/var/lib/dkms/mok.pub")
        );
        assert!(certificate("", "ID=pop\nID_LIKE=\"ubuntu debian\"").ends_with("MOK.der"));
        let own = "mok_signing_key=/k\nmok_certificate=/a\nmok_certificate=\"/b\"";
        assert_eq!(certificate(own, "ID=ubuntu"), Path::new("/b"));
    }

    #[test]
    fn only_this_key_counts_as_requested_or_enrolled() {
        let folder = tempfile::tempdir().unwrap();
        let key = SigningKey { private: PathBuf::new(), certificate: folder.path().join("key") };
        let after = |name: &str, content| {
            fs::write(folder.path().join(name.replace("GUID", SHIM)), content).unwrap();
            key.enrolment_in(folder.path())
        };
        assert_eq!(after("key", "ours"), Enrolment::Impossible);
        assert_eq!(after("MokListRT-GUID", "vendor's"), Enrolment::Missing);
        assert_eq!(after("MokNew-GUID", "another"), Enrolment::Missing);
        assert_eq!(after("MokNew-GUID", "another ours"), Enrolment::Requested);
        assert_eq!(after("MokListRT-GUID", "vendor's ours"), Enrolment::Done);
        assert_eq!(after("key", ""), Enrolment::Missing);
    }
}
