use std::os::unix::net::UnixStream;

use fastrand::Rng;
use lacuna_channel::{DesktopKeys, KeyBytes, MonitorKeys, PixelContext};
use lacuna_protocol::desktop::{BGRA, PIXEL, Patch, Plane, Rect, Size};

use super::Compositor;
use crate::canvas::{DialogImage, EncryptedFrame, FrameAssembler};
use crate::display::{PixelFormat, Pixels};

/// Plays a guest and its monitor.
pub struct RandomFrames {
    pub random: Rng,
    pub key: Box<KeyBytes>,
    context: PixelContext,
    assembler: FrameAssembler,
    size: Size,
}

impl RandomFrames {
    pub fn new(seed: u64) -> Self {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        let monitor = std::thread::spawn(move || MonitorKeys::<u8, u8>::agree(&mut near).unwrap());
        let key = DesktopKeys::<u8, u8>::agree(&mut far).unwrap().pixels;
        let context = monitor.join().unwrap().pixels;
        let assembler = FrameAssembler::new(None).unwrap();
        Self { random: Rng::with_seed(seed), key, context, assembler, size: Size::default() }
    }

    pub fn size(&mut self, largest: u32) -> Size {
        Size { width: self.random.u32(1..=largest), height: self.random.u32(1..=largest) }
    }

    pub fn point(&mut self) -> Option<[i32; 2]> {
        match self.random.u8(..12) {
            0..3 => None,
            3 => Some([i32::MIN, i32::MAX]),
            _ => Some([(); 2].map(|()| self.random.i32(-70..90))),
        }
    }

    fn add(&mut self, plane: Plane, area: Rect, fill: Option<u8>) {
        let (mut pixels, mut order) = (vec![fill.unwrap_or(0); area.bytes()], BGRA);
        if fill.is_none() {
            self.random.fill(&mut pixels);
        }
        if self.random.bool() {
            self.random.shuffle(&mut order);
        }
        let counter = self.context.encrypt(&mut pixels).unwrap();
        self.assembler.add(Patch { plane, area, order, counter }, &mut &pixels[..]).unwrap();
    }

    /// A whole picture of one grey.
    fn plain(&mut self, size: Size, grey: u8) -> EncryptedFrame {
        self.add(Plane::Screen, size.whole(), Some(grey));
        self.assembler.finish(size, None).unwrap()
    }

    /// It changes a part of the picture, moves the cursor, and at times changes that or the size.
    pub fn frame(&mut self) -> EncryptedFrame {
        let area = if self.size == Size::default() || self.random.u8(..6) == 0 {
            self.size = self.size(90);
            self.size.whole()
        } else {
            let (x, y) = (self.random.u32(..self.size.width), self.random.u32(..self.size.height));
            Rect { x, y, ..self.size(30).whole() }.intersection(self.size.whole()).unwrap()
        };
        self.add(Plane::Screen, area, None);
        if self.random.u8(..3) == 0 {
            self.add(Plane::Cursor, Size::CURSOR.whole(), None);
        }
        let cursor = self.point();
        self.assembler.finish(self.size, cursor).unwrap()
    }

    pub fn image(&mut self, size: Size) -> DialogImage {
        let mut pixels = vec![0; size.whole().bytes()];
        self.random.fill(&mut pixels);
        DialogImage { size, pixels, is_modal: self.random.bool() }
    }

    pub fn dialog(&mut self) -> Option<DialogImage> {
        let size = self.size(70);
        self.random.bool().then(|| self.image(size))
    }

    pub fn bar(&mut self) -> DialogImage {
        let size = Size { width: self.random.u32(1..200), height: self.random.u32(1..4) };
        self.image(size)
    }
}

/// Its rows have a gap of one pixel between them.
#[derive(Clone)]
pub struct Buffer {
    size: Size,
    bytes: Vec<u8>,
}

impl Buffer {
    const UNWRITTEN: u8 = 0x11;

    pub fn new(size: Size) -> Self {
        let padded = Size { width: size.width + 1, ..size };
        Self { size, bytes: vec![Self::UNWRITTEN; padded.whole().bytes()] }
    }

    pub fn paint(
        &mut self,
        compositor: &mut Compositor,
        age: u8,
        format: PixelFormat,
    ) -> Vec<Rect> {
        let stride = self.size.whole().row_bytes() + PIXEL;
        compositor.paint(Pixels { bytes: &mut self.bytes, size: self.size, stride, format, age })
    }

    pub fn pixels(&self) -> Vec<[u8; PIXEL]> {
        let rows = self.bytes.as_chunks().0.chunks(self.size.width as usize + 1);
        let (gaps, rows): (Vec<_>, Vec<_>) = rows.map(|row| row.split_last().unwrap()).unzip();
        assert!(gaps.iter().all(|gap: &&[u8; PIXEL]| **gap == [Self::UNWRITTEN; PIXEL]));
        rows.concat()
    }
}

fn keyed(frames: &RandomFrames) -> Compositor {
    let mut compositor = Compositor::default();
    compositor.set_key(&frames.key).unwrap();
    compositor
}

