//! The parts of the picture that the window has yet to get.

use lacuna_protocol::desktop::Rect;

/// Past this, one rectangle around them all costs less than keeping track.
const MAX_AREAS: usize = 64;

/// What has changed, as rectangles that do not overlap.
#[derive(Default)]
pub struct Damage(Vec<Rect>);

impl Damage {
    pub fn add(&mut self, mut area: Rect) {
        if self.0.len() == MAX_AREAS {
            area = self.0.drain(..).fold(area, Rect::union);
        }
        while let Some(index) = self.0.iter().position(|old| old.intersection(area).is_some()) {
            area = area.union(self.0.swap_remove(index));
        }
        self.0.push(area);
    }

    pub fn take(&mut self) -> Vec<Rect> {
        std::mem::take(&mut self.0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_areas_hold_all_that_was_added_and_never_overlap(
            added in prop::collection::vec((0..900_u32, 0..900_u32, 1..40_u32, 1..40_u32), 1..200),
        ) {
            let added: Vec<_> =
                added.into_iter().map(|(x, y, width, height)| Rect { x, y, width, height }).collect();
            let mut damage = Damage::default();
            added.iter().for_each(|&area| damage.add(area));
            let areas = damage.take();
            prop_assert!(areas.len() <= MAX_AREAS);
            for area in added.iter().chain(&areas) {
                let shared: Vec<_> = areas.iter().filter_map(|kept| kept.intersection(*area)).collect();
                prop_assert_eq!(shared, [*area]);
            }
        }
    }
}
