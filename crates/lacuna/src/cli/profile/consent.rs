//! Any profile may be one that someone sent, so it gets nothing of the host's without a yes.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use lacuna_protocol::MessageBox;

use super::file::Profile;
use super::{IMAGE, PROGRAM, Setting};
use crate::config::Net;
use crate::host::folders;
use crate::host::image::{is_disk_image, is_named_as_disk_image, open_quietly};
use crate::process::MessageBoxWindow;
use crate::ui::message::{harmless, say};
use crate::ui::{queue, terminal};

/// In a longer question, a profile could hide a request from the reader.
const LONGEST_QUESTION: usize = 1500;
/// With any of these, the profile's author can choose code that runs beside its image.
const BRING_CODE: [&str; 5] = ["kernel", "initrd", "cloud-init", "disk", "cdrom"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    No,
    Once,
    Always,
}

/// Whether a file's name fits its option. Without this, a downloaded profile could read any file beside it.
fn is_named_for(key: &str, path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let ends = |endings: &[&str]| endings.iter().any(|it| name.ends_with(it));
    match key {
        IMAGE | "disk" | "cdrom" => is_named_as_disk_image(path),
        "initrd" => name.starts_with("initr") || ends(&[".img"]),
        "cloud-init" => ends(&[".yaml", ".yml", "user-data"]),
        // These are parsed, so any other kind of file is refused anyway.
        "kernel" | "net" => true,
        _ => false,
    }
}

fn is_image(path: &Path) -> bool {
    open_quietly(path).is_ok_and(|file| is_disk_image(path, &file))
}

fn tunnel_of(Setting { key, value }: &Setting) -> Option<PathBuf> {
    match (&**key, Net::parse(value.as_ref()?)) {
        ("net", Ok(Net::WireGuard(file))) => Some(file),
        _ => None,
    }
}

/// What a setting would give the session of the host's. A key that is not known to be harmless asks too.
fn request(profile: &Profile, setting: &Setting, is_image_alone: bool) -> Result<Option<String>> {
    let (key, value) = (&*setting.key, setting.value.as_deref().unwrap_or_default());
    let is_one_of = |words: &[&str]| words.iter().any(|word| value.eq_ignore_ascii_case(word));
    let file = |path: &Path, action: &str| {
        // Links can lead further than a path can be resolved, and would still open.
        let real =
            path.canonicalize().with_context(|| format!("cannot open {}", path.display()))?;
        // A profile in the home folder has ~/.ssh below it.
        let came_along = real
            .strip_prefix(profile.path.with_file_name(""))
            .is_ok_and(|below| !below.iter().any(|part| part.as_bytes().starts_with(b".")));
        let is_free = came_along && is_named_for(key, &real)
            || key == IMAGE && is_image_alone && real.is_file() && is_image(&real);
        Ok((!is_free).then(|| format!("{action} {}", real.display())))
    };
    let shown = value.display();
    Ok(Some(match (key, tunnel_of(setting)) {
        (_, Some(tunnel)) => return file(&tunnel, "use the VPN key in"),
        (
            "memory" | "keep-in-ram" | "cpus" | "firmware" | "cmdline" | "disk-size" | "desktop"
            | "console" | "scratch" | "require" | "emulate" | "net-only" | "no-checkpoint"
            | "token-ask" | "hardware" | "address" | "untrusted" | "hide" | "hide-home"
            | "clear-env" | PROGRAM,
            _,
        ) => return Ok(None),
        ("audio" | "display" | "input" | "net", _)
            if is_one_of(&["none", "out", "window", "nat", "tor"]) =>
        {
            return Ok(None);
        }
        ("display", _) => "take the whole screen, the keyboard and the pointer".into(),
        // The user hands the keyboard over, as by default.
        ("input", _) if is_one_of(&["private"]) => return Ok(None),
        ("import", _) if Path::new(value).is_dir() => {
            return file(value.as_ref(), "read everything in");
        }
        (
            IMAGE | "disk" | "cdrom" | "initrd" | "kernel" | "cloud-init" | "import"
            | "allow-backing",
            _,
        ) => {
            return file(value.as_ref(), "read");
        }
        ("share" | "show", _) => return file(value.as_ref(), "read everything in"),
        ("token", _) => return file(value.as_ref(), "sign and decrypt with the key in"),
        ("save", _) => format!("change the files in {shown}, with no question"),
        ("env", _) => format!("have the variable {shown}"),
        ("root", _) => "be root in the guest".into(),
        ("from", _) => format!("start from your checkpoint {shown}"),
        ("audio", _) => "use the microphone".into(),
        ("input", _) => "take the USB keyboard and mouse".into(),
        ("usb", _) => format!("take the USB device {shown}"),
        ("vfio", _) => format!("take the PCI device {shown}"),
        ("net-allow" | "net-dns", _) => format!("reach {shown}, even on this host or its network"),
        ("publish", _) => format!("take connections on a port of this host, by {shown}"),
        ("tor-bridge", _) => {
            format!("enter Tor through the bridge {shown}, which then knows your address")
        }
        ("net", _) if matches!(Net::parse(value), Ok(Net::Gateway(_))) => {
            format!("send all its traffic through {shown}")
        }
        ("net", _) => format!("join the local network, by {shown}"),
        _ => format!("use --{key} {shown}"),
    }))
}

