//! A profile is the options of `lacuna run` or `lacuna exec` in a TOML file.

mod consent;
mod file;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use self::file::Profile;
use crate::config::Net;
use crate::config::paths::is_profile;
use crate::host::folders;

const IMAGE: &str = "image";
/// It has one setting for each word of the command.
const PROGRAM: &str = "program";

/// One option, as a command line would have it. The image's key is [`IMAGE`].
struct Setting {
    key: String,
    /// A switch has none.
    value: Option<OsString>,
}

impl Setting {
    fn is_positional(&self) -> bool {
        [IMAGE, PROGRAM, "files"].contains(&&*self.key)
    }

    fn words(&self) -> Vec<OsString> {
        match &self.value {
            Some(word) if self.is_positional() => vec![word.clone()],
            Some(value) => {
                vec![[OsStr::new(&format!("--{}=", self.key)), value].into_iter().collect()]
            }
            None => vec![format!("--{}", self.key).into()],
        }
    }
}

/// The command line that has these settings.
fn words<'a>(settings: impl Iterator<Item = &'a Setting>) -> Vec<OsString> {
    let (positional, options): (Vec<_>, Vec<_>) = settings.partition(|it| it.is_positional());
    let options = options.into_iter().flat_map(Setting::words);
    options.chain(["--".into()]).chain(positional.into_iter().flat_map(Setting::words)).collect()
}

fn key_of(option: &Arg) -> &str {
    match option.get_id().as_str() {
        "path" => IMAGE,
        id => option.get_long().unwrap_or(id),
    }
}

/// The profile that the command line names. In the place of an image, a file of that name comes first.
pub fn named_in(given: &ArgMatches) -> Result<Option<PathBuf>> {
    let [option, image] =
        ["profile", "path"].map(|id| given.try_get_one::<PathBuf>(id).ok().flatten());
    let Some(name) = option.or(image) else { return Ok(None) };
    let is_bare = !name.as_os_str().as_encoded_bytes().contains(&b'/');
    let is_file = name.exists() && !name.is_dir();
    if is_profile(name) && (name.exists() || !is_bare) || option.is_none() && is_file {
        return Ok(is_profile(name).then(|| name.clone()));
    }
    let mut stored =
        folders::config().unwrap_or_default().join("lacuna/profiles").join(name).into_os_string();
    stored.push(if is_profile(name) { "" } else { ".toml" });
    let stored = PathBuf::from(stored);
    if is_bare && stored.is_absolute() && stored.exists() {
        return Ok(Some(stored));
    }
    ensure!(
        option.is_none() || is_profile(name),
        "--profile {}: there is no {}",
        name.display(),
        stored.display()
    );
    Ok(is_profile(name).then(|| name.clone()))
}

/// A command that has every key as an option, but for the program.
fn all_keys(commands: &Command) -> Command {
    let [run, exec] =
        ["run", "exec"].map(|name| commands.find_subcommand(name).cloned().unwrap_or_default());
    let is_execs_own = |option: &&Arg| {
        !option.is_positional()
            && key_of(option) != "profile"
            && run.get_arguments().all(|it| it.get_id() != option.get_id())
    };
    run.clone().args(exec.get_arguments().filter(is_execs_own))
}

fn flags(command: &Command, given: &ArgMatches) -> Vec<Setting> {
    let mut flags = Vec::new();
    // The image is the profile itself, and a checkpoint's name is no setting.
    for option in
        command.get_arguments().filter(|it| ![IMAGE, "name", "profile"].contains(&key_of(it)))
    {
        let id = option.get_id().as_str();
        let is_given = given.value_source(id) == Some(ValueSource::CommandLine);
        flags.extend(given.get_raw(id).filter(|_| is_given).into_iter().flatten().map(|value| {
            let value = option.get_action().takes_values().then(|| value.into());
            Setting { key: key_of(option).into(), value }
        }));
    }
    flags
}

/// Returns the command line with the profile's settings in the place of its name. `names` lead to the command that
/// was given, which may take only some of the keys.
pub fn expand(
    path: &Path,
    commands: &Command,
    names: &[&str],
    given: &ArgMatches,
) -> Result<Vec<OsString>> {
    let mut profile =
        Profile::read(path, &all_keys(commands)).with_context(|| path.display().to_string())?;
    let find = |names: &[&str]| {
        names.iter().fold(commands, |outer, it| outer.find_subcommand(it).unwrap_or(outer))
    };
    let flags = flags(find(names), given);
    let has_key = |key: &str| profile.settings.iter().any(|it| it.key == key);
    ensure!(
        !has_key(PROGRAM) || ![IMAGE, "kernel", "desktop"].into_iter().any(has_key),
        "{}: a profile names either a program or a system to start, and this one has both",
        path.display()
    );
    let names = if names == ["run"] && has_key(PROGRAM) { &["exec"] } else { names };
    let command = find(names);
    let has_flag = |key: &str| flags.iter().any(|flag| flag.key == key);
    let leaves_nat = has_flag("net") && given.get_one("net") != Some(&Net::Nat);
    profile.settings.retain(|Setting { key, .. }| {
        let is_overridden = match &**key {
            // A flag for one channel must not drop what the profile requires of another.
            // The same goes for what it hides.
            "require" | "hide" => false,
            IMAGE | "kernel" if has_flag("desktop") => true,
            "tor-bridge" if has_flag("net") && given.get_one("net") != Some(&Net::Tor) => true,
            key => has_flag(key) || leaves_nat && (key.starts_with("net-") || key == "publish"),
        };
        !is_overridden && command.get_arguments().any(|option| key_of(option) == key)
    });
    if !has_flag("trust-profile") {
        let is_untrusted = profile.settings.iter().chain(&flags).any(|it| it.key == "untrusted");
        consent::obtain(&profile, &flags, names == ["open"] || is_untrusted)?;
    }
    let name = given.try_get_raw("name").ok().flatten().into_iter().flatten().map(Into::into);
    Ok(names
        .iter()
        .map(Into::into)
        .chain(name)
        .chain(words(profile.settings.iter().chain(&flags)))
        .collect())
}
