//! virtio-gpu, in two dimensions, with one monitor.

mod edid;
mod output;
mod scene;

use std::sync::Arc;

use lacuna_protocol::desktop::{Rect, Size};

pub use self::output::DisplayOutput;
pub use self::scene::Scene;
use self::scene::{MAX_PIECES, Refusal};
use super::request::Buffers;
use super::{
    DeviceState, DriverFault, RequestOutcome, VirtioDescription, VirtioDevice, VirtioRequest,
};
use crate::GuestMemory;
use crate::screen::{Backing, Screen};

const FEATURE_EDID: u64 = 1 << 1;
const CURSOR_QUEUE: usize = 1;
const FENCED: u32 = 1;

const GET_DISPLAY_INFO: u32 = 0x100;
const CREATE_2D: u32 = 0x101;
const UNREF: u32 = 0x102;
const SET_SCANOUT: u32 = 0x103;
const FLUSH: u32 = 0x104;
const TRANSFER_TO_HOST_2D: u32 = 0x105;
const ATTACH_BACKING: u32 = 0x106;
const DETACH_BACKING: u32 = 0x107;
const GET_EDID: u32 = 0x10a;
const UPDATE_CURSOR: u32 = 0x300;
const MOVE_CURSOR: u32 = 0x301;

const OK: u32 = 0x1100;
const OK_DISPLAY_INFO: u32 = 0x1101;
const OK_EDID: u32 = 0x1104;

pub struct Gpu {
    scene: Scene,
    screen: Arc<Screen>,
    output: Arc<DisplayOutput>,
    memory: GuestMemory,
}

impl From<DriverFault> for Refusal {
    fn from(_: DriverFault) -> Self {
        Self::Unspecified
    }
}

fn read_rect(input: &mut Buffers) -> Result<Rect, DriverFault> {
    input.read_words().map(|[x, y, width, height]| Rect { x, y, width, height })
}

fn only_first(scanout: u32) -> Result<(), Refusal> {
    if scanout == 0 { Ok(()) } else { Err(Refusal::Scanout) }
}

/// A reply's body: some words, some bytes, and zeros up to its size.
fn body(words: &[u32], bytes: &[u8], size: usize) -> Vec<u8> {
    let words = words.iter().flat_map(|word| word.to_le_bytes());
    words.chain(bytes.iter().copied()).chain(std::iter::repeat(0)).take(size).collect()
}

impl Gpu {
    pub fn new(screen: Arc<Screen>, output: Arc<DisplayOutput>, memory: GuestMemory) -> Self {
        Self { scene: Scene::default(), screen, output, memory }
    }

    fn control(&mut self, command: u32, input: &mut Buffers) -> Result<(u32, Vec<u8>), Refusal> {
        let (scene, screen) = (&mut self.scene, &*self.screen);
        match command {
            GET_DISPLAY_INFO => {
                let Size { width, height } = self.output.monitor().size;
                return Ok((OK_DISPLAY_INFO, body(&[0, 0, width, height, 1], &[], 16 * 24)));
            }
            GET_EDID => {
                only_first(input.read_words::<1>()?[0])?;
                let edid = edid::describe(self.output.monitor());
                return Ok((OK_EDID, body(&[128, 0], &edid, 8 + 1024)));
            }
            CREATE_2D => {
                let [id, format, width, height] = input.read_words()?;
                scene.create(id, format, Size { width, height })?;
            }
            UNREF => scene.destroy(input.read_words::<1>()?[0], screen)?,
            SET_SCANOUT => {
                let (area, [scanout, id]) = (read_rect(input)?, input.read_words()?);
                only_first(scanout)?;
                scene.set_scanout(id, area, screen)?;
            }
            FLUSH => {
                let (area, [id]) = (read_rect(input)?, input.read_words()?);
                scene.flush(id, area, screen)?;
            }
            TRANSFER_TO_HOST_2D => {
                let (area, offset) = (read_rect(input)?, u64::from_le_bytes(input.read_array()?));
                scene.transfer(input.read_words::<1>()?[0], area, offset, screen)?;
            }
            ATTACH_BACKING => {
                let [id, count] = input.read_words()?;
                scene.set_backing(id, read_backing(input, count, &self.memory)?, screen)?;
            }
            DETACH_BACKING => {
                scene.set_backing(input.read_words::<1>()?[0], Backing::default(), screen)?;
            }
            _ => return Err(Refusal::Unspecified),
        }
        Ok((OK, Vec::new()))
    }

    fn cursor(&mut self, command: u32, input: &mut Buffers) -> Result<(u32, Vec<u8>), Refusal> {
        let [scanout, x, y, _, id] = input.read_words()?;
        only_first(scanout)?;
        let corner = [x, y].map(u32::cast_signed);
        match command {
            UPDATE_CURSOR => self.scene.set_cursor(id, corner, &self.memory, &self.screen),
            MOVE_CURSOR => self.scene.move_cursor(corner, &self.screen),
            _ => return Err(Refusal::Unspecified),
        }
        Ok((OK, Vec::new()))
    }

    fn replace_scene(&mut self, scene: Scene) {
        let old = std::mem::replace(&mut self.scene, scene);
        self.scene.present(&old, &self.memory, &self.screen);
    }
}

fn read_backing(input: &mut Buffers, count: u32, memory: &GuestMemory) -> Result<Backing, Refusal> {
    if count as usize > MAX_PIECES {
        return Err(Refusal::OutOfMemory);
    }
    let mut backing = Backing::default();
    for _ in 0..count {
        let (address, [len, _]) = (u64::from_le_bytes(input.read_array()?), input.read_words()?);
        backing.push(memory, address, len.into()).ok_or(Refusal::Parameter)?;
    }
    Ok(backing)
}

impl VirtioDevice for Gpu {
    fn describe(&self) -> VirtioDescription {
        VirtioDescription {
            name: "gpu",
            kind: 16,
            // As a VGA controller, OVMF leaves it alone, and Linux drops the firmware's screen for it.
            pci_class: 0x03_00_00,
            features: FEATURE_EDID,
            queues: 2,
            config: Some(self.output.clone()),
        }
    }

    fn serve(
        &mut self,
        queue: usize,
        request: VirtioRequest,
    ) -> Result<RequestOutcome, DriverFault> {
        let VirtioRequest { mut input, mut output, .. } = request;
        let [command, flags, fence_low, fence_high, context, _] = input.read_words()?;
        let reply = match queue {
            CURSOR_QUEUE => self.cursor(command, &mut input),
            _ => self.control(command, &mut input),
        };
        let (kind, rest) = reply.unwrap_or_else(|refusal| (refusal as u32, Vec::new()));
        let header = [kind, flags & FENCED, fence_low, fence_high, context, 0];
        Ok(RequestOutcome::Used(output.write(&body(&header, &rest, 24 + rest.len()))))
    }

    fn reset(&mut self) {
        self.replace_scene(Scene::default());
    }

    fn save(&self) -> Option<DeviceState> {
        Some(DeviceState::Gpu(self.scene.clone()))
    }

    fn restore(&mut self, state: DeviceState) {
        if let DeviceState::Gpu(scene) = state {
            self.replace_scene(scene);
        }
    }
}
