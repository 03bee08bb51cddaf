//! `lacuna verify`.

use anyhow::Result;
use lacuna_verify::this_host::{self, HostVerification};
use lacuna_verify::{VerifyExtent, VerifyReport};

use super::options::VerifyOptions;
use crate::host::elevation::RootCommand;
use crate::host::{protection, verified};
use crate::ui::message::{print, print_json, say};

const WHY_ROOT: &str = "search this machine's RAM and swap, and to record the result";

pub fn run(options: &VerifyOptions) -> Result<u8> {
    let extent = if options.all { VerifyExtent::All } else { VerifyExtent::Usual };
    let report = match options.this_host {
        true => on_this_host(extent)?,
        false => lacuna_verify::verify(&std::env::current_exe()?.with_file_name(""), extent, say)?,
    };
    if options.json { print_json(&report) } else { print(&report.to_string()) }?;
    Ok((!report.has_passed()).into())
}

fn on_this_host(extent: VerifyExtent) -> Result<VerifyReport> {
    let lacuna = std::env::current_exe()?;
    let verification = HostVerification::prepare(&lacuna, extent)?;
    say(
        "the search only counts random markers that it picks itself, and keeps nothing that it reads",
    );
    let mut scanner = RootCommand::new(WHY_ROOT)?;
    verification.run(scanner.command.arg("scan-host"), protection::kernel_zeroes_freed_pages(), say)
}

/// The hidden command that does the above's work as root.
pub fn scan_host() -> Result<()> {
    this_host::serve_scanner(verified::record)
}
