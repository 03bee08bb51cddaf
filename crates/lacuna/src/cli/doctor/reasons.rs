//! The tables of `lacuna doctor --verbose`.

use super::diagnosis::{Check, Diagnosis};
use crate::plan::levels::ChannelLevel;
use crate::ui::message::wrapped;

pub fn tables(diagnosis: &Diagnosis) -> String {
    let mut text = row("CHANNEL", "LEVEL", "WHY");
    for ChannelLevel { channel, level, reason, fix, .. } in &diagnosis.channels {
        text += &row(&channel.to_string(), &level.to_string(), reason);
        if !fix.is_empty() {
            text += &row("", "", &format!("Fix: {fix}"));
        }
    }
    text += &format!("\n{}", row("NEEDS", "STATE", "DETAIL"));
    for Check { name, ok, detail } in &diagnosis.checks {
        text += &row(name, if *ok { "ok" } else { "unusable" }, detail);
    }
    text
}

pub fn row(name: &str, state: &str, prose: &str) -> String {
    wrapped(&format!("{name:<10}{state:<10}"), prose)
}
