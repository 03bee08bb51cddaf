//! The session bus and the sound server. Each is the host's own program, and starts when its first client connects.

use std::fs;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Stdio;

use lacuna_base::wait::{self, PollFlags};

use super::replace;
use crate::account::Account;
use crate::{during, start};

/// A socket in the user's runtime folder, the program that serves it, and a shell's command for that.
type Service = (&'static str, &'static str, &'static str);

const BUS: Service =
    ("bus", "dbus-daemon", "exec dbus-daemon --session --address=systemd: --nofork");
/// Of two for one socket, the first that is installed counts.
const SOUND: [Service; 3] = [
    ("pipewire-0", "pipewire", "wireplumber 3<&- & exec pipewire"),
    ("pulse/native", "pipewire-pulse", "exec pipewire-pulse"),
    ("pulse/native", "pulseaudio", "exec pulseaudio --exit-idle-time=-1"),
];

fn is_installed((_, program, _): &Service) -> bool {
    Path::new("/usr/bin").join(program).exists()
}

/// Hands the socket over as systemd would.
fn activate((socket, _, script): Service, account: &Account) -> io::Result<()> {
    let path = account.runtime_folder().join(socket);
    let bind =
        || fs::create_dir_all(path.with_file_name("")).and_then(|()| UnixListener::bind(&path));
    let listener = match account.act(bind) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Ok(()),
        bound => bound.map_err(during(socket))?,
    };
    let account = Account(account.0.clone());
    start(move || {
        wait::until_ready(&listener, PollFlags::IN, None)?;
        let mut shell = account.command("/bin/sh");
        shell
            .arg("-c")
            .arg(format!("exec 3<&0 </dev/null; export LISTEN_PID=$$ LISTEN_FDS=1; {script}"));
        shell.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).current_dir("/");
        let mut server = account.act(move || shell.spawn())?;
        server.wait().map(drop)
    });
    Ok(())
}

pub fn offer(account: &mut Account, has_sound: bool) -> io::Result<()> {
    let runtime = account.runtime_folder();
    let mut services = Vec::from_iter([BUS].into_iter().filter(is_installed));
    if !services.is_empty() {
        let address = format!("unix:path={}/{}", runtime.display(), BUS.0);
        account.0.environment.push(("DBUS_SESSION_BUS_ADDRESS".into(), address.into()));
    }
    if has_sound {
        // The servers take only a card that udev has described.
        replace("/run/udev/data/+sound:card0", "E:SOUND_INITIALIZED=1\nE:ID_BUS=pci\n")?;
        account.0.environment.push(("XDG_RUNTIME_DIR".into(), runtime.into()));
        services.extend(SOUND.into_iter().filter(is_installed));
    }
    services.into_iter().try_for_each(|service| activate(service, account))
}
