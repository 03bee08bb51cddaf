//! A picture in plain memory, of which only a comparison shows what changed.

use lacuna_protocol::damage::Damage;
use lacuna_protocol::desktop::{PIXEL, Rect, Size};
use zeroize::Zeroizing;

/// About a line of text.
const BAND: u32 = 16;

pub trait PolledPicture: Send {
    /// Returns the size that the rows have until the next call.
    fn begin_frame(&mut self) -> Size;

    /// In the order of `BGRA`.
    fn read_row(&mut self, y: u32, row: &mut [u8]);
}

pub struct Polled {
    picture: Box<dyn PolledPicture>,
    pub size: Size,
    /// As of the last comparison. Patches come from here, so the window never holds anything else.
    copy: Zeroizing<Vec<u8>>,
}

impl Polled {
    pub fn new(picture: Box<dyn PolledPicture>) -> Self {
        Self { picture, size: Size::default(), copy: Zeroizing::default() }
    }

    pub fn compare(&mut self, damage: &mut Damage) {
        let size =
            Some(self.picture.begin_frame()).filter(|it| it.is_allowed()).unwrap_or_default();
        let whole = size.whole();
        if std::mem::replace(&mut self.size, size) != size {
            (self.copy, *damage) = (vec![0; whole.bytes()].into(), Damage::default());
            size.is_allowed().then(|| damage.add(whole));
        }
        let mut fresh = Zeroizing::new(vec![0; whole.row_bytes()]);
        let mut changed: Option<Rect> = None;
        for (y, old) in (0..).zip(self.copy.chunks_mut(fresh.len().max(1))) {
            self.picture.read_row(y, &mut fresh);
            if *old != **fresh {
                let pixels = || (0..whole.width).zip(old.chunks(PIXEL).zip(fresh.chunks(PIXEL)));
                let differs = |(x, (old, new))| (old != new).then_some(x);
                let x = pixels().find_map(differs).unwrap_or(0);
                let last = pixels().rev().find_map(differs).unwrap_or(x);
                let row = Rect { x, y, width: last + 1 - x, height: 1 };
                changed = Some(changed.map_or(row, |earlier| earlier.union(row)));
                old.copy_from_slice(&fresh);
            }
            if let Some(area) = changed.take_if(|_| (y + 1) % BAND == 0 || y + 1 == whole.height) {
                damage.add(area);
            }
        }
    }

    /// `area` lies within the picture.
    pub fn read(&self, area: Rect, pixels: &mut [u8]) {
        let rows = self.copy.chunks(self.size.whole().row_bytes()).skip(area.y as usize);
        for (target, row) in pixels.chunks_mut(area.row_bytes()).zip(rows) {
            target.copy_from_slice(&row[area.x as usize * PIXEL..][..area.row_bytes()]);
        }
    }
}
