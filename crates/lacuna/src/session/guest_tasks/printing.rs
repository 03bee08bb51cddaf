//! Takes the desktop guest's print jobs to the host's printers. Nothing of a job leaves the guest, and the host's
//! spooler hears nothing, until the user has said yes.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use lacuna_base::text::harmless;
use lacuna_protocol::agent_service::{AgentSocket, MemfdPayload, ServiceReply, ServiceRequest};
use lacuna_protocol::guest::{JobSpec, counted};
use lacuna_protocol::{Descriptor, MessageBox};
use rustix::fs::{OFlags, fcntl_setfl};

use crate::host::printers;
use crate::ui::queue::{ask_in_window, confirm, note_in_window};
use crate::ui::terminal::nowhere;

/// guest-image/desktop/bin/lacuna-print. The guest of an older checkpoint lacks it.
const HANDOVER: &str = "lacuna-print";
const NOT_FOUND: u8 = 127;
/// A guest must not keep the user or the warden busy.
const PAUSE: Duration = Duration::from_secs(1);

/// The buttons.
const NO: usize = 0;
const OTHER: usize = 1;

pub struct Printing {
    answers: SyncSender<usize>,
    current_job: CurrentJob,
}

/// A pipe that ends when the job does.
type CurrentJob = Arc<Mutex<Option<PipeReader>>>;

struct PrintServer {
    agent_socket: Arc<AgentSocket>,
    answers: Receiver<usize>,
    current_job: CurrentJob,
    refuses_all: bool,
}

impl Printing {
    pub fn start(agent_socket: Arc<AgentSocket>) -> Self {
        let ((sender, answers), current_job) = (sync_channel(1), CurrentJob::default());
        let this = Self { answers: sender, current_job: current_job.clone() };
        let mut server = PrintServer { agent_socket, answers, current_job, refuses_all: false };
        thread::spawn(move || {
            while let Ok(true) = server.serve_job() {
                thread::sleep(PAUSE);
            }
        });
        this
    }

    pub fn answer(&self, button: usize) {
        let _unasked = self.answers.try_send(button);
    }

    /// The window has died, perhaps with a question.
    pub fn cancel_question(&self) {
        self.answer(NO);
    }

    /// It becomes readable once the last job is printed or refused.
    pub fn take_last_job(&self) -> Option<PipeReader> {
        self.current_job.lock().ok()?.take()
    }
}

impl PrintServer {
    /// Returns whether the guest can have another.
    fn serve_job(&mut self) -> Result<bool> {
        let ((input, reply), (mut pages, output)) = (io::pipe()?, io::pipe()?);
        fcntl_setfl(&input, OFlags::NONBLOCK)?;
        fcntl_setfl(&output, OFlags::NONBLOCK)?;
        let task = JobSpec { arguments: vec![HANDOVER.into()], ..JobSpec::default() };
        let streams =
            [Descriptor::new(input), Descriptor::new(output), Descriptor::new(nowhere()?)];
        let job = self
            .agent_socket
            .ask(&ServiceRequest::Run { task: MemfdPayload::pack(&task)?, streams })?;
        if pages.read_exact(&mut [0]).is_ok() {
            let (done, _until_done) = io::pipe()?;
            *self.current_job.lock().unwrap_or_else(PoisonError::into_inner) = Some(done);
            if let Err(error) = self.offer(pages, reply) {
                note_in_window(&format!("not printed: {error:#}"));
            }
        }
        Ok(!matches!(job.outcome(), Ok(ServiceReply::Exited(NOT_FOUND))))
    }

    fn offer(&mut self, pages: PipeReader, mut reply: PipeWriter) -> Result<()> {
        let printer = self.choose_printer();
        reply.write_all(if matches!(printer, Ok(Some(_))) { b"yes\n" } else { b"no\n" })?;
        if let Some(printer) = printer? {
            confirm("Printing");
            let count = printers::print(&printer, pages)?.try_into()?;
            confirm(&format!("Sent {} to the printer", counted(count, "page")));
        }
        Ok(())
    }

    fn choose_printer(&mut self) -> Result<Option<String>> {
        if self.refuses_all {
            return Ok(None);
        }
        let warning = "The host's print spooler keeps a copy of the pages, and so may the printer. Lacuna cannot erase those.";
        let buttons = ["No (Esc)", "No to all", "Go on (Enter)"];
        if let button @ (NO | OTHER) = self.ask("The session wants to print", warning, &buttons) {
            self.refuses_all = button == OTHER;
            return Ok(None);
        }
        for name in printers::names()?.iter().cycle() {
            let buttons = ["Cancel (Esc)", "Another (Tab)", "Print (Enter)"];
            match self.ask("Print on this printer?", &harmless(name), &buttons) {
                NO => break,
                OTHER => {}
                _ => return Ok(Some(name.clone())),
            }
        }
        Ok(None)
    }

    fn ask(&self, heading: &str, line: &str, buttons: &[&str]) -> usize {
        let _stale = self.answers.try_recv();
        let is_asked = ask_in_window(MessageBox {
            heading: heading.into(),
            lines: vec![line.into()],
            buttons: buttons.iter().map(|&it| it.into()).collect(),
            permille: None,
        });
        is_asked.then(|| self.answers.recv().ok()).flatten().unwrap_or(NO)
    }
}
