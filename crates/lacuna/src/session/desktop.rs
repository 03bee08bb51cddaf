//! Keeps a session's desktop process running, and cleans up after it.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use lacuna_channel::FrameRing;
use lacuna_erase::module;
use lacuna_protocol::direct::DirectConfig;
use lacuna_protocol::hardware::{InputHolder, InputSealing, PrivateInputConfig};
use lacuna_protocol::{
    Descriptor, DesktopCommand, DesktopNeeds, DesktopStream, Exposure, InputSource, OverallLevel,
    ProcessEnding, ProcessEvent, Renderer, ReviewBrokerConfig, SessionMemory, SoundStreams,
    StartNotice, WindowConfig, WindowPurpose,
};
use rustix::net::{Shutdown, shutdown};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::direct::DirectDisplay;
use super::guest_tasks::GuestTasks;
use super::levels::CurrentLevels;
use super::registry::Admission;
use super::restarts::Restarts;
use super::sleep::SleepGuard;
use super::wakeup::{Wakeup, exit_status};
use crate::config::{Channel, SessionConfig};
use crate::host::protection::Protection;
use crate::host::{input, launcher, modules};
use crate::plan::Plan;
use crate::process::desktop::{is_display_up, start, start_review_broker, window_needs};
use crate::process::{ChildProcess, describe_death};
use crate::ui::message::say;
use crate::ui::queue;

const DISPLAY_POLL: Duration = Duration::from_secs(10);

/// The part of a [`WindowConfig`] that outlasts each of a session's windows.
pub struct WindowSetup {
    typing: InputSource,
    /// The node stays open, since the user may be on another terminal when a window starts anew.
    private_input: Option<(File, InputSealing)>,
    keyboard_layout: String,
    purpose: WindowPurpose,
    allows_clipboard: bool,
    levels: CurrentLevels,
    network: String,
    /// The first window takes it.
    start: Option<StartNotice>,
    /// The window plays a chime at each use of a key.
    has_tokens: bool,
}

impl WindowSetup {
    pub fn of(config: &SessionConfig, plan: &Plan, start: StartNotice) -> Result<Self> {
        let machine = &plan.machine;
        let purpose = match () {
            () if config.exec().is_some() => WindowPurpose::Program,
            () if config.has_documents() || config.role.is_child() => WindowPurpose::Document,
            () if config.role.is_public() => WindowPurpose::Primary,
            () => WindowPurpose::System,
        };
        let open = |sealing| anyhow::Ok((input::open_node()?, sealing));
        let private_input =
            machine.input_sealing.filter(|_| !config.is_direct()).map(open).transpose()?;
        let typing = if config.hardware.has_usb_input() || private_input.is_some() {
            InputSource::HandedOver
        } else {
            InputSource::InWindow
        };
        Ok(Self {
            typing,
            private_input,
            keyboard_layout: machine.keyboard_layout().unwrap_or_default(),
            purpose,
            allows_clipboard: config.may_expose(Channel::Clipboard),
            levels: CurrentLevels::of(config, plan),
            network: config.network_name(),
            start: Some(start),
            has_tokens: config.has_tokens(),
        })
    }

    /// Also returns the agent service's end of its stream to the window.
    fn connect(
        &mut self,
        guest_tasks: &GuestTasks,
        review_broker: Descriptor,
        direct: Option<DirectConfig>,
    ) -> Result<(Descriptor, WindowConfig)> {
        let Self { typing, purpose, allows_clipboard, .. } = *self;
        let private_input = self.private_input.as_ref().map(|(node, sealing)| {
            let (node, keyboard_layout) =
                (Descriptor::new(node.try_clone()?), self.keyboard_layout.clone());
            anyhow::Ok(PrivateInputConfig { node, sealing: *sealing, keyboard_layout })
        });
        let Admission { agent_socket, .. } = guest_tasks.admission()?;
        let (for_agent_service, agent_events) = stream_pair()?;
        let config = WindowConfig {
            typing,
            private_input: private_input.transpose()?,
            purpose,
            allows_clipboard,
            levels: self.levels.shown(),
            network: self.network.clone(),
            start: self.start.take(),
            review_broker,
            agent_socket,
            agent_events,
            direct,
        };
        Ok((for_agent_service, config))
    }
}

