//! The guest's picture and cursor, decrypted into this process's private heap.

use anyhow::Result;
use lacuna_channel::{KeyBytes, PixelDecryptor};
use lacuna_protocol::desktop::{BGRA, CURSOR_SIDE, PIXEL, Patch, Plane, Rect, Size};

use super::pixel::{self, Pixel};
use crate::canvas::{Ciphertext, EncryptedFrame};

pub struct Picture {
    decryptor: Option<PixelDecryptor>,
    size: Size,
    screen: Vec<Pixel>,
    cursor_image: Vec<Pixel>,
    cursor: Option<[i32; 2]>,
    /// For a patch that is narrower than its plane.
    scratch: Vec<Pixel>,
}

fn black(size: Size) -> Vec<Pixel> {
    vec![[0; PIXEL]; size.whole().bytes() / PIXEL]
}

impl Default for Picture {
    fn default() -> Self {
        Self {
            decryptor: None,
            size: Size::default(),
            screen: Vec::new(),
            cursor_image: black(Size::CURSOR),
            cursor: None,
            scratch: Vec::new(),
        }
    }
}

impl Picture {
    pub fn set_key(&mut self, key: &KeyBytes) -> Result<()> {
        self.decryptor = Some(PixelDecryptor::new(key)?);
        Ok(())
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn cursor(&self) -> Option<[i32; 2]> {
        self.cursor
    }

    fn cursor_area(&self) -> Option<Rect> {
        pixel::clip(self.cursor?, Size::CURSOR, self.size)
    }

    /// Returns the areas that look different now.
    pub fn update(&mut self, frame: &EncryptedFrame) -> Result<Vec<Rect>> {
        if frame.size() != self.size {
            // The old one is freed first, since the heap never shrinks.
            self.screen = Vec::new();
            (self.size, self.screen) = (frame.size(), black(frame.size()));
        }
        let mut changed = Vec::new();
        let mut is_cursor_changed = self.cursor != frame.cursor();
        for (patch, ciphertext) in frame.patches() {
            self.decrypt(patch, ciphertext)?;
            match patch.plane {
                Plane::Screen => changed.push(patch.area),
                Plane::Cursor => is_cursor_changed = true,
            }
        }
        if is_cursor_changed {
            changed.extend(self.cursor_area());
            self.cursor = frame.cursor();
            changed.extend(self.cursor_area());
        }
        Ok(changed)
    }

    fn decrypt(&mut self, patch: Patch, ciphertext: Ciphertext) -> Result<()> {
        let Patch { plane, area, order, counter } = patch;
        // A frame can still be on its way when the key is erased.
        let Some(decryptor) = &self.decryptor else { return Ok(()) };
        let decrypt_into = |pixels: &mut [Pixel]| -> Result<()> {
            ciphertext.copy_to(pixels.as_flattened_mut())?;
            decryptor.decrypt(counter, pixels.as_flattened_mut())?;
            if order != BGRA {
                pixel::reorder(pixels, order);
            }
            Ok(())
        };
        let (plane, stride) = match plane {
            Plane::Screen => (&mut self.screen, self.size.width as usize),
            Plane::Cursor => (&mut self.cursor_image, CURSOR_SIDE as usize),
        };
        let rows = &mut plane[area.y as usize * stride..area.bottom() as usize * stride];
        let width = area.width as usize;
        if width == stride {
            return decrypt_into(rows);
        }
        self.scratch.resize(area.bytes() / PIXEL, [0; PIXEL]);
        decrypt_into(&mut self.scratch)?;
        for (row, pixels) in rows.chunks_exact_mut(stride).zip(self.scratch.chunks_exact(width)) {
            row[area.x as usize..][..width].copy_from_slice(pixels);
        }
        Ok(())
    }

    /// One row of the picture, with the cursor on it. If the cursor crosses it, it is made in `scratch`.
    pub fn row<'a>(&'a self, y: u32, scratch: &'a mut Vec<Pixel>) -> &'a [Pixel] {
        let width = self.size.width as usize;
        let row = &self.screen[y as usize * width..][..width];
        let span = Rect { x: 0, y, width: self.size.width, height: 1 };
        let Some((start, cursor)) =
            self.cursor.and_then(|at| pixel::crossing(&self.cursor_image, Size::CURSOR, at, span))
        else {
            return row;
        };
        row.clone_into(scratch);
        pixel::blend_over(&mut scratch[start..], cursor);
        scratch
    }
}
