use std::thread::{self, JoinHandle};

use lacuna_guest::messages::{ExecEnvironment, JobTerminal};

use super::*;

/// Waits until the shell that started it has ended.
const AFTER_EXIT: &str = "while grep -qs 'State:.[^Z]' /proc/$$/status; do sleep 0.05; done";

/// Plays the monitor.
struct Job {
    jobs: &'static Jobs,
    stream: Stream,
    status: JoinHandle<u8>,
    folder: tempfile::TempDir,
}

fn task(arguments: &[&str], has_terminal: bool) -> JobSpec {
    JobSpec {
        arguments: arguments.iter().map(Into::into).collect(),
        terminal: has_terminal.then_some(JobTerminal {
            streams: [true; 3],
            size: [24, 80],
            kind: None,
        }),
        joins_errors: true,
        is_main: false,
    }
}

impl Job {
    fn start(script: &str, has_terminal: bool) -> Self {
        let (folder, (stream, theirs)) = (tempfile::tempdir().unwrap(), Stream::pair().unwrap());
        let account =
            Account(ExecEnvironment { folder: folder.path().into(), ..ExecEnvironment::default() });
        let task = task(&["bash", "-c", script], has_terminal);
        let (jobs, process): (&Jobs, _) =
            (Box::leak(Box::default()), Process::spawn(&task, &account).unwrap());
        let status = thread::spawn(move || {
            let status = jobs.supervise(0, &task, process, &theirs).unwrap();
            theirs.shutdown(std::net::Shutdown::Both).unwrap();
            lacuna_guest::exit_code(status).unwrap()
        });
        Self { jobs, stream, status, folder }
    }

    fn piece(&self) -> Option<(ChunkKind, String)> {
        let mut header = [0; 3];
        (&self.stream).read_exact(&mut header).ok()?;
        let mut bytes = vec![0; u16::from_le_bytes([header[1], header[2]]).into()];
        (&self.stream).read_exact(&mut bytes).unwrap();
        Some((ChunkKind::from_byte(header[0]).unwrap(), String::from_utf8(bytes).unwrap()))
    }

    fn expect(&self, text: &str) {
        while self.piece().unwrap() != (ChunkKind::Output, text.into()) {}
    }

    /// Returns the rest of its output, and its status.
    fn finish(self) -> (String, u8) {
        let output = std::iter::from_fn(|| self.piece()).map(|(_, text)| text).collect();
        (output, self.status.join().unwrap())
    }
}

#[test]
fn a_writer_that_outlives_the_program_is_read_to_its_end_on_a_pipe_and_on_a_terminal() {
    for has_terminal in [false, true] {
        let script = format!("exec > >({AFTER_EXIT}; tee log); seq 1000; echo LAST; exit 3");
        let (output, status) = Job::start(&script, has_terminal).finish();
        let lines: Vec<_> = output.lines().collect();
        assert_eq!((lines.len(), lines.last(), status), (1001, Some(&"LAST"), 3));
    }
}

#[test]
fn a_stream_that_stays_open_is_reported_and_still_read() {
    let job = Job::start("mkfifo go; { cat go; } &", false);
    job.expect("");
    std::fs::write(job.folder.path().join("go"), "late").unwrap();
    assert_eq!(job.finish(), ("late".into(), 0));
}

#[test]
fn a_signal_a_closed_window_and_a_closed_stream_each_end_the_wait_for_a_daemon() {
    let endings = [
        (JobControl::Signal(2), 130),
        (JobControl::Quit, 0),
        (JobControl::Close(ChunkKind::Output), 0),
    ];
    let jobs = endings.map(|_| Job::start("setsid cat <&0 &", false));
    for (job, (control, status)) in jobs.into_iter().zip(endings) {
        job.expect("");
        job.jobs.control(0, control);
        assert_eq!(job.finish().1, status);
    }
}

#[test]
fn a_signal_that_ends_the_program_needs_no_second_one_for_what_it_leaves() {
    let job = Job::start("setsid cat <&0 & echo ready; wait", false);
    job.expect("ready\n");
    job.jobs.control(0, JobControl::Signal(15));
    assert_eq!(job.finish().1, 143);
}

#[test]
fn on_a_terminal_the_program_gets_ctrl_c_and_signals_and_its_stop_is_reported() {
    let script = "stty -echo; trap 'echo -n USR1' USR1; kill -TSTP 0; echo -n ready; while :; do sleep 0.05; done";
    let mut job = Job::start(script, true);
    while job.piece().unwrap() != (ChunkKind::Stopped, "\x14".into()) {}
    job.jobs.control(0, JobControl::Signal(18));
    job.expect("ready");
    job.jobs.control(0, JobControl::Signal(10));
    job.expect("USR1");
    job.stream.write_all(b"\x03").unwrap();
    assert_eq!(job.finish().1, 130);
}

#[test]
fn a_missing_program_is_an_error_on_a_terminal_too() {
    let spawned = Process::spawn(&task(&["/no/such"], true), &Account(ExecEnvironment::default()));
    assert_eq!(spawned.err().map(|it| it.kind()), Some(ErrorKind::NotFound));
}
