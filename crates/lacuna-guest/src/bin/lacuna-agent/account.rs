//! The user on whose behalf the agent acts.
#![expect(unsafe_code, reason = "sets a child's limits between fork and exec")]

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io, thread};

use lacuna_guest::limits::{self, Limits};
use lacuna_guest::messages::ExecEnvironment;
use lacuna_guest::token::SSH_SOCKET;
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

pub struct Account(pub ExecEnvironment);

fn table(path: &str) -> Vec<Vec<String>> {
    let text = fs::read_to_string(path).unwrap_or_default();
    text.lines().map(|line| line.split(':').map(Into::into).collect()).collect()
}

impl Account {
    /// A static program cannot use the C library's name services, so it reads their files.
    pub fn named(name: &str) -> io::Result<Self> {
        let is_member =
            |row: &Vec<String>| row.last().is_some_and(|it| it.split(',').any(|it| it == name));
        let groups = table("/etc/group").into_iter().filter(is_member);
        let groups: Vec<_> = groups.filter_map(|row| row.get(2)?.parse().ok()).collect();
        let parse = |row: &Vec<String>| {
            let [_, _, user, group, _, home, shell] = &row[..] else { return None };
            let runtime = format!("/run/user/{user}");
            let environment = [
                ("HOME", &**home),
                ("USER", name),
                ("LOGNAME", name),
                ("SHELL", shell),
                ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
                ("XDG_RUNTIME_DIR", &runtime),
                ("DISPLAY", ":0"),
                ("SSH_AUTH_SOCK", SSH_SOCKET),
            ];
            Some(Self(ExecEnvironment {
                user: user.parse().ok()?,
                group: group.parse().ok()?,
                groups,
                umask: 0o022,
                folder: home.into(),
                environment: environment.map(|(name, value)| (name.into(), value.into())).into(),
                ..ExecEnvironment::default()
            }))
        };
        let found = table("/etc/passwd").iter().find(|row| row[0] == name).and_then(parse);
        found.ok_or_else(|| io::Error::other(format!("/etc/passwd has no user {name}")))
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        self.0.environment.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    fn path_in(&self, variable: &str) -> Option<PathBuf> {
        self.variable(variable).map(PathBuf::from).filter(|it| it.is_absolute())
    }

    pub fn home(&self) -> PathBuf {
        self.path_in("HOME").unwrap_or_else(|| self.0.folder.clone().into())
    }

    pub fn runtime_folder(&self) -> PathBuf {
        let usual = || format!("/run/user/{}", self.0.user).into();
        self.path_in("XDG_RUNTIME_DIR").unwrap_or_else(usual)
    }

    pub fn give(&self, path: &Path) -> io::Result<()> {
        std::os::unix::fs::chown(path, Some(self.0.user), Some(self.0.group))
    }

    /// Does something with the user's rights, and no others.
    pub fn act<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let as_user = || {
            let (user, group) = (Uid::from_raw(self.0.user), Gid::from_raw(self.0.group));
            let groups = Vec::from_iter(self.0.groups.iter().copied().map(Gid::from_raw));
            set_thread_groups(&groups)?;
            set_thread_res_gid(group, group, group)?;
            set_thread_res_uid(user, user, user)?;
            work()
        };
        let outcome = thread::scope(|scope| scope.spawn(as_user).join());
        outcome.unwrap_or_else(|_| Err(io::Error::other("a thread has failed")))
    }

    /// To be started within [`Account::act`].
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        // The session may have moved or removed its first working folder.
        let folder =
            Some(Path::new(&self.0.folder)).filter(|it| it.is_dir()).unwrap_or("/".as_ref());
        let mut command = Command::new(program);
        command.env_clear().envs(self.0.environment.iter().cloned()).current_dir(folder);
        command.env_remove(limits::VARIABLE);
        if let Some(limits) =
            self.variable(limits::VARIABLE).and_then(OsStr::to_str).and_then(Limits::from_text)
        {
            // SAFETY: the closure only makes system calls, which is safe after a fork.
            unsafe { command.pre_exec(move || limits.apply()) };
        }
        crate::cgroup::confine(&mut command);
        command
    }
}
