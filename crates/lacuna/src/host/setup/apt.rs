//! Debian's packages: what is installed, what an installation adds, and what can go again.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};

use super::record::{AddedPackage, SetupRecord};
use super::tool::{has_tool, query, run, tool};
use crate::ui::message::say;

const FIELDS: &str =
    "${Package}\t${db:Status-Status}\t${Version}\t${Provides}\t${Pre-Depends},${Depends}\n";

struct InstalledPackage {
    version: String,
    provides: Vec<String>,
    /// Each is met by any one of its names.
    needs: Vec<Vec<String>>,
}

#[derive(Default)]
pub struct PackageDatabase {
    installed: BTreeMap<String, InstalledPackage>,
    /// Removed, but not purged.
    left_settings: BTreeSet<String>,
}

/// Drops versions and architectures.
fn names(list: &str, separator: char) -> Vec<String> {
    let names = list.split(separator).filter_map(|it| it.trim().split([' ', ':']).next());
    names.filter(|name| !name.is_empty()).map(Into::into).collect()
}

impl PackageDatabase {
    /// `None` on a host without apt.
    pub fn of_host() -> Option<Self> {
        let listing = query(tool("dpkg-query").args(["--show", "--showformat", FIELDS]));
        listing.filter(|_| has_tool("apt-get")).map(|it| Self::parse(&it))
    }

    /// Takes lines of [`FIELDS`].
    pub fn parse(listing: &str) -> Self {
        let mut database = Self::default();
        for line in listing.lines() {
            match line.split('\t').collect::<Vec<_>>()[..] {
                [name, "config-files", ..] => _ = database.left_settings.insert(name.into()),
                [name, status, version, provides, needs] if status != "not-installed" => {
                    let needs = needs.split(',').map(|it| names(it, '|')).collect();
                    let package = InstalledPackage {
                        version: version.into(),
                        provides: names(provides, ','),
                        needs,
                    };
                    database.installed.insert(name.into(), package);
                }
                _ => {}
            }
        }
        database
    }

    pub fn has(&self, name: &str) -> bool {
        self.installed.contains_key(name)
    }

    /// The headers that are missing for a kernel, and the package that will bring those of its upgrades. Each has the
    /// kernel's own version, since apt would take another from the release if the kernel is from its backports.
    pub fn missing_headers(&self, release: &str) -> Vec<String> {
        let Some(kernel) = self.installed.get(&format!("linux-image-{release}")) else {
            return Vec::new();
        };
        let is_its_own = |package: &InstalledPackage| package.version == kernel.version;
        let images = self.installed.iter().filter(|(_, package)| is_its_own(package));
        let kinds = images.filter_map(|(name, _)| name.strip_prefix("linux-image-"));
        let kinds = kinds.filter(|kind| *kind == release || release.ends_with(&format!("-{kind}")));
        let headers = kinds.map(|kind| format!("linux-headers-{kind}")).filter(|it| !self.has(it));
        headers.map(|name| format!("{name}={}", kernel.version)).collect()
    }

    /// Those of `unwanted` that are installed, and that nothing else has come to need.
    pub fn removable(&self, mut unwanted: BTreeSet<String>) -> BTreeSet<String> {
        unwanted.retain(|name| self.has(name));
        let mut providers = BTreeMap::<_, Vec<_>>::new();
        for (name, package) in &self.installed {
            package
                .provides
                .iter()
                .chain([name])
                .for_each(|it| providers.entry(it).or_default().push(name));
        }
        loop {
            let staying = self.installed.iter().filter(|(name, _)| !unwanted.contains(*name));
            let needed = staying.flat_map(|(_, package)| &package.needs).find_map(|choices| {
                let mut installed = choices.iter().filter_map(|it| providers.get(it)).flatten();
                installed.clone().all(|it| unwanted.contains(*it)).then(|| installed.next())?
            });
            match needed {
                Some(name) => unwanted.remove(*name),
                None => return unwanted,
            };
        }
    }
}

/// A request is a name, or `NAME=VERSION`.
pub fn name_of(request: &str) -> &str {
    request.split_once('=').map_or(request, |(name, _)| name)
}

pub fn is_from_package(path: &Path) -> bool {
    // dpkg knows a file by the path that its package gave it, which can be either of these.
    let spellings = [path.into(), Path::new("/usr").join(path.strip_prefix("/").unwrap_or(path))];
    spellings.iter().any(|it| query(tool("dpkg-query").arg("--search").arg(it)).is_some())
}

