//! A window whose keys and pointer come through `lacuna_input`, once the user has handed them over.

use std::time::{Duration, Instant};

use anyhow::Result;
use lacuna_protocol::hardware::InputHolder;

use super::SessionView;
use crate::core::keys::{KeyState, is_for_typing};
use crate::display::{DisplayEvent, Flow};

const HOW: &str = "to type and point here privately, press Left Ctrl + Left Alt together and release them. The same keys give the keyboard back.";
const FAILED: &str = "the keyboard did not come. Try Left Ctrl + Left Alt again. If you are not at this computer's own keyboard, or another program takes those keys, start Lacuna with --input window.";
const OTHER_KEYBOARD: &str = "the session ignores that keyboard, which the host still has";
/// The module answers the chord well within this.
const PATIENCE: Duration = Duration::from_secs(1);

impl SessionView<'_> {
    /// Takes what the module has.
    pub(super) fn read_private_input(&mut self) -> Result<Flow> {
        let Some(private) = self.peers.private_input else { return Ok(Flow::Continue) };
        let mut input = private.input.borrow_mut();
        input.set_screen(self.guest_area());
        let (mut flow, mut wants_pointer) = (Ok(Flow::Continue), false);
        input.dispatch(&mut |event| match event {
            // A dialog takes private keys, but only the host draws a pointer over it.
            DisplayEvent::PointerMoved(_) | DisplayEvent::Button { .. }
                if self.dialogs.is_asking() =>
            {
                wants_pointer = true;
            }
            event if matches!(flow, Ok(Flow::Continue)) => flow = self.follow(event),
            _ => {}
        })?;
        if wants_pointer {
            input.clear();
        }
        private.was_read.notify();
        flow
    }

    /// Sees each of the window's own events first. Returns whether it is to be ignored.
    pub(super) fn screen_host_event(&mut self, event: &DisplayEvent) -> Result<bool> {
        let Some(private) = self.peers.private_input else { return Ok(false) };
        let is_input = matches!(
            event,
            DisplayEvent::Key(_)
                | DisplayEvent::PointerMoved(_)
                | DisplayEvent::Button { .. }
                | DisplayEvent::Scroll(_)
        );
        match event {
            DisplayEvent::Focus(false) => private.input.borrow_mut().clear(),
            DisplayEvent::Focus(true) => private.input.borrow_mut().want(),
            _ if !is_input => {}
            DisplayEvent::Key(key) if self.holder == Some(InputHolder::Session) => {
                if key.pressed && is_for_typing(key.code) {
                    self.note(OTHER_KEYBOARD)?;
                }
                return Ok(true);
            }
            _ if self.holder == Some(InputHolder::Session) => return Ok(true),
            // The module stops listening at a change of terminal, which a window may never hear of.
            _ if self.has_focus => private.input.borrow_mut().want(),
            _ => {}
        }
        Ok(false)
    }

    pub(super) fn follow_holder(&mut self, holder: InputHolder) -> Result<()> {
        if self.holder != Some(holder) && self.peers.private_input.is_some() {
            self.release_all();
            (self.keys, self.chord_seen) = (KeyState::default(), None);
            [HOW, FAILED, OTHER_KEYBOARD].into_iter().for_each(|it| self.dialogs.notes.remove(it));
        }
        self.holder = Some(holder);
        self.show_dialogs()
    }

    /// Called as the window opens, and for a key or a click that the guest does not get.
    pub(super) fn explain_handover(&mut self) -> Result<()> {
        if self.peers.private_input.is_none() || self.holder != Some(InputHolder::Host) {
            return Ok(());
        }
        let has_failed = self.chord_seen.is_some_and(|it| it + PATIENCE < Instant::now());
        self.dialogs.notes.remove(if has_failed { HOW } else { FAILED });
        self.note(if has_failed { FAILED } else { HOW })
    }

    pub(super) fn note(&mut self, text: &str) -> Result<()> {
        self.dialogs.notes.add(text.into());
        self.show_dialogs()
    }
}
