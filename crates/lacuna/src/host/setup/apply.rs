//! Makes the changes, as root.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::Mode;

use super::change::{Change, NET_GROUP};
use super::files::{FileState, SetupFile, hash};
use super::mok::{self, MokRequest};
use super::record::{self, SetupRecord};
use super::tool::{query, reload_udev, run, tool};
use super::{apt, dkms};
use crate::host::secure_boot::{Enrolment, SigningKey};
use crate::host::{kernel_release, modules};
use crate::ui::message::say;

pub fn apply(changes: &[Change]) -> Result<()> {
    rustix::process::umask(Mode::from_raw_mode(0o022));
    let (_lock, mut record) = (record::lock()?, SetupRecord::load()?);
    for (index, change) in changes.iter().enumerate() {
        say(&format!("step {} of {}: {}", index + 1, changes.len(), change.describe()));
        make_and_watch_key(change, &mut record).context(
            "set-up is not complete; `lacuna setup` goes on from here, and `lacuna setup --undo` takes it back. The cause",
        )?;
    }
    reload_udev()
}

/// Any build of a module makes DKMS's key, also one that a package starts.
fn make_and_watch_key(change: &Change, record: &mut SetupRecord) -> Result<()> {
    let key = SigningKey::of_host();
    if key.certificate.exists() || key.private.exists() {
        return make(change, record);
    }
    record.update(|it| it.made_signing_key = true)?;
    let outcome = make(change, record);
    outcome.and(record.update(|it| it.made_signing_key = key.private.exists()))
}

fn make(change: &Change, record: &mut SetupRecord) -> Result<()> {
    match change {
        Change::InstallPackages(requests) => apt::install(requests, record),
        Change::JoinKvmGroup { user } => {
            record.update(|it| _ = it.kvm_members.insert(user.clone()))?;
            run(tool("gpasswd").args(["--add", user, "kvm"]))
        }
        Change::MakeNetGroup => {
            record.update(|it| it.made_net_group = true)?;
            run(tool("groupadd").args(["--force", "--system", NET_GROUP]))
        }
        Change::Write(file) => write(*file, record),
        Change::AddModules => {
            record.update(|it| it.added_modules = true)?;
            build("add")
        }
        Change::UpdateModules => build("update"),
        Change::RebuildModules => build("rebuild"),
        Change::LoadModules => run(&mut modprobe()?),
        Change::EnrolKey => enrol(&SigningKey::of_host(), record),
    }
}

fn write(file: SetupFile, record: &mut SetupRecord) -> Result<()> {
    let (path, contents) = (file.path(), file.contents());
    match file.state(record) {
        FileState::Absent | FileState::Outdated => {}
        // It has come since the changes were listed.
        FileState::Current | FileState::Foreign => return Ok(()),
    }
    record.update(|it| {
        it.folders
            .extend(path.ancestors().skip(1).take_while(|it| !it.exists()).map(Path::to_owned));
        it.files.insert(path.clone(), hash(contents.as_bytes()));
    })?;
    crate::host::replace_file(&path, contents.as_bytes(), file.mode())?;
    if file == SetupFile::UdmabufAtBoot { run(tool("modprobe").arg("udmabuf")) } else { Ok(()) }
}

fn build(action: &str) -> Result<()> {
    ensure!(dkms::install_script(action)?, "the kernel modules were not built");
    Ok(())
}

fn modprobe() -> Result<std::process::Command> {
    let built = modules::built_for(&kernel_release());
    ensure!(
        !built.is_empty(),
        "the running kernel has no headers to build the modules with; restart into a newer one"
    );
    let mut command = tool("modprobe");
    command.arg("--all").args(built);
    Ok(command)
}

fn enrol(key: &SigningKey, record: &mut SetupRecord) -> Result<()> {
    // The kernel can know the key from the firmware too.
    if modprobe().is_ok_and(|mut it| query(&mut it).is_some()) {
        return Ok(());
    }
    ensure!(key.certificate.exists(), "DKMS has made no key in {}", key.certificate.display());
    let password = mok::new_password()?;
    record.update(|it| it.enrolment_password = Some(password.clone()))?;
    mok::request(MokRequest::Enrol, &password)?;
    ensure!(key.enrolment() != Enrolment::Missing, "the firmware has not kept the request");
    Ok(())
}
