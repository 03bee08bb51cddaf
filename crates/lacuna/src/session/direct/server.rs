//! The seat's loop: when the session is on the screen, and when it must leave or lock.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use lacuna_base::wait::{PollFlags, Sources};
use lacuna_protocol::Link;
use lacuna_protocol::direct::{SeatCommand, SeatRequest, SystemKey, Terminals};

use super::NewClient;
use super::client::{ClientState, SeatClient};
use super::inputs::OpenInputs;
use crate::host::kms::{DrmFile, GraphicsCards, Outputs};
use crate::host::logind::{SleepEvent, SleepWatcher};
use crate::host::seat::polkit::PasswordPrompt;
use crate::host::seat::{self, Admission, Backlight, Hotplug, Seat, SeatEvent};
use crate::host::sound::{VolumeKey, change_volume};
use crate::ui::message::say;

/// How long the desktop may take to give up the screen.
const SWITCHING_TIME: Duration = Duration::from_secs(30);

#[derive(PartialEq)]
enum Source {
    Warden,
    Client,
    Hotplug,
    Password,
    /// These are read after every wait.
    Other,
}

#[derive(Clone, Copy, PartialEq)]
enum Presence {
    /// No process has asked for the screen yet.
    Unused,
    /// The first switch to the session's terminal must happen by then.
    Coming(Instant),
    /// The session's terminal is active, and whoever is there may see it.
    Here,
    Away,
}

/// The fields are dropped in this order.
pub struct SeatServer {
    client: Option<SeatClient>,
    inputs: OpenInputs,
    password: Option<PasswordPrompt>,
    card: Rc<DrmFile>,
    seat: Box<dyn Seat>,
    cards: GraphicsCards,
    outputs: Option<Outputs>,
    hotplug: Hotplug,
    sleep: Option<SleepWatcher>,
    presence: Presence,
    is_asleep: bool,
    last_input: Instant,
    guest_has_terminal: bool,
}

impl SeatServer {
    pub fn take(cards: GraphicsCards, guest_has_terminal: bool) -> Result<Self> {
        let mut seat = seat::take()?;
        let sleep = match SleepWatcher::start("The private session's screen must be locked") {
            // Without logind, nothing announces a suspend.
            Err(_) if seat.desktop().is_none() => None,
            watcher => Some(watcher?),
        };
        Ok(Self {
            client: None,
            inputs: OpenInputs::default(),
            password: None,
            card: seat.open_card(&cards.shown)?,
            seat,
            cards,
            outputs: None,
            hotplug: Hotplug::watch()?,
            sleep,
            presence: Presence::Unused,
            is_asleep: false,
            last_input: Instant::now(),
            guest_has_terminal,
        })
    }

    pub fn terminals(&self) -> Terminals {
        self.seat.terminals()
    }

    /// Returns once the warden closes its link, or the seat is lost.
    pub fn run(mut self, warden: &Link<(), NewClient>) {
        let outcome = self.serve(warden);
        self.hide();
        if let (Err(error), Some(client)) = (outcome, &self.client) {
            client.send(&SeatCommand::Failed(format!("{error:#}")));
        }
    }

    fn serve(&mut self, warden: &Link<(), NewClient>) -> Result<()> {
        loop {
            while self.follow_seat()? || self.follow_sleep()? {}
            let deadline = self.follow_clock()?;
            self.show_if_due()?;
            // Each of those can call logind, which queues its signals out of sight of a wait.
            if self.follow_seat()? {
                continue;
            }
            let mut sources = Sources::new()
                .readable(Source::Warden, warden)
                .readable(Source::Hotplug, &self.hotplug)
                .readable_fd(Source::Client, self.client.as_ref().map(|it| it.link.as_fd()))
                .readable_fd(Source::Password, self.password.as_ref().map(AsFd::as_fd))
                .readable_fd(Source::Other, self.seat.as_fd())
                .readable_fd(Source::Other, self.sleep.as_ref().map(AsFd::as_fd));
            let lids = self.inputs.lids.iter();
            sources.extend(lids.map(|lid| (Source::Other, lid.0.as_fd(), PollFlags::IN)));
            let ready = sources.wait(deadline)?;
            if ready.has(Source::Client) {
                self.follow_client()?;
            }
            if ready.has(Source::Warden) {
                self.drop_client();
                let Some(client) = warden.receive()? else { return Ok(()) };
                self.client = Some(SeatClient::new(client, self.cards.facts.has_module)?);
            }
            if ready.has(Source::Hotplug) {
                self.follow_hotplug()?;
            }
            if ready.has(Source::Password) {
                self.follow_password()?;
            }
            if self.inputs.has_lid_closed() {
                self.lock()?;
            }
        }
    }

