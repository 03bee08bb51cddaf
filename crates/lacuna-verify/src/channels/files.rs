//! The console, a shared folder, and a token's key.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::{Experiment, Side, as_it_is};
use crate::key_file::ed25519_pem;
use crate::scanner::{marker, marker_in_guest};

pub fn write(images: &Path, side: &str) -> Result<()> {
    fs::create_dir_all(images.join("shared"))?;
    let seed = format!("files-{side}");
    fs::write(images.join("shared").join(&seed), marker(&seed).repeat(4096))?;
    let seed = format!("token-{side}");
    let pem = ed25519_pem(&marker(&seed).repeat(2));
    Ok(fs::write(images.join(seed), pem)?)
}

pub const CONSOLE: Experiment = Experiment {
    channel: "console",
    prepare: "",
    arrange_devices: |_| Ok(()),
    route: "",
    command: "lacuna run --net none",
    is_roots: false,
    plant: |_, seed, shell, _| shell.ask(&format!("(fill {} 2)", marker_in_guest(seed))).map(drop),
    forms: as_it_is,
    keys: 0,
    is_killed: true,
    control: "a shell that prints the same",
};

pub const FILES: Experiment = Experiment {
    channel: "files",
    command: "lacuna run --net none --share /images/shared",
    plant: |_, seed, shell, side| {
        let folder = if side == Side::Guest { "/share" } else { "/images/shared" };
        shell.ask(&format!("cat {folder}/{seed} >/dev/null")).map(drop)
    },
    control: "`cat`",
    ..CONSOLE
};

/// The session only has to open the key.
pub const TOKEN: Experiment = Experiment {
    channel: "token",
    command: "lacuna run --net none --token /images/token-lacuna",
    plant: |_, seed, shell, side| {
        // One copy lies in one page, which the next process often gets.
        let decode = format!(
            "key=$(sed -n 2p /images/{seed} | base64 -d | tail -c 32); for i in $(seq 14); do key=$key$key; done"
        );
        shell.ask(if side == Side::Guest { ":" } else { &decode }).map(drop)
    },
    control: "a shell that decodes and copies the key",
    ..CONSOLE
};
