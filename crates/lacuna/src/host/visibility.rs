//! Which of the host's files a session can neither read nor have written.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use lacuna_protocol::guest::REMOVABLE_DRIVES;

use super::working_folder;
use crate::config::{ExecConfig, Net, SessionConfig};

pub const NEVER_SHOWN: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];
/// All that `--untrusted` leaves of these two folders. People keep their files in too many places to list those.
const SYSTEM: [(&str, &str); 2] = [
    ("/", "bin boot etc gnu lib lib32 lib64 libx32 nix opt sbin snap usr var"),
    ("/var", "cache lib opt"),
];
/// Of a command with more arguments, only the first count as names of files.
pub const MAX_NAMED: usize = 1000;

/// None of its paths has a link in it.
pub struct Visibility {
    pub hidden: Vec<PathBuf>,
    /// What shows although it lies in a hidden folder.
    pub shown: Vec<PathBuf>,
}

/// The paths that an argument may name: `PATH`, `--output=PATH`, `of=PATH` and `-oPATH`.
pub fn paths_in(argument: &OsStr) -> impl Iterator<Item = &Path> {
    let bytes = argument.as_bytes();
    let after_sign = bytes.iter().position(|byte| *byte == b'=').map(|sign| &bytes[sign + 1..]);
    let after_letter =
        bytes.get(2..).filter(|_| bytes.starts_with(b"-") && !bytes.starts_with(b"--"));
    let all = [Some(bytes), after_sign, after_letter].into_iter().flatten();
    all.filter(|it| !it.is_empty()).map(|it| Path::new(OsStr::from_bytes(it)))
}

fn is_the_kernels(path: &Path) -> bool {
    NEVER_SHOWN.iter().any(|top| path.starts_with(top)) && !path.starts_with(REMOVABLE_DRIVES)
}

fn homes() -> impl Iterator<Item = PathBuf> {
    let account = nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten();
    [std::env::home_dir(), account.map(|it| it.dir)]
        .into_iter()
        .flatten()
        .filter_map(|it| it.canonicalize().ok())
}

fn all_but_the_system() -> Result<Vec<PathBuf>> {
    let mut others = Vec::from_iter(Path::new(REMOVABLE_DRIVES).canonicalize());
    for (folder, kept) in SYSTEM {
        for entry in
            Path::new(folder).read_dir().with_context(|| format!("cannot list {folder}"))?
        {
            let (name, path) = entry.map(|it| (it.file_name(), it.path()))?;
            // What a link leads to is judged in its own place.
            if !kept.split(' ').any(|it| name == it) && !path.is_symlink() && !is_the_kernels(&path)
            {
                others.push(path);
            }
        }
    }
    Ok(others)
}

/// The file that an argument names, unless a link is on the way: a stranger's project can have a link called `test`
/// that leads to a key. `home` is the home folder as it is written, and as it is.
fn named_file(argument: &Path, working: &Path, home: Option<(&Path, &Path)>) -> Option<PathBuf> {
    let in_home =
        home.and_then(|(written, real)| Some(real.join(argument.strip_prefix(written).ok()?)));
    let mut path = PathBuf::new();
    for part in working.join(in_home.as_deref().unwrap_or(argument)).components() {
        match part {
            Component::ParentDir => _ = path.pop(),
            part => path.push(part),
        }
        (!path.is_symlink()).then_some(())?;
    }
    path.is_file().then_some(path)
}

impl Visibility {
    /// The files of a tunnel and of tokens hold keys, so they are always hidden.
    pub fn of(config: &SessionConfig) -> Result<Self> {
        let keys = config.tokens.token.iter();
        let hidden = keys.filter_map(|file| file.canonicalize().ok()).collect();
        let mut visibility = Self { hidden, shown: Vec::new() };
        if let Net::WireGuard(file) = &config.network.net {
            visibility.hidden.extend(file.canonicalize());
        }
        config.exec().map(|exec| visibility.add(exec)).transpose()?;
        Ok(visibility)
    }

