//! With `--emulate`, the machine runs in the emulated host. A monitor on the real host has its back ends, so
//! that whatever the guest sends is still parsed in the sandbox.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::{Context, Result, bail};
use lacuna_base::Notifier;
use lacuna_base::wait::{PollFlags, Sources, is_ready};
use lacuna_devices::virtio::VsockPackets;
use lacuna_erase::PrivateMemory;
use lacuna_protocol::{Descriptor, HostBackends, MonitorCommand, MonitorLink, ProcessEnding};
use nix::libc::PIPE_BUF;
use nix::sys::signalfd::SignalFd;

use crate::agent_service::{AgentService, Stopper};
use crate::console::{ConsoleHold, ConsoleInput, ConsoleOutput, SavedTerminal};
use crate::keyring::Keyring;
use crate::network::NetworkSetup;
use crate::relay;
use crate::sandbox::{self, ThreadRole};
use crate::stream::CancellableStream;
use crate::threads;

#[derive(PartialEq)]
enum Source {
    Warden,
    Signal,
    OutputEnded,
    Input,
    /// The pipe to the guest's console takes input again.
    Room,
}

/// When it returns, every other thread has ended. [`ProcessEnding::PoweredOff`] means that the console's output has
/// ended, and is all written.
pub fn serve(
    mut config: HostBackends,
    (mut uplink, keyring, files): (NetworkSetup, Keyring, Option<lacuna_files::FileServer>),
    (memory, link, signals): (&'static PrivateMemory, &Arc<MonitorLink>, &SignalFd),
) -> Result<ProcessEnding> {
    // The stoppers are dropped first, and let the threads end.
    let mut threads = Vec::new();
    let hold = ConsoleHold::default();
    let [near, far] = VsockPackets::pair()?;
    let (_stopper, stop) = Stopper::new()?;
    let pool = keyring.start(config.agent_config.tokens.as_mut(), memory, &mut threads)?;
    let (agent_service, _its_stopper) = AgentService::new(
        config.agent_config,
        (near, hold.clone()),
        pool,
        Box::new(drop),
        link.as_fd(),
    )?;
    let stop = Arc::new(stop);
    type Body = Box<dyn FnOnce(CancellableStream) + Send>;
    let mut start = |name, role, file: File, body: Body| {
        let stop = stop.clone();
        let run = move || body(CancellableStream { file: &file, cancel: stop.as_fd() });
        threads::start(memory, name, role, run).map(|thread| threads.push(thread))
    };

    let carry = move |it: CancellableStream| drop(relay::carry_packets(&far, it.file, it.cancel));
    start("vsock", ThreadRole::AgentService, config.agent.into_file()?, Box::new(carry))?;
    if let Some((files, stream)) = files.zip(config.files) {
        start(
            "fs",
            ThreadRole::Files,
            stream.into_file()?,
            Box::new(|it| relay::serve_files(files, it)),
        )?;
    }
    for (network, stream) in config.networks {
        let network = uplink.start(network, link).context("cannot start the network")?;
        let (first, stream) =
            (Arc::new(lacuna_net::relay::RelayServer::new(network)?), stream.into_file()?);
        let second = first.clone();
        start(
            "net-out",
            ThreadRole::Network,
            stream.try_clone()?,
            Box::new(move |it| first.transmit(it)),
        )?;
        let deliver = move |it: CancellableStream| drop(second.deliver(it.cancel, it));
        start("net-in", ThreadRole::Network, stream, Box::new(deliver))?;
    }
    let (shown, (outcomes, outcome)) = (Notifier::new()?, mpsc::channel());
    let (halt, output) = (Halt(Arc::default()), config.console_output.into_file()?);
    let notifier = shown.try_clone()?;
    let hold_of_output = hold.clone();
    let is_halted = halt.0.clone();
    let (watched, output) = (output.try_clone()?, ConsoleOutput::new(output));
    let show = move |it: CancellableStream| {
        let _ending = outcomes.send(show(it, (&output, &watched), &hold_of_output, &is_halted));
        notifier.notify();
    };
    start("console", ThreadRole::AgentService, config.from_console.into_file()?, Box::new(show))?;
    threads.push(threads::start(memory, "agent-service", ThreadRole::AgentService, || {
        agent_service.run()
    })?);

    let terminal = SavedTerminal::of(config.console_input.into_file()?.into());
    let mut input = ConsoleInput::new(terminal.file().clone(), terminal.is_terminal());
    let mut typed = Some(Descriptor::into_file(config.to_console)?);
    sandbox::confine_thread(ThreadRole::Supervisor)?;
    terminal.make_raw()?;
    loop {
        let is_held = hold.withholds_keys();
        let full = typed.as_ref().map(File::as_fd).filter(|pipe| !is_ready(pipe, PollFlags::OUT));
        // A pipe that is writable takes this much without waiting.
        let room = if full.is_some() { 0 } else { PIPE_BUF };
        let mut sources = Sources::new()
            .readable(Source::Warden, link)
            .readable(Source::Signal, signals)
            .readable(Source::OutputEnded, &shown)
            .readable_fd(Source::Input, input.source(room).filter(|_| !is_held));
        sources.extend(full.map(|pipe| (Source::Room, pipe, PollFlags::OUT)));
        let ready =
            sources.wait(is_held.then(|| Instant::now() + ConsoleHold::RECHECK_INTERVAL))?;
        if ready.has(Source::Warden) {
            match link.receive()? {
                Some(MonitorCommand::Moved(update)) => uplink.move_to(update),
                Some(_) => bail!("the warden's commands came out of turn"),
                None => return Ok(ProcessEnding::Stopped),
            }
        }
        if ready.has(Source::Signal)
            && let Some(signal) = signals.read_signal()?
        {
            return Ok(ProcessEnding::Signal(signal.ssi_signo.try_into()?));
        }
        if ready.has(Source::OutputEnded) {
            return Ok(outcome.recv()??);
        }
        if ready.has(Source::Input) && !hold.withholds_keys() {
            let pass = |bytes: &[u8]| _ = typed.as_ref().map(|pipe| rustix::io::write(pipe, bytes));
            if input.read(room, pass)? {
                return Ok(ProcessEnding::Stopped);
            }
            typed.take_if(|_| input.source(PIPE_BUF).is_none());
        }
    }
}

/// Dropping it ends a wait for the user's answer.
struct Halt(Arc<AtomicBool>);

impl Drop for Halt {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Release);
    }
}

/// `file` is what `output` writes to. A reader that stalls must not delay the end.
fn show(
    mut console: CancellableStream,
    (output, file): (&ConsoleOutput, &File),
    hold: &ConsoleHold,
    halt: &AtomicBool,
) -> io::Result<ProcessEnding> {
    let mut bytes = [0; PIPE_BUF];
    while let count @ 1.. = console.read(&mut bytes)? {
        CancellableStream { file, ..console }.wait(PollFlags::OUT)?;
        hold.wait(halt);
        if halt.load(Ordering::Acquire) {
            return Ok(ProcessEnding::Stopped);
        }
        if let Err(broken) = output.write(&bytes[..count], halt) {
            return broken.into_signal().map(ProcessEnding::Signal);
        }
    }
    Ok(ProcessEnding::PoweredOff)
}
