//! The one picture that ramfb, VGA and virtio-gpu all draw on, and what of it the window still lacks.

pub(crate) mod edid;
mod polled;
mod ramfb;
mod surface;

use lacuna_protocol::damage::Damage;
use lacuna_protocol::desktop::{BGRA, PixelOrder, Rect, Size};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use self::polled::Polled;
pub(crate) use self::polled::PolledPicture;
pub(crate) use self::ramfb::CONFIG_SIZE as RAMFB_CONFIG_SIZE;
use self::ramfb::Ramfb;
pub(crate) use self::surface::{PictureBacking, Surface};
use crate::GuestMemory;

/// Tells whoever calls [`Screen::take_frame`] that there may be one.
pub type OnChange = Box<dyn Fn() + Send + Sync>;

pub struct Screen {
    memory: GuestMemory,
    state: Mutex<State>,
    on_change: OnChange,
}

#[derive(Default)]
struct State {
    source: Source,
    damage: Damage,
    cursor_image: Option<CursorImage>,
    is_cursor_image_new: bool,
    cursor: Option<[i32; 2]>,
    /// The size and the cursor of the last frame.
    shown: (Size, Option<[i32; 2]>),
}

#[derive(Default)]
enum Source {
    #[default]
    Off,
    Polled(Polled),
    Gpu(Surface),
}

#[derive(Clone)]
pub struct CursorImage {
    pub pixels: Zeroizing<Vec<u8>>,
    pub order: PixelOrder,
}

/// What has changed since the frame before.
pub struct ScreenFrame {
    /// Zero while the guest shows nothing.
    pub size: Size,
    /// They lie within `size`, and do not overlap.
    pub areas: Vec<Rect>,
    pub new_cursor: Option<CursorImage>,
    pub cursor: Option<[i32; 2]>,
}

impl Source {
    fn size(&self) -> Size {
        match self {
            Self::Off => Size::default(),
            Self::Polled(polled) => polled.size,
            Self::Gpu(surface) => surface.size,
        }
    }
}

impl State {
    fn damage_all(&mut self) {
        self.damage = Damage::default();
        if self.source.size().is_allowed() {
            self.damage.add(self.source.size().whole());
        }
    }
}

impl Screen {
    pub(crate) fn new(memory: GuestMemory, on_change: OnChange) -> Self {
        Self { memory, state: Mutex::default(), on_change }
    }

    /// Whether the picture can change without notice, so that [`Screen::take_frame`] has to look.
    pub fn needs_polling(&self) -> bool {
        matches!(self.state.lock().source, Source::Polled(_))
    }

    pub fn take_frame(&self) -> Option<ScreenFrame> {
        let state = &mut *self.state.lock();
        if let Source::Polled(polled) = &mut state.source {
            polled.compare(&mut state.damage);
        }
        let size = state.source.size();
        let cursor = state.cursor;
        let has_moved = std::mem::replace(&mut state.shown, (size, cursor)) != (size, cursor);
        let areas = state.damage.take();
        let is_new = std::mem::take(&mut state.is_cursor_image_new);
        let new_cursor = state.cursor_image.as_ref().filter(|_| is_new).cloned();
        let differs = has_moved || !areas.is_empty() || new_cursor.is_some();
        differs.then_some(ScreenFrame { size, areas, new_cursor, cursor })
    }

    /// Fills `pixels`, which is as large as `area`, with what is there now. If the picture has shrunk
    /// meanwhile they are black, and another frame follows.
    pub fn read(&self, area: Rect, pixels: &mut [u8]) -> PixelOrder {
        let source = &self.state.lock().source;
        match source {
            Source::Gpu(surface) if area.is_within(surface.size) => {
                surface.read(&self.memory, area, pixels);
                return surface.order;
            }
            Source::Polled(polled) if area.is_within(polled.size) => polled.read(area, pixels),
            _ => pixels.fill(0),
        }
        BGRA
    }

    /// Whether it is off, or was black at the last look.
    pub fn is_blank(&self) -> bool {
        let whole = self.state.lock().source.size().whole();
        let mut row = Zeroizing::new(vec![0; whole.row_bytes()]);
        (0..whole.height).all(|y| {
            self.read(Rect { y, height: 1, ..whole }, &mut row);
            // Any order of pixels has colour in its two middle bytes.
            row.as_chunks().0.iter().all(|pixel| matches!(pixel, [_, 0, 0, _]))
        })
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        (self.on_change)();
    }

    /// Makes the next frame the whole picture with its cursor, for a window that has neither.
    pub fn resend(&self) {
        self.change(|state| {
            state.damage_all();
            state.is_cursor_image_new = true;
        });
    }

    fn replace(&self, source: Source) {
        self.change(|state| {
            state.source = source;
            state.damage_all();
        });
    }

    /// Shows the firmware's frame buffer. A setting that cannot work turns the screen off.
    pub(crate) fn show_ramfb(&self, config: &[u8; RAMFB_CONFIG_SIZE]) {
        match Ramfb::new(config, &self.memory) {
            Some(ramfb) => self.show_polled(Box::new(ramfb)),
            None => self.turn_off(),
        }
    }

    pub(crate) fn show_polled(&self, picture: Box<dyn PolledPicture>) {
        self.replace(Source::Polled(Polled::new(picture)));
    }

    /// Shows the GPU's picture, which takes over from the firmware's frame buffer for good.
    pub(crate) fn show_gpu(&self, surface: Surface) {
        self.replace(Source::Gpu(surface));
    }

    pub(crate) fn turn_off(&self) {
        self.replace(Source::Off);
    }

    pub(crate) fn flush(&self, area: Rect) {
        self.change(|state| {
            if let Some(area) = area.intersection(state.source.size().whole()) {
                state.damage.add(area);
            }
        });
    }

    pub(crate) fn set_cursor_image(&self, image: CursorImage) {
        self.change(|state| (state.cursor_image, state.is_cursor_image_new) = (Some(image), true));
    }

    pub(crate) fn place_cursor(&self, corner: Option<[i32; 2]>) {
        self.change(|state| {
            state.cursor = corner;
            state.cursor_image.take_if(|_| corner.is_none());
        });
    }
}
