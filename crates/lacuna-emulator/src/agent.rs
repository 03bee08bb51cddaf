//! Runs inside the emulated host: starts programs on request, and sends the heartbeat.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::thread::{self, Scope};
use std::time::{Duration, UNIX_EPOCH};

use lacuna_base::wait::{self, PollFlags};
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_settime};

use crate::LANES;
use crate::frame::{self, JobCommand, JobEvent, JobRequest};

const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";
const CANNOT_START: u8 = 127;
const PAUSE: Duration = Duration::from_millis(10);

/// Returns only when the heartbeat cannot be sent.
pub fn run() -> io::Result<()> {
    let mut heartbeat = open_port("heartbeat")?;
    for lane in 0..LANES {
        let mut port = open_port(&format!("lane{lane}"))?;
        port.write_all(b".")?;
        thread::spawn(move || serve(&port));
    }
    loop {
        heartbeat.write_all(b".")?;
        thread::sleep(Duration::from_secs(1));
    }
}

/// The emulator's timers stand still while the real host sleeps, but its RTC shows that host's time. Returns
/// only on an error.
pub fn follow_real_clock() -> io::Result<()> {
    const TOLERANCE: Duration = Duration::from_secs(2);
    loop {
        thread::sleep(TOLERANCE);
        let text = fs::read_to_string("/sys/class/rtc/rtc0/since_epoch")?;
        let real = Duration::from_secs(text.trim().parse().map_err(io::Error::other)?);
        if UNIX_EPOCH.elapsed().unwrap_or_default() + TOLERANCE < real {
            clock_settime(ClockId::Realtime, real.try_into().map_err(io::Error::other)?)?;
        }
    }
}

/// Ports appear, and connect, some time after their driver has loaded, in the order of their creation.
pub fn open_port(name: &str) -> io::Result<File> {
    let port = open_port_as_it_is(name)?;
    // Until then it is hung up, and a read would report the end.
    while wait::is_ready(&port, PollFlags::empty()) {
        thread::sleep(PAUSE);
    }
    Ok(port)
}

/// For a port whose other end may have closed already. A later port must have connected.
pub fn open_port_as_it_is(name: &str) -> io::Result<File> {
    loop {
        for entry in fs::read_dir("/sys/class/virtio-ports")? {
            let entry = entry?;
            if fs::read_to_string(entry.path().join("name"))
                .is_ok_and(|text| text.trim_end() == name)
            {
                let device = std::path::Path::new("/dev").join(entry.file_name());
                return File::options().read(true).write(true).open(device);
            }
        }
        thread::sleep(PAUSE);
    }
}

fn serve(port: &File) -> io::Result<()> {
    let events = &Mutex::new(port);
    thread::scope(|scope| {
        let mut input = None;
        loop {
            match frame::receive(port, frame::LIMIT)? {
                JobRequest::Start(task) => input = start(&task, events, scope),
                // A program may stop reading whenever it likes.
                JobRequest::Input(bytes) => drop(input.as_mut().map(|pipe| pipe.write_all(&bytes))),
                JobRequest::EndOfInput => input = None,
            }
        }
    })
}

fn start<'scope>(
    task: &JobCommand,
    events: &'scope Mutex<&File>,
    scope: &'scope Scope<'scope, '_>,
) -> Option<ChildStdin> {
    let send = move |event: JobEvent| drop(frame::send(*events.lock(), &event));
    let mut command = Command::new(&task.program);
    command
        .args(&task.arguments)
        .env_clear()
        .env("PATH", PATH)
        .envs(task.environment.iter().cloned());
    command.current_dir(task.folder.as_deref().unwrap_or("/".as_ref()));
    match command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
        Ok(mut child) => {
            let input = child.stdin.take();
            scope.spawn(move || send(JobEvent::Exited(relay(child, &send))));
            input
        }
        Err(error) => {
            send(JobEvent::Errors(
                format!("lacuna: the emulated host cannot start the program: {error}\n").into(),
            ));
            send(JobEvent::Exited(CANNOT_START));
            None
        }
    }
}

/// Passes on what a child prints to its two pipes, and returns its status once it has ended and they have closed.
pub fn relay(mut child: Child, send: &(impl Fn(JobEvent) + Sync)) -> u8 {
    fn pump(stream: Option<impl Read>, send: impl Fn(Vec<u8>)) -> Option<()> {
        let (mut stream, mut buffer) = (stream?, vec![0; 16 << 10]);
        loop {
            let count = stream.read(&mut buffer).ok().filter(|&count| count > 0)?;
            send(buffer[..count].to_vec());
        }
    }
    let (output, errors) = (child.stdout.take(), child.stderr.take());
    let status = thread::scope(|scope| {
        scope.spawn(|| pump(output, |bytes| send(JobEvent::Output(bytes))));
        scope.spawn(|| pump(errors, |bytes| send(JobEvent::Errors(bytes))));
        child.wait()
    });
    status.ok().and_then(lacuna_guest::exit_code).unwrap_or(CANNOT_START)
}
