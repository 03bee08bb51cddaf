//! Has the window wipe its picture before each suspend. NVIDIA's driver can write all video memory to a file then,
//! from a unit that logind starts only once its delay inhibitors are gone.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_base::wait::{self, PollFlags};
use lacuna_protocol::{Descriptor, DesktopCommand, Link, ProcessEvent};

use crate::host::logind::{SleepEvent, SleepWatcher};
use crate::host::thread::spawn_thread;
use crate::ui::message::say;

/// As long as logind waits by default.
const PATIENCE: Duration = Duration::from_secs(5);

type WindowLink = Link<DesktopCommand, ProcessEvent>;

/// Dropping it ends its thread, which gives the inhibitor up.
pub struct SleepGuard {
    state: SharedState,
    _running: PipeWriter,
}

#[derive(Clone, Default)]
struct SharedState(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    window: Option<Arc<WindowLink>>,
    is_asleep: bool,
}

impl SleepGuard {
    /// On a host without logind it does nothing.
    pub fn start() -> io::Result<Self> {
        let (state, (stopped, _running)) = (SharedState::default(), io::pipe()?);
        let shared = state.clone();
        spawn_thread("sleep", move || {
            let _no_logind = watch(&shared, &stopped);
            shared.set_asleep(false);
        })?;
        Ok(Self { state, _running })
    }

    /// The link leads to the session's newest desktop process.
    pub fn use_window(&self, link: &WindowLink) -> io::Result<()> {
        let link = Arc::new(WindowLink::new(link.as_fd().try_clone_to_owned()?));
        let mut state = self.state.lock();
        let _not_awaited = state.is_asleep.then(|| ask_to_wipe(&link));
        state.window = Some(link);
        Ok(())
    }
}

impl SharedState {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Tells the window. The pipe ends once that has wiped, or died.
    fn set_asleep(&self, is_asleep: bool) -> Option<PipeReader> {
        let mut state = self.lock();
        let was_asleep = std::mem::replace(&mut state.is_asleep, is_asleep);
        let window = state.window.clone().filter(|_| is_asleep || was_asleep)?;
        drop(state);
        if is_asleep {
            return ask_to_wipe(&window).ok();
        }
        let _dead = window.send(&DesktopCommand::Wake);
        None
    }
}

fn ask_to_wipe(window: &WindowLink) -> io::Result<PipeReader> {
    let (wiped, writer) = io::pipe()?;
    window.send(&DesktopCommand::Sleep(Descriptor::new(writer))).map(|()| wiped)
}

fn watch(state: &SharedState, stopped: &PipeReader) -> Result<()> {
    let mut watcher = SleepWatcher::start("The private session's picture must be wiped")?;
    loop {
        while let Some(event) = watcher.next()? {
            let wiped = state.set_asleep(matches!(event, SleepEvent::Coming(_)));
            if let Some(wiped) = wiped
                && !wait::until_ready(wiped, PollFlags::empty(), Some(Instant::now() + PATIENCE))?
            {
                say(
                    "the window did not wipe its picture before the suspend, so the graphics driver may have saved it",
                );
            }
            // With the event goes the inhibitor.
            drop(event);
        }
        if wait::unless_cancelled(&watcher, PollFlags::IN, stopped)?.is_none() {
            return Ok(());
        }
    }
}