    /// Returns whether anything happened.
    fn follow_seat(&mut self) -> Result<bool> {
        match self.seat.next_event()? {
            None => return Ok(false),
            Some(SeatEvent::Activated) => self.admit()?,
            Some(SeatEvent::Deactivated) => {
                self.hide();
                self.presence = Presence::Away;
                self.seat.let_go();
            }
            Some(SeatEvent::Lock) => self.lock()?,
        }
        Ok(true)
    }

    fn follow_sleep(&mut self) -> Result<bool> {
        match self.sleep.as_mut().map(SleepWatcher::next).transpose()?.flatten() {
            None => return Ok(false),
            Some(SleepEvent::Over) => self.is_asleep = false,
            Some(SleepEvent::Coming(inhibitor)) => {
                self.is_asleep = true;
                self.lock()?;
                self.hide();
                drop(inhibitor);
            }
        }
        Ok(true)
    }

    /// Returns when to call it again.
    fn follow_clock(&mut self) -> Result<Option<Instant>> {
        let idle_limit = self.seat.desktop().and_then(|desktop| desktop.idle_limit);
        match (self.presence, idle_limit.map(|limit| self.last_input + limit)) {
            (Presence::Coming(deadline), _) => {
                ensure!(Instant::now() < deadline, "the desktop does not give up the screen");
                Ok(Some(deadline))
            }
            (Presence::Here, Some(deadline)) if deadline <= Instant::now() => {
                self.lock().map(|()| None)
            }
            (Presence::Here, deadline) => Ok(deadline),
            _ => Ok(None),
        }
    }

    fn follow_client(&mut self) -> Result<()> {
        let Some(client) = &mut self.client else { return Ok(()) };
        let is_drawing = client.state == ClientState::Drawing;
        match client.receive() {
            None => self.drop_client(),
            Some(SeatRequest::Open) if client.state == ClientState::Closed => {
                client.state = ClientState::Hidden;
                if self.presence == Presence::Unused {
                    self.presence = Presence::Coming(Instant::now() + SWITCHING_TIME);
                    self.seat.switch_to(self.seat.terminals().own)?;
                }
                self.answer_if_away();
            }
            Some(SeatRequest::Notice(text)) => say(&text),
            Some(SeatRequest::NotIdle) => self.last_input = Instant::now(),
            Some(SeatRequest::SwitchTo(terminal)) if is_drawing => {
                if let Err(error) = self.leave_for(terminal) {
                    self.presence = Presence::Here;
                    say(&format!("cannot switch terminals: {error:#}"));
                }
            }
            Some(SeatRequest::Key(key)) if is_drawing => self.press(key)?,
            Some(_) => {}
        }
        Ok(())
    }

    /// A process that has just opened waits to hear where it stands.
    fn answer_if_away(&mut self) {
        let client = self.client.as_mut().filter(|it| it.state == ClientState::Hidden);
        if let (Some(client), Presence::Away) = (client, self.presence) {
            client.state = ClientState::Hiding;
            client.send(&SeatCommand::Hide);
        }
    }

    fn follow_hotplug(&mut self) -> Result<()> {
        let [inputs, screens] = self.hotplug.changes();
        let drawing = self.client.as_ref().filter(|it| it.state == ClientState::Drawing);
        if let Some(client) = drawing.filter(|_| inputs) {
            self.inputs.update(&*self.seat, client);
        }
        if screens && drawing.is_some() && Outputs::choose(&self.card)? != self.outputs {
            self.hide();
        }
        Ok(())
    }

