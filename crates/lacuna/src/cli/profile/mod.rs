//! A profile is `lacuna run`'s options in a TOML file.

mod consent;
mod file;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use self::file::Profile;
use crate::config::Net;
use crate::config::paths::is_profile;

const IMAGE: &str = "image";

/// One option, as a command line would have it. The image's key is [`IMAGE`].
struct Setting {
    key: String,
    /// A switch has none.
    value: Option<OsString>,
}

impl Setting {
    fn words(&self) -> Vec<OsString> {
        match &self.value {
            Some(image) if self.key == IMAGE => vec!["--".into(), image.clone()],
            Some(value) => {
                vec![[OsStr::new(&format!("--{}=", self.key)), value].into_iter().collect()]
            }
            None => vec![format!("--{}", self.key).into()],
        }
    }
}

fn key_of(option: &Arg) -> &str {
    option.get_long().unwrap_or(IMAGE)
}

pub fn named_in(given: &ArgMatches) -> Option<&Path> {
    given.get_one::<PathBuf>("path").map(|path| &**path).filter(|path| is_profile(path))
}

fn flags(command: &Command, given: &ArgMatches) -> Vec<Setting> {
    let mut flags = Vec::new();
    for option in command.get_arguments().filter(|option| !option.is_positional()) {
        let id = option.get_id().as_str();
        let is_given = given.value_source(id) == Some(ValueSource::CommandLine);
        flags.extend(given.get_raw(id).filter(|_| is_given).into_iter().flatten().map(|value| {
            let value = option.get_action().takes_values().then(|| value.into());
            Setting { key: key_of(option).into(), value }
        }));
    }
    flags
}

/// Returns the command's options, with the profile's settings in the place of its name. `run` has the keys, of
/// which `command` may take only some.
pub fn expand(
    path: &Path,
    run: &Command,
    (command, given): (&Command, &ArgMatches),
) -> Result<Vec<OsString>> {
    let mut profile = Profile::read(path, run).with_context(|| path.display().to_string())?;
    let flags = flags(command, given);
    let has_flag = |key: &str| flags.iter().any(|flag| flag.key == key);
    let leaves_nat = has_flag("net") && given.get_one("net") != Some(&Net::Nat);
    profile.settings.retain(|Setting { key, .. }| {
        let is_overridden = match &**key {
            // A flag for one channel must not drop what the profile requires of another.
            "require" => false,
            IMAGE | "kernel" if has_flag("desktop") => true,
            "tor-bridge" if has_flag("net") && given.get_one("net") != Some(&Net::Tor) => true,
            key => has_flag(key) || leaves_nat && (key.starts_with("net-") || key == "publish"),
        };
        !is_overridden && command.get_arguments().any(|option| key_of(option) == key)
    });
    if !has_flag("trust-profile") {
        consent::obtain(&profile, &flags)?;
    }
    let mut settings: Vec<_> = profile.settings.into_iter().chain(flags).collect();
    settings.sort_by_key(|setting| setting.key == IMAGE);
    Ok(settings.iter().flat_map(Setting::words).collect())
}
