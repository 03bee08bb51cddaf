//! The guest's clipboard, through wl-clipboard or xclip.

use std::io::{self, Read, Write};
use std::process::{Child, Stdio};

use lacuna_guest::messages::MAX_CLIPBOARD;

use crate::account::Account;
use crate::monitor::Stream;

fn spawn(account: &Account, tools: [&str; 2], input: Stdio, output: Stdio) -> io::Result<Child> {
    let [wayland, x11] = tools;
    let display = account.variable("WAYLAND_DISPLAY").unwrap_or("wayland-0".as_ref());
    let socket = account.runtime_folder().join(display);
    let mut words = if socket.exists() { wayland } else { x11 }.split(' ');
    let mut command = account.command(words.next().unwrap_or_default());
    account.act(|| command.args(words).stdin(input).stdout(output).spawn())
}

pub fn set_text(account: &Account, size: u64, stream: &Stream) -> io::Result<()> {
    let tools = ["wl-copy --type text/plain;charset=utf-8", "xclip -selection clipboard -in"];
    set(account, tools, size, stream)
}

pub fn set_picture(account: &Account, size: u64, stream: &Stream) -> io::Result<()> {
    let tools = ["wl-copy --type image/png", "xclip -selection clipboard -in -target image/png"];
    set(account, tools, size, stream)
}

fn set(account: &Account, tools: [&str; 2], size: u64, mut stream: &Stream) -> io::Result<()> {
    let mut tool = spawn(account, tools, Stdio::piped(), Stdio::null())?;
    let copied = tool.stdin.take().map(|mut input| io::copy(&mut stream.take(size), &mut input));
    match (tool.wait()?.success(), copied) {
        (true, Some(Ok(_))) => stream.write_all(&[1]),
        _ => Ok(()),
    }
}

fn read(account: &Account, tools: [&str; 2]) -> io::Result<Vec<u8>> {
    let (mut tool, mut text) = (spawn(account, tools, Stdio::null(), Stdio::piped())?, Vec::new());
    let read = tool.stdout.take().map(|it| it.take(MAX_CLIPBOARD + 1).read_to_end(&mut text));
    tool.wait().and(read.transpose()).map(|_| text)
}

/// Sends the selected text, or else the clipboard's, so that the user need not copy in the guest first.
pub fn get(account: &Account, mut stream: &Stream) -> io::Result<()> {
    let selection = [
        "wl-paste --primary --no-newline --type text",
        "xclip -selection primary -out -target UTF8_STRING",
    ];
    let clipboard = [
        "wl-paste --no-newline --type text",
        "xclip -selection clipboard -out -target UTF8_STRING",
    ];
    let selected = read(account, selection)?;
    stream.write_all(&if selected.is_empty() { read(account, clipboard)? } else { selected })
}