    fn add(&mut self, exec: &ExecConfig) -> Result<()> {
        for path in &exec.hide {
            self.hidden.push(
                path.canonicalize().with_context(|| format!("cannot hide {}", path.display()))?,
            );
        }
        // What the user has hidden by name does not come back by implication.
        let by_name = self.hidden.clone();
        if exec.hide_home || exec.is_untrusted {
            self.hidden.extend(homes());
        }
        if exec.is_untrusted {
            self.hidden.extend(all_but_the_system()?);
            let implied = self.implied_by(exec)?;
            self.shown.extend(
                implied.into_iter().filter(|path| !by_name.iter().any(|it| path.starts_with(it))),
            );
        }
        for path in &exec.show {
            let real =
                path.canonicalize().with_context(|| format!("cannot show {}", path.display()))?;
            ensure!(
                !is_the_kernels(&real),
                "--show {}: the session has nothing of the host's /proc, /sys, /dev or /run; use --import",
                path.display()
            );
            let link = path.is_symlink().then(|| {
                Some(
                    std::path::absolute(path)
                        .ok()?
                        .parent()?
                        .canonicalize()
                        .ok()?
                        .join(path.file_name()?),
                )
            });
            self.shown.extend(link.flatten().into_iter().chain([real]));
        }
        self.shown.retain(|path| !is_the_kernels(path));
        Ok(())
    }

    /// The current folder, unless it holds the home folder or is one that all users share, and the files in the
    /// command. A folder there does not count, since `--prefix ~/.local` says where to write and not what to read.
    fn implied_by(&self, exec: &ExecConfig) -> Result<Vec<PathBuf>> {
        let (working, written) = (working_folder()?, std::env::home_dir().unwrap_or_default());
        let real = written.canonicalize().ok();
        let home = real.as_deref().map(|real| (&*written, real));
        let named = exec.program.iter().take(MAX_NAMED).flat_map(|it| paths_in(it));
        let mut implied = Vec::from_iter(named.filter_map(|it| named_file(it, &working, home)));
        let is_too_wide =
            self.hidden.contains(&working) || homes().any(|it| it.starts_with(&working));
        implied.extend((!is_too_wide).then_some(working));
        Ok(implied)
    }

    pub fn hides(&self, path: &Path) -> bool {
        is_the_kernels(path) || lacuna_files::is_hidden(path, &self.hidden, &self.shown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_argument_shows_a_file_but_neither_a_folder_nor_what_a_link_leads_to() {
        let top = tempfile::tempdir().unwrap();
        let at = |path: &str| top.path().canonicalize().unwrap().join(path);
        for folder in ["home/project", "home/.ssh"] {
            std::fs::create_dir_all(at(folder)).unwrap();
        }
        for file in ["home/data", "home/.ssh/key"] {
            std::fs::write(at(file), "").unwrap();
        }
        for (link, target) in [
            ("home/project/test", "../.ssh/key"),
            ("home/project/src", "../.ssh"),
            ("written", "home"),
        ] {
            std::os::unix::fs::symlink(target, at(link)).unwrap();
        }
        let named =
            |it: &Path| named_file(it, &at("home/project"), Some((&at("written"), &at("home"))));
        assert_eq!(named("../data".as_ref()), Some(at("home/data")));
        assert_eq!(named(&at("written/data")), Some(at("home/data")));
        for argument in ["test", "src/key", "src/../data", "..", "../.ssh", "missing"] {
            assert_eq!(named(argument.as_ref()), None, "{argument}");
        }
    }

    #[test]
    fn an_untrusted_program_has_the_system_and_what_is_shown() {
        let exec = ExecConfig {
            is_untrusted: true,
            hide: vec!["src".into()],
            program: vec!["src/lib.rs".into()],
            ..ExecConfig::default()
        };
        let mut visibility = Visibility { hidden: Vec::new(), shown: Vec::new() };
        visibility.add(&exec).unwrap();
        let hides = |path: &str| visibility.hides(&working_folder().unwrap().join(path));
        assert_eq!(["/usr/bin/sh", "/etc/passwd", "/var/lib", "Cargo.toml"].map(hides), [false; 4]);
        assert_eq!(
            ["/tmp/a", "/var/tmp/a", "/home/a", "/run/user", "src/lib.rs"].map(hides),
            [true; 5]
        );
    }
}
