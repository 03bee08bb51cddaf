//! The parts of a picture that have yet to be sent or drawn.

use crate::desktop::Rect;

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
        let joins = |old: Rect, new: Rect| {
            old.intersection(new).is_some() || old.union(new).bytes() == old.bytes() + new.bytes()
        };
        while let Some(index) = self.0.iter().position(|old| joins(*old, area)) {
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
    use super::*;

    #[test]
    fn the_areas_hold_all_that_was_added_and_never_overlap() {
        let mut numbers =
            (1_u32..).map(|index| index.wrapping_pow(3).wrapping_mul(0x9e37_79b9) >> 8);
        for count in 1..200 {
            let mut below = |limit| numbers.next().unwrap() % limit;
            let added = Vec::from_iter((0..count).map(|_| Rect {
                x: below(900),
                y: below(900),
                width: 1 + below(39),
                height: 1 + below(39),
            }));
            let mut damage = Damage::default();
            added.iter().for_each(|&area| damage.add(area));
            let areas = damage.take();
            assert!(areas.len() <= MAX_AREAS);
            for area in added.iter().chain(&areas) {
                let shared =
                    Vec::from_iter(areas.iter().filter_map(|kept| kept.intersection(*area)));
                assert_eq!(shared, [*area]);
            }
        }
    }

    #[test]
    fn the_bands_of_an_area_join_again() {
        let (area, mut damage) =
            (Rect { x: 3, y: 5, width: 1920, height: 2000 }, Damage::default());
        area.bands().for_each(|band| damage.add(band));
        assert_eq!(damage.take(), [area]);
    }
}
