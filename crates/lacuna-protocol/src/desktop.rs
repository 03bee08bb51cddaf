//! What the monitor and the desktop process say to each other. It is session data: it crosses only
//! encrypted, and nothing here has `Debug` but geometry, for tests.

use serde::{Deserialize, Serialize};

/// A picture's greatest width and height. Any Vulkan device can bind a buffer of that size.
pub const MAX_SIDE: u32 = 5120;
pub const CURSOR_SIDE: u32 = 64;
pub const PIXEL: usize = 4;
/// The most pixel bytes in one record. It fits a processor's cache, and delays sound little.
pub const MAX_PATCH: usize = 128 << 10;
/// A pointer's coordinates run from 0 to this, across the picture.
pub const POINTER_MAX: u16 = 0x7fff;

/// The guest's touchpad is 120 mm by 100, in units of which a millimetre has this many.
pub const TOUCHPAD_RESOLUTION: u16 = 40;
pub const TOUCHPAD_SIZE: [u16; 2] = [120 * TOUCHPAD_RESOLUTION, 100 * TOUCHPAD_RESOLUTION];
pub const MAX_CONTACTS: usize = 5;

/// Sound is always 16-bit little-endian stereo at this rate.
pub const SAMPLE_RATE: u32 = 48_000;
pub const SOUND_FRAME: usize = 4;
/// The most sound bytes in one record.
pub const MAX_SAMPLES: usize = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rect {
    pub x: u32,
    pub y: u32,
    pub width: u32,
    pub height: u32,
}

/// Where red, green, blue and alpha lie among a pixel's four bytes.
pub type PixelOrder = [u8; 4];
pub const BGRA: PixelOrder = [2, 1, 0, 3];

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Plane {
    Screen,
    Cursor,
}

/// A rectangle of pixels, row after row without gaps.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Patch {
    pub plane: Plane,
    pub area: Rect,
    pub order: PixelOrder,
    /// The counter under which the pixels were encrypted.
    pub counter: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SoundDirection {
    Playback,
    Capture,
}

#[derive(Serialize, Deserialize)]
pub enum ToDesktop {
    /// Its ciphertext is in the ring, or without one follows on the stream. The patches of one frame do not overlap.
    Patch(Patch),
    /// Ends a frame, which is then in flight until a [`ToMonitor::Shown`]. A new size starts black.
    Frame {
        size: Size,
        cursor: Option<[i32; 2]>,
    },
    Play(Vec<u8>),
    /// Opens or closes the microphone.
    Listen(bool),
}

#[derive(Serialize, Deserialize)]
pub enum ToMonitor {
    Shown,
    Resized(DisplayMode),
    /// The code is Linux's for that place on the keyboard. A press may repeat.
    Key {
        code: u16,
        pressed: bool,
    },
    Pointer(PointerEvent),
    Touchpad(TouchFrame),
    /// What the desktop process makes of the contacts, for a guest that does not read those.
    TouchpadPointer(PointerEvent),
    /// So many more bytes have reached the host's speaker. It ran dry if it wanted more than it got.
    Played {
        bytes: u32,
        ran_dry: bool,
    },
    Recorded(Vec<u8>),
    /// The device is missing or gone, for now.
    Lost(SoundDirection),
    /// The window has lost the picture and the cursor, and needs them whole.
    Resend,
}

/// The window's size and density, which the guest sees as its display's.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DisplayMode {
    pub size: Size,
    pub dots_per_inch: u16,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum PointerEvent {
    Move {
        x: u16,
        y: u16,
    },
    Button {
        button: PointerButton,
        pressed: bool,
    },
    /// In notches of a wheel.
    Scroll {
        right: i16,
        up: i16,
    },
}

/// All that touches the pad, by slot.
pub type TouchFrame = [Option<Contact>; MAX_CONTACTS];

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    /// It changes when another finger takes the slot.
    pub finger: u8,
    pub x: u16,
    pub y: u16,
    pub is_palm: bool,
}

/// In the order of Linux's codes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PointerButton {
    Left,
    Right,
    Middle,
    Back,
    Forward,
}

impl Size {
    pub const CURSOR: Self = Self { width: CURSOR_SIDE, height: CURSOR_SIDE };

    pub fn whole(self) -> Rect {
        Rect { x: 0, y: 0, width: self.width, height: self.height }
    }

    pub fn is_allowed(self) -> bool {
        [self.width, self.height].iter().all(|side| (1..=MAX_SIDE).contains(side))
    }
}

impl Rect {
    pub fn size(self) -> Size {
        Size { width: self.width, height: self.height }
    }

    pub fn right(self) -> u32 {
        self.x.saturating_add(self.width)
    }

    pub fn bottom(self) -> u32 {
        self.y.saturating_add(self.height)
    }

    pub fn is_within(self, size: Size) -> bool {
        self.right() <= size.width && self.bottom() <= size.height
    }

    pub fn row_bytes(self) -> usize {
        self.width as usize * PIXEL
    }

    pub fn bytes(self) -> usize {
        self.row_bytes().saturating_mul(self.height as usize)
    }

    /// `None` if they share no pixel.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let (x, y) = (self.x.max(other.x), self.y.max(other.y));
        let (right, bottom) = (self.right().min(other.right()), self.bottom().min(other.bottom()));
        (x < right && y < bottom).then(|| Self { x, y, width: right - x, height: bottom - y })
    }

    /// The smallest rectangle that holds both.
    pub fn union(self, other: Self) -> Self {
        let (x, y) = (self.x.min(other.x), self.y.min(other.y));
        let (right, bottom) = (self.right().max(other.right()), self.bottom().max(other.bottom()));
        Self { x, y, width: right - x, height: bottom - y }
    }

    /// Cuts it into bands of whole rows that each fit a patch.
    pub fn bands(self) -> impl Iterator<Item = Self> {
        let rows = u32::try_from(MAX_PATCH / self.row_bytes().max(1)).unwrap_or(1).max(1);
        let band = move |y| Self { y, height: rows.min(self.bottom() - y), ..self };
        (self.y..self.bottom()).step_by(rows as usize).map(band)
    }
}