/// The packages that someone has asked apt for by name.
pub fn marked_manual() -> BTreeSet<String> {
    query(tool("apt-mark").arg("showmanual")).unwrap_or_default().lines().map(Into::into).collect()
}

pub fn install(requests: &[String], record: &mut SetupRecord) -> Result<()> {
    // One source that fails need not matter.
    let _stale = run(tool("apt-get").args(["-q", "update"]));
    let is_offered = |it: &&String| {
        query(tool("apt-cache").args(["show", "--", it])).is_some_and(|it| !it.is_empty())
    };
    let (offered, absent): (Vec<_>, Vec<_>) = requests.iter().partition(is_offered);
    for request in absent {
        say(&format!(
            "apt does not offer {request}; upgrade the system, and run `lacuna setup` again"
        ));
    }
    let apt_get = |mode| {
        let mut command = tool("apt-get");
        command
            .args(["-q", mode, "--no-remove", "--no-install-recommends", "install", "--"])
            .args(&offered);
        command
    };
    // If the trial fails, so does the installation, which says why.
    let trial = query(&mut apt_get("--simulate")).unwrap_or_default();
    let before = PackageDatabase::of_host().context("this host has no apt")?;
    let arriving = trial.lines().filter_map(|line| line.strip_prefix("Inst ")?.split(' ').next());
    let added = arriving.filter(|name| !before.has(name) && !name.contains(':')).map(|name| {
        let is_dependency = requests.iter().all(|it| name_of(it) != name);
        (
            name.into(),
            AddedPackage { is_dependency, had_settings: before.left_settings.contains(name) },
        )
    });
    record.update(|it| it.packages.extend(added))?;
    run(&mut apt_get("--yes"))
}

/// Unlike apt, dpkg refuses to take any other package with them.
pub fn remove(names: &BTreeSet<String>, record: &SetupRecord) -> Result<()> {
    run(tool("dpkg").args(["--remove", "--"]).args(names))?;
    let is_new = |name: &&String| record.packages.get(*name).is_some_and(|it| !it.had_settings);
    let left = PackageDatabase::of_host().unwrap_or_default().left_settings;
    let to_purge: Vec<_> = names.intersection(&left).filter(is_new).collect();
    if to_purge.is_empty() {
        Ok(())
    } else {
        run(tool("dpkg").args(["--purge", "--"]).args(to_purge))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn database(rows: &[&str]) -> PackageDatabase {
        PackageDatabase::parse(&rows.join("\n").replace(';', "\t"))
    }

    #[test]
    fn a_package_stays_only_if_one_that_stays_cannot_do_without_it() {
        let database = database(&[
            "dkms;installed;1;;,gcc | c-compiler, make (>= 4)",
            "gcc;installed;1;c-compiler;,cpp:any",
            "cpp;installed;1;;,",
            "make;installed;1;;,",
            "gawk;installed;1;awk;,",
            "mawk;installed;1;awk;,",
            "later;installed;1;;c-compiler,awk",
            "gone;config-files;1;;,make",
        ]);
        let unwanted = ["dkms", "gcc", "cpp", "make", "gawk", "gone"].map(Into::into).into();
        assert_eq!(Vec::from_iter(database.removable(unwanted)), ["dkms", "gawk", "make"]);
    }

    #[test]
    fn headers_come_in_the_kernels_version_and_follow_its_upgrades() {
        let database = database(&[
            "linux-image-amd64;installed;6.12.9-1~bpo;;,",
            "linux-image-6.12.9+bpo-amd64;installed;6.12.9-1~bpo;;,",
            "linux-image-6.12.9+bpo-amd64-dbg;installed;6.12.9-1~bpo;;,",
            "linux-image-6.12.5+bpo-amd64;installed;6.12.5-1~bpo;;,",
            "linux-headers-6.12.5+bpo-amd64;installed;6.12.5-1~bpo;;,",
        ]);
        assert_eq!(
            database.missing_headers("6.12.9+bpo-amd64"),
            ["linux-headers-6.12.9+bpo-amd64=6.12.9-1~bpo", "linux-headers-amd64=6.12.9-1~bpo"]
        );
        assert!(database.missing_headers("6.12.5+bpo-amd64").is_empty());
        assert!(database.missing_headers("6.13.0-own").is_empty());
    }
}
