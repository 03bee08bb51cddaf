//! Reverses what the record lists, except where someone else has since changed it or come to need it.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nix::unistd::Group;

use super::apt::{self, PackageDatabase};
use super::change::NET_GROUP;
use super::dkms::{self, SourceOwner};
use super::files::is_untouched;
use super::mok::{self, MokRequest};
use super::record::{self, SetupRecord, remove_file};
use super::tool::{reload_udev, run, tool};
use crate::host::secure_boot::{Enrolment, SigningKey};
use crate::ui::message::{print, say};

pub enum Reversal {
    RemoveModules,
    CancelEnrolment,
    WithdrawKey,
    DeleteKey,
    Delete(PathBuf),
    DeleteNetGroup,
    LeaveKvmGroup(String),
    RemovePackages(BTreeSet<String>),
}

impl Reversal {
    pub fn describe(&self) -> String {
        match self {
            Self::RemoveModules => "Unload and remove Lacuna's kernel modules.".into(),
            Self::CancelEnrolment => "Cancel the request that Secure Boot trust DKMS's key.".into(),
            Self::WithdrawKey => {
                "Ask Secure Boot to stop trusting DKMS's key, which you confirm at the next start."
                    .into()
            }
            Self::DeleteKey => "Delete the key that DKMS made to sign the modules.".into(),
            Self::Delete(path) => format!("Delete {}.", path.display()),
            Self::DeleteNetGroup => format!("Delete the group {NET_GROUP}."),
            Self::LeaveKvmGroup(user) => format!("Take {user} out of the group kvm."),
            Self::RemovePackages(names) => {
                format!(
                    "Remove these packages: {}.",
                    Vec::from_iter(names.iter().cloned()).join(", ")
                )
            }
        }
    }

    fn make(&self, record: &SetupRecord, password: &str) -> Result<()> {
        match self {
            Self::RemoveModules => {
                ensure!(dkms::install_script("drop")?, "the kernel modules were not removed");
                Ok(())
            }
            Self::CancelEnrolment => mok::cancel_enrolment(),
            Self::WithdrawKey => mok::request(MokRequest::Delete, password),
            Self::DeleteKey => {
                let key = SigningKey::of_host();
                remove_file(&key.private).and(remove_file(&key.certificate))
            }
            Self::Delete(path) => remove_file(path),
            Self::DeleteNetGroup => run(tool("groupdel").arg(NET_GROUP)),
            Self::LeaveKvmGroup(user) => run(tool("gpasswd").args(["--delete", user, "kvm"])),
            Self::RemovePackages(names) => apt::remove(names, record),
        }
    }
}

#[derive(Default)]
pub struct UndoPlan {
    /// In the order in which they are made. The modules come first, since a running session keeps them.
    pub reversals: Vec<Reversal>,
    /// What stays, and why.
    pub notes: Vec<String>,
}

fn members(group: &str) -> Option<Vec<String>> {
    Some(Group::from_name(group).ok()??.mem)
}

impl UndoPlan {
    pub fn of_host(record: &SetupRecord) -> Self {
        let (mut plan, owner) = (Self::default(), dkms::source_owner(record));
        plan.reversals.extend((owner == SourceOwner::Setup).then_some(Reversal::RemoveModules));
        let modules_stay = matches!(owner, SourceOwner::User | SourceOwner::Package);
        plan.add_key(record, modules_stay);
        plan.add_files(record);
        match members(NET_GROUP).filter(|_| record.made_net_group && !modules_stay) {
            Some(members) if members.is_empty() => plan.reversals.push(Reversal::DeleteNetGroup),
            Some(_) => {
                plan.notes.push(format!("The group {NET_GROUP} stays, since it has members."))
            }
            None => {}
        }
        let joined =
            members("kvm").into_iter().flatten().filter(|it| record.kvm_members.contains(it));
        plan.reversals.extend(joined.map(Reversal::LeaveKvmGroup));
        plan.add_packages(record, modules_stay || dkms::has_other_modules());
        plan
    }

    fn add_key(&mut self, record: &SetupRecord, modules_stay: bool) {
        let key = SigningKey::of_host();
        let reversal = match key.enrolment_in_firmware() {
            Enrolment::Requested => Some(Reversal::CancelEnrolment),
            Enrolment::Done => Some(Reversal::WithdrawKey),
            _ => None,
        };
        let reversal = reversal.filter(|_| record.enrolment_password.is_some());
        let may_delete = record.made_signing_key && key.certificate.exists() && !modules_stay;
        if !dkms::has_other_modules() {
            self.reversals
                .extend(reversal.into_iter().chain(may_delete.then_some(Reversal::DeleteKey)));
        } else if reversal.is_some() || may_delete {
            self.notes.push("DKMS's key stays, since other modules are signed with it.".into());
        }
    }

    fn add_files(&mut self, record: &SetupRecord) {
        for path in record.files.keys().filter(|it| it.symlink_metadata().is_ok()) {
            if apt::is_from_package(path) {
                self.notes.push(format!("{} stays, since a package now has it.", path.display()));
            } else if is_untouched(path, record) {
                self.reversals.push(Reversal::Delete(path.clone()));
            } else {
                self.notes.push(format!("{} stays, since someone has changed it.", path.display()));
            }
        }
    }

    fn add_packages(&mut self, record: &SetupRecord, is_dkms_in_use: bool) {
        let Some(database) = PackageDatabase::of_host() else { return };
        let manual = apt::marked_manual();
        let builds_modules =
            |name: &str| ["dkms", "openssl"].contains(&name) || name.starts_with("linux-headers-");
        let unwanted = record.packages.iter().filter(|(name, added)| {
            !(added.is_dependency && manual.contains(*name)
                || is_dkms_in_use && builds_modules(name))
        });
        let removable = database.removable(unwanted.map(|(name, _)| name.clone()).collect());
        let staying =
            record.packages.keys().filter(|it| database.has(it) && !removable.contains(*it));
        let staying: Vec<_> = staying.cloned().collect();
        if !staying.is_empty() {
            self.notes.push(format!(
                "These packages stay, since something else now needs them: {}.",
                staying.join(", ")
            ));
        }
        self.reversals
            .extend((!removable.is_empty()).then_some(Reversal::RemovePackages(removable)));
    }
}

/// Runs as root. It works the plan out again, so that only the record can name a file to delete.
pub fn undo() -> Result<()> {
    let (_lock, mut record) = (record::lock()?, SetupRecord::load()?);
    let reversals = UndoPlan::of_host(&record).reversals;
    let (password, mut awaits_restart) = (mok::new_password()?, false);
    let outcome = reversals.iter().zip(1..).try_for_each(|(reversal, number)| {
        say(&format!("step {number} of {}: {}", reversals.len(), reversal.describe()));
        reversal.make(&record, &password)?;
        awaits_restart |= matches!(reversal, Reversal::WithdrawKey);
        anyhow::Ok(())
    });
    // After dpkg's many lines, and even if it has failed.
    if awaits_restart {
        print(&format!("\n{}", mok::instructions(MokRequest::Delete, Some(&password))))?;
    }
    outcome.context("not all is undone; `lacuna setup --undo` goes on from here. The cause")?;
    for folder in record.folders.iter().rev().filter(|it| !apt::is_from_package(it)) {
        let _in_use = fs::remove_dir(folder);
    }
    record.update(|it| *it = SetupRecord::default())?;
    reload_udev()
}
