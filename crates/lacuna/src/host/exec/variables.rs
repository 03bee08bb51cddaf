//! The environment of `lacuna exec`'s program.

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::ffi::OsStrExt;

use lacuna_protocol::token::{MODULE_PATH, SSH_SOCKET};

use crate::config::SessionConfig;

/// Each leads to a server or a card of the host's, which the guest must not try to reach.
const WITHHELD: &str = "ALSA_CONFIG_PATH DBUS_SESSION_BUS_ADDRESS DBUS_SYSTEM_BUS_ADDRESS DISPLAY
    PIPEWIRE_REMOTE PULSE_SERVER SESSION_MANAGER SSH_AUTH_SOCK WAYLAND_DISPLAY WAYLAND_SOCKET XAUTHORITY";
/// What `--clear-env` leaves, with the locale's `LC_*`.
const BASIC: &str = "COLORTERM HOME LANG LANGUAGE LOGNAME PATH SHELL TERM TZ USER";
/// For OpenSSH, and for OpenSSL's engine and provider.
const FOR_TOKENS: [(&str, &str); 3] = [
    ("SSH_AUTH_SOCK", SSH_SOCKET),
    ("PKCS11_MODULE_PATH", MODULE_PATH),
    ("PKCS11_PROVIDER_MODULE", MODULE_PATH),
];
/// Bash runs this before each prompt, and so after `~/.bashrc` has set its own.
const MARK_PROMPT: &str = r#"case $PS1 in *"(lacuna) "*) ;; *) PS1="(lacuna) $PS1" ;; esac"#;

struct Variables(Vec<(OsString, OsString)>);

impl Variables {
    fn get(&self, name: impl AsRef<OsStr>) -> Option<OsString> {
        self.0.iter().find(|it| it.0 == name.as_ref()).map(|it| it.1.clone())
    }

    fn set(&mut self, name: impl AsRef<OsStr>, value: impl Into<OsString>) {
        self.0.retain(|it| it.0 != name.as_ref());
        self.0.push((name.as_ref().into(), value.into()));
    }
}

pub fn for_program(
    hosts: impl Iterator<Item = (OsString, OsString)>,
    config: &SessionConfig,
    has_window: bool,
) -> Vec<(OsString, OsString)> {
    let (hosts, exec) = (Variables(hosts.collect()), config.exec().cloned().unwrap_or_default());
    let is_in = |list: &str, name: &OsStr| list.split_whitespace().any(|it| name == it);
    let passes = |name: &OsStr| match exec.clear_env || exec.is_untrusted {
        true => is_in(BASIC, name) || name.as_bytes().starts_with(b"LC_"),
        false => !is_in(WITHHELD, name),
    };
    let mut ours = Variables(hosts.0.iter().filter(|it| passes(&it.0)).cloned().collect());
    ours.set("LACUNA_SESSION", "1");
    if io::stdin().is_terminal() {
        let earlier = ours.get("PROMPT_COMMAND").unwrap_or_default();
        ours.set("PROMPT_COMMAND", OsString::from_iter([earlier, "\n".into(), MARK_PROMPT.into()]));
    }
    if has_window && ours.get("XDG_RUNTIME_DIR").is_none() {
        ours.set("XDG_RUNTIME_DIR", format!("/run/user/{}", rustix::process::geteuid().as_raw()));
    }
    if config.has_tokens() {
        FOR_TOKENS.into_iter().for_each(|(name, value)| ours.set(name, value));
    }
    if exec.is_root {
        let path = ours.get("PATH").unwrap_or("/usr/bin:/bin".into());
        ours.set("PATH", OsString::from_iter([path, ":/usr/local/sbin:/usr/sbin:/sbin".into()]));
        ["USER", "LOGNAME"].into_iter().for_each(|name| ours.set(name, "root"));
    }
    for given in &exec.env {
        let mut parts = given.as_bytes().splitn(2, |byte| *byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().unwrap_or_default();
        if let Some(value) = parts.next().map(Into::into).or_else(|| hosts.get(name)) {
            ours.set(name, value);
        }
    }
    ours.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{ExecConfig, Workload};

    fn passed(exec: ExecConfig) -> String {
        let hosts = ["HOME", "LC_TIME", "DISPLAY", "ALSA_CONFIG_PATH", "API_KEY", "CC"]
            .map(|it| (it.into(), "host".into()));
        let config = SessionConfig { workload: Workload::Exec(exec), ..SessionConfig::default() };
        let all = for_program(hosts.into_iter(), &config, false);
        let all = all.iter().filter(|it| it.0 != "PROMPT_COMMAND");
        all.map(|(name, value)| format!("{}={} ", name.display(), value.display())).collect()
    }

    #[test]
    fn an_untrusted_program_gets_the_basic_variables_and_those_that_are_named() {
        assert_eq!(
            passed(ExecConfig::default()),
            "HOME=host LC_TIME=host API_KEY=host CC=host LACUNA_SESSION=1 "
        );
        let env = ["CC", "HOME=a=b", "UNSET", "EMPTY="].map(Into::into).into();
        assert_eq!(
            passed(ExecConfig { is_untrusted: true, env, ..ExecConfig::default() }),
            "LC_TIME=host LACUNA_SESSION=1 CC=host HOME=a=b EMPTY= "
        );
    }
}
