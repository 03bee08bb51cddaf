//! Paths as the user gives them. serde refuses one that is not UTF-8, so a field with paths takes
//! `#[serde(with = "paths")]`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Expands a leading `~`, in a path that has not passed through a shell.
pub fn from_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

pub fn is_profile(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
}

/// A path, or an option or a list of paths.
pub trait Paths {
    type Raw: Serialize + DeserializeOwned;

    fn to_raw(&self) -> Self::Raw;
    fn from_raw(raw: Self::Raw) -> Self;
}

impl Paths for PathBuf {
    type Raw = OsString;

    fn to_raw(&self) -> OsString {
        self.into()
    }

    fn from_raw(raw: OsString) -> Self {
        raw.into()
    }
}

impl Paths for Option<PathBuf> {
    type Raw = Option<OsString>;

    fn to_raw(&self) -> Self::Raw {
        self.as_ref().map(Into::into)
    }

    fn from_raw(raw: Self::Raw) -> Self {
        raw.map(Into::into)
    }
}

impl Paths for Vec<PathBuf> {
    type Raw = Vec<OsString>;

    fn to_raw(&self) -> Self::Raw {
        self.iter().map(Into::into).collect()
    }

    fn from_raw(raw: Self::Raw) -> Self {
        raw.into_iter().map(Into::into).collect()
    }
}

pub fn serialize<S: Serializer>(paths: &impl Paths, serializer: S) -> Result<S::Ok, S::Error> {
    paths.to_raw().serialize(serializer)
}

pub fn deserialize<'a, P: Paths, D: Deserializer<'a>>(deserializer: D) -> Result<P, D::Error> {
    P::Raw::deserialize(deserializer).map(P::from_raw)
}
