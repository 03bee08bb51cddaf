//! What `lacuna verify --this-host` has found, in a file that only root can write. A pass counts only for the
//! kernel, the driver and the build of Lacuna that it was found with.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::Result;
use aws_lc_rs::digest::{Context as Hash, SHA256};
use lacuna_verify::ChannelOutcome;
use lacuna_verify::this_host::VERIFYING;
use serde::{Deserialize, Serialize};

use super::{modules, read, replace_file};
use crate::config::Channel;

const FILE: &str = "/var/lib/lacuna/verified.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Passed,
    Failed,
    /// It was checked with another kernel, driver or build.
    Stale,
    /// Only a new check can show that the change has mended it.
    StaleFailure,
}

#[derive(Clone, Default, Serialize)]
pub struct Verification {
    /// Its name, and the kind of device that it drives.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    #[serde(rename = "checked", skip_serializing_if = "Option::is_none")]
    pub standing: Option<Standing>,
}

/// For each channel that `verify --this-host` can check.
#[derive(Default)]
pub struct Verifications(pub Vec<(Channel, Verification)>);

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    outcome: ChannelOutcome,
    system: String,
}

/// Whether `verify` has started this process, to find out anew.
pub fn is_under_test() -> bool {
    std::env::var_os(VERIFYING).is_some()
}

impl Verifications {
    pub fn of_host(drivers: impl IntoIterator<Item = (Channel, Option<String>)>) -> Self {
        let records = if is_under_test() { Vec::new() } else { load(Path::new(FILE), 0) };
        let verify = |(channel, driver): (Channel, Option<String>)| {
            let standing =
                standing(&records, &channel.to_string(), driver.as_deref(), system_digest);
            (channel, Verification { driver, standing })
        };
        Self(drivers.into_iter().map(verify).collect())
    }

    pub fn of(&self, channel: Channel) -> Verification {
        let found = self.0.iter().find(|(it, _)| *it == channel);
        found.map(|(_, verification)| verification.clone()).unwrap_or_default()
    }
}

fn standing(
    records: &[Record],
    channel: &str,
    driver: Option<&str>,
    system: impl Fn(Option<&str>) -> String,
) -> Option<Standing> {
    let mut alike = records.iter().filter(|it| it.outcome.channel == channel).peekable();
    alike.peek()?;
    let Some(record) = alike.find(|it| it.outcome.driver.as_deref() == driver) else {
        return Some(Standing::Stale);
    };
    Some(match (record.outcome.passed, record.system == system(driver)) {
        (true, true) => Standing::Passed,
        (true, false) => Standing::Stale,
        (false, true) => Standing::Failed,
        (false, false) => Standing::StaleFailure,
    })
}

/// A file that anyone but its `owner` could have written has no records.
fn load(path: &Path, owner: u32) -> Vec<Record> {
    let is_guarded =
        |it: &Path| it.metadata().is_ok_and(|it| it.uid() == owner && it.mode() & 0o022 == 0);
    let text = if path.ancestors().take(2).all(is_guarded) { read(path) } else { String::new() };
    serde_json::from_str(&text).unwrap_or_default()
}

/// It needs root. What was found of other channels and drivers stays.
pub fn record(outcomes: Vec<ChannelOutcome>) -> Result<()> {
    store(Path::new(FILE), outcomes, system_digest)
}

fn store(
    path: &Path,
    outcomes: Vec<ChannelOutcome>,
    system: impl Fn(Option<&str>) -> String,
) -> Result<()> {
    let mut records = load(path, rustix::process::geteuid().as_raw());
    for outcome in outcomes {
        records.retain(|it| {
            (&it.outcome.channel, &it.outcome.driver) != (&outcome.channel, &outcome.driver)
        });
        records.push(Record { system: system(outcome.driver.as_deref()), outcome });
    }
    replace_file(path, &serde_json::to_vec_pretty(&records)?, 0o644)?;
    // sudo keeps the user's umask.
    Ok(fs::set_permissions(path.with_file_name(""), Permissions::from_mode(0o755))?)
}

