//! QEMU's control socket, through which a test plugs devices into the lab and types on them.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::Lab;

/// For [`Plan::equip`](crate::Plan::equip).
pub fn add(qemu: &mut Command, state: &Path) {
    qemu.current_dir(state).args(["-qmp", "unix:qmp,server=on,wait=off"]);
}

pub fn ask(lab: &Lab, command: &str, arguments: Value) -> Value {
    crate::process::trace(&format!("{command} {arguments}"));
    // The folder's own path could be too long for a socket's address.
    let folder = File::open(lab.state()).unwrap();
    let socket = UnixStream::connect(format!("/proc/self/fd/{}/qmp", folder.as_raw_fd())).unwrap();
    let lines = BufReader::new(&socket).lines();
    let mut answers = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let mut call = |command: &str, arguments| {
        writeln!(&socket, "{}", json!({ "execute": command, "arguments": arguments })).unwrap();
        let answer = answers.find(|it| it.get("return").or(it.get("error")).is_some()).unwrap();
        assert!(answer.get("error").is_none(), "{command}: {answer}");
        answer["return"].clone()
    };
    call("qmp_capabilities", json!({}));
    call(command, arguments)
}
