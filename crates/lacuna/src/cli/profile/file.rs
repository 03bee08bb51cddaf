//! Reads a profile's file, and checks each value as the command line would.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Arg, ArgAction, Command, ValueHint};
use toml::de::{DeTable, DeValue};

use super::{IMAGE, PROGRAM, Setting, key_of, words};
use crate::cli::usage;
use crate::config::Net;
use crate::config::paths::{from_home, is_profile};
use crate::host::image::open_file;

const MAX_FILE: u64 = 64 << 10;
const VERSION: &str = "1";

pub struct Profile {
    /// With its links resolved.
    pub path: PathBuf,
    pub text: String,
    pub settings: Vec<Setting>,
}

impl Profile {
    pub fn read(path: &Path, run: &Command) -> Result<Self> {
        let path = path.canonicalize().context("cannot open the profile")?;
        let (file, _) = open_file(&path)?;
        ensure!(file.metadata()?.len() <= MAX_FILE, "a profile has at most 64 KiB");
        let text =
            io::read_to_string(file.take(MAX_FILE)).context("a profile is text, in UTF-8")?;
        let lines_before = |offset| text.bytes().take(offset).filter(|it| *it == b'\n').count();
        let table = DeTable::parse(&text).map_err(|error| {
            let index = lines_before(error.span().map_or(0, |it| it.start));
            // Quoted, so that a character that does not show is spelled out.
            let line: String =
                text.lines().nth(index).unwrap_or_default().chars().take(80).collect();
            anyhow!("line {}: {}, in {line:?}", index + 1, error.message())
        })?;
        let mut entries: Vec<_> = table.get_ref().iter().collect();
        // The version is read first, so that a later version's keys are not reported as typing errors.
        entries.sort_by_key(|(key, _)| (key.get_ref() != "version", key.span().start));
        let (reader, mut settings) = (Reader { run, folder: &path.with_file_name("") }, Vec::new());
        for (key, value) in entries {
            let read = reader.entry(key.get_ref(), value.get_ref());
            settings.extend(
                read.with_context(|| format!("line {}", lines_before(key.span().start) + 1))?,
            );
        }
        Ok(Self { path, text, settings })
    }
}

struct Reader<'a> {
    run: &'a Command,
    folder: &'a Path,
}

fn text_of(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Float(number) => Some(number.to_string()),
        _ => None,
    }
}

impl Reader<'_> {
    fn options(&self) -> impl Iterator<Item = &Arg> {
        self.run.get_arguments().filter(|it| !["trust-profile", "trace"].contains(&key_of(it)))
    }

    fn unknown(&self, key: &str) -> String {
        let spelled = key.trim_start_matches('-').to_lowercase().replace('_', "-");
        let keys = self.options().map(key_of).chain(["version", PROGRAM]);
        let nearest = keys
            .map(|known| (strsim::jaro_winkler(known, &spelled), known))
            .max_by(|first, second| first.0.total_cmp(&second.0));
        match nearest {
            Some((0.75.., known)) => format!("unknown key \"{key}\"; did you mean \"{known}\"?"),
            _ => format!(
                "unknown key \"{key}\"; the keys are \"image\", \"program\" and the options in `lacuna run --help` and `lacuna exec --help`"
            ),
        }
    }

    fn entry(&self, key: &str, value: &DeValue) -> Result<Vec<Setting>> {
        ensure!(
            !value.is_table(),
            "a profile has no sections such as [{key}]; put its keys at the top"
        );
        if key == "version" {
            ensure!(
                text_of(value).is_some_and(|it| it == VERSION),
                "this Lacuna reads profiles of version {VERSION} only; a later one needs a newer Lacuna"
            );
            return Ok(Vec::new());
        }
        ensure!(
            key != "trace",
            "a profile cannot turn tracing on, since that exposes the session; give --trace on the command line"
        );
        if key == PROGRAM {
            let words = match value {
                DeValue::Array(words) => words.iter().map(|word| word.get_ref()).collect(),
                _ => vec![value],
            };
            let word = |word| {
                Some(Setting {
                    key: key.into(),
                    value: Some(text_of(word).filter(|it| !it.contains('\0'))?.into()),
                })
            };
            let words: Option<Vec<_>> = words.into_iter().map(word).collect();
            return words
                .context("program is a name in quotes, or a list of that and its arguments");
        }
        let option =
            self.options().find(|it| key_of(it) == key).with_context(|| self.unknown(key))?;
        let values = match (option.get_action(), value) {
            (ArgAction::SetTrue, DeValue::Boolean(is_on)) => {
                return Ok(Vec::from_iter(is_on.then(|| Setting { key: key.into(), value: None })));
            }
            (ArgAction::SetTrue, _) => bail!("{key} is true or false, without quotes"),
            (ArgAction::Append, DeValue::Array(values)) => {
                values.iter().map(|value| value.get_ref()).collect()
            }
            (_, DeValue::Array(_)) => bail!("{key} takes one value, not a list"),
            _ => vec![value],
        };
        let read = |value| {
            let text = text_of(value).filter(|text| !text.is_empty() && !text.contains('\0'));
            let text = text.with_context(|| format!("{key} needs a value, in quotes"))?;
            ensure!(
                key != IMAGE || !is_profile(text.as_ref()),
                "the image cannot be another profile"
            );
            self.checked(Setting { key: key.into(), value: Some(self.resolve(option, &text)) })
        };
        values.into_iter().map(read).collect()
    }

    fn resolve(&self, option: &Arg, text: &str) -> OsString {
        let beside = |path: &Path| self.folder.join(from_home(path)).into_os_string();
        match (key_of(option), Net::parse(text.as_ref())) {
            ("net", Ok(Net::WireGuard(file))) => {
                [OsStr::new("wireguard:"), &beside(&file)].into_iter().collect()
            }
            ("net", Ok(Net::Gateway(image))) => {
                [OsStr::new("gateway:"), &beside(&image)].into_iter().collect()
            }
            ("scratch", _) if text == "memory" => text.into(),
            _ if option.get_value_hint() == ValueHint::AnyPath => beside(text.as_ref()),
            _ => text.into(),
        }
    }

    fn checked(&self, setting: Setting) -> Result<Setting> {
        let parsed = self
            .run
            .clone()
            .no_binary_name(true)
            .try_get_matches_from(words([&setting].into_iter()));
        parsed.map(|_| setting).map_err(|error| anyhow!(usage::complaint(&error)))
    }
}