/// What each of a session's desktop processes starts with.
pub struct DesktopSetup {
    pub protection: Option<Rc<Protection>>,
    pub window: Option<WindowSetup>,
    /// With `--display direct`, until the session gives its window up.
    pub direct: Option<DirectDisplay>,
    pub sound: Option<SoundStreams>,
    /// With `--emulate`, the streams to the monitor are ports of the emulated host, which it gets only as it
    /// starts. The last one here is used first.
    pub ports: Option<Vec<UnixStream>>,
}

impl DesktopSetup {
    fn needs(&self) -> DesktopNeeds {
        DesktopNeeds {
            display: self
                .window
                .as_ref()
                .and(window_needs().display)
                .filter(|_| self.direct.is_none()),
            sound: self.sound.is_some()
                || self.window.as_ref().is_some_and(|window| window.has_tokens),
        }
    }

    fn give_memory(&self, child: &mut ChildProcess<DesktopCommand>) -> Result<SessionMemory> {
        let protection = self.protection.as_deref();
        if protection.and_then(Protection::module_session).is_none() {
            return child.give_memfd(protection);
        }
        let session = module::create_session(module::SessionKind::PrivateInRam)
            .map_err(|refusal| anyhow!(modules::explain(&refusal)));
        child.give_session(session?)
    }
}

/// The far ends of a desktop process's streams.
pub struct DesktopPeers {
    /// `None` if it is a port.
    pub monitor: Option<DesktopStream>,
    pub agent_service: Option<Descriptor>,
}

/// It replaces a process that dies. Dropping it ends the process, wipes, and scrubs after it if it died.
pub struct DesktopSupervisor {
    setup: DesktopSetup,
    state: State,
    /// It starts and ends with each process that has a window.
    review_broker: Option<ChildProcess<DesktopCommand>>,
    restarts: Restarts,
    /// Only for a window on the desktop. The direct display has its own, which also locks.
    sleep_guard: Option<SleepGuard>,
    /// Whether the last process got as far as its display.
    was_ready: bool,
    opens_at_once: bool,
    /// That of the process's window, once it is open.
    renderer: Option<Renderer>,
    /// Who has the USB keyboard, which the next process must show in its title.
    holder: Option<InputHolder>,
    /// The agent service gets this stream only once the process is ready, so that it never waits for one that is not.
    for_agent_service: Option<Descriptor>,
}

enum State {
    Running(ChildProcess<DesktopCommand>),
    /// The next one starts when this timer expires.
    Waiting {
        timer: OwnedFd,
        cause: String,
    },
    Finished,
}

/// Returns the end for the monitor's process, which does not block, and the desktop process's.
fn stream_pair() -> Result<(Descriptor, Descriptor)> {
    let (near, far) = UnixStream::pair()?;
    near.set_nonblocking(true)?;
    Ok((Descriptor::new(near), Descriptor::new(far)))
}

/// The same, with a new ring of frames, so that a dead process's successor shares nothing with it.
fn monitor_stream_pair() -> Result<(DesktopStream, DesktopStream)> {
    let (near, far) = stream_pair()?;
    let ring = FrameRing::create_file().context("cannot make the ring of frames")?;
    let end =
        |socket| Descriptor::copy_of(&ring).map(|ring| DesktopStream { socket, ring: Some(ring) });
    Ok((end(near)?, end(far)?))
}

fn timer(pause: Duration) -> Result<OwnedFd> {
    let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
    let once = Itimerspec { it_interval: Default::default(), it_value: pause.try_into()? };
    timerfd_settime(&timer, TimerfdTimerFlags::empty(), &once)?;
    Ok(timer)
}

