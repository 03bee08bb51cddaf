//! `lacuna image build` and `lacuna image list`.

use std::io::IsTerminal;
use std::time::UNIX_EPOCH;

use anyhow::{Result, ensure};
use lacuna_images::progress::ProgressStyle;
use lacuna_images::recipe::{BuildOptions, DESKTOP_IMAGE};
use lacuna_images::settings::PackageList;
use lacuna_protocol::guest::AGENT;
use serde::Serialize;

use super::options::ImageBuildOptions;
use crate::config::BuiltinGuest;
use crate::runner::guests;
use crate::runner::upkeep::{self, Job};
use crate::ui::message;

pub fn build(options: &ImageBuildOptions) -> Result<()> {
    let &ImageBuildOptions { guest, refresh, emulate, for_window, ref with, ref without } = options;
    let changes_packages = !with.is_empty() || !without.is_empty();
    let is_desktop = guest == BuiltinGuest::Desktop;
    ensure!(is_desktop || !changes_packages, "--with and --without are for the desktop guest");
    let chosen = || {
        let [with, without] = [with, without].map(|names| PackageList::parse(&names.join("\n")));
        PackageList::of_user()?.changed(with?, &without?)
    };
    // A session starts the guest that there is, and does not wait for a change to the list.
    let added = (is_desktop && !for_window).then(chosen).transpose()?;
    let style = if for_window { ProgressStyle::Window } else { BuildOptions::for_stderr().style };
    let build = BuildOptions { refresh, emulate, added, style };
    let folder = guests::build(guest, &build)?;
    // Only now, so that a mistyped name does not break each later build.
    build.added.filter(|_| changes_packages).map(|it| it.keep_for_user()).transpose()?;
    let (path, next_step) = match guest {
        BuiltinGuest::Minimal => (folder, "the starter guest is ready; start it with `lacuna run`"),
        BuiltinGuest::Tor => (folder, "the Tor gateway is ready; use it with `--net tor`"),
        BuiltinGuest::Agent => (
            folder.join(AGENT),
            "the agent is ready; copy it into your image, and run `lacuna-agent serve USER` there as root",
        ),
        BuiltinGuest::Desktop => (
            folder.join(DESKTOP_IMAGE),
            "the desktop guest is ready; start it with `lacuna run --desktop`",
        ),
        BuiltinGuest::EmulatedHost => (folder, "the emulated host is ready"),
    };
    if std::io::stdout().is_terminal() {
        message::say(next_step);
        // A script that builds a guest gets no process that outlasts it.
        if is_desktop {
            upkeep::start(emulate, true, false);
        }
    }
    Ok(message::print(&format!("{}\n", path.display()))?)
}

#[derive(Serialize)]
struct Row {
    name: String,
    /// Absent, like what follows, if it is not built.
    path: Option<String>,
    /// When its packages were current, since 1970.
    current_at_seconds: Option<u64>,
    age_days: Option<u64>,
    added_packages: Vec<String>,
}

impl Row {
    fn of(guest: BuiltinGuest) -> Self {
        let recipe = guests::recipe(guest);
        let date = recipe.date().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        Self {
            name: guests::name(guest),
            path: recipe.find().map(|it| it.display().to_string()),
            current_at_seconds: date.map(|it| it.as_secs()),
            age_days: guests::age_in_days(guest),
            added_packages: recipe.added().names().into_iter().map(Into::into).collect(),
        }
    }

    fn line(&self) -> String {
        let age = match self.age_days {
            None => "not built".into(),
            Some(0) => "under a day".into(),
            Some(1) => "1 day".into(),
            Some(days) => format!("{days} days"),
        };
        let line = format!("{:<10}{age:<14}{}", self.name, self.added_packages.join(" "));
        format!("{}\n", line.trim_end())
    }
}

pub fn list(json: bool) -> Result<()> {
    let rows = [BuiltinGuest::Minimal, BuiltinGuest::Desktop, BuiltinGuest::Tor].map(Row::of);
    [Job::Refresh, Job::Checkpoint, Job::GatewayCheckpoint, Job::ExecCheckpoint]
        .into_iter()
        .filter_map(Job::failure)
        .for_each(|it| message::say(&it));
    if json {
        return Ok(message::print_json(&rows)?);
    }
    let lines: String = rows.iter().map(Row::line).collect();
    Ok(message::print(&format!("NAME      AGE           ADDED PACKAGES\n{lines}"))?)
}
