//! Lacuna's own images, which lie over the picture at the window's scale: the bar, a dialog, and the pointer's arrow.

use lacuna_protocol::desktop::{Rect, Size};

use super::pixel::{self, Pixel};
use crate::canvas::DialogImage;

/// `#` is black, and `.` is white. Its tip is its corner.
const ARROW: [&str; 19] = [
    ".           ",
    "..          ",
    ".#.         ",
    ".##.        ",
    ".###.       ",
    ".####.      ",
    ".#####.     ",
    ".######.    ",
    ".#######.   ",
    ".########.  ",
    ".#########. ",
    ".######.....",
    ".###.##.    ",
    ".##..##.    ",
    ".#.  .##.   ",
    "..   .##.   ",
    "      .##.  ",
    "      .##.  ",
    "       ..   ",
];
const ARROW_SIZE: Size = Size { width: 12, height: 19 };

pub struct Sprite {
    pub size: Size,
    pixels: Vec<Pixel>,
    pub corner: [i32; 2],
}

impl Sprite {
    pub fn dialog(image: &DialogImage) -> Self {
        let mut pixels = image.pixels.as_chunks().0.to_vec();
        pixel::reorder(&mut pixels, [0, 1, 2, 3]);
        Self { size: image.size, pixels, corner: [0; 2] }
    }

    pub fn arrow(corner: [i32; 2], scale: u32) -> Self {
        let size = Size { width: ARROW_SIZE.width * scale, height: ARROW_SIZE.height * scale };
        let colour =
            |x: u32, y: u32| match ARROW[(y / scale) as usize].as_bytes()[(x / scale) as usize] {
                b'#' => [0, 0, 0, 0xff],
                b'.' => [0xff; 4],
                _ => [0; 4],
            };
        let pixels = (0..size.height).flat_map(|y| (0..size.width).map(move |x| colour(x, y)));
        Self { size, pixels: pixels.collect(), corner }
    }

    pub fn area(&self, window: Size) -> Option<Rect> {
        pixel::clip(self.corner, self.size, window)
    }

    /// Its pixels on `span`, which is one row high, and where in the span they start.
    pub fn crossing(&self, span: Rect) -> Option<(usize, &[Pixel])> {
        pixel::crossing(&self.pixels, self.size, self.corner, span)
    }
}
