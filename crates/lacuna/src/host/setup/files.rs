//! The files that `lacuna setup` can write. All but the last two kinds are also in Lacuna's packages.

use std::fs;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::record::SetupRecord;
use crate::config::UsbId;
use crate::host::{hibernation, modules};

const KERNEL_HOOK: &str = include_str!("../../../../../kernel-patches/kernel-hook.sh");

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SetupFile {
    KvmRule,
    HibernationHook,
    ModuleRules,
    ModulesAtBoot,
    KernelHook,
    HeadersHook,
    UdmabufAtBoot,
    UsbRule(UsbId),
}

/// What is in a file's place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileState {
    Absent,
    Current,
    /// An earlier release of `lacuna setup` wrote it.
    Outdated,
    /// Someone else has written or changed it.
    Foreign,
}

pub fn hash(contents: &[u8]) -> String {
    lacuna_base::text::hex(digest(&SHA256, contents).as_ref())
}

/// Whether the file at `path` is still as `lacuna setup` wrote it.
pub fn is_untouched(path: &Path, record: &SetupRecord) -> bool {
    let contents = fs::read(path).ok().filter(|_| !path.is_symlink());
    contents.is_some_and(|it| record.files.get(path) == Some(&hash(&it)))
}

fn state_of(path: &Path, wanted: &str, record: &SetupRecord) -> FileState {
    match () {
        () if path.symlink_metadata().is_err() => FileState::Absent,
        () if fs::read(path).is_ok_and(|it| it == wanted.as_bytes()) => FileState::Current,
        () if is_untouched(path, record) => FileState::Outdated,
        () => FileState::Foreign,
    }
}

impl SetupFile {
    pub fn path(self) -> PathBuf {
        match self {
            Self::KvmRule => "/etc/udev/rules.d/70-lacuna-kvm.rules".into(),
            Self::HibernationHook => hibernation::HOOK.into(),
            Self::ModuleRules => "/etc/udev/rules.d/70-lacuna.rules".into(),
            Self::ModulesAtBoot => "/etc/modules-load.d/lacuna.conf".into(),
            Self::KernelHook => "/etc/kernel/postinst.d/lacuna".into(),
            Self::HeadersHook => "/etc/kernel/header_postinst.d/lacuna".into(),
            Self::UdmabufAtBoot => "/etc/modules-load.d/lacuna-udmabuf.conf".into(),
            Self::UsbRule(UsbId { vendor, product }) => {
                format!("/etc/udev/rules.d/70-lacuna-usb-{vendor:04x}-{product:04x}.rules").into()
            }
        }
    }

    pub fn contents(self) -> String {
        match self {
            Self::KvmRule => include_str!("../../../debian/70-lacuna-kvm.rules").into(),
            Self::HibernationHook => include_str!("../../../debian/lacuna.system-sleep").into(),
            Self::ModuleRules => {
                include_str!("../../../../../kernel-patches/70-lacuna.rules").into()
            }
            Self::ModulesAtBoot => modules::AT_BOOT.into(),
            Self::KernelHook | Self::HeadersHook => KERNEL_HOOK.into(),
            Self::UdmabufAtBoot => "udmabuf\n".into(),
            Self::UsbRule(id) => crate::host::usb::access_rule(id) + "\n",
        }
    }

    pub fn mode(self) -> u32 {
        if self.contents().starts_with("#!") { 0o755 } else { 0o644 }
    }

    pub fn purpose(self) -> String {
        match self {
            Self::KvmRule => "Let whoever is at the screen start sessions".into(),
            Self::HibernationHook => "End sessions before the computer hibernates".into(),
            Self::ModuleRules => "Let whoever is at the screen use the kernel modules".into(),
            Self::ModulesAtBoot => "Load the kernel modules at each start".into(),
            Self::KernelHook => "Build the kernel modules for each new kernel".into(),
            Self::HeadersHook => "Build them also when a kernel's headers arrive later".into(),
            Self::UdmabufAtBoot => "Load the driver that keeps sessions out of swap".into(),
            Self::UsbRule(id) => {
                format!("Let whoever is at the screen give a session USB device {id}")
            }
        }
    }

    pub fn state(self, record: &SetupRecord) -> FileState {
        state_of(&self.path(), &self.contents(), record)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_that_is_as_setup_wrote_it_may_be_replaced_or_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut record) = (folder.path().join("rule"), SetupRecord::default());
        assert_eq!(state_of(&path, "new", &record), FileState::Absent);
        fs::write(&path, "old").unwrap();
        assert_eq!(state_of(&path, "new", &record), FileState::Foreign);
        assert!(
            state_of(&path, "old", &record) == FileState::Current && !is_untouched(&path, &record)
        );
        record.files.insert(path.clone(), hash(b"old"));
        assert_eq!(state_of(&path, "new", &record), FileState::Outdated);
        fs::write(&path, "edited").unwrap();
        assert_eq!(state_of(&path, "new", &record), FileState::Foreign);
        // A link to /dev/null is how an administrator turns a rule off.
        fs::remove_file(&path).unwrap();
        std::os::unix::fs::symlink("/dev/null", &path).unwrap();
        assert_eq!(state_of(&path, "new", &record), FileState::Foreign);
    }
}
