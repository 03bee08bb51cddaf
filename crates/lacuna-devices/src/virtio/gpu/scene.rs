//! The guest's resources, and which of them it shows.
//!
//! A resource has no copy on the host. A transfer only notes where its pixels lie, and the screen
//! reads them from there when the window is ready for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use lacuna_protocol::desktop::{PixelOrder, Rect, Size};
use serde::{Deserialize, Serialize};

use crate::GuestMemory;
use crate::screen::{CursorImage, PictureBacking, Screen, Surface};

const MAX_RESOURCES: usize = 16 << 10;
/// Four gigabytes of pictures, if no two of their pages are neighbours.
pub const MAX_PIECES: usize = 1 << 20;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Refusal {
    Unspecified = 0x1200,
    OutOfMemory = 0x1201,
    Scanout = 0x1202,
    Resource = 0x1203,
    Parameter = 0x1205,
}

#[derive(Clone, Serialize, Deserialize)]
struct Resource {
    size: Size,
    order: PixelOrder,
    backing: Arc<PictureBacking>,
    origin: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Scene {
    resources: BTreeMap<u32, Resource>,
    pieces: usize,
    scanout: Option<(u32, Rect)>,
    cursor: Option<(u32, [i32; 2])>,
}

fn order_of(format: u32) -> Option<PixelOrder> {
    // Each has a form with alpha and one without. Linux gives cursors the latter, and means alpha.
    match format {
        1 | 2 => Some([2, 1, 0, 3]),
        3 | 4 => Some([1, 2, 3, 0]),
        67 | 134 => Some([0, 1, 2, 3]),
        68 | 121 => Some([3, 2, 1, 0]),
        _ => None,
    }
}

fn require(condition: bool, refusal: Refusal) -> Result<(), Refusal> {
    condition.then_some(()).ok_or(refusal)
}

impl Resource {
    fn surface(&self, area: Rect) -> Surface {
        let Self { size, order, backing, origin } = self.clone();
        let whole =
            Surface { backing, origin, stride: size.whole().row_bytes() as u64, size, order };
        Surface { origin: whole.offset_of(area), size: area.size(), ..whole }
    }
}

impl Scene {
    /// Whether a guest's commands could have made its resources.
    pub fn is_valid(&self, memory: &GuestMemory) -> bool {
        let is_valid = |it: &Resource| {
            it.size.is_allowed()
                && it.order.iter().all(|&byte| byte < 4)
                && it.backing.is_valid(memory)
        };
        let pieces: usize = self.resources.values().map(|it| it.backing.pieces()).sum();
        let is_within_limits = self.resources.len() <= MAX_RESOURCES && pieces <= MAX_PIECES;
        is_within_limits && self.pieces == pieces && self.resources.values().all(is_valid)
    }

    fn resource(&mut self, id: u32) -> Result<&mut Resource, Refusal> {
        self.resources.get_mut(&id).ok_or(Refusal::Resource)
    }

    /// The part of this resource that is on the screen.
    fn shown(&self, id: u32) -> Option<Rect> {
        self.scanout.filter(|(shown, _)| *shown == id).map(|(_, area)| area)
    }

    fn show_again(&mut self, id: u32, screen: &Screen) -> Result<(), Refusal> {
        self.shown(id).map_or(Ok(()), |area| self.set_scanout(id, area, screen))
    }

    pub fn create(&mut self, id: u32, format: u32, size: Size) -> Result<(), Refusal> {
        require(id != 0 && !self.resources.contains_key(&id), Refusal::Resource)?;
        require(size.is_allowed(), Refusal::Parameter)?;
        require(self.resources.len() < MAX_RESOURCES, Refusal::OutOfMemory)?;
        let order = order_of(format).ok_or(Refusal::Parameter)?;
        self.resources.insert(id, Resource { size, order, backing: Arc::default(), origin: 0 });
        Ok(())
    }

    pub fn destroy(&mut self, id: u32, screen: &Screen) -> Result<(), Refusal> {
        self.pieces -= self.resources.remove(&id).ok_or(Refusal::Resource)?.backing.pieces();
        self.shown(id).map_or(Ok(()), |area| self.set_scanout(0, area, screen))
    }

    /// An empty backing detaches.
    pub fn set_backing(
        &mut self,
        id: u32,
        new: PictureBacking,
        screen: &Screen,
    ) -> Result<(), Refusal> {
        let pieces = self.pieces + new.pieces() - self.resource(id)?.backing.pieces();
        require(pieces <= MAX_PIECES, Refusal::OutOfMemory)?;
        (self.pieces, self.resource(id)?.backing) = (pieces, Arc::new(new));
        self.show_again(id, screen)
    }

    /// Resource 0 turns the screen off.
    pub fn set_scanout(&mut self, id: u32, area: Rect, screen: &Screen) -> Result<(), Refusal> {
        if id == 0 {
            // Until its first picture, the firmware's stays.
            if self.scanout.take().is_some() {
                screen.turn_off();
            }
            return Ok(());
        }
        let resource = self.resource(id)?;
        require(area.size().is_allowed() && area.is_within(resource.size), Refusal::Parameter)?;
        screen.show_gpu(resource.surface(area));
        self.scanout = Some((id, area));
        Ok(())
    }

    pub fn transfer(
        &mut self,
        id: u32,
        area: Rect,
        offset: u64,
        screen: &Screen,
    ) -> Result<(), Refusal> {
        let resource = self.resource(id)?;
        let is_inside = area.is_within(resource.size) && offset < resource.backing.len();
        require(is_inside, Refusal::Parameter)?;
        let shift = offset.wrapping_sub(resource.surface(area).origin);
        resource.origin = resource.origin.wrapping_add(shift);
        if shift == 0 { Ok(()) } else { self.show_again(id, screen) }
    }

    pub fn flush(&mut self, id: u32, area: Rect, screen: &Screen) -> Result<(), Refusal> {
        require(area.is_within(self.resource(id)?.size), Refusal::Parameter)?;
        if let Some(shown) = self.shown(id)
            && let Some(area) = area.intersection(shown)
        {
            screen.flush(Rect { x: area.x - shown.x, y: area.y - shown.y, ..area });
        }
        Ok(())
    }

    /// Any resource but one of a cursor's size hides it.
    pub fn set_cursor(&mut self, id: u32, corner: [i32; 2], memory: &GuestMemory, screen: &Screen) {
        let resource = self.resources.get(&id).filter(|resource| resource.size == Size::CURSOR);
        if let Some(resource) = resource {
            let whole = Size::CURSOR.whole();
            let mut image =
                CursorImage { pixels: vec![0; whole.bytes()].into(), order: resource.order };
            resource.surface(whole).read(memory, whole, &mut image.pixels);
            screen.set_cursor_image(image);
        }
        self.cursor = resource.map(|_| (id, corner));
        self.move_cursor(corner, screen);
    }

    pub fn move_cursor(&mut self, corner: [i32; 2], screen: &Screen) {
        self.cursor = self.cursor.map(|(id, _)| (id, corner));
        screen.place_cursor(self.cursor.map(|_| corner));
    }

    /// Puts this scene in the place of `old`.
    pub fn present(&mut self, old: &Self, memory: &GuestMemory, screen: &Screen) {
        let (id, area) = std::mem::replace(&mut self.scanout, old.scanout).unwrap_or_default();
        let _ = self.set_scanout(id, area, screen);
        let (id, corner) = self.cursor.unwrap_or_default();
        self.set_cursor(id, corner, memory, screen);
    }
}