/// With `is_offline`, the user expects a session that has no network.
pub fn obtain(profile: &Profile, flags: &[Setting], is_offline: bool) -> Result<()> {
    // The author's tunnel would carry the traffic of a system of the user's.
    let is_image_alone =
        !profile.settings.iter().chain(flags).any(|it| BRING_CODE.contains(&&*it.key))
            && profile.settings.iter().all(|it| tunnel_of(it).is_none());
    let requests =
        profile.settings.iter().filter_map(|it| request(profile, it, is_image_alone).transpose());
    let mut requests = requests.collect::<Result<Vec<_>>>()?;
    let gives_network = |it: &Setting| {
        it.key == "net" && it.value.as_ref().is_some_and(|net| !net.eq_ignore_ascii_case("none"))
    };
    if is_offline && profile.settings.iter().any(gives_network) {
        requests.push("use the network".into());
    }
    let program = profile.settings.iter().filter(|it| it.key == PROGRAM).flat_map(|it| &it.value);
    let program = Vec::from_iter(program);
    requests
        .extend((!program.is_empty()).then(|| format!("run {program:?}, among the host's files")));
    if requests.is_empty() {
        let image = profile.settings.iter().find(|it| it.key == IMAGE);
        if let Some(image) = image.and_then(|it| Path::new(it.value.as_ref()?).canonicalize().ok())
        {
            say(&format!("the profile's image is {}", image.display()));
        }
        return Ok(());
    }
    // A yes holds for this text, in this place, while its links lead to the same files.
    let subject = format!("{:?}", (&profile.path, &profile.text, &requests));
    let name = lacuna_base::text::hex(digest(&SHA256, subject.as_bytes()).as_ref());
    let (allowed, shown) = (folders::config()?.join("lacuna/allowed"), profile.path.display());
    if allowed.join(&name).exists() {
        return Ok(());
    }
    let lines: Vec<_> = [format!("The profile {shown} lets its session:")]
        .into_iter()
        .chain(requests.iter().map(|request| format!("- {request}")))
        .map(|line| harmless(&line))
        .collect();
    let fix = "read it, and if you mean that, add --trust-profile";
    ensure!(
        lines.iter().map(|line| line.len().max(60)).sum::<usize>() <= LONGEST_QUESTION,
        "not started: {shown} asks for more of the host than one question can show; {fix}"
    );
    let answer = match () {
        () if queue::is_in_window() => ask_in_window(lines)?,
        () if terminal::can_ask() => ask_on_terminal(&lines)?,
        () => bail!(
            "not started: {shown} needs your consent to {}, and there is no terminal to ask on; {fix}",
            requests.join(", ")
        ),
    };
    if answer == Answer::Always {
        let kept = fs::create_dir_all(&allowed).and_then(|()| File::create(allowed.join(name)));
        kept.with_context(|| format!("cannot keep your answer in {}", allowed.display()))?;
    }
    ensure!(answer != Answer::No, queue::Declined);
    Ok(())
}

fn ask_in_window(lines: Vec<String>) -> Result<Answer> {
    let buttons = ["Don't start", "Allow once", "Always allow"].map(Into::into).into();
    let window = MessageBoxWindow::open(MessageBox {
        heading: "Allow this profile?".into(),
        lines,
        buttons,
        permille: None,
    })?;
    let answers = [Answer::No, Answer::Once, Answer::Always];
    Ok(answers.get(window.choice()?).copied().unwrap_or(Answer::No))
}

fn ask_on_terminal(lines: &[String]) -> Result<Answer> {
    let (mut terminal, mut typed) = (terminal::open()?, String::new());
    rustix::termios::tcflush(&terminal, rustix::termios::QueueSelector::IFlush)?;
    write!(terminal, "{}\nAllow that? [y: once, a: always, N: no] ", lines.join("\n"))?;
    BufReader::new(terminal).read_line(&mut typed)?;
    Ok(match &*typed.trim().to_lowercase() {
        "y" | "yes" => Answer::Once,
        "a" | "always" => Answer::Always,
        _ => Answer::No,
    })
}
