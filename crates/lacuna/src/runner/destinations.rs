//! Where a session's changes may go, as far as its command line says.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::{Context, Result, ensure};
use lacuna_files::review::{SaveRules, resolve};
use lacuna_protocol::guest::{ExecScope, MAX_PATH};

use crate::config::SessionConfig;
use crate::host::visibility::{MAX_NAMED, Visibility, paths_in};
use crate::host::working_folder;
use crate::ui::message::say;

fn scope(arguments: &[OsString], saved: &[PathBuf]) -> Result<ExecScope> {
    let working = working_folder()?;
    let home = std::env::var_os("HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let home = home.and_then(|it| resolve(&it).ok()).unwrap_or(working.clone());
    let mut scope = ExecScope {
        home: home.into(),
        named: saved.iter().chain([&working]).map(Into::into).collect(),
    };
    // A file that is both named and work already can still lie in a cache.
    let named = arguments.iter().flat_map(|it| paths_in(it)).filter_map(|it| resolve(it).ok());
    let (work, state): (Vec<_>, Vec<_>) =
        named.filter(|it| it.as_os_str().len() <= MAX_PATH).partition(|it| scope.is_work(it, true));
    scope.named.extend(state.into_iter().chain(work).take(MAX_NAMED).map(Into::into));
    Ok(scope)
}

/// Where a file goes that the host has no original of.
fn folder(config: &SessionConfig, has_window: bool) -> PathBuf {
    let (home, working) = (std::env::home_dir(), std::env::current_dir().ok());
    let first = match config.documents().first() {
        Some(file) => std::path::absolute(file).ok().and_then(|it| Some(it.parent()?.into())),
        None => working.clone().filter(|_| config.exec().is_some() || !has_window),
    };
    let folders = [first, home.as_ref().map(|home| home.join("Downloads")), home, working];
    folders
        .into_iter()
        .flatten()
        .filter_map(|it| it.canonicalize().ok())
        .find(|it| it.is_dir())
        .unwrap_or("/".into())
}

pub fn rules(config: &SessionConfig, has_window: bool) -> Result<SaveRules> {
    let visibility = Visibility::of(config)?;
    let is_untrusted = config.exec().is_some_and(|exec| exec.is_untrusted);
    // Someone who hides the current folder itself expects it to be empty.
    if let (Some(_), Ok(working)) = (config.exec(), working_folder())
        && visibility.hides(&working)
    {
        match visibility.hidden.contains(&working) || working.parent().is_none() {
            true if is_untrusted => say(
                "--untrusted does not show this folder, but only the files that the command names",
            ),
            true => {}
            false => say(
                "the current folder is hidden, so the program starts in an empty one; `--show .` shows it",
            ),
        }
    }
    let mut saved = Vec::new();
    for path in &config.save {
        let real = resolve(path).with_context(|| format!("--save {}", path.display()))?;
        let is_imported = config
            .import
            .iter()
            .filter_map(|it| it.canonicalize().ok())
            .any(|it| real.starts_with(it));
        ensure!(
            is_imported || !lacuna_files::is_hidden(&real, &visibility.hidden, &visibility.shown),
            "--save {}: that is hidden from the session, and Lacuna writes nothing that is hidden",
            path.display()
        );
        saved.push(real);
    }
    let as_names = |paths: Vec<PathBuf>| paths.into_iter().map(Into::into).collect();
    Ok(SaveRules {
        scope: config
            .exec()
            .map(|exec| scope(exec.program.get(1..).unwrap_or_default(), &saved))
            .transpose()?,
        hidden: as_names(visibility.hidden),
        shown: as_names(visibility.shown),
        lists_traces: is_untrusted,
        saved_unasked: as_names(saved),
        folder: folder(config, has_window).into(),
        started: UNIX_EPOCH.elapsed()?,
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_path_inside_an_option_is_named() {
        let arguments =
            ["--output=/tmp/no such/a", "-o/tmp/no such/b", "of=/tmp/no such/c", "/tmp/no such/d"];
        let scope = super::scope(&arguments.map(Into::into), &[]).unwrap();
        let is_work = |name| scope.is_work(format!("/tmp/no such/{name}").as_ref(), false);
        assert_eq!(["a", "b", "c", "d", "e"].map(is_work), [true, true, true, true, false]);
    }
}
