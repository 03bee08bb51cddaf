//! `lacuna verify`.

use anyhow::Result;
use lacuna_verify::Extent;

use crate::message::{print, say};
use crate::options::VerifyOptions;

pub fn run(options: &VerifyOptions) -> Result<u8> {
    let extent = if options.all { Extent::All } else { Extent::Usual };
    let programs = std::env::current_exe()?.with_file_name("");
    let report = lacuna_verify::verify(&programs, extent, say)?;
    print(&if options.json {
        serde_json::to_string_pretty(&report)? + "\n"
    } else {
        report.to_string()
    })?;
    Ok((!report.has_passed()).into())
}
