//! Composes the picture, the dialog, the bar and the arrow, a row at a time, and only where they have changed.

use std::collections::VecDeque;

use anyhow::Result;
use lacuna_channel::KeyBytes;
use lacuna_protocol::damage::Damage;
use lacuna_protocol::desktop::{PIXEL, Rect, Size};

use super::picture::Picture;
use super::pixel::{self, Pixel};
use super::scaling::Scaler;
use super::sprite::Sprite;
use crate::canvas::{DialogImage, EncryptedFrame, below_bar};
use crate::display::Pixels;

/// A buffer that is older than this is painted whole.
const OLDEST: usize = 4;

/// All its plaintext is on the heap, which zeroes what is freed. So dropping it erases the picture and the key.
#[derive(Default)]
pub struct Compositor {
    picture: Picture,
    /// The size of the last buffer, for which all below is laid out.
    window: Size,
    scaler: Scaler,
    /// The image keeps only the dialog's size and kind.
    dialog: Option<(DialogImage, Sprite)>,
    bar: Option<Sprite>,
    /// With its scale.
    arrow: Option<(u32, Sprite)>,
    /// What has changed since the last frame.
    damage: Damage,
    /// What had changed for each of the last frames, the latest first.
    history: VecDeque<Vec<Rect>>,
    row: Vec<Pixel>,
}

impl Compositor {
    pub fn set_key(&mut self, key: &KeyBytes) -> Result<()> {
        self.picture.set_key(key)
    }

    pub fn picture_size(&self) -> Size {
        self.picture.size()
    }

    pub fn has_cursor(&self) -> bool {
        self.picture.cursor().is_some()
    }

    pub fn update(&mut self, frame: &EncryptedFrame) -> Result<()> {
        let old_size = self.picture.size();
        let changed = self.picture.update(frame);
        lacuna_base::registers::overwrite();
        if self.picture.size() != old_size {
            self.lay_out();
        }
        changed?.into_iter().for_each(|area| self.invalidate(Some(self.scaler.reach(area))));
        Ok(())
    }

    pub fn set_bar(&mut self, bar: &DialogImage) {
        let old = self.bar.replace(Sprite::dialog(bar));
        if old.is_none_or(|old| old.size != bar.size) {
            self.lay_out();
        }
        self.invalidate(Some(bar.size.whole()));
    }

    pub fn set_overlay(&mut self, overlay: Option<&DialogImage>) {
        let was_dimmed = self.is_dimmed();
        self.invalidate(self.dialog_area());
        self.dialog = overlay.map(|it| (it.without_pixels(), Sprite::dialog(it)));
        self.place_dialog();
        let is_all_new = self.is_dimmed() != was_dimmed;
        self.invalidate(if is_all_new { Some(self.window.whole()) } else { self.dialog_area() });
    }

    /// Shows the arrow with its tip at that place, or hides it.
    pub fn set_pointer(&mut self, tip: Option<[i32; 2]>, scale: u32) {
        let shown = self.arrow.as_ref().map(|(scale, arrow)| (arrow.corner, *scale));
        if shown != tip.map(|tip| (tip, scale)) {
            self.invalidate(self.arrow_area());
            self.arrow = tip.map(|tip| (scale, Sprite::arrow(tip, scale)));
            self.invalidate(self.arrow_area());
        }
    }

    fn is_dimmed(&self) -> bool {
        self.dialog.as_ref().is_some_and(|(image, _)| image.is_modal)
    }

    fn guest_area(&self) -> Rect {
        below_bar(self.window, self.bar.as_ref().map(|bar| bar.size).unwrap_or_default())
    }

    fn dialog_area(&self) -> Option<Rect> {
        self.dialog.as_ref()?.1.area(self.window)
    }

    fn arrow_area(&self) -> Option<Rect> {
        self.arrow.as_ref()?.1.area(self.window)
    }

    fn invalidate(&mut self, area: Option<Rect>) {
        if let Some(area) = area.and_then(|area| area.intersection(self.window.whole())) {
            self.damage.add(area);
        }
    }

    fn place_dialog(&mut self) {
        let area = self.guest_area();
        if let Some((image, sprite)) = &mut self.dialog {
            sprite.corner = image.corner(area);
        }
    }

    fn lay_out(&mut self) {
        self.scaler = Scaler::new(self.picture.size(), self.guest_area());
        self.place_dialog();
        self.damage = Damage::default();
        self.history.clear();
        self.invalidate(Some(self.window.whole()));
    }

    /// Brings the buffer up to date, and returns the areas that it wrote. They do not overlap.
    pub fn paint(&mut self, target: Pixels) -> Vec<Rect> {
        if target.size != self.window {
            self.window = target.size;
            self.lay_out();
        }
        let new = self.damage.take();
        let missed = usize::from(target.age).checked_sub(1).filter(|it| *it <= self.history.len());
        let stale = match missed {
            Some(missed) => {
                new.iter().chain(self.history.range(..missed).flatten()).copied().collect()
            }
            None => vec![self.window.whole()],
        };
        stale.into_iter().for_each(|area| self.invalidate(Some(area)));
        let areas = self.damage.take();
        // A display need not count a frame in which nothing was painted. If it does, later frames only paint more.
        if !areas.is_empty() {
            self.history.push_front(new);
            self.history.truncate(OLDEST - 1);
        }
        for area in &areas {
            self.row.resize(area.width as usize, [0; PIXEL]);
            for y in area.y..area.bottom() {
                let start = y as usize * target.stride + area.x as usize * PIXEL;
                let run = target.bytes[start..][..area.row_bytes()].as_chunks_mut().0;
                self.compose(Rect { y, height: 1, ..*area }, |pixels| {
                    pixel::store(run, pixels, target.format)
                });
            }
        }
        lacuna_base::registers::overwrite();
        areas
    }

    fn compose(&mut self, span: Rect, store: impl FnOnce(&[Pixel])) {
        let is_dimmed = self.is_dimmed();
        let dialog = self.dialog.as_ref().and_then(|it| it.1.crossing(span));
        let bar = self.bar.as_ref().and_then(|it| it.crossing(span));
        let arrow = self.arrow.as_ref().and_then(|it| it.1.crossing(span));
        let is_bare = !is_dimmed && dialog.is_none() && bar.is_none() && arrow.is_none();
        if is_bare && let Some(pixels) = self.scaler.unscaled(&self.picture, span) {
            return store(pixels);
        }
        self.scaler.fill(&self.picture, [span.x, span.y], &mut self.row);
        if is_dimmed {
            pixel::dim(&mut self.row);
        }
        for (start, pixels) in dialog.into_iter().chain(bar) {
            self.row[start..][..pixels.len()].copy_from_slice(pixels);
        }
        if let Some((start, pixels)) = arrow {
            pixel::blend_over(&mut self.row[start..], pixels);
        }
        store(&self.row);
    }
}
