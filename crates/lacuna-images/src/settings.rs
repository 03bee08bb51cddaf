//! What the user has chosen for the built-in guests: `guests.toml`, and the desktop guest's added packages.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use toml::de::{DeTable, DeValue};

use crate::folders;

const MAX_FILE: u64 = 64 << 10;

pub struct GuestSettings {
    pub mirror: Option<String>,
    pub security_mirror: Option<String>,
    /// Whether Lacuna refreshes old guests by itself.
    pub refreshes: bool,
    /// Whether Lacuna makes the desktop guest's checkpoint by itself.
    pub makes_checkpoint: bool,
}

/// A file that is missing is an empty one.
fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let text = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        file => file.and_then(|it| io::read_to_string(it.take(MAX_FILE + 1))),
    };
    let parsed = text.map_err(Into::into).and_then(|text| {
        ensure!(text.len() as u64 <= MAX_FILE, "it can have at most 64 KiB");
        parse(text.trim_start_matches('\u{feff}'))
    });
    parsed.with_context(|| format!("cannot use {}", path.display()))
}

/// It goes into a line of apt's sources. The error does not quote it, since it can hold a password.
fn mirror(value: &DeValue) -> Result<Option<String>> {
    let is_plain = |it: char| it.is_ascii_graphic() && !"\"#\\".contains(it);
    let has_scheme = |it: &str| it.starts_with(char::is_alphabetic) && it.contains(":/");
    let address =
        value.as_str().map(str::trim).filter(|it| has_scheme(it) && it.chars().all(is_plain));
    Ok(Some(
        address.context("a mirror is an address such as \"https://deb.debian.org/debian\"")?.into(),
    ))
}

fn switch(value: &DeValue) -> Result<bool> {
    value.as_bool().context("it is true or false, without quotes")
}

impl GuestSettings {
    pub fn of_user() -> Result<Self> {
        read(&folders::config()?.join("lacuna/guests.toml"), Self::parse)
    }

    fn parse(text: &str) -> Result<Self> {
        let line_at = |offset| text.bytes().take(offset).filter(|it| *it == b'\n').count() + 1;
        let table = DeTable::parse(text).map_err(|error| {
            anyhow!("line {}: {}", line_at(error.span().map_or(0, |it| it.start)), error.message())
        })?;
        let mut settings =
            Self { mirror: None, security_mirror: None, refreshes: true, makes_checkpoint: true };
        for (key, value) in table.get_ref() {
            let set = settings.set(key.get_ref(), value.get_ref());
            set.with_context(|| format!("line {}", line_at(key.span().start)))?;
        }
        Ok(settings)
    }

    fn set(&mut self, key: &str, value: &DeValue) -> Result<()> {
        match key {
            "mirror" => self.mirror = mirror(value)?,
            "security-mirror" => self.security_mirror = mirror(value)?,
            "refresh" => self.refreshes = switch(value)?,
            "checkpoint" => self.makes_checkpoint = switch(value)?,
            _ => bail!("the keys are mirror, security-mirror, refresh and checkpoint, not {key:?}"),
        }
        Ok(())
    }
}

/// Names of Debian packages.
#[derive(Clone, Default, PartialEq)]
pub struct PackageList(BTreeSet<String>);

impl PackageList {
    fn users_file() -> Result<PathBuf> {
        Ok(folders::config()?.join("lacuna/desktop-packages"))
    }

    /// It is a setting, and no part of the cache, so that it outlasts the guest.
    pub fn of_user() -> Result<Self> {
        Self::read(&Self::users_file()?)
    }

    pub fn read(path: &Path) -> Result<Self> {
        read(path, Self::parse)
    }

    pub fn parse(text: &str) -> Result<Self> {
        let lines = text.lines().filter_map(|line| line.split('#').next());
        let names = lines.flat_map(|line| line.split([' ', '\t', ','])).filter(|it| !it.is_empty());
        let check = |name: &str| {
            // To apt, a `-` at the start is an option, and one at the end removes the package.
            let is_name = name.starts_with(|it: char| it.is_ascii_alphanumeric())
                && !name.ends_with('-')
                && name.chars().all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it));
            ensure!(is_name, "{name:?} is not the name of a Debian package");
            Ok(name.to_ascii_lowercase())
        };
        names.map(check).collect::<Result<_>>().map(Self)
    }

    pub fn changed(mut self, with: Self, without: &Self) -> Result<Self> {
        self.0.extend(with.0);
        for name in &without.0 {
            ensure!(
                self.0.remove(name),
                "{name} was not added; `lacuna image list` shows what was"
            );
        }
        Ok(self)
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.iter().map(String::as_str).collect()
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        fs::write(path, self.0.iter().flat_map(|name| [name, "\n"]).collect::<String>())
    }

    pub fn keep_for_user(&self) -> Result<()> {
        let path = Self::users_file()?;
        let written = fs::create_dir_all(path.with_file_name("")).and_then(|()| self.write(&path));
        written.with_context(|| format!("cannot write {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_file<T>(text: &str, parse: fn(&str) -> Result<T>) -> Result<T, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, text).unwrap();
        read(file.path(), parse).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn settings_from_windows_are_read_and_a_fault_is_named_without_the_password() {
        let text =
            "\u{feff}mirror = 'https://me:secret@a.example/debian'\r\n\r\nrefresh = false\r\n";
        let it = from_file(text, GuestSettings::parse).unwrap();
        assert_eq!(it.mirror.as_deref(), Some("https://me:secret@a.example/debian"));
        assert_eq!((it.security_mirror, it.refreshes, it.makes_checkpoint), (None, false, true));
        for (text, cause) in [
            ("\nmirror = 'https://me:secret@a.example bookworm'", "line 2: a mirror is"),
            ("mirror = '[trusted=yes]https://me:secret@a.example'", "line 1: a mirror is"),
            ("mirror = https://me:secret@a.example", "line 1: "),
            ("Refresh = false", "not \"Refresh\""),
            ("refresh = 'no'", "true or false"),
        ] {
            let error = from_file(text, GuestSettings::parse).err().unwrap();
            assert!(error.contains(cause) && !error.contains("secret"), "{error}");
        }
    }

    #[test]
    fn a_package_list_holds_only_names() {
        let list =
            from_file("\u{feff}GIMP\r\n\r\ng++, vlc # films\r\n", PackageList::parse).unwrap();
        assert_eq!(list.names(), ["g++", "gimp", "vlc"]);
        for text in ["-oDir=x", "sudo-", "a;b", "$(id)", "lib*", "?essential", "./a.deb", "é"] {
            assert!(PackageList::parse(text).is_err(), "{text}");
        }
        let [with, without] = ["mc", "vlc"].map(|it| PackageList::parse(it).unwrap());
        let list = list.changed(with, &without).unwrap();
        assert_eq!(list.names(), ["g++", "gimp", "mc"]);
        assert!(list.changed(PackageList::default(), &without).is_err());
    }
}
