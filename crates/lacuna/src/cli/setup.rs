//! `lacuna setup`: lists the changes, asks once, and has root make them.

use std::os::fd::AsFd;

use anyhow::{Result, ensure};

use super::options::SetupOptions;
use crate::host::elevation::RootCommand;
use crate::host::secure_boot::{Enrolment, SigningKey};
use crate::host::setup::{self, Change, MokRequest, SetupFacts, SetupPlan, SetupRecord, UndoPlan};
use crate::ui::message::{print, wrapped};
use crate::ui::prompt::{Echo, Prompt};
use crate::ui::terminal;

const USB_WARNING: &str = "All your programs can then use those USB devices directly, and so read what is typed on \
    such a keyboard.";
const SOUND_NOTE: &str = "Sessions will then borrow your sound card, and mix your other sound in. Under PulseAudio, \
    your other programs cannot start to use its microphone meanwhile.";
const TRY_IT: &str =
    "`lacuna doctor` shows what is sealed now. This command starts a session only if
every channel is sealed:
  lacuna run --desktop --display direct --net none --require sealed
";

pub fn run(options: &SetupOptions) -> Result<u8> {
    let record = SetupRecord::load()?;
    if options.undo { undo(&record, options.yes) } else { set_up(&record, options) }
}

/// The part that runs as root. Without `changes`, it undoes.
pub fn run_as_root(changes: Option<&str>) -> Result<()> {
    match changes {
        Some(changes) => setup::apply(&serde_json::from_str::<Vec<Change>>(changes)?),
        None => setup::undo(),
    }
}

fn set_up(record: &SetupRecord, options: &SetupOptions) -> Result<u8> {
    let mut plan = SetupPlan::new(&SetupFacts::of_host(record, &options.usb, options.usb_input));
    if plan.changes.is_empty() {
        print(&format!("There is nothing to change.\n{}", paragraphs(&plan.notes)))?;
    } else {
        plan.notes.extend(plan.adds_modules_at_boot().then(|| SOUND_NOTE.into()));
        plan.notes.extend(plan.opens_usb_devices().then(|| USB_WARNING.into()));
        plan.notes.push("`lacuna setup --undo` reverses these changes.".into());
        confirm(plan.changes.iter().map(Change::describe), &plan.notes, options.yes)?;
        let mut root = RootCommand::new("make these changes")?;
        root.command.arg("apply-setup").arg(serde_json::to_string(&plan.changes)?);
        if root.run()? != 0 {
            return Ok(1);
        }
    }
    print(&format!("\n{}", what_is_left(&plan)?))?;
    Ok(0)
}

fn what_is_left(plan: &SetupPlan) -> Result<String> {
    if plan.has_modules && SigningKey::of_host().enrolment() == Enrolment::Requested {
        return Ok(setup::instructions(
            MokRequest::Enrol,
            SetupRecord::load()?.enrolment_password.as_deref(),
        ));
    }
    let has_joined = plan.changes.iter().any(|it| matches!(it, Change::JoinKvmGroup { .. }));
    let next = if plan.has_modules {
        TRY_IT
    } else {
        "`lacuna doctor` shows what this computer would keep of a session.\n"
    };
    Ok(match () {
        () if plan.has_modules && !plan.covers_running_kernel => {
            format!(
                "Restart the computer, so that it runs the kernel that has the modules.\n{next}"
            )
        }
        () if has_joined => {
            format!("Log out and in again, so that your new group takes effect.\n{next}")
        }
        () => next.into(),
    })
}

fn undo(record: &SetupRecord, is_confirmed: bool) -> Result<u8> {
    if record.is_empty() {
        print("`lacuna setup` has changed nothing on this computer.\n")?;
        return Ok(0);
    }
    let plan = UndoPlan::of_host(record);
    let steps = plan.reversals.iter().map(|it| it.describe());
    confirm(
        steps.chain(["Delete the record of what `lacuna setup` did.".into()]),
        &plan.notes,
        is_confirmed,
    )?;
    let mut root = RootCommand::new("undo these changes")?;
    root.command.arg("apply-setup");
    if root.run()? != 0 {
        return Ok(1);
    }
    print("\nThat is undone. Access to devices that was already given lasts until a restart.\n")?;
    Ok(0)
}

fn paragraphs(notes: &[String]) -> String {
    notes.iter().map(|note| format!("\n{}", wrapped("", note))).collect()
}

fn confirm(
    steps: impl Iterator<Item = String>,
    notes: &[String],
    is_confirmed: bool,
) -> Result<()> {
    let list: String =
        steps.zip(1..).map(|(step, number)| wrapped(&format!("{number:3}. "), &step)).collect();
    print(&format!("Lacuna will make these changes:\n\n{list}{}\n", paragraphs(notes)))?;
    if is_confirmed {
        return Ok(());
    }
    ensure!(
        terminal::can_ask(),
        "nothing was changed, since there is no terminal to ask on; --yes agrees to the list"
    );
    let terminal = terminal::open()?;
    let answer = Prompt::open(terminal.as_fd(), Echo::On)?.choose("make these changes? [y/N]")?;
    ensure!(["y", "yes"].contains(&&*answer), "nothing was changed");
    Ok(())
}