#[test]
fn a_buffer_of_any_age_ends_up_as_if_painted_whole() {
    let mut frames = RandomFrames::new(22);
    for count in [1, 2, 3, 5] {
        let mut compositors = [(); 2].map(|()| keyed(&frames));
        let mut buffers = Vec::new();
        for round in 0..150 {
            if round % 30 == 0 {
                buffers = vec![Buffer::new(frames.size(120)); count];
            }
            let (frame, dialog, tip) = (frames.frame(), frames.dialog(), frames.point());
            let (changes, bar) = (frames.random.u8(..), frames.bar());
            for compositor in &mut compositors {
                compositor.update(&frame).unwrap();
                if changes & 3 == 0 {
                    compositor.set_overlay(dialog.as_ref());
                }
                if changes & 12 == 0 {
                    compositor.set_bar(&bar);
                }
                compositor.set_pointer(tip, 1 + u32::from(changes >> 7));
            }
            let age = if round % 30 < count { 0 } else { count.try_into().unwrap() };
            let buffer = &mut buffers[round % count];
            let mut whole = Buffer::new(buffer.size);
            buffer.paint(&mut compositors[0], age, PixelFormat::Xrgb8888);
            whole.paint(&mut compositors[1], 0, PixelFormat::Xrgb8888);
            assert!(buffer.pixels() == whole.pixels(), "{count} buffers, round {round}");
        }
    }
}

#[test]
fn the_bar_covers_none_of_the_picture_and_no_frame_or_dialog_reaches_it() {
    const WINDOW: Size = Size { width: 60, height: 50 };
    let mut frames = RandomFrames::new(23);
    let (mut with_bar, mut without) = (keyed(&frames), keyed(&frames));
    let bar = frames.image(Size { height: 10, ..WINDOW });
    let opaque = |&[red, green, blue, _]: &[u8; PIXEL]| [blue, green, red, 0xff];
    let expected_bar = Vec::from_iter(bar.pixels.as_chunks().0.iter().map(opaque));
    with_bar.set_bar(&bar);
    let mut buffers = [WINDOW, Size { height: 40, ..WINDOW }].map(Buffer::new);
    for round in 0..200 {
        let (frame, dialog) = (frames.frame(), frames.dialog());
        for (compositor, buffer) in [&mut with_bar, &mut without].into_iter().zip(&mut buffers) {
            compositor.update(&frame).unwrap();
            compositor.set_overlay(dialog.as_ref());
            buffer.paint(compositor, 1, PixelFormat::Xrgb8888);
        }
        let expected = [expected_bar.clone(), buffers[1].pixels()].concat();
        assert!(buffers[0].pixels() == expected, "round {round}");
    }
}

#[test]
fn only_what_changed_is_written() {
    const SIZE: Size = Size { width: 100, height: 80 };
    let mut frames = RandomFrames::new(1);
    let mut compositor = keyed(&frames);
    compositor.update(&frames.plain(SIZE, 0x40)).unwrap();
    let paint = |compositor: &mut Compositor| {
        let mut buffer = Buffer::new(SIZE);
        let areas = buffer.paint(compositor, 1, PixelFormat::Xrgb8888);
        let written = buffer.pixels().into_iter().filter(|it| *it != [Buffer::UNWRITTEN; PIXEL]);
        assert_eq!(written.count() * PIXEL, areas.iter().map(|it| it.bytes()).sum::<usize>());
        (areas, buffer.pixels())
    };
    assert_eq!(paint(&mut compositor).0, [SIZE.whole()]);
    assert_eq!(paint(&mut compositor).0, []);

    let area = Rect { x: 7, y: 9, width: 5, height: 3 };
    frames.add(Plane::Screen, area, None);
    let frame = frames.assembler.finish(SIZE, None).unwrap();
    compositor.update(&frame).unwrap();
    assert_eq!(paint(&mut compositor).0, [area]);

    compositor.set_pointer(Some([95, 0]), 1);
    let (areas, pixels) = paint(&mut compositor);
    assert_eq!(areas, [Rect { x: 95, y: 0, width: 5, height: 19 }]);
    assert_eq!(pixels[295..299], [[0xff; 4], [0, 0, 0, 0xff], [0xff; 4], [0x40, 0x40, 0x40, 0xff]]);
}

#[test]
fn ten_bit_colour_spans_black_to_white_and_keeps_each_channel() {
    let size = Size { width: 4, height: 1 };
    let pixels = [[0, 0, 0, 255], [255; 4], [255, 0, 0, 255], [0x12, 0x80, 0xc1, 255]].concat();
    let (mut compositor, mut buffer) = (Compositor::default(), Buffer::new(size));
    compositor.set_overlay(Some(&DialogImage { size, pixels, is_modal: true }));
    buffer.paint(&mut compositor, 0, PixelFormat::Xrgb2101010);
    let channels = |pixel| [20, 10, 0].map(|shift| u32::from_le_bytes(pixel) >> shift & 0x3ff);
    let found = Vec::from_iter(buffer.pixels().into_iter().map(channels));
    assert_eq!(found, [[0; 3], [0x3ff; 3], [0x3ff, 0, 0], [0x48, 0x202, 0x307]]);
}
