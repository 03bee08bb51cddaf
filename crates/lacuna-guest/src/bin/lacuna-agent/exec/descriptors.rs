//! The two commands of [`lacuna_guest::descriptors`].
#![expect(unsafe_code, reason = "a descriptor gets the number that it had on the host")]

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use lacuna_base::passing;
use lacuna_base::wait::{self, PollFlags};
use lacuna_guest::descriptors::{FIRST_PIECE, PEEK, WRITE};
use rustix::io::fcntl_dupfd_cloexec;
use rustix::pipe::{fcntl_getpipe_size, fcntl_setpipe_size};
use rustix::stdio::{dup2_stdin, dup2_stdout, stdin, stdout};

use crate::{job, local};

/// The jobs start at the same time as the program.
const PATIENCE: Duration = Duration::from_mins(1);

fn socket_name(number: &str) -> String {
    format!("lacuna-descriptor-{number}")
}

fn hand_over(number: &str, file: impl AsFd) -> io::Result<()> {
    passing::send(local::bind(&socket_name(number))?.accept()?.0, &[0], &[file])
}

/// Others on the host may share that pipe, so it is left alone until the program has read from it.
fn carry_on_demand(number: &str) -> io::Result<()> {
    let (reader, mut writer) = io::pipe()?;
    let usual = fcntl_getpipe_size(&writer)?;
    fcntl_setpipe_size(&writer, FIRST_PIECE)?;
    hand_over(number, reader)?;
    let mut piece = [0; FIRST_PIECE];
    let len = io::stdin().read(&mut piece)?;
    writer.write_all(&piece[..len])?;
    wait::until_ready(&writer, PollFlags::OUT, None)?;
    // The wait also ends when the program closes it unread.
    if len == 0 || rustix::io::ioctl_fionread(&writer)? > 0 {
        return Ok(());
    }
    fcntl_setpipe_size(&writer, usual)?;
    rustix::io::write(stdout(), &[1])?;
    io::copy(&mut io::stdin(), &mut writer).map(drop)
}

/// A job's streams are carried only while it runs, so this waits to be ended.
pub fn carry(number: &str, mode: &str) -> io::Result<()> {
    match mode {
        PEEK => return carry_on_demand(number),
        WRITE => hand_over(number, stdout()),
        _ => hand_over(number, stdin()),
    }?;
    let null = File::open("/dev/null")?;
    dup2_stdin(&null).and_then(|()| dup2_stdout(&null))?;
    loop {
        std::thread::park();
    }
}

fn receive(number: &str) -> io::Result<OwnedFd> {
    let deadline = Instant::now() + PATIENCE;
    let job = loop {
        match local::connect(&socket_name(number)) {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
            job => break job?,
        }
    };
    passing::receive(job, &mut [0])?.1.pop().ok_or(io::ErrorKind::UnexpectedEof.into())
}

fn open(descriptor: &OsStr) -> io::Result<(i32, OwnedFd)> {
    let parts = Vec::from_iter(descriptor.as_bytes().splitn(4, |byte| *byte == b':'));
    let number = String::from_utf8_lossy(parts[0]);
    let file = match parts[..] {
        [_, access, offset, path] => {
            let mut file =
                File::options().read(true).write(access == b"rw").open(OsStr::from_bytes(path))?;
            if let Ok(offset @ 1..) = String::from_utf8_lossy(offset).parse() {
                file.seek(SeekFrom::Start(offset))?;
            }
            file.into()
        }
        _ => receive(&number)?,
    };
    Ok((number.parse().map_err(io::Error::other)?, file))
}

/// Returns only if the program cannot start.
fn start(arguments: &[OsString]) -> io::Result<()> {
    let split = arguments.iter().position(|it| it == "--").map(|at| arguments.split_at(at));
    let Some((descriptors, [_, program, arguments @ ..])) = split else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    for descriptor in descriptors {
        // The program finds a descriptor closed whose file the guest lacks.
        let Ok((number, file)) = open(descriptor) else { continue };
        let elsewhere = fcntl_dupfd_cloexec(&file, number + 1)?;
        drop(file);
        // SAFETY: nothing in this process owns that number: it has one thread, and no other file is open.
        nix::errno::Errno::result(unsafe { nix::libc::dup2(elsewhere.as_raw_fd(), number) })?;
    }
    Err(Command::new(program).args(arguments).exec())
}

pub fn run_with(arguments: &[OsString]) -> u8 {
    let Err(error) = start(arguments) else { return 0 };
    let _ = writeln!(io::stderr(), "lacuna: cannot start the program: {error}");
    job::status_for(&error)
}