/// Does what can be done about the picture of a window that has died, and returns what the user should know.
fn scrub_after(renderer: &Renderer) -> &'static str {
    if *renderer == Renderer::Cpu {
        return "the window could not clear its picture, which may remain in the host's RAM";
    }
    let scrubbed = start(window_needs()).and_then(|mut scrubber| {
        scrubber.link.send(&DesktopCommand::Scrub)?;
        Ok(scrubber.finish()?.0.success())
    });
    if scrubbed.unwrap_or(false) {
        "the window could not clear its video memory, so a scrubber overwrote free video memory"
    } else {
        "the window could not clear its video memory, and the scrubber failed too"
    }
}

impl DesktopSupervisor {
    /// Returns once the window is open.
    pub fn start(setup: DesktopSetup, guest_tasks: &GuestTasks) -> Result<(Self, DesktopPeers)> {
        let mut desktop = Self {
            sleep_guard: setup.needs().display.map(|_| SleepGuard::start()).transpose()?,
            was_ready: true,
            setup,
            state: State::Finished,
            review_broker: None,
            restarts: Restarts::new(Instant::now()),
            opens_at_once: false,
            renderer: None,
            holder: None,
            for_agent_service: None,
        };
        let (mut child, peers) = desktop.spawn(guest_tasks)?;
        loop {
            match child.link.receive()? {
                Some(ProcessEvent::Ready) => {
                    desktop.show_messages_in(&child);
                    desktop.state = State::Running(child);
                    return Ok((desktop, peers));
                }
                Some(ProcessEvent::Notice(text)) => say(&text),
                Some(ProcessEvent::Renderer(renderer)) => desktop.renderer = Some(renderer),
                Some(ProcessEvent::Ended(ProcessEnding::Failed(cause))) => bail!(cause),
                _ => bail!(
                    "{} as it started",
                    describe_death("the desktop process", child.finish()?.0)
                ),
            }
        }
    }

    fn spawn(
        &mut self,
        guest_tasks: &GuestTasks,
    ) -> Result<(ChildProcess<DesktopCommand>, DesktopPeers)> {
        let mut child = start(self.setup.needs())?;
        let memory = self.setup.give_memory(&mut child)?;
        let (monitor, stream) = match &mut self.setup.ports {
            Some(ports) => {
                let port = Descriptor::new(ports.pop().context("no port is left")?);
                (None, DesktopStream::without_ring(port))
            }
            None => monitor_stream_pair().map(|(near, far)| (Some(near), far))?,
        };
        let direct = self.setup.direct.as_ref().map(|it| it.connect(child.module_session()));
        let broker = self.setup.window.is_some().then(|| self.spawn_review_broker(guest_tasks));
        let window = self
            .setup
            .window
            .as_mut()
            .zip(broker)
            .map(|(window, broker)| window.connect(guest_tasks, broker?, direct.transpose()?));
        let (agent_service, window) = window.transpose()?.unzip();
        self.opens_at_once = window.as_ref().is_some_and(|it| it.purpose != WindowPurpose::Program);
        child.link.send(&DesktopCommand::Serve {
            memory,
            stream,
            window,
            sound: self.setup.sound,
        })?;
        self.sleep_guard.iter().try_for_each(|guard| guard.use_window(&child.link))?;
        Ok((child, DesktopPeers { monitor, agent_service }))
    }

    /// Returns the desktop process's end of the stream to it.
    fn spawn_review_broker(&mut self, guest_tasks: &GuestTasks) -> Result<Descriptor> {
        let broker = self.review_broker.insert(start_review_broker()?);
        let Admission { agent_socket, destinations, .. } = guest_tasks.admission()?;
        let (near, far) = UnixStream::pair()?;
        let (memory, stream) = (self.setup.give_memory(broker)?, Descriptor::new(near));
        let config = ReviewBrokerConfig { memory, stream, destinations, agent_socket };
        broker.link.send(&DesktopCommand::BrokerReviews(config))?;
        Ok(Descriptor::new(far))
    }

