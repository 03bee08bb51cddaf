//! What a renderer does, and what the two renderers share.

mod frame;
mod placement;

use anyhow::{Error, Result};
use lacuna_channel::KeyBytes;
use lacuna_protocol::Renderer;
use lacuna_protocol::desktop::Size;

pub use self::frame::{Ciphertext, EncryptedFrame, FrameAssembler};
pub use self::placement::{BAR_HEIGHT, DialogImage, Placement, bar_size, below_bar};

/// Decrypts the guest's frames, and draws them into a window with Lacuna's dialog on top. The picture is empty until it
/// gets a key and a frame.
pub trait Canvas {
    fn renderer(&self) -> Renderer;
    fn set_key(&mut self, key: &KeyBytes) -> Result<()>;
    fn update(&mut self, frame: &EncryptedFrame) -> Result<()>;
    fn picture_size(&self) -> Size;
    /// Whether the guest shows a cursor.
    fn has_cursor(&self) -> bool;

    fn size(&self) -> Size;
    fn resize(&mut self, size: Size);
    /// The picture and the dialog lie below it, and it is drawn over both.
    fn set_bar(&mut self, bar: &DialogImage);
    fn set_overlay(&mut self, overlay: Option<&DialogImage>);
    /// Returns whether it drew. If not, a `DisplayEvent::Redraw` follows when it can.
    fn draw(&mut self) -> Result<bool>;

    /// Starts anew after `cause` has stopped the drawing, or returns that. The picture is then empty and has no key.
    fn recover(&mut self, cause: Error) -> Result<()>;
    /// Overwrites the picture, its key, the bar and the dialog, and each of the display's buffers that has held them. It
    /// can be used again with a key and a whole frame. An error says what may remain.
    fn scrub(&mut self) -> Result<()>;
}
