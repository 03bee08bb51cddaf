//! The host's printers, through CUPS's commands.

use std::io::{self, Read};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use lacuna_files::printing::write_pdf;

fn lpstat(option: &str) -> Result<String> {
    let said = Command::new("lpstat").arg(option).env("LC_ALL", "C").output();
    let said = said.context("the host has no `lpstat`; install CUPS's client programs")?;
    Ok(String::from_utf8_lossy(&said.stdout).into_owned())
}

/// The default one comes first. CUPS may ask the local network for printers.
pub fn names() -> Result<Vec<String>> {
    let (all, default) = (lpstat("-e")?, lpstat("-d")?);
    let mut names = Vec::from_iter(all.lines().map(String::from));
    ensure!(!names.is_empty(), "the host has no printer; add one in its settings");
    names.sort_by_key(|name| default.split_whitespace().last() != Some(name));
    Ok(names)
}

/// `pages` is the guest's stream. Returns how many there were.
pub fn print(printer: &str, pages: impl Read) -> Result<u32> {
    let mut lp = Command::new("lp");
    lp.args(["-d", printer, "-t", "Private session"]);
    lp.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut lp = lp.spawn().context("cannot run `lp`")?;
    let input = lp.stdin.take().context("`lp` has no input")?;
    let count = match write_pdf(pages, &input) {
        // Before its input ends, or it would print half a document.
        Err(fault) if fault.kind() != io::ErrorKind::BrokenPipe => {
            lp.kill().and_then(|()| lp.wait())?;
            return Err(fault.into());
        }
        count => count,
    };
    drop(input);
    let ended = lp.wait_with_output()?;
    ensure!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr).trim());
    Ok(count?)
}