    /// From a launcher, and on the whole screen, messages go to the session's window, unless that waits for a program to want it.
    fn show_messages_in(&self, child: &ChildProcess<DesktopCommand>) {
        if self.opens_at_once && queue::is_in_window() {
            launcher::forget_last_use();
        }
        let hides_terminal = self.setup.direct.is_some();
        let is_needed = self.opens_at_once && (queue::is_in_window() || hides_terminal);
        queue::use_window(Some(&child.link), is_needed);
    }

    /// Readable when [`DesktopSupervisor::handle_event`] has something.
    pub fn source(&self) -> Option<BorrowedFd<'_>> {
        match &self.state {
            State::Running(child) => Some(child.link.as_fd()),
            State::Waiting { timer, .. } => Some(timer.as_fd()),
            State::Finished => None,
        }
    }

    pub fn show_holder(&mut self, holder: InputHolder) {
        self.holder = Some(holder);
        if let State::Running(child) = &self.state {
            let _dead = child.link.send(&DesktopCommand::InputMoved(holder));
        }
    }

    /// `None` without a window.
    pub fn overall_level(&self) -> Option<OverallLevel> {
        self.setup.window.as_ref().map(|window| window.levels.shown().overall())
    }

    pub fn expose(&mut self, exposure: Exposure) {
        let Some(window) = &mut self.setup.window else { return };
        window.levels.expose(exposure);
        if let State::Running(child) = &self.state {
            let _dead = child.link.send(&DesktopCommand::Levels(window.levels.shown()));
        }
    }

    /// If the session is to end, the caller ends the monitor first.
    pub fn handle_event(&mut self, guest_tasks: &mut GuestTasks) -> Option<Wakeup> {
        let ending = match &self.state {
            State::Running(child) => match child.link.receive() {
                Ok(Some(ProcessEvent::Notice(text))) => {
                    say(&text);
                    return None;
                }
                Ok(Some(ProcessEvent::Renderer(renderer))) => {
                    self.renderer = Some(renderer);
                    return None;
                }
                Ok(Some(ProcessEvent::Dropped(path))) => {
                    // Without a display server nothing can be dropped, and nobody could be asked.
                    if self.setup.needs().display.is_some() {
                        guest_tasks.take_dropped(path.as_ref());
                    }
                    return None;
                }
                Ok(Some(ProcessEvent::WantsChooser)) => {
                    guest_tasks.send_chosen_file();
                    return None;
                }
                Ok(Some(ProcessEvent::Chosen(button))) => {
                    guest_tasks.workload.printing.iter().for_each(|it| it.answer(button));
                    return None;
                }
                Ok(Some(ProcessEvent::WantsReview)) => {
                    guest_tasks.offer_changes();
                    return None;
                }
                Ok(Some(ProcessEvent::Ready)) => {
                    self.was_ready = true;
                    self.show_messages_in(child);
                    self.for_agent_service
                        .take()
                        .into_iter()
                        .for_each(|it| guest_tasks.replace_window(Some(it)));
                    self.holder.into_iter().for_each(|holder| self.show_holder(holder));
                    return None;
                }
                Ok(Some(ProcessEvent::Exposed(exposure))) => {
                    self.expose(exposure);
                    return None;
                }
                Ok(Some(ProcessEvent::Switch)) => return Some(Wakeup::Switch),
                Ok(Some(ProcessEvent::Close { by_force })) => {
                    return guest_tasks.workload.close(by_force).map(Wakeup::End);
                }
                Ok(Some(ProcessEvent::BadMonitor(cause))) => Some(Err(anyhow!(cause))),
                Ok(Some(ProcessEvent::Ended(ProcessEnding::Failed(cause)))) => {
                    self.replace(cause, guest_tasks)
                }
                Ok(Some(ProcessEvent::Ended(ending))) => {
                    return Some(Wakeup::End(exit_status(ending)));
                }
                _ => self.replace(format!("{} died", self.name()), guest_tasks),
            },
            State::Waiting { cause, .. } if self.awaits_display() && !is_display_up() => {
                let cause = cause.clone();
                let waiting = timer(DISPLAY_POLL).map(|timer| State::Waiting { timer, cause });
                waiting.map(|state| self.state = state).err().map(Err)
            }
            State::Waiting { cause, .. } => {
                self.was_ready = false;
                say(&format!("{cause}; the session goes on, and {} starts anew", self.name()));
                match self.spawn(guest_tasks) {
                    Ok((child, DesktopPeers { monitor, agent_service })) => {
                        (self.state, self.for_agent_service) =
                            (State::Running(child), agent_service);
                        return monitor.map(Wakeup::NewDesktop);
                    }
                    Err(error) => self.replace(format!("{error:#}"), guest_tasks),
                }
            }
            State::Finished => None,
        };
        ending.map(Wakeup::End)
    }

    /// A session from the launcher has no terminal. Nobody could see it without a window, and ending it would lose
    /// work, so it waits for its display to come back.
    fn awaits_display(&self) -> bool {
        !self.was_ready && queue::is_in_window() && self.setup.needs().display.is_some()
    }

    fn name(&self) -> &'static str {
        match self.setup.window {
            Some(_) => "the window's process",
            None => "the process that plays the sound",
        }
    }

    /// Wipes after the process, and sets the time for the next, if there is to be one. Returns how the session
    /// ends, if it does.
    fn replace(&mut self, cause: String, guest_tasks: &mut GuestTasks) -> Option<Result<u8>> {
        let has_stream = self.setup.ports.as_ref().is_none_or(|ports| !ports.is_empty());
        let pause = self.restarts.next_pause(Instant::now());
        let pause = pause.or(self.awaits_display().then_some(DISPLAY_POLL)).filter(|_| has_stream);
        match self.finish().and_then(|()| pause.map(timer).transpose()) {
            Ok(Some(timer)) => self.state = State::Waiting { timer, cause },
            Ok(None) if self.setup.window.is_some() => {
                self.setup.direct = None;
                return guest_tasks.give_up_window(&cause);
            }
            Ok(None) => say(&format!("{cause}; the session goes on without sound")),
            Err(error) => return Some(Err(error)),
        }
        None
    }

    /// Tells the process to end, so that it clears its buffers while the monitor is wiped.
    pub fn dismiss(&self) {
        queue::use_window(None, false);
        if let State::Running(child) = &self.state {
            child.link.close();
        }
    }

    pub fn finish(&mut self) -> Result<()> {
        self.dismiss();
        let window = self.finish_desktop_process();
        let broker = self.review_broker.take().map(|mut broker| broker.finish()).transpose();
        window.and(broker.map(drop).context("the wipe of the review broker is incomplete"))
    }

    fn finish_desktop_process(&mut self) -> Result<()> {
        let State::Running(mut child) = std::mem::replace(&mut self.state, State::Finished) else {
            return Ok(());
        };
        let (status, _) =
            child.finish().context("the wipe of the desktop process is incomplete")?;
        // A library's child could hold the link open.
        shutdown(&child.link, Shutdown::Read)?;
        while let Ok(Some(report)) = child.link.receive() {
            match report {
                ProcessEvent::Notice(text) => say(&text),
                ProcessEvent::Renderer(renderer) => self.renderer = Some(renderer),
                ProcessEvent::Exposed(exposure) => self.expose(exposure),
                _ => {}
            }
        }
        if let Some(renderer) = self.renderer.take().filter(|_| !status.success()) {
            say(scrub_after(&renderer));
        }
        Ok(())
    }
}

impl Drop for DesktopSupervisor {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
