//! Fits the picture into the window, as `present.wgsl` does: a whole scale repeats pixels, and any other is bilinear.

use std::ops::Range;

use lacuna_protocol::desktop::{Rect, Size};

use super::picture::Picture;
use super::pixel::{Pixel, WHOLE, mix};
use crate::canvas::Placement;

/// The two columns or rows of the picture that make one of the window's.
#[derive(Clone, Copy)]
struct Tap {
    near: u32,
    far: u32,
    /// The share of `far`.
    weight: u32,
}

/// The window's columns or rows that show the picture.
#[derive(Default)]
struct Axis {
    first: u32,
    taps: Vec<Tap>,
}

impl Axis {
    /// It calculates in `f32`, so that it rounds as the shader does.
    #[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "clamped")]
    fn new(window: u32, picture: u32, origin: f64, scale: f64) -> Self {
        let (origin, scale) = (origin as f32, scale as f32);
        let point = |place: u32| (place as f32 + 0.5 - origin) / scale;
        let mut shown = (0..window).filter(|&it| (0.0..picture as f32).contains(&point(it)));
        let first = shown.next();
        let tap = |place| {
            if scale.fract() == 0.0 {
                return Tap { near: point(place) as u32, far: point(place) as u32, weight: 0 };
            }
            let corner = (point(place) - 0.5).floor();
            let [near, far] = [corner, corner + 1.0].map(|it| (it as u32).min(picture - 1));
            Tap { near, far, weight: ((point(place) - 0.5 - corner) * WHOLE as f32).round() as u32 }
        };
        Self { first: first.unwrap_or(0), taps: first.into_iter().chain(shown).map(tap).collect() }
    }

    /// The start and the length of what depends on that range of the picture.
    fn reach(&self, range: Range<u32>) -> (u32, u32) {
        let start = self.taps.partition_point(|tap| tap.far < range.start);
        let end = self.taps.partition_point(|tap| tap.near < range.end);
        let [start, end] = [start, end].map(|index| u32::try_from(index).unwrap_or(0));
        (self.first + start, end.saturating_sub(start))
    }
}

#[derive(Default)]
pub struct Scaler {
    columns: Axis,
    rows: Axis,
    scale: f64,
    /// For the two rows that the cursor crosses, and for their mixture.
    scratch: [Vec<Pixel>; 3],
}

impl Scaler {
    pub fn new(picture: Size, area: Rect) -> Self {
        let Placement { origin: [x, y], scale } = Placement::fitted(picture, area);
        Self {
            columns: Axis::new(area.right(), picture.width, x, scale),
            rows: Axis::new(area.bottom(), picture.height, y, scale),
            scale,
            scratch: Default::default(),
        }
    }

    /// The part of the window that depends on that part of the picture. It may be empty.
    pub fn reach(&self, area: Rect) -> Rect {
        let (x, width) = self.columns.reach(area.x..area.right());
        let (y, height) = self.rows.reach(area.y..area.bottom());
        Rect { x, y, width, height }
    }

    /// The picture's own pixels, if `span` shows only those, at a scale of 1.
    pub fn unscaled<'a>(&'a mut self, picture: &'a Picture, span: Rect) -> Option<&'a [Pixel]> {
        let x = span.x.checked_sub(self.columns.first).filter(|_| self.scale == 1.0)? as usize;
        let taps = self.columns.taps.get(x..x + span.width as usize)?;
        let row = self.rows.taps.get(span.y.checked_sub(self.rows.first)? as usize)?;
        picture
            .row(row.near, &mut self.scratch[0])
            .get(taps.first()?.near as usize..)?
            .get(..taps.len())
    }

    /// Fills `span` with the picture and its black border, from that place in the window on.
    pub fn fill(&mut self, picture: &Picture, [x, y]: [u32; 2], span: &mut [Pixel]) {
        let Self { columns, rows, scale, scratch: [upper, lower, mixed] } = self;
        let taps = columns.taps.get(x.saturating_sub(columns.first) as usize..).unwrap_or(&[]);
        let start = (columns.first.saturating_sub(x) as usize).min(span.len());
        let taps = &taps[..taps.len().min(span.len() - start)];
        let row = y.checked_sub(rows.first).and_then(|index| rows.taps.get(index as usize));
        let (Some(row), Some(first), Some(last)) = (row, taps.first(), taps.last()) else {
            return span.fill([0; 4]);
        };
        span[..start].fill([0; 4]);
        span[start + taps.len()..].fill([0; 4]);
        let span = &mut span[start..][..taps.len()];

        let needed = first.near as usize..=last.far as usize;
        let upper = picture.row(row.near, upper);
        if *scale == 1.0 {
            return span.copy_from_slice(&upper[needed]);
        }
        let pairs = span.iter_mut().zip(taps);
        if scale.fract() == 0.0 {
            return pairs.for_each(|(pixel, tap)| *pixel = upper[tap.near as usize]);
        }
        let lower = picture.row(row.far, lower);
        mixed.resize(upper.len(), [0; 4]);
        let sources = upper[needed.clone()].iter().zip(&lower[needed.clone()]);
        for (pixel, (upper, lower)) in mixed[needed].iter_mut().zip(sources) {
            *pixel = mix(*upper, *lower, row.weight);
        }
        let mixed = &mixed[..];
        for (pixel, tap) in pairs {
            *pixel = mix(mixed[tap.near as usize], mixed[tap.far as usize], tap.weight);
        }
    }
}
