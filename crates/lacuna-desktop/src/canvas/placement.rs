//! Where the bar, the picture and a dialog lie in the window.

use lacuna_protocol::desktop::{Rect, Size};

/// At a scale of 1.
pub const BAR_HEIGHT: u32 = 24;

/// The bar lies along the window's top edge.
#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a small height")]
pub fn bar_size(window: Size, scale: f64) -> Size {
    Size { height: ((f64::from(BAR_HEIGHT) * scale) as u32).min(window.height / 2), ..window }
}

/// The part of the window that is left for the guest's picture and for dialogs.
pub fn below_bar(window: Size, bar: Size) -> Rect {
    Rect { y: bar.height, height: window.height.saturating_sub(bar.height), ..window.whole() }
}

/// Lacuna's own drawing, in RGBA.
#[derive(Default)]
pub struct DialogImage {
    pub size: Size,
    pub pixels: Vec<u8>,
    /// A modal image lies in the middle and dims the picture. Any other lies along the lower edge.
    pub is_modal: bool,
}

impl DialogImage {
    pub fn placement(&self, area: Rect) -> Placement {
        let Placement { origin: [x, y], scale } = Placement::centred(self.size, area, 1.0);
        let lowest = f64::from(area.bottom()) - f64::from(self.size.height);
        Placement { origin: [x, if self.is_modal { y } else { lowest }], scale }
    }

    #[expect(clippy::cast_possible_truncation, reason = "coordinates within a window")]
    pub fn corner(&self, area: Rect) -> [i32; 2] {
        self.placement(area).origin.map(|place| place as i32)
    }

    pub fn without_pixels(&self) -> Self {
        Self { pixels: Vec::new(), ..*self }
    }
}

/// Where something lies in the window, in the window's pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    pub origin: [f64; 2],
    pub scale: f64,
}

impl Placement {
    pub fn centred(size: Size, area: Rect, scale: f64) -> Self {
        let margin = |outer, inner| ((f64::from(outer) - f64::from(inner) * scale) / 2.0).floor();
        let origin = [
            f64::from(area.x) + margin(area.width, size.width),
            f64::from(area.y) + margin(area.height, size.height),
        ];
        Self { origin, scale }
    }

    /// As large as fits. A guest that has rounded its size a little stays sharp, with a thin border.
    pub fn fitted(size: Size, area: Rect) -> Self {
        let ratio = |outer: u32, inner: u32| f64::from(outer.max(1)) / f64::from(inner.max(1));
        let scale = ratio(area.width, size.width).min(ratio(area.height, size.height));
        let is_nearly_whole = scale / scale.floor() < 1.03;
        Self::centred(size, area, if is_nearly_whole { scale.floor() } else { scale })
    }

    /// From the window's pixels to those of what is placed.
    pub fn locate(self, point: [f64; 2]) -> [f64; 2] {
        [0, 1].map(|axis| (point[axis] - self.origin[axis]) / self.scale)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fitted(width: u32, height: u32) -> Placement {
        Placement::fitted(Size { width, height }, Size { width: 1000, height: 600 }.whole())
    }

    #[test]
    fn a_picture_is_scaled_to_fit_unless_it_nearly_does() {
        assert_eq!(fitted(1000, 600), Placement { origin: [0.0; 2], scale: 1.0 });
        assert_eq!(fitted(993, 598), Placement { origin: [3.0, 1.0], scale: 1.0 });
        assert_eq!(fitted(400, 400), Placement { origin: [200.0, 0.0], scale: 1.5 });
        assert_eq!(fitted(2000, 600), Placement { origin: [0.0, 150.0], scale: 0.5 });
        assert_eq!(fitted(400, 400).locate([350.0, 300.0]), [100.0, 200.0]);
    }
}
