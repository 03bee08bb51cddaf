//! `lacuna checkpoint list`.

use std::time::UNIX_EPOCH;

use anyhow::Result;
use serde::Serialize;
use time::UtcDateTime;

use crate::config::{CheckpointName, DataSize};
use crate::host::store::CheckpointStore;
use crate::runner::saved::SavedMachine;
use crate::ui::message::{harmless, print, print_json, say};

#[derive(Serialize)]
struct Row {
    name: CheckpointName,
    /// Absent for a file that cannot be read.
    #[serde(flatten)]
    details: Option<Details>,
    /// Why no session can start from it.
    problem: Option<String>,
}

#[derive(Serialize)]
struct Details {
    system: String,
    memory_mib: u64,
    cpus: u8,
    bytes: u64,
    /// Since 1970.
    saved_at_seconds: u64,
    primary: bool,
    emulated: bool,
    up_to_date: bool,
}

impl Row {
    fn read(store: &CheckpointStore, name: CheckpointName) -> Self {
        let saved = SavedMachine::open(store, &name);
        let details = saved.as_ref().ok().map(|saved| Details {
            system: saved.facts.system(),
            memory_mib: saved.facts.memory_mib,
            cpus: saved.facts.cpus,
            bytes: saved.file.metadata().map_or(0, |status| status.len()),
            saved_at_seconds: (saved.manifest.machine.saved_at().duration_since(UNIX_EPOCH))
                .map_or(0, |it| it.as_secs()),
            primary: saved.facts.is_primary,
            emulated: saved.facts.is_emulated,
            up_to_date: saved.is_up_to_date(),
        });
        let problem = saved.and_then(|saved| saved.check().and_then(|()| saved.check_sums()));
        let problem = problem.err().map(|error| format!("{error:#}"));
        Self { name, details, problem }
    }

    fn line(&self, width: usize) -> String {
        let facts = self.details.as_ref().map(|it| {
            let day = UtcDateTime::from_unix_timestamp(it.saved_at_seconds.cast_signed());
            let notes = [
                (it.primary, " (primary)"),
                (it.emulated, " (emulated)"),
                (!it.up_to_date, " (out of date)"),
            ];
            format!(
                "{:<12}{:<11}{:<11}{:<6}{}{}",
                day.map_or(String::new(), |day| day.date().to_string()),
                DataSize { mib: it.bytes.div_ceil(1 << 20) }.to_string(),
                DataSize { mib: it.memory_mib }.to_string(),
                it.cpus,
                it.system,
                notes.iter().filter(|(holds, _)| *holds).map(|(_, note)| *note).collect::<String>()
            )
        });
        let problem = self.problem.as_ref().map(|problem| format!("unusable: {problem}"));
        let parts: Vec<_> = facts.into_iter().chain(problem).collect();
        harmless(&format!("{:<width$}{}", self.name, parts.join("; "))) + "\n"
    }
}

pub fn run(json: bool) -> Result<()> {
    let store = CheckpointStore::of_user()?;
    let rows: Vec<_> = store.names()?.into_iter().map(|name| Row::read(&store, name)).collect();
    if json {
        print_json(&rows)?;
    } else if rows.is_empty() {
        say("there is no checkpoint; `lacuna checkpoint create --help` has examples");
    } else {
        let width =
            rows.iter().map(|row| row.name.to_string().chars().count()).fold(4, usize::max) + 2;
        let lines: String = rows.iter().map(|row| row.line(width)).collect();
        print(&format!(
            "{:<width$}SAVED       SIZE       MEMORY     CPUS  SYSTEM\n{lines}",
            "NAME"
        ))?;
    }
    Ok(())
}
