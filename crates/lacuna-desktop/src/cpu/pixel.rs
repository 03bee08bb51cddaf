//! Arithmetic on runs of pixels. Most of it treats two channels at once, as the halves of a word.

use lacuna_protocol::desktop::{PixelOrder, Rect, Size};

use crate::display::PixelFormat;

/// Blue, green, red and alpha, which is the order of `Xrgb8888` and of nearly every guest.
pub type Pixel = [u8; 4];

/// The weight that stands for 1.
pub const WHOLE: u32 = 256;
const EVEN_BYTES: u32 = 0x00ff_00ff;

pub fn reorder(pixels: &mut [Pixel], [red, green, blue, alpha]: PixelOrder) {
    let shifts = [blue, green, red, alpha].map(|place| 8 * u32::from(place));
    for pixel in pixels {
        let word = u32::from_le_bytes(*pixel);
        let byte = |place: usize| (word >> shifts[place] & 0xff) << (8 * place);
        *pixel = (byte(0) | byte(1) | byte(2) | byte(3)).to_le_bytes();
    }
}

/// `weight` is the share of `far`.
#[inline]
pub fn mix(near: Pixel, far: Pixel, weight: u32) -> Pixel {
    let (near, far) = (u32::from_le_bytes(near), u32::from_le_bytes(far));
    let sum = |near: u32, far: u32| {
        (near & EVEN_BYTES) * (WHOLE - weight) + (far & EVEN_BYTES) * weight + 0x0080_0080
    };
    (sum(near, far) >> 8 & EVEN_BYTES | sum(near >> 8, far >> 8) & !EVEN_BYTES).to_le_bytes()
}

/// Leaves 35% of the brightness, as `present.wgsl` does.
pub fn dim(pixels: &mut [Pixel]) {
    for pixel in pixels {
        *pixel = mix([0; 4], *pixel, 90);
    }
}

/// The colours of `upper` are already multiplied by its alpha.
pub fn blend_over(lower: &mut [Pixel], upper: &[Pixel]) {
    for (lower, upper) in lower.iter_mut().zip(upper) {
        let showing = u16::from(255 - upper[3]);
        for (lower, upper) in lower.iter_mut().zip(upper) {
            let sum = u16::from(*upper) + (u16::from(*lower) * showing + 127) / 255;
            *lower = sum.try_into().unwrap_or(u8::MAX);
        }
    }
}

/// Writes each pixel of the display's memory once, and reads none.
pub fn store(target: &mut [[u8; 4]], pixels: &[Pixel], format: PixelFormat) {
    let pairs = target.iter_mut().zip(pixels);
    match format {
        PixelFormat::Xrgb8888 => pairs.for_each(|(target, pixel)| {
            *target = (u32::from_le_bytes(*pixel) | 0xff00_0000).to_le_bytes();
        }),
        PixelFormat::Xrgb2101010 => pairs.for_each(|(target, pixel)| {
            let word = u32::from_le_bytes(*pixel);
            let upper = (word & 0xff) << 2 | (word & 0xff00) << 4 | (word & 0xff_0000) << 6;
            // Each channel's two highest bits become its lowest too, so that white stays white.
            *target = (0xc000_0000 | upper | upper >> 8 & 0x0030_0c03).to_le_bytes();
        }),
    }
}

/// The part of a plane that an image covers, whose corner may lie anywhere.
pub fn clip([x, y]: [i32; 2], image: Size, plane: Size) -> Option<Rect> {
    let edges = |start: i32, length: u32| {
        (start.max(0).cast_unsigned(), length.saturating_sub(start.min(0).unsigned_abs()))
    };
    let ((x, width), (y, height)) = (edges(x, image.width), edges(y, image.height));
    Rect { x, y, width, height }.intersection(plane.whole())
}

/// The pixels of an image that lie on `span`, which is one row high, and where in the span they start.
pub fn crossing(
    image: &[Pixel],
    size: Size,
    corner: [i32; 2],
    span: Rect,
) -> Option<(usize, &[Pixel])> {
    let reach = Size { width: span.right(), height: span.bottom() };
    let shared = clip(corner, size, reach)?.intersection(span)?;
    let x = shared.x.checked_sub_signed(corner[0])? as usize;
    let y = shared.y.checked_sub_signed(corner[1])? as usize;
    let pixels = &image[y * size.width as usize + x..][..shared.width as usize];
    Some(((shared.x - span.x) as usize, pixels))
}
