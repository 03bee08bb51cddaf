//! Decides what `lacuna setup` changes. It is a pure function of the facts.

use std::cmp::Ordering;

use super::change::Change;
use super::dkms::SourceOwner;
use super::facts::SetupFacts;
use super::files::{FileState, SetupFile};
use crate::host::modules::{ModuleObstacle, compare_with_known};
use crate::host::secure_boot::Enrolment;

/// The firmware, and the tools that build the guests. Lacuna's package depends on these.
const FOR_SESSIONS: [&str; 8] =
    ["seabios", "ovmf", "e2fsprogs", "fdisk", "grub-pc-bin", "mmdebstrap", "qemu-utils", "uidmap"];
/// For `--display direct`, and for graphical programs under `lacuna exec`. Lacuna's package recommends these.
const FOR_A_SCREEN: [&str; 4] = ["pkexec", "sway", "xwayland", "wl-clipboard"];
const FOR_MODULES: [&str; 2] = ["dkms", "openssl"];
const FILES_OF_MODULES: [SetupFile; 4] = [
    SetupFile::ModuleRules,
    SetupFile::ModulesAtBoot,
    SetupFile::KernelHook,
    SetupFile::HeadersHook,
];

#[derive(Default)]
pub struct SetupPlan {
    /// In the order in which they are made.
    pub changes: Vec<Change>,
    /// What it cannot do, or leaves alone.
    pub notes: Vec<String>,
    /// The modules will be there for the running kernel.
    pub covers_running_kernel: bool,
    /// They will be there for some kernel.
    pub has_modules: bool,
}

impl SetupPlan {
    pub fn new(host: &SetupFacts) -> Self {
        let mut plan = Self::default();
        plan.choose_kernels(host);
        let build = build(host).filter(|_| plan.has_modules);
        let must_enrol =
            plan.has_modules && !host.is_core_loaded && host.enrolment == Enrolment::Missing;

        let packages = packages(host, plan.has_modules, must_enrol);
        plan.changes.extend((!packages.is_empty()).then_some(Change::InstallPackages(packages)));
        plan.changes
            .extend(host.user_without_kvm.clone().map(|user| Change::JoinKvmGroup { user }));
        // The package and `lacuna modules install` bring their own group and files.
        let owns_modules = plan.has_modules
            && matches!(host.source_owner, SourceOwner::Nobody | SourceOwner::Setup);
        plan.changes.extend((owns_modules && !host.has_net_group).then_some(Change::MakeNetGroup));
        for &(file, state) in
            host.files.iter().filter(|it| owns_modules || !FILES_OF_MODULES.contains(&it.0))
        {
            plan.add_file(file, state);
        }
        let must_load =
            plan.covers_running_kernel && (build.is_some() || host.is_any_module_unloaded);
        plan.changes.extend(build);

        match host.enrolment {
            _ if !plan.has_modules => {}
            _ if must_enrol && (host.has_mokutil || host.packages.is_some()) => plan.changes.push(Change::EnrolKey),
            _ if must_enrol => plan.notes.push("Secure Boot is on. Install mokutil, and run `lacuna setup` again.".into()),
            Enrolment::Impossible if !host.is_core_loaded => plan.notes.push(
                "This kernel loads only signed modules, and did not start through shim, which enrols keys. Have DKMS \
                sign with a key that it trusts, in /etc/dkms/framework.conf."
                    .into(),
            ),
            Enrolment::Requested if !host.is_core_loaded => {}
            _ => plan.changes.extend(must_load.then_some(Change::LoadModules)),
        }
        plan
    }

    fn choose_kernels(&mut self, host: &SetupFacts) {
        let gets_headers = |release| {
            host.packages.as_ref().is_some_and(|it| !it.missing_headers(release).is_empty())
        };
        let mut usable = host
            .kernels
            .iter()
            .filter(|it| it.has_modules || it.has_headers || gets_headers(&it.release));
        self.has_modules =
            usable.clone().next().is_some() && (host.has_dkms || host.packages.is_some());
        self.covers_running_kernel =
            self.has_modules && usable.any(|it| it.release == host.running);
        if self.has_modules {
            return;
        }
        let cause = match compare_with_known(&host.running) {
            Ordering::Less if host.kernels.is_empty() => format!(
                "{}. On Debian 12, add bookworm-backports to apt's sources, run `sudo apt install -t \
                bookworm-backports linux-image-amd64`, and then `lacuna setup` again",
                ModuleObstacle::KernelTooOld.explain_on(&host.running)
            ),
            Ordering::Greater => ModuleObstacle::KernelTooNew.explain_on(&host.running),
            _ => "the kernel modules need DKMS and the kernel's headers. Install those, and run `lacuna setup` again".into(),
        };
        self.notes.push(format!("Sessions cannot be sealed yet: {cause}."));
    }

