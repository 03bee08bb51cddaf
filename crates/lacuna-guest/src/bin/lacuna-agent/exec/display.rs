//! A display that costs nothing until a program connects to it. The agent listens in the compositor's
//! place, starts that for the first client, and carries each client's messages.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::{Arc, OnceLock};
use std::{env, thread};

use lacuna_base::passing;
use lacuna_base::wait::{self, PollFlags};
use lacuna_guest::layout::DriverGroup;
use lacuna_guest::messages::{AgentEvent, ExecEnvironment};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::{AGENT, KIT, drivers, give_devices, replace, resizing};
use crate::account::Account;
use crate::monitor::Monitor;
use crate::windows::wayland;
use crate::{during, local};

/// How the compositor starts the agent, once it is ready.
pub const ANNOUNCE: &str = "announce-display";
const VARIABLES: [&str; 2] = ["WAYLAND_DISPLAY", "DISPLAY"];
const OURS: [&str; 2] = ["wayland-lacuna", ":77"];

/// libseat's back ends that need no seat manager. A distribution may leave out the first, and the second works
/// only in a libseat that is newer than Debian 12's.
const SEAT_BACKENDS: [&str; 2] = ["builtin", "noop"];
const CONFIG: &str = "/run/lacuna/sway.conf";
/// There is no 3D, and no udev to ask for the card.
const COMPOSITORS_SETTINGS: [(&str, &str); 5] = [
    ("SEATD_VTBOUND", "0"),
    ("WLR_BACKENDS", "drm,libinput"),
    ("WLR_DRM_DEVICES", "/dev/dri/card0"),
    ("WLR_RENDERER", "pixman"),
    ("XDG_RUNTIME_DIR", "/run/lacuna/compositor"),
];

/// Set once the window is open.
pub static WINDOW: OnceLock<()> = OnceLock::new();
/// Set once a program has connected to X11's display. Until then, a connection would start Xwayland.
static WITH_XWAYLAND: OnceLock<Arc<Display>> = OnceLock::new();
/// The index of X11's display in [`VARIABLES`].
const X11: usize = 1;

/// Where the values of [`VARIABLES`] lead.
fn sockets(account: &Account, [wayland, x11]: [&str; 2]) -> [PathBuf; 2] {
    [
        account.runtime_folder().join(wayland),
        format!("/tmp/.X11-unix/X{}", x11.trim_start_matches(':')).into(),
    ]
}

pub fn listen(account: &mut Account) -> io::Result<Vec<UnixListener>> {
    let variables = VARIABLES.into_iter().zip(OURS);
    account.0.environment.extend(variables.map(|(name, value)| (name.into(), value.into())));
    let bind = |path: PathBuf| {
        let listener = UnixListener::bind(&path).map_err(during(path.display()))?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        account.give(&path).map(|()| listener)
    };
    sockets(account, OURS).into_iter().map(bind).collect()
}

struct Display {
    /// The account that the compositor runs under.
    account: Account,
    monitor: Arc<Monitor>,
    /// The compositor's own sockets.
    real: OnceLock<Option<[PathBuf; 2]>>,
}

pub fn serve(
    listeners: Vec<UnixListener>,
    layout: Vec<(String, String)>,
    user: &Account,
    monitor: &Arc<Monitor>,
) {
    const NOBODY: u32 = 65534;
    let mut environment = ExecEnvironment { folder: "/".into(), ..user.0.clone() };
    // sway refuses to run as root.
    if environment.user == 0 || environment.group == 0 {
        (environment.user, environment.group, environment.groups) = (NOBODY, NOBODY, Vec::new());
    }
    let own = layout
        .into_iter()
        .chain(COMPOSITORS_SETTINGS.map(|(name, value)| (name.into(), value.into())));
    environment.environment.retain(|(name, _)| name == "PATH");
    environment.environment.extend(own.map(|(name, value)| (name.into(), value.into())));
    let account = Account(environment);
    let display = Arc::new(Display { account, monitor: monitor.clone(), real: OnceLock::new() });
    for (kind, listener) in listeners.into_iter().enumerate() {
        let display = display.clone();
        local::serve(listener, move |client| display.connect(client, kind));
    }
}

