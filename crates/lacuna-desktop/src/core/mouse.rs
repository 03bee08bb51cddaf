//! Turns the window's pointer events into the tablet's.
#![expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "clamped")]

use std::collections::BTreeSet;

use lacuna_protocol::desktop::{POINTER_MAX, PointerButton, PointerEvent, Rect, Size};

use crate::canvas::Placement;

#[derive(Default)]
pub struct Mouse {
    /// In the window's pixels.
    pub position: [f64; 2],
    down: BTreeSet<PointerButton>,
    /// Right and up, in notches that are not yet whole.
    scrolled: [f64; 2],
}

impl Mouse {
    /// Aims at the middle of the guest's pixel, so that the guest finds that pixel however it rounds.
    pub fn motion(&self, picture: Size, area: Rect) -> PointerEvent {
        let [x, y] = Placement::fitted(picture, area).locate(self.position);
        let [x, y] = [(x, picture.width), (y, picture.height)].map(|(place, side)| {
            let share = (place.floor() + 0.5) / f64::from(side.max(1));
            (share * (f64::from(POINTER_MAX) + 1.0)).clamp(0.0, POINTER_MAX.into()) as u16
        });
        PointerEvent::Move { x, y }
    }

    pub fn button(&mut self, button: PointerButton, pressed: bool) -> Option<PointerEvent> {
        let is_new = if pressed { self.down.insert(button) } else { self.down.remove(&button) };
        is_new.then_some(PointerEvent::Button { button, pressed })
    }

    pub fn release_all(&mut self) -> impl Iterator<Item = PointerEvent> + use<> {
        std::mem::take(&mut self.down)
            .into_iter()
            .map(|button| PointerEvent::Button { button, pressed: false })
    }

    pub fn scroll(&mut self, [right, up]: [f64; 2]) -> Option<PointerEvent> {
        let total = [self.scrolled[0] + right, self.scrolled[1] + up];
        self.scrolled = total.map(f64::fract);
        let [right, up] = total.map(|notches| notches as i16);
        (right != 0 || up != 0).then_some(PointerEvent::Scroll { right, up })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_touchpads_small_steps_add_up_to_notches() {
        let mut mouse = Mouse::default();
        let notches = [(); 3].map(|()| mouse.scroll([0.0, -0.375]));
        assert!(notches == [None, None, Some(PointerEvent::Scroll { right: 0, up: -1 })]);
    }

    #[test]
    fn the_border_beside_a_picture_counts_as_its_edge() {
        let mouse = Mouse { position: [999.0, -5.0], ..Mouse::default() };
        let motion = mouse
            .motion(Size { width: 400, height: 400 }, Size { width: 1000, height: 600 }.whole());
        assert!(motion == PointerEvent::Move { x: POINTER_MAX, y: 0 });
    }
}