    fn add_file(&mut self, file: SetupFile, state: FileState) {
        match state {
            FileState::Absent | FileState::Outdated => self.changes.push(Change::Write(file)),
            FileState::Current => {}
            FileState::Foreign => self.notes.push(format!(
                "{} is not as Lacuna would write it, and is left alone. To get Lacuna's, delete it and run `lacuna setup` again.",
                file.path().display()
            )),
        }
    }

    pub fn adds_modules_at_boot(&self) -> bool {
        [Change::Write(SetupFile::ModulesAtBoot), Change::UpdateModules]
            .iter()
            .any(|it| self.changes.contains(it))
    }

    pub fn opens_usb_devices(&self) -> bool {
        self.changes.iter().any(|it| matches!(it, Change::Write(SetupFile::UsbRule(_))))
    }
}

fn build(host: &SetupFacts) -> Option<Change> {
    let is_due = host.are_loaded_modules_outdated
        || host
            .kernels
            .iter()
            .any(|it| !it.has_modules && (it.has_headers || host.packages.is_some()));
    match host.source_owner {
        SourceOwner::Package => is_due.then_some(Change::RebuildModules),
        _ if host.is_source_current && !is_due => None,
        SourceOwner::User => Some(Change::UpdateModules),
        SourceOwner::Nobody | SourceOwner::Setup => Some(Change::AddModules),
    }
}

fn packages(host: &SetupFacts, for_modules: bool, for_enrolment: bool) -> Vec<String> {
    let Some(database) = &host.packages else { return Vec::new() };
    let groups: [(&[&str], bool); 4] = [
        (&FOR_SESSIONS, true),
        (&FOR_A_SCREEN, host.has_screen),
        (&FOR_MODULES, for_modules),
        (&["mokutil"], for_enrolment),
    ];
    let names = groups.into_iter().filter(|(_, is_needed)| *is_needed).flat_map(|(names, _)| names);
    let headers = host.kernels.iter().flat_map(|it| database.missing_headers(&it.release));
    names.filter(|it| !database.has(it)).map(ToString::to_string).chain(headers).collect()
}

#[cfg(test)]
mod tests {
    use Change::{
        AddModules, EnrolKey, InstallPackages, LoadModules, MakeNetGroup, RebuildModules,
        UpdateModules, Write,
    };

    use super::super::apt::PackageDatabase;
    use super::super::facts::InstalledKernel;
    use super::*;

    const RELEASE: &str = "6.12.9-amd64";

    fn database(more: &str) -> Option<PackageDatabase> {
        let more = format!("linux-image-{RELEASE} {more}");
        let names = FOR_SESSIONS.into_iter().chain(more.split_whitespace());
        let rows: Vec<_> = names.map(|name| format!("{name}\tinstalled\t1\t\t,")).collect();
        Some(PackageDatabase::parse(&rows.join("\n")))
    }

    fn kernel(is_ready: bool) -> Vec<InstalledKernel> {
        vec![InstalledKernel {
            release: RELEASE.into(),
            has_headers: is_ready,
            has_modules: is_ready,
        }]
    }

    fn fresh() -> SetupFacts {
        SetupFacts {
            packages: database(""),
            has_dkms: false,
            has_mokutil: false,
            has_screen: false,
            user_without_kvm: None,
            has_net_group: false,
            files: vec![
                (SetupFile::KvmRule, FileState::Current),
                (SetupFile::ModuleRules, FileState::Absent),
            ],
            running: RELEASE.into(),
            kernels: kernel(false),
            source_owner: SourceOwner::Nobody,
            is_source_current: false,
            is_core_loaded: false,
            is_any_module_unloaded: false,
            are_loaded_modules_outdated: false,
            enrolment: Enrolment::NotNeeded,
        }
    }

