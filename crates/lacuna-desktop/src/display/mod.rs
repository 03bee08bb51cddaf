//! What the desktop process needs of a display: a surface or a frame buffer, a size, input events and a clipboard.
//! Each back end is a child of this module, and nothing else names its libraries.

pub mod direct;
#[cfg(test)]
pub mod trial;
mod winit;

use std::ffi::OsString;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use lacuna_protocol::desktop::{PointerButton, Rect, Size, TouchFrame};
use lacuna_protocol::hardware::InputHolder;

pub fn connect<Message: Send + 'static>() -> Result<Box<dyn DisplayBackend<Message>>> {
    self::winit::connect()
}

/// A connection to a display, with its event loop. Other threads reach the loop by a `Message`.
pub trait DisplayBackend<Message> {
    /// Its messages go to [`DisplayHandler::message`], and are dropped once the loop has ended.
    fn sender(&self) -> Arc<dyn Fn(Message) + Send + Sync>;

    /// A back end that hears of dropped files along with the clipboard gives them to `on_drop`. Any other
    /// sends [`DisplayEvent::FileDropped`].
    fn clipboard(&self, on_drop: OnDrop) -> (Box<dyn Clipboard>, Option<ClipboardListener>);

    /// Returns once the handler has ended the loop or failed, or the display is gone.
    fn run(self: Box<Self>, handler: &mut dyn DisplayHandler<Message>) -> Result<()>;
}

/// What the event loop calls. After [`Flow::End`] or an error, it calls only `stop`.
pub trait DisplayHandler<Message> {
    fn start(&mut self, screen: &dyn HostScreen) -> Result<Flow>;
    fn message(&mut self, screen: &dyn HostScreen, message: Message) -> Result<Flow>;
    fn event(&mut self, event: DisplayEvent) -> Result<Flow>;

    /// Called before the loop sleeps. Returns when to wake it at the latest.
    fn idle(&mut self) -> Option<Instant> {
        None
    }

    /// The handler must drop its window here. There is no `outcome` if it was the display that ended the loop.
    fn stop(&mut self, outcome: Option<&Result<()>>);
}

/// Whether the event loop goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Continue,
    End,
}

/// The screen of a running event loop. Its sizes are at a scale of 1.
pub trait HostScreen {
    fn size(&self) -> Option<Size>;
    fn open(&self, title: &str, size: Size, least: Option<Size>) -> Result<Rc<dyn DisplayWindow>>;
}

pub trait DisplayWindow {
    /// Whether a GPU may see the picture. If not, Vulkan is never loaded.
    fn allows_gpu(&self) -> bool;
    fn create_surface(&self, instance: &wgpu::Instance) -> Option<wgpu::Surface<'static>>;
    /// For the renderer on the processor.
    fn create_framebuffer(&self) -> Result<Box<dyn Framebuffer>>;
    /// On a display with no cursor of its own: where the renderer is to draw an arrow, in the display's pixels. The
    /// back end asks for a redraw when that changes.
    fn pointer(&self) -> Option<[i32; 2]> {
        None
    }
    /// In the display's own pixels.
    fn size(&self) -> Size;
    /// How many of the display's pixels make one at a scale of 1.
    fn scale(&self) -> f64;
    /// A [`DisplayEvent::Redraw`] follows.
    fn request_redraw(&self);
    /// Called just before each image is presented.
    fn before_present(&self);
    /// `size` is at a scale of 1.
    fn request_size(&self, size: Size);
    fn request_attention(&self, is_urgent: bool);
    fn set_title(&self, title: &str);
    fn set_cursor_visible(&self, is_visible: bool);
    fn toggle_full_screen(&self);
}

/// The display's memory, for drawing on the processor.
pub trait Framebuffer {
    /// Has `paint` draw into the display's memory, and shows the rectangles that it returns, which may be none. Returns
    /// false if the display has no buffer free or is switched away; a [`DisplayEvent::Redraw`] then follows when it can
    /// draw.
    fn draw(&mut self, paint: &mut dyn FnMut(Pixels) -> Vec<Rect>) -> Result<bool>;
    /// Zeroes every buffer, and shows that.
    fn wipe(&mut self) -> Result<()>;
}

/// One buffer. It may be write-combined and on the screen, so it is never read, and each pixel is written once.
pub struct Pixels<'a> {
    pub bytes: &'a mut [u8],
    pub size: Size,
    /// In bytes, from one row to the next.
    pub stride: usize,
    pub format: PixelFormat,
    /// 1 if it holds the last frame, 2 if the one before, and so on. 0 if its contents are unknown.
    pub age: u8,
}

/// Both are little-endian words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PixelFormat {
    Xrgb8888,
    /// Intel's display engine keeps no compressed copy of it.
    Xrgb2101010,
}

/// It is session data, so it has no `Debug`.
pub enum DisplayEvent<'a> {
    Redraw,
    /// The window's size or its scale has changed.
    Resized,
    CloseRequested,
    Destroyed,
    Focus(bool),
    FileDropped(OsString),
    Key(KeyInput<'a>),
    /// In the window's pixels.
    PointerMoved([f64; 2]),
    PointerLeft,
    Button {
        button: PointerButton,
        pressed: bool,
    },
    /// Right and up, in notches of a wheel. A touchpad gives fractions.
    Scroll([f64; 2]),
    /// A local touchpad's contacts, for the guest's own driver.
    Touchpad(TouchFrame),
    /// The pointer's events from `true` to `false` were made of those contacts.
    FromTouchpad(bool),
    /// `lacuna_input` has handed a window the keyboard, or given it back.
    InputMoved(InputHolder),
    /// The host has had the local input devices, while the user took them for private.
    InputExposed,
    /// For the user, about the local input devices.
    InputNote(String),
}

pub struct KeyInput<'a> {
    /// Linux's code for the key's place on the keyboard.
    pub code: u16,
    pub pressed: bool,
    /// The display made it up at a change of focus, for a key that was down then.
    pub is_synthetic: bool,
    /// What it types in the host's layout. Enter, Esc and Backspace type their ASCII controls.
    pub text: &'a str,
}

/// The host's clipboard. Its calls can wait for another program.
pub trait Clipboard: Send {
    /// It is empty if the clipboard has nothing of that kind.
    fn read(&mut self, kind: ClipboardKind) -> Result<Vec<u8>>;
    fn write(&mut self, text: String) -> Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClipboardKind {
    Text,
    /// Programs offer a copied picture in this format, whichever it had.
    Png,
}

pub type OnDrop = Box<dyn Fn(OsString) + Send>;

/// Work that a clipboard needs a thread for. The caller starts that, so that its stack is private.
pub struct ClipboardListener {
    pub run: Box<dyn FnOnce() + Send>,
    /// Makes `run` return.
    pub stop: Box<dyn FnOnce()>,
}
