//! Tells a user's work from programs' own state, which a session forgets. The agent lists only work, and the
//! host checks each path again.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::layout::REMOVABLE_DRIVES;

const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];
const SYSTEM: [&str; 17] = [
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr",
    "/var/backups",
    "/var/cache",
    "/var/lib",
    "/var/log",
    "/var/spool",
];
/// Parts of the names of the hidden files that programs keep in the home folder for themselves.
const STATE_FILES: [&str; 14] = [
    "history",
    "authority",
    ".dmrc",
    ".lesshs",
    ".pulse-cookie",
    ".recently-used",
    ".rnd",
    ".selected_editor",
    ".sudo_as_admin",
    ".viminf",
    ".wget-hsts",
    ".xsession-errors",
    ".serverauth",
    ".zcompdump",
];

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ExecScope {
    /// The home folder. Neither it nor the named paths have links in them.
    pub home: OsString,
    /// The current folder, and what the arguments and `--save` name. They are work wherever they lie.
    pub named: BTreeSet<OsString>,
}

pub fn is_hidden(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".")
}

pub fn is_system_path(path: &Path) -> bool {
    SYSTEM.iter().any(|it| path.starts_with(it)) && !path.starts_with(REMOVABLE_DRIVES)
}

impl ExecScope {
    /// With all that a program may leave in the home folder or install in the system.
    pub fn with_traces(mut self) -> Self {
        self.named.insert(std::mem::take(&mut self.home));
        self.named.extend(["/etc", "/usr", "/var/spool"].map(Into::into));
        self
    }

    /// The nearest folder above the path that has a rule decides.
    pub fn is_work(&self, path: &Path, is_folder: bool) -> bool {
        let is_among = |list: &[&str], path: &Path| list.iter().any(|it| path == Path::new(it));
        for step in path.ancestors() {
            if self.named.contains(step.as_os_str())
                || step == self.home
                || step == Path::new(REMOVABLE_DRIVES)
            {
                return true;
            }
            let parent = step.parent().unwrap_or(step);
            let name = step.file_name().unwrap_or_default();
            let is_state_file = || STATE_FILES.iter().any(|it| name.to_string_lossy().contains(it));
            let is_home_state = || match is_folder || step != path {
                true => is_hidden(name) || name == "snap",
                false => is_hidden(name) && is_state_file(),
            };
            if is_among(&SYSTEM, step)
                || is_among(&TEMPORARY, step)
                || is_among(&TEMPORARY, parent) && is_hidden(name)
                || parent == self.home && is_home_state()
            {
                return false;
            }
        }
        true
    }

    /// Whether the home folder, a named path or a removable drive is at or under this folder.
    pub fn leads_to_work(&self, folder: &Path) -> bool {
        let mut all = self.named.iter().chain([&self.home]).map(Path::new);
        Path::new(REMOVABLE_DRIVES).starts_with(folder) || all.any(|it| it.starts_with(folder))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn work(named: &[&str], paths: &'static str) -> Vec<&'static str> {
        let scope =
            ExecScope { home: "/home/me".into(), named: named.iter().map(Into::into).collect() };
        let is_work = |path: &&str| scope.is_work(path.as_ref(), path.ends_with('/'));
        paths.split_whitespace().filter(is_work).collect()
    }

    #[test]
    fn a_projects_hidden_files_are_work_and_programs_state_is_not() {
        let all_work = "/home/me/a /home/me/p/.git/HEAD /home/me/p/.history /home/me/.bashrc /srv/x /var/www/x";
        assert_eq!(work(&["/home/me"], all_work).len(), 6);
        let state = "/home/me/.mozilla/ /home/me/.ssh/id /home/me/snap/x /home/me/.bash_history /home/me/.viminfo
            /home/me/.Xauthority /tmp/x /var/tmp/x /etc/passwd /var/cache/x";
        assert_eq!(work(&["/home/me", "/"], state), [""; 0]);
    }

    #[test]
    fn an_installers_traces_are_not_work_but_can_be_listed() {
        let scope = ExecScope { home: "/home/me".into(), named: BTreeSet::new() };
        for path in ["/home/me/.config/autostart/a.desktop", "/etc/cron.d/a"].map(Path::new) {
            assert!(
                !scope.is_work(path, false) && scope.clone().with_traces().is_work(path, false)
            );
        }
    }

    #[test]
    fn a_removable_drive_is_work_though_it_lies_in_run() {
        assert_eq!(
            work(&[], "/run/media/me/stick/a /run/mediax/a /run/user/1/a"),
            ["/run/media/me/stick/a"]
        );
        assert!(ExecScope::default().leads_to_work("/run".as_ref()));
    }

    #[test]
    fn what_the_user_names_is_work_wherever_it_lies() {
        let paths = "/tmp/p/.git/HEAD /tmp/q /home/me/.config/vim/rc /home/me/.config/other";
        assert_eq!(
            work(&["/tmp/p", "/home/me/.config/vim"], paths),
            ["/tmp/p/.git/HEAD", "/home/me/.config/vim/rc"]
        );
        assert_eq!(work(&["/tmp"], "/tmp/download /tmp/.X11-unix/X0"), ["/tmp/download"]);
    }
}