    fn done() -> SetupFacts {
        SetupFacts {
            packages: database(&format!("dkms openssl mokutil linux-headers-{RELEASE}")),
            has_net_group: true,
            files: vec![(SetupFile::ModuleRules, FileState::Current)],
            kernels: kernel(true),
            source_owner: SourceOwner::Setup,
            is_source_current: true,
            is_core_loaded: true,
            ..fresh()
        }
    }

    #[track_caller]
    fn assert_plan(host: SetupFacts, changes: &[Change], note: &str) {
        let plan = SetupPlan::new(&host);
        assert_eq!(
            Vec::from_iter(plan.changes.iter().map(Change::describe)),
            Vec::from_iter(changes.iter().map(Change::describe))
        );
        let notes = plan.notes.concat();
        assert!(notes.contains(note) && notes.is_empty() == note.is_empty(), "{notes}");
    }

    #[test]
    fn a_first_run_does_all_and_a_second_nothing() {
        let packages = InstallPackages(vec![
            "dkms".into(),
            "openssl".into(),
            format!("linux-headers-{RELEASE}=1"),
        ]);
        assert_plan(
            fresh(),
            &[packages, MakeNetGroup, Write(SetupFile::ModuleRules), AddModules, LoadModules],
            "",
        );
        assert_plan(done(), &[], "");
        assert_plan(
            SetupFacts { is_source_current: false, ..done() },
            &[AddModules, LoadModules],
            "",
        );
    }

    #[test]
    fn secure_boot_gets_one_request_and_another_if_that_was_missed() {
        let refused = |enrolment| SetupFacts {
            enrolment,
            is_core_loaded: false,
            is_any_module_unloaded: true,
            ..done()
        };
        assert_plan(refused(Enrolment::Missing), &[EnrolKey], "");
        assert_plan(refused(Enrolment::Requested), &[], "");
        assert_plan(refused(Enrolment::Done), &[LoadModules], "");
        assert_plan(refused(Enrolment::Impossible), &[], "shim");
        // The firmware itself knows the key.
        assert_plan(SetupFacts { enrolment: Enrolment::Missing, ..done() }, &[], "");
    }

    #[test]
    fn what_a_package_or_the_user_has_made_is_not_taken_over() {
        let of = |source_owner| SetupFacts {
            source_owner,
            is_source_current: false,
            files: fresh().files,
            ..done()
        };
        assert_plan(of(SourceOwner::Package), &[], "");
        assert_plan(
            SetupFacts { are_loaded_modules_outdated: true, ..of(SourceOwner::Package) },
            &[RebuildModules, LoadModules],
            "",
        );
        assert_plan(of(SourceOwner::User), &[UpdateModules, LoadModules], "");
        let files = vec![(SetupFile::ModulesAtBoot, FileState::Foreign)];
        assert_plan(
            SetupFacts { files, ..done() },
            &[],
            "lacuna.conf is not as Lacuna would write it",
        );
    }

    #[test]
    fn a_host_that_cannot_have_the_modules_gets_none_of_their_parts_and_is_told_why() {
        let on =
            |running: &str| SetupFacts { running: running.into(), kernels: Vec::new(), ..fresh() };
        assert_plan(on("6.1.0-30-amd64"), &[], "bookworm-backports");
        assert_plan(on("99.1.0"), &[], "tested only up to");
        assert_plan(SetupFacts { packages: None, ..fresh() }, &[], "need DKMS");
    }

    #[test]
    fn a_newer_kernel_that_waits_for_a_restart_gets_them_at_once() {
        let plan = SetupPlan::new(&SetupFacts {
            running: "6.1.0-30-amd64".into(),
            enrolment: Enrolment::Missing,
            ..fresh()
        });
        assert!(plan.changes.ends_with(&[AddModules, EnrolKey]) && !plan.covers_running_kernel);
    }

    #[test]
    fn the_debian_packages_ask_for_the_same_packages() {
        let words: Vec<_> =
            include_str!("../../../debian/control").split([' ', ',', '\n']).collect();
        for name in FOR_SESSIONS.iter().chain(&FOR_A_SCREEN).chain(&FOR_MODULES) {
            assert!(words.contains(name), "{name}");
        }
    }
}
