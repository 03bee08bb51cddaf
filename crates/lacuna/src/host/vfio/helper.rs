//! Only root can move a device between drivers. So for a controller that goes back and forth, a root
//! process lends it to one user, for as long as a connection lasts. A kill ends the connection too.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::chown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use lacuna_base::wait::{PollFlags, Sources, until_ready};
use rustix::fs::Mode;
use rustix::net::sockopt::socket_peercred;
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use super::pci::VFIO_DRIVER;
use crate::config::HostPciAddress;
use crate::ui::message::{print, say};

pub const FOLDER: &str = "/run/lacuna-vfio";
const LEND: u8 = b'l';
const PATIENCE: Duration = Duration::from_secs(60);

/// Dropping it waits until the host's driver has the controller again. The monitor must have closed it by then.
pub struct VfioLease(UnixStream);

fn socket_path(function: &HostPciAddress) -> PathBuf {
    Path::new(FOLDER).join(format!("{function}.socket"))
}

fn connect(function: &HostPciAddress) -> std::io::Result<UnixStream> {
    let stream = UnixStream::connect(socket_path(function))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Whether a helper has the function. It is an error if that would not lend it now.
pub fn serves(function: &HostPciAddress) -> Result<bool> {
    match connect(function) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        connected => connected.with_context(|| {
            format!("{function} is not prepared for you; run `lacuna vfio release {function}`, and prepare it again")
        })?,
    };
    ensure!(function.driver().as_deref() != Some(VFIO_DRIVER), "another session has {function}");
    Ok(true)
}

impl VfioLease {
    pub fn take(function: &HostPciAddress) -> Result<Self> {
        ensure!(serves(function)?, "{function} has been released");
        let mut stream = connect(function)?;
        stream.write_all(&[LEND])?;
        read_answer(&stream).with_context(|| format!("cannot borrow {function}"))?;
        Ok(Self(stream))
    }
}

impl Drop for VfioLease {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Write);
        if let Err(error) = read_answer(&self.0) {
            say(&format!(
                "the host's driver does not have the USB controller back: {error:#}; run `lacuna vfio release`"
            ));
        }
    }
}

/// Returns once the helper listens.
pub fn start(function: &HostPciAddress, user: u32, force: bool) -> Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command
        .args(["vfio", "lend", &function.to_string(), &user.to_string()])
        .args(force.then_some("--force"));
    let helper = command
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let ready = helper.stdout.and_then(|mut output| output.read_exact(&mut [0]).ok());
    ready.with_context(|| format!("cannot lend {function}; it needs a driver on the host"))
}

/// Ends the function's helper. The caller has checked that no session has the function open.
pub fn stop(function: &HostPciAddress) -> Result<()> {
    if let Ok(stream) = connect(function) {
        let helper = pidfd_open(socket_peercred(&stream)?.pid, PidfdFlags::empty())?;
        pidfd_send_signal(&helper, Signal::KILL)?;
        until_ready(&helper, PollFlags::IN, None)?;
    }
    let _never_lent = fs::remove_file(socket_path(function));
    Ok(())
}

/// The helper's entry point. It takes one byte from the user, and nothing else. A signal ends it only
/// while the host has the controller.
pub fn serve(function: &HostPciAddress, user: u32, force: bool) -> Result<()> {
    let driver =
        function.driver().filter(|it| it != VFIO_DRIVER).context("the host has no driver")?;
    let signals = lacuna_erase::process::catch_ending_signals(nix::sys::signal::SigSet::empty())?;
    rustix::process::setsid()?;
    rustix::thread::set_name(c"vfio-helper")?;
    crate::host::cgroup::leave_for_own_scope();
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let listener = UnixListener::bind(socket_path(function))?;
    chown(socket_path(function), Some(user), None)?;
    print("\n")?;
    loop {
        Sources::new().readable("client", &listener).readable("signal", &signals).wait(None)?;
        if signals.read_signal()?.is_some() {
            return Ok(());
        }
        let (mut client, mut request) = (listener.accept()?.0, [0]);
        if client.read_exact(&mut request).is_ok() && request == [LEND] {
            let _ = answer(&client, lend(function, user, force))
                .and_then(|()| client.read(&mut request));
            let _ = answer(&client, take_back(function, &driver));
        }
    }
}

/// Sends an empty line for success, and otherwise the error.
fn answer(mut client: &UnixStream, outcome: Result<()>) -> std::io::Result<()> {
    writeln!(client, "{}", outcome.err().map(|error| format!("{error:#}")).unwrap_or_default())
}

fn read_answer(stream: &UnixStream) -> Result<()> {
    let mut line = String::new();
    ensure!(BufReader::with_capacity(1, stream).read_line(&mut line)? > 0, "its helper has ended");
    ensure!(line == "\n", "{}", line.trim_end());
    Ok(())
}

pub fn grant(function: &HostPciAddress, user: u32) -> Result<()> {
    function.bind(VFIO_DRIVER)?;
    Ok(chown(function.group_node()?, Some(user), None)?)
}

fn lend(function: &HostPciAddress, user: u32, force: bool) -> Result<()> {
    if let Some(usage) = function.usage().filter(|_| !force) {
        bail!("the host is using it: {usage}");
    }
    grant(function, user)
}

/// The kernel skips the reset at a close if an unbinding is waiting for that close.
fn take_back(function: &HostPciAddress, driver: &str) -> Result<()> {
    let _never_granted = chown(function.group_node()?, Some(0), None);
    while function.is_open() {
        std::thread::sleep(Duration::from_millis(20));
    }
    function.bind(driver)
}
