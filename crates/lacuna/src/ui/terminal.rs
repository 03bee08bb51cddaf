//! This process's terminal and standard streams.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use lacuna_protocol::Descriptor;
use rustix::fs::{Mode, OFlags};

/// Opens the terminal for another process, which must not block on it.
pub fn open_for_another() -> io::Result<Descriptor> {
    let terminal = open()?;
    rustix::fs::fcntl_setfl(&terminal, OFlags::NONBLOCK)?;
    Ok(Descriptor::new(terminal))
}

pub fn nowhere() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/null")
}

/// `nohup` leaves a `/dev/null` that cannot be read. That means no input, and is no failure.
pub fn mend_null_input() -> io::Result<()> {
    let (input, null) = (rustix::stdio::stdin(), nowhere()?);
    let device = |file: BorrowedFd| rustix::fs::fstat(file).map(|it| it.st_rdev);
    if device(input)? == device(null.as_fd())? {
        rustix::stdio::dup2_stdin(null)?;
    }
    Ok(())
}

/// It is also true for a terminal that is not this process's own, since job control does not apply there.
pub fn is_in_foreground(terminal: impl AsFd) -> bool {
    rustix::termios::tcgetpgrp(terminal)
        .ok()
        .is_none_or(|group| group == rustix::process::getpgrp())
}

pub fn open() -> io::Result<File> {
    File::options().read(true).write(true).open("/dev/tty")
}

pub fn can_ask() -> bool {
    let is_in_use =
        io::stdin().is_terminal() || io::stdout().is_terminal() || io::stderr().is_terminal();
    is_in_use && open().is_ok_and(is_in_foreground)
}

/// Another program can take a key between the monitor's poll and its read, as in `lacuna run | less`.
/// So a terminal is opened anew, where that is allowed, with a flag that the shell's copy must not get.
pub fn own_copy(stream: impl AsFd, access: OFlags) -> io::Result<Descriptor> {
    let (stream, flags) =
        (stream.as_fd(), access | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC);
    let reopen = || {
        rustix::fs::open(format!("/proc/self/fd/{}", stream.as_raw_fd()), flags, Mode::empty()).ok()
    };
    stream
        .is_terminal()
        .then(reopen)
        .flatten()
        .map_or_else(|| Descriptor::copy_of(stream), |own| Ok(Descriptor::new(own)))
}
