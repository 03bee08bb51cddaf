//! QEMU's control socket, through which devices are plugged into the host and typed on.

use std::fs::File;
use std::io::{BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Deserializer, Value, json};

use crate::SearchableHost;
use crate::scanner::marker;

/// For [`HostPlan::equip`](crate::Plan::equip).
pub fn add(qemu: &mut Command, state: &Path) {
    qemu.current_dir(state).args(["-qmp", "unix:qmp,server=on,wait=off"]);
}

pub fn ask(host: &SearchableHost, command: &str, arguments: Value) -> Result<Value> {
    // The folder's own path could be too long for a socket's address.
    let folder = File::open(host.state())?;
    let socket = UnixStream::connect(format!("/proc/self/fd/{}/qmp", folder.as_raw_fd()))?;
    let mut messages = Deserializer::from_reader(BufReader::new(&socket)).into_iter::<Value>();
    let mut call = |command: &str, arguments| {
        writeln!(&socket, "{}", json!({ "execute": command, "arguments": arguments }))?;
        loop {
            let mut message = messages.next().context("QEMU has ended")??;
            ensure!(message.get("error").is_none(), "{command}: {message}");
            if let Some(answer) = message.get_mut("return") {
                return Ok(answer.take());
            }
        }
    };
    call("qmp_capabilities", json!({}))?;
    call(command, arguments)
}

/// By QEMU's names. Its keyboard holds 16 changes until they are read.
pub fn set_keys(host: &SearchableHost, keys: &[impl AsRef<str>], down: bool) -> Result<()> {
    let event = |key: &str| json!({ "type": "key", "data": { "down": down, "key": { "type": "qcode", "data": key } } });
    let events: Vec<_> = keys.iter().map(|key| event(key.as_ref())).collect();
    ask(host, "input-send-event", json!({ "events": events })).map(drop)
}

/// Six keys in an order of the seed's own, and the USB report that has them all while they are down.
pub fn marked_keys(seed: &str) -> (Vec<String>, Vec<u8>) {
    let mut letters: Vec<_> = (b'a'..=b'z').collect();
    letters.sort_by_key(|letter| marker(&format!("{seed}{letter}")));
    let usages = letters[..6].iter().map(|letter| letter - b'a' + 4);
    let keys = letters[..6].iter().map(|&letter| char::from(letter).into()).collect();
    (keys, [0, 0].into_iter().chain(usages).collect())
}