/// It changes with the kernel, its options, Lacuna's programs and loaded modules, and the driver's own module.
fn system_digest(driver: Option<&str>) -> String {
    let driver = driver.and_then(|it| it.split(' ').next()).map(|it| it.replace('-', "_"));
    let modules = modules::loaded().into_iter().chain(driver.as_deref());
    let build_ids = modules.map(|name| format!("/sys/module/{name}/notes/.note.gnu.build-id"));
    let mut hash = Hash::new(&SHA256);
    for path in build_ids.chain(["/proc/version", "/proc/cmdline"].map(String::from)) {
        hash.update(path.as_bytes());
        hash.update(&fs::read(path).unwrap_or_default());
    }
    let own = std::env::current_exe().unwrap_or_default();
    for program in ["lacuna", "lacuna-monitor", "lacuna-desktop"] {
        let stamp = own
            .with_file_name(program)
            .metadata()
            .map(|it| (it.len(), it.mtime(), it.mtime_nsec()));
        hash.update(format!("{:?}", stamp.ok()).as_bytes());
    }
    lacuna_base::text::hex(hash.finish().as_ref())
}

/// Names a driver by its `device` in `/sys`. The IDs are a model's, and tell no unit from another.
pub fn describe_driver(name: &str, device: &Path) -> String {
    let device = device.canonicalize().unwrap_or_default();
    let ids = device.ancestors().find_map(|folder| {
        let id = |name| Some(fs::read_to_string(folder.join(name)).ok()?.trim().replace("0x", ""));
        id("idVendor").zip(id("idProduct")).or_else(|| id("vendor").zip(id("device")))
    });
    ids.map_or(name.into(), |(vendor, model)| format!("{name} {vendor}:{model}"))
}

#[cfg(test)]
mod tests {
    use Standing::{Failed, Passed, Stale, StaleFailure};

    use super::*;

    fn outcome(channel: &str, driver: Option<&str>, passed: bool) -> ChannelOutcome {
        ChannelOutcome { channel: channel.into(), driver: driver.map(Into::into), passed }
    }

    fn own_records(path: &Path) -> Vec<Record> {
        load(path, rustix::process::geteuid().as_raw())
    }

    #[test]
    fn an_outcome_counts_only_for_its_own_driver_and_system_until_the_next_replaces_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/verified.json");
        let first = vec![outcome("display", Some("i915"), true), outcome("disk", None, false)];
        store(&path, first, |_| "old".into()).unwrap();
        let now = |channel, driver, system: &str| {
            standing(&own_records(&path), channel, driver, |_| system.into())
        };
        assert_eq!(
            [now("display", Some("i915"), "old"), now("disk", None, "old")],
            [Some(Passed), Some(Failed)]
        );
        assert_eq!(
            [now("display", Some("xe"), "old"), now("display", Some("i915"), "new")],
            [Some(Stale); 2]
        );
        assert_eq!(now("disk", None, "new"), Some(StaleFailure));
        assert_eq!(now("audio", Some("i915"), "old"), None);

        store(&path, vec![outcome("disk", None, true)], |_| "new".into()).unwrap();
        assert_eq!(
            [now("disk", None, "new"), now("display", Some("i915"), "new")],
            [Some(Passed), Some(Stale)]
        );
        assert_eq!(own_records(&path).len(), 2);
    }

    #[test]
    fn a_file_that_another_user_could_have_written_is_ignored() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("verified.json");
        for open in [&*path, folder.path()] {
            store(&path, vec![outcome("display", Some("i915"), true)], |_| String::new()).unwrap();
            assert_eq!(own_records(&path).len(), 1);
            assert!(load(&path, rustix::process::geteuid().as_raw() + 1).is_empty());
            fs::set_permissions(open, Permissions::from_mode(0o775)).unwrap();
            assert!(own_records(&path).is_empty());
        }
    }
}
