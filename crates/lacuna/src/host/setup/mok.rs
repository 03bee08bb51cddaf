//! Asks shim to enrol DKMS's key as a machine owner key, or to delete it. Its MokManager has the user confirm that at
//! the next boot, with a password.

use std::io::Write;

use anyhow::Result;

use super::tool::{run, tool};
use crate::host::secure_boot::SigningKey;

/// MokManager's own 10 seconds are easy to miss. It must not wait for ever, since nobody may be at the screen.
const PATIENCE_IN_SECONDS: &str = "120";
const USUAL_PATIENCE: &str = "10";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MokRequest {
    Enrol,
    Delete,
}

/// Digits, since MokManager knows only the US layout.
pub fn new_password() -> Result<String> {
    let mut random = [0; 8];
    aws_lc_rs::rand::fill(&mut random)
        .map_err(|_| anyhow::anyhow!("there are no random numbers"))?;
    Ok(format!("{:08}", u64::from_le_bytes(random) % 100_000_000))
}

/// Either kind cancels a request of the other kind for the same key, and then asks for nothing itself.
fn submit(kind: MokRequest, password: &str) -> Result<()> {
    let (input, mut typed) = std::io::pipe()?;
    write!(typed, "{password}\n{password}\n")?;
    drop(typed);
    let option = if kind == MokRequest::Enrol { "--import" } else { "--delete" };
    let mut mokutil = tool("mokutil");
    // Its prompts would look like questions to the user.
    mokutil.arg(option).arg(SigningKey::of_host().certificate).stdout(std::process::Stdio::null());
    run(mokutil.stdin(input))
}

pub fn request(kind: MokRequest, password: &str) -> Result<()> {
    submit(kind, password)?;
    run(tool("mokutil").args(["--timeout", PATIENCE_IN_SECONDS]))
}

pub fn cancel_enrolment() -> Result<()> {
    submit(MokRequest::Delete, &new_password()?)?;
    run(tool("mokutil").args(["--timeout", USUAL_PATIENCE]))
}

/// `password` is `None` if someone else has made the request.
pub fn instructions(kind: MokRequest, password: Option<&str>) -> String {
    let (purpose, choice, if_missed) = match kind {
        MokRequest::Enrol => (
            "approve the key that the kernel modules are signed with",
            "Enroll MOK",
            "Until then, sessions work but are not sealed. If you miss the screen, run\n`lacuna setup` again.",
        ),
        MokRequest::Delete => (
            "withdraw the key that the kernel modules were signed with",
            "Delete MOK",
            "If you miss the screen, the computer goes on trusting that key.",
        ),
    };
    let password = password.unwrap_or("that was chosen with mokutil");
    format!(
        "One step is left: {purpose}.
Write this down, or take a photo of it.

  1. Restart the computer. When a blue screen appears, press any key.
  2. Choose \"{choice}\", then \"Continue\", and then \"Yes\".
  3. Type the password {password} and press Enter. Use the keyboard's top row,
     without Shift. Nothing shows as you type.
  4. Choose \"Reboot\".

{if_missed}
"
    )
}
