//! Starts the threads of a session's desktop, and sees them end.

use std::fs::File;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};

use anyhow::Result;
use lacuna_channel::FrameRing;
use lacuna_erase::PrivateMemory;
use lacuna_erase::thread::{Thread, spawn};
use lacuna_protocol::direct::Terminals;
use lacuna_protocol::{DesktopCommand, DesktopStream, ProcessEvent, SoundStreams, WindowConfig};
use lacuna_sandbox::desktop::PendingSandbox;

use super::agent_client::AgentServiceClient;
use super::event::SessionEvent;
use super::private_input::PrivateInput;
use super::view::{Peers, WindowSettings};
use super::window::SessionWindow;
use super::{direct, monitor};
use crate::canvas::FrameAssembler;
use crate::display::{self, DisplayBackend};
use crate::outbox::MonitorOutbox;
use crate::sound::HostSound;
use crate::warden::WardenConnection;

const STACK: usize = 512 << 10;

pub struct ServeConfig {
    pub memory: &'static PrivateMemory,
    pub stream: DesktopStream,
    pub window: Option<WindowConfig>,
    pub sound: Option<SoundStreams>,
}

/// Threads on private stacks. Dropping it tells them to end, and waits for them.
struct ThreadGroup {
    memory: &'static PrivateMemory,
    threads: Vec<Thread>,
    stops: Vec<Box<dyn FnOnce()>>,
}

impl ThreadGroup {
    fn start(&mut self, body: impl FnOnce() + Send + 'static) -> Result<()> {
        let (memory, (report, outcome)) = (self.memory, mpsc::channel());
        self.threads.push(spawn(memory, STACK, move || {
            let covered = memory.cover_thread();
            let is_covered = covered.is_ok();
            let _gone = report.send(covered);
            if is_covered {
                body();
            }
        })?);
        Ok(outcome.recv()??)
    }

    fn on_drop<T: 'static>(&mut self, part: &Arc<T>, stop: fn(&T)) {
        let part = part.clone();
        self.stops.push(Box::new(move || stop(&part)));
    }

    /// The stream is shut down when the group is dropped.
    fn stream(&mut self, file: File) -> Arc<UnixStream> {
        let stream = Arc::new(UnixStream::from(OwnedFd::from(file)));
        self.on_drop(&stream, |stream| drop(stream.shutdown(Shutdown::Both)));
        stream
    }
}

impl Drop for ThreadGroup {
    fn drop(&mut self) {
        self.stops.drain(..).for_each(|stop| stop());
    }
}

pub fn run(
    mut config: ServeConfig,
    sandbox: PendingSandbox,
    warden: &Arc<WardenConnection>,
) -> Result<()> {
    let terminals = config.window.as_ref().and_then(|it| Some(it.direct.as_ref()?.terminals));
    let display = match config.window.as_mut().map(|window| window.direct.take()) {
        None => None,
        Some(None) => Some(display::connect()?),
        Some(Some(seat)) => Some(direct::connect(seat, config.memory)?),
    };
    sandbox.complete()?;
    let outbox = Arc::new(MonitorOutbox::default());
    let sound = Arc::new(HostSound::new(outbox.clone(), config.sound));
    let mut threads = ThreadGroup { memory: config.memory, threads: Vec::new(), stops: Vec::new() };
    let stream = threads.stream(config.stream.socket.into_file()?);
    let ring = config.stream.ring.map(|file| FrameRing::map(file.into_file()?)).transpose()?;
    let frames = FrameAssembler::new(ring)?;
    threads.on_drop(&outbox, MonitorOutbox::close);
    threads.on_drop(&sound, HostSound::close);
    threads.on_drop(warden, WardenConnection::stop_waiting);
    threads.start({
        let (sound, warden) = (sound.clone(), warden.clone());
        move || sound.manage_devices(&warden)
    })?;
    threads.start({
        let (outbox, stream) = (outbox.clone(), stream.clone());
        move || outbox.deliver(&stream)
    })?;
    threads.start({
        let outbox = outbox.clone();
        let sound = sound.clone();
        let warden = warden.clone();
        let sender = display.as_ref().map(|display| display.sender());
        // Without a window, frames are dropped.
        let post = move |event| _ = sender.as_ref().map(|send| send(event));
        move || {
            if let Err(error) = monitor::receive(&stream, frames, &outbox, &sound, &post) {
                let _gone = warden.link.send(&ProcessEvent::BadMonitor(format!("{error:#}")));
            }
        }
    })?;
    let Some((display, window)) = display.zip(config.window) else {
        warden.link.send(&ProcessEvent::Ready)?;
        warden.wait(drop);
        return Ok(());
    };
    run_window(display, window, terminals, &mut threads, &outbox, sound, warden)
}

fn run_window(
    display: Box<dyn DisplayBackend<SessionEvent>>,
    config: WindowConfig,
    terminals: Option<Terminals>,
    threads: &mut ThreadGroup,
    outbox: &MonitorOutbox,
    sound: Arc<HostSound>,
    warden: &Arc<WardenConnection>,
) -> Result<()> {
    let WindowConfig {
        typing,
        private_input,
        purpose,
        allows_clipboard,
        levels,
        network,
        start,
        review_broker,
        agent_socket,
        agent_events,
        direct: _,
    } = config;
    let agent_service =
        Arc::new(AgentServiceClient::new(agent_socket, review_broker, warden.clone())?);
    let (transfers, inbox) = mpsc::channel();
    let agent_events = threads.stream(agent_events.into_file()?);
    threads.start({
        let (agent_service, post) = (agent_service.clone(), display.sender());
        move || agent_service.listen(&agent_events, &sound, &*post)
    })?;
    let (clipboard, listener) = display.clipboard({
        let warden = warden.clone();
        Box::new(move |path| warden.pass_dropped(path))
    });
    if let Some(listener) = listener {
        threads.stops.push(listener.stop);
        threads.start(listener.run)?;
    }
    threads.start({
        let (agent_service, post) = (agent_service.clone(), display.sender());
        let warden = warden.clone();
        move || agent_service.run(&inbox, clipboard, &warden, &*post)
    })?;
    threads.start({
        let (warden, post) = (warden.clone(), display.sender());
        move || {
            warden.wait(|command| match command {
                DesktopCommand::InputMoved(holder) => post(SessionEvent::InputMoved(holder)),
                DesktopCommand::Note(text) => post(SessionEvent::Note(text)),
                DesktopCommand::Confirm(words) => post(SessionEvent::Confirm(words)),
                DesktopCommand::Ask(question) => post(SessionEvent::Ask(question)),
                DesktopCommand::Levels(levels) => post(SessionEvent::Levels(levels)),
                DesktopCommand::Sleep(pipe) => post(SessionEvent::Sleep(pipe)),
                DesktopCommand::Wake => post(SessionEvent::Wake),
                _ => {}
            });
            post(SessionEvent::End);
        }
    })?;
    let private_input = private_input.map(|config| PrivateInput::open(threads.memory, config));
    let private_input = private_input.transpose()?;
    if let Some(input) = &private_input {
        let post = display.sender();
        threads.start(input.watcher(move || post(SessionEvent::PrivateInput))?)?;
    }
    let settings =
        WindowSettings { typing, purpose, allows_clipboard, levels, network, start, terminals };
    let peers = Peers {
        outbox,
        warden,
        agent_service: &agent_service,
        transfers: &transfers,
        private_input: private_input.as_ref(),
    };
    display.run(&mut SessionWindow::new(settings, peers))
}
