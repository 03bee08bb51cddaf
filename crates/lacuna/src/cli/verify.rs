//! `lacuna verify`.

use anyhow::Result;
use lacuna_verify::VerifyExtent;

use super::options::VerifyOptions;
use crate::ui::message::{print, print_json, say};

pub fn run(options: &VerifyOptions) -> Result<u8> {
    let extent = if options.all { VerifyExtent::All } else { VerifyExtent::Usual };
    let programs = std::env::current_exe()?.with_file_name("");
    let report = lacuna_verify::verify(&programs, extent, say)?;
    if options.json { print_json(&report) } else { print(&report.to_string()) }?;
    Ok((!report.has_passed()).into())
}
