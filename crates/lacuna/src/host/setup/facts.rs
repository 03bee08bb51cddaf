//! What `lacuna setup` decides from, as plain data. An ordinary user can find all of it out.

use std::cmp::Ordering;
use std::path::Path;

use lacuna_erase::module::{self, ModuleRefusal, SessionKind};
use nix::unistd::{Group, User};

use super::apt::PackageDatabase;
use super::change::NET_GROUP;
use super::dkms::{self, SourceOwner};
use super::files::{FileState, SetupFile};
use super::record::SetupRecord;
use super::tool::has_tool;
use crate::config::UsbId;
use crate::host::display::WindowSystem;
use crate::host::protection::kernel_config;
use crate::host::secure_boot::{Enrolment, SigningKey};
use crate::host::usb::sysfs::AttachedUsb;
use crate::host::{elevation, entries, kernel_release, modules, read};

pub struct InstalledKernel {
    pub release: String,
    pub has_headers: bool,
    pub has_modules: bool,
}

pub struct SetupFacts {
    /// `None` on a host without apt.
    pub packages: Option<PackageDatabase>,
    pub has_dkms: bool,
    pub has_mokutil: bool,
    pub has_screen: bool,
    /// The user, if neither a place at the screen nor the group gives them `/dev/kvm`.
    pub user_without_kvm: Option<String>,
    pub has_net_group: bool,
    /// The files that this host has a use for.
    pub files: Vec<(SetupFile, FileState)>,
    pub running: String,
    /// The kernels that the modules know, and that the host runs now or will after a restart.
    pub kernels: Vec<InstalledKernel>,
    pub source_owner: SourceOwner,
    pub is_source_current: bool,
    pub is_core_loaded: bool,
    pub is_any_module_unloaded: bool,
    pub are_loaded_modules_outdated: bool,
    pub enrolment: Enrolment,
}

fn exists(path: &str) -> bool {
    Path::new(path).exists()
}

fn group(name: &str) -> Option<Group> {
    Group::from_name(name).ok()?
}

fn numbers(release: &str) -> Vec<u32> {
    release.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
}

/// `needs_key` is set if modules that were built before now cannot have been signed.
fn kernels(running: &str, needs_key: bool) -> Vec<InstalledKernel> {
    let folders = entries("/lib/modules").filter(|it| it.join("kernel").is_dir());
    let mut releases: Vec<String> =
        folders.filter_map(|it| Some(it.file_name()?.to_str()?.into())).collect();
    // In a chroot, the running kernel is another system's.
    let oldest =
        if releases.iter().any(|it| it == running) { numbers(running) } else { Vec::new() };
    releases
        .retain(|it| modules::compare_with_known(it) == Ordering::Equal && numbers(it) >= oldest);
    releases.sort();
    let describe = |release: String| InstalledKernel {
        has_headers: dkms::has_headers(&release),
        has_modules: !needs_key && !modules::built_for(&release).is_empty(),
        release,
    };
    releases.into_iter().map(describe).collect()
}

/// What `--input usb` would take, unless the user may have it already.
fn usb_input_devices() -> Vec<UsbId> {
    let all = AttachedUsb::all();
    let has_keyboard = all.iter().any(|it| it.descriptors.is_keyboard());
    let input = all.iter().filter(|it| has_keyboard && it.descriptors.is_input());
    input.filter(|it| elevation::is_root() || !it.is_ready()).map(|it| it.id).collect()
}

fn useful_files(usb: Vec<UsbId>) -> Vec<SetupFile> {
    let has_kernel_hooks = exists("/etc/debian_version");
    let config = kernel_config();
    let files = [
        (SetupFile::KvmRule, !exists("/lib/udev/rules.d/70-lacuna-kvm.rules")),
        (SetupFile::HibernationHook, exists("/lib/systemd/systemd-sleep")),
        (SetupFile::UdmabufAtBoot, config.lines().any(|it| it == "CONFIG_UDMABUF=m")),
        (SetupFile::ModuleRules, true),
        (SetupFile::ModulesAtBoot, true),
        (SetupFile::KernelHook, has_kernel_hooks),
        (SetupFile::HeadersHook, has_kernel_hooks),
    ];
    let mut files: Vec<_> =
        files.into_iter().filter_map(|(file, is_useful)| is_useful.then_some(file)).collect();
    for rule in usb.into_iter().map(SetupFile::UsbRule) {
        if !files.contains(&rule) {
            files.push(rule);
        }
    }
    files
}

impl SetupFacts {
    /// `usb` has the devices that the user has named.
    pub fn of_host(record: &SetupRecord, usb: &[UsbId], with_usb_input: bool) -> Self {
        let (running, user, key) =
            (kernel_release(), elevation::invoking_user(), SigningKey::of_host());
        let is_at_seat =
            read("/run/systemd/seats/seat0").lines().any(|it| it == format!("ACTIVE_UID={user}"));
        let account =
            User::from_uid(user.into()).ok().flatten().filter(|_| user != 0 && !is_at_seat);
        let lacks_group = |user: &User| {
            group("kvm").is_some_and(|it| it.gid != user.gid && !it.mem.contains(&user.name))
        };
        let mut usb = usb.to_vec();
        if with_usb_input {
            usb.extend(usb_input_devices());
        }
        let (enrolment, is_core_loaded) = (key.enrolment(), modules::is_loaded("lacuna_core"));
        let needs_key =
            enrolment == Enrolment::Missing && !is_core_loaded && !key.certificate.exists();
        Self {
            packages: PackageDatabase::of_host(),
            has_dkms: has_tool("dkms"),
            has_mokutil: has_tool("mokutil"),
            has_screen: is_at_seat || WindowSystem::of_host().is_some(),
            user_without_kvm: account.filter(lacks_group).map(|it| it.name),
            has_net_group: group(NET_GROUP).is_some(),
            files: useful_files(usb).into_iter().map(|it| (it, it.state(record))).collect(),
            kernels: kernels(&running, needs_key),
            source_owner: dkms::source_owner(record),
            is_source_current: dkms::is_source_current(),
            is_core_loaded,
            is_any_module_unloaded: !modules::unloaded().is_empty(),
            are_loaded_modules_outdated: matches!(
                module::create_session(SessionKind::Private),
                Err(ModuleRefusal::OtherVersion(_))
            ),
            enrolment,
            running,
        }
    }
}
