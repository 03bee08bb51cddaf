//! Starts the threads of a session's desktop, and sees them end.

use std::fs::File;
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::Result;
use lacuna_erase::PrivateMemory;
use lacuna_erase::thread::{Thread, spawn};
use lacuna_protocol::{DesktopCommand, ProcessEvent, Streams, WindowConfig};

use crate::exchange::{Clipboard, wayland};
use crate::monitor::{self, Outbox};
use crate::sound::Sound;
use crate::transfers::Transfers;
use crate::warden::Warden;
use crate::window::{self, Event, Habits, Ties};

const STACK: usize = 512 << 10;

pub struct Task {
    pub memory: &'static PrivateMemory,
    pub stream: File,
    pub window: Option<WindowConfig>,
    pub sound: Option<Streams>,
}

/// Dropping it tells the threads to end, and waits for them.
struct Crew {
    memory: &'static PrivateMemory,
    threads: Vec<Thread>,
    streams: Vec<Arc<UnixStream>>,
    exchange: Option<Arc<wayland::Exchange>>,
    outbox: Arc<Outbox>,
    sound: Arc<Sound>,
    warden: Arc<Warden>,
}

impl Crew {
    fn start(&mut self, body: impl FnOnce() + Send + 'static) -> Result<()> {
        self.threads.push(spawn(self.memory, STACK, body)?);
        Ok(())
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.streams.iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
        self.exchange.iter().for_each(|exchange| exchange.stop());
        self.outbox.close();
        self.sound.close();
        self.warden.stop_waiting();
    }
}

pub fn run(task: Task, warden: &Arc<Warden>) -> Result<()> {
    let events = task.window.as_ref().map(|_| window::connect()).transpose()?;
    let stream = Arc::new(UnixStream::from(OwnedFd::from(task.stream)));
    let outbox = Arc::new(Outbox::default());
    let sound = Arc::new(Sound::new(outbox.clone(), task.sound));
    let mut crew = Crew {
        memory: task.memory,
        threads: Vec::new(),
        streams: vec![stream.clone()],
        exchange: None,
        outbox: outbox.clone(),
        sound: sound.clone(),
        warden: warden.clone(),
    };
    let post = window::poster(events.as_ref());
    crew.start({
        let (sound, warden) = (sound.clone(), warden.clone());
        move || sound.tend(&warden)
    })?;
    crew.start({
        let (outbox, stream) = (outbox.clone(), stream.clone());
        move || outbox.deliver(&stream)
    })?;
    crew.start({
        let (outbox, warden, post) = (outbox.clone(), warden.clone(), post.clone());
        move || {
            if let Err(error) = monitor::receive(&stream, &outbox, &sound, &post) {
                let _gone = warden.link.send(&ProcessEvent::BadMonitor(format!("{error:#}")));
            }
        }
    })?;

    let Some((events, order)) = events.zip(task.window) else {
        warden.link.send(&ProcessEvent::Ready)?;
        warden.wait(drop);
        return Ok(());
    };
    let WindowConfig { typing, purpose, allows_clipboard, destinations, agent_socket, news } =
        order;
    let ((transfers, inbox), news) = (
        Transfers::new(agent_socket, destinations)?,
        Arc::new(UnixStream::from(OwnedFd::from(news.into_file()?))),
    );
    crew.streams.push(news.clone());
    crew.start({
        let (agent_service, post) = (transfers.agent_service.clone(), post.clone());
        let sound = crew.sound.clone();
        move || agent_service.listen(&news, &sound, post)
    })?;
    if let Some((exchange, queue)) = wayland::connect(events.owned_display_handle()) {
        crew.exchange = Some(exchange.clone());
        let warden = warden.clone();
        crew.start(move || {
            exchange.listen(queue, Box::new(move |path| warden.pass_dropped(path)))
        })?;
    }
    crew.start({
        let (agent_service, warden, post) =
            (transfers.agent_service.clone(), warden.clone(), post.clone());
        let exchange = crew.exchange.clone();
        move || {
            agent_service.run(
                &inbox,
                exchange.map_or(Clipboard::X11(None), Clipboard::Wayland),
                &warden,
                post,
            )
        }
    })?;
    crew.start({
        let warden = warden.clone();
        move || {
            warden.wait(|order| match order {
                DesktopCommand::InputMoved(holder) => post(Event::InputMoved(holder)),
                DesktopCommand::Note(text) => post(Event::Note(text)),
                _ => {}
            });
            post(Event::End);
        }
    })?;
    let habits = Habits { typing, purpose, allows_clipboard };
    window::run(events, habits, Ties { outbox: &outbox, warden, transfers: &transfers })
}