    fn follow_password(&mut self) -> Result<()> {
        if !self.password.take().is_some_and(PasswordPrompt::was_answered) {
            say(
                "the session stays hidden, since polkit did not get your password; if nothing asked for it, start your desktop's polkit agent",
            );
            return Ok(());
        }
        self.seat.desktop().into_iter().for_each(|desktop| desktop.note_password());
        self.seat.switch_to(self.seat.terminals().own)
    }

    /// Someone has switched to the session's terminal.
    fn admit(&mut self) -> Result<()> {
        let admission = self.seat.desktop().map(|desktop| (desktop.admit(), desktop.terminal()));
        let Some((admission, terminal)) = admission.filter(|(it, _)| *it != Admission::Show) else {
            (self.presence, self.last_input) = (Presence::Here, Instant::now());
            return Ok(());
        };
        self.leave_for(terminal)?;
        self.answer_if_away();
        if admission == Admission::AskForPassword && self.password.is_none() {
            self.password = Some(PasswordPrompt::open(!self.guest_has_terminal)?);
        }
        Ok(())
    }

    fn show_if_due(&mut self) -> Result<()> {
        let is_due = self.presence == Presence::Here && !self.is_asleep;
        let client = self.client.as_mut().filter(|it| is_due && it.state == ClientState::Hidden);
        let Some(client) = client else { return Ok(()) };
        let Some(outputs) = Outputs::choose(&self.card)? else {
            // Later on, the only monitor is unplugged or asleep, and its return is a hot-plug.
            ensure!(self.outputs.is_some(), "--display direct finds no screen");
            return Ok(());
        };
        let shown = client.show(&self.card, &self.cards.facts.driver, &outputs);
        self.outputs = Some(outputs);
        if let Err(error) = shown {
            // A switch away, of which logind has yet to tell, makes mode setting fail too.
            return if self.seat.is_on_screen() { Err(error) } else { Ok(()) };
        }
        self.inputs.update(&*self.seat, client);
        for other in &self.cards.others {
            let _ = self.seat.open_device(other).map(|file| Outputs::turn_all_off(&DrmFile(file)));
            self.seat.close_device(other);
        }
        Ok(())
    }

    fn hide(&mut self) {
        self.client.iter_mut().for_each(SeatClient::hide);
        self.inputs.close(&*self.seat);
    }

    fn drop_client(&mut self) {
        self.inputs.close(&*self.seat);
        self.client = None;
    }

    fn leave_for(&mut self, terminal: u8) -> Result<()> {
        if terminal == self.seat.terminals().own {
            return Ok(());
        }
        self.hide();
        self.presence = Presence::Away;
        self.seat.switch_to(terminal)
    }

    /// A text console has no lock screen, so there the session stays as any program would.
    fn lock(&mut self) -> Result<()> {
        let desktop = self.seat.terminals().desktop.filter(|_| self.presence == Presence::Here);
        let Some(terminal) = desktop else { return Ok(()) };
        self.hide();
        self.seat.desktop().into_iter().for_each(|desktop| desktop.lock());
        self.leave_for(terminal)
    }

    fn press(&mut self, key: SystemKey) -> Result<()> {
        match key {
            SystemKey::Lock => return self.lock(),
            SystemKey::Louder => change_volume(VolumeKey::Up),
            SystemKey::Quieter => change_volume(VolumeKey::Down),
            SystemKey::Mute => change_volume(VolumeKey::Mute),
            SystemKey::Brighter | SystemKey::Dimmer => {
                if let Some(backlight) = Backlight::find()
                    && let Some(level) = backlight.next_level(key == SystemKey::Brighter)
                    && let Err(error) = self.seat.set_brightness(&backlight, level)
                {
                    say(&format!("cannot change the brightness: {error:#}"));
                }
            }
        }
        Ok(())
    }
}