pub fn connect_to_xwayland() -> Option<UnixStream> {
    let display = WITH_XWAYLAND.get()?;
    let socket = &display.real.get()?.as_ref()?[X11];
    display.account.act(|| UnixStream::connect(socket)).ok()
}

impl Display {
    fn connect(self: &Arc<Self>, client: &UnixStream, kind: usize) -> io::Result<()> {
        let real = self.real.get_or_init(|| {
            let real = self.start_compositor().inspect_err(crate::report_error);
            real.map_err(|_| self.monitor.tell(&AgentEvent::NoCompositor)).ok()
        });
        let Some(real) = real else { return Ok(()) };
        // Xwayland admits only its own user.
        let server = &self.account.act(|| UnixStream::connect(&real[kind]))?;
        if kind != X11 {
            return wayland::relay(client, server);
        }
        WITH_XWAYLAND.get_or_init(|| self.clone());
        thread::scope(|scope| {
            scope.spawn(|| carry(client, server));
            carry(server, client);
        });
        Ok(())
    }

    fn start_compositor(&self) -> io::Result<[PathBuf; 2]> {
        self.monitor.tell(&AgentEvent::WantsWindow)?;
        WINDOW.wait();
        drivers::load(KIT, DriverGroup::Display)?;
        describe_input_devices()?;
        give_devices(&self.account, "/dev/dri");
        give_devices(&self.account, "/dev/input");
        fs::create_dir(self.account.runtime_folder())?;
        self.account.give(&self.account.runtime_folder())?;
        replace(CONFIG, &format!("{}exec {AGENT} {ANNOUNCE}\n", include_str!("sway.conf")))?;
        let [first, second] = SEAT_BACKENDS;
        self.start_sway(first).or_else(|_| self.start_sway(second))
    }

    fn start_sway(&self, seat_backend: &str) -> io::Result<[PathBuf; 2]> {
        let (mut sway, (output, writer)) = (self.account.command("sway"), io::pipe()?);
        sway.env("LIBSEAT_BACKEND", seat_backend);
        sway.args(["--config", CONFIG]).stdin(Stdio::null()).stdout(writer);
        let sway = self.account.act(|| sway.spawn()).map_err(during("sway"))?;
        let exit = pidfd_open(Pid::from_child(&sway), PidfdFlags::empty())?;
        let mut line = String::new();
        if wait::unless_cancelled(&output, PollFlags::IN, &exit)?.is_some() {
            BufReader::new(output).read_line(&mut line)?;
        }
        let [wayland, x11, commands] = Vec::from_iter(line.trim_end_matches('\n').split(' '))[..]
        else {
            return Err(io::Error::other("sway has ended"));
        };
        let following =
            self.account.act(|| UnixStream::connect(commands)).and_then(resizing::start);
        let _keeps_its_size =
            following.map_err(during("following the window")).inspect_err(crate::report_error);
        Ok(sockets(&self.account, [wayland, x11]))
    }
}

fn carry(from: &UnixStream, to: &UnixStream) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok((count @ 1.., files)) = passing::receive(from, &mut buffer)
        && passing::send(to, &buffer[..count], &files).is_ok()
    {}
    let _ = to.shutdown(Shutdown::Both);
}

/// libinput takes only the devices that udev has described.
fn describe_input_devices() -> io::Result<()> {
    for entry in fs::read_dir("/sys/class/input")?.flatten() {
        let read = |name| fs::read_to_string(entry.path().join(name)).unwrap_or_default();
        if entry.file_name().as_encoded_bytes().starts_with(b"event") {
            let has = |kind| read(format!("device/capabilities/{kind}")).trim() != "0";
            let has_axes = has("abs") || has("rel");
            let kind = match read("device/name".into()).trim() {
                "Lacuna touchpad" => "TOUCHPAD",
                _ if has_axes => "MOUSE",
                _ => "KEYBOARD",
            };
            let record = format!("/run/udev/data/c{}", read("dev".into()).trim());
            replace(&record, &format!("E:ID_INPUT=1\nE:ID_INPUT_{kind}=1\n"))?;
        }
    }
    Ok(())
}

/// Tells the agent where the compositor listens.
pub fn announce() -> io::Result<()> {
    let names = [VARIABLES[0], VARIABLES[X11], "SWAYSOCK"];
    writeln!(io::stdout(), "{}", names.map(|name| env::var(name).unwrap_or_default()).join(" "))
}
