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
use rustix::fs::Mode;

use super::pci::{Function, VFIO_DRIVER};
use super::prepare::{FOLDER, grant};

const LEND: u8 = b'l';
const QUIT: u8 = b'q';
const PATIENCE: Duration = Duration::from_secs(60);

/// Dropping it waits until the host's driver has the controller again. The monitor has closed it.
pub struct Lease(UnixStream);

fn socket_path(function: &Function) -> PathBuf {
    Path::new(FOLDER).join(format!("{function}.socket"))
}

fn connect(function: &Function) -> std::io::Result<UnixStream> {
    let stream = UnixStream::connect(socket_path(function))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Whether a lender has the function. It is an error if that would not lend it now.
pub fn serves(function: &Function) -> Result<bool> {
    match connect(function) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
        connected => connected.with_context(|| {
            format!("{function} is not prepared for you; run `lacuna vfio release {function}`, and prepare it again")
        })?,
    };
    ensure!(function.driver().as_deref() != Some(VFIO_DRIVER), "another session has {function}");
    Ok(true)
}

impl Lease {
    pub fn take(function: &Function) -> Result<Self> {
        ensure!(serves(function)?, "{function} has been released");
        let (mut stream, mut refusal) = (connect(function)?, String::new());
        stream.write_all(&[LEND])?;
        let count = BufReader::new(&stream).read_line(&mut refusal)?;
        ensure!(count > 0, "the lender of {function} has ended");
        ensure!(refusal == "\n", "{}", refusal.trim_end());
        Ok(Self(stream))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = (self.0.shutdown(Shutdown::Write), self.0.read(&mut [0]));
    }
}

/// Returns once the lender listens.
pub fn start(function: &Function, user: u32, force: bool) -> Result<()> {
    let mut command = Command::new("/proc/self/exe");
    command
        .args(["vfio", "lend", &function.to_string(), &user.to_string()])
        .args(force.then_some("--force"));
    let lender = command
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let ready = lender.stdout.and_then(|mut output| output.read_exact(&mut [0]).ok());
    ready.with_context(|| format!("cannot lend {function}; it needs a driver on the host"))
}

pub fn stop(function: &Function) -> Result<()> {
    if let Ok(mut stream) = connect(function) {
        stream.write_all(&[QUIT])?;
        let _end = stream.read(&mut [0])?;
    }
    let _never_lent = fs::remove_file(socket_path(function));
    Ok(())
}

/// The lender's entry point. It takes one byte from the user, and nothing else.
pub fn serve(function: &Function, user: u32, force: bool) -> Result<()> {
    let driver =
        function.driver().filter(|it| it != VFIO_DRIVER).context("the host has no driver")?;
    rustix::process::setsid()?;
    rustix::thread::set_name(c"usb-lender")?;
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let listener = UnixListener::bind(socket_path(function))?;
    chown(socket_path(function), Some(user), None)?;
    crate::message::print("\n")?;
    for mut client in listener.incoming().flatten() {
        let mut request = [0];
        match client.read_exact(&mut request).map(|()| request) {
            Ok([QUIT]) => break,
            Ok([LEND]) => {
                let refusal = lend(function, user, force).err().map(|error| format!("{error:#}"));
                let _ = writeln!(client, "{}", refusal.unwrap_or_default())
                    .and(client.read(&mut request));
                let _gone = function.bind(&driver);
            }
            _ => {}
        }
    }
    Ok(())
}

fn lend(function: &Function, user: u32, force: bool) -> Result<()> {
    if let Some(usage) = function.usage().filter(|_| !force) {
        bail!("the host is using {function}: {usage}");
    }
    grant(function, user)
}
