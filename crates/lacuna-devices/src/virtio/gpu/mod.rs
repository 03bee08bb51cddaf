//! virtio-gpu, in two dimensions, with one monitor.

mod output;
mod scene;
mod wire;

use std::sync::Arc;

use anyhow::{Result, ensure};
use lacuna_protocol::desktop::Size;
use zerocopy::IntoBytes;

pub use self::output::DisplayOutput;
use self::scene::{MAX_PIECES, Refusal, Scene};
use super::{
    DriverFault, RequestOutcome, ServeResult, VirtioDescription, VirtioDevice, VirtioRequest,
};
use crate::GuestMemory;
use crate::buffers::Buffers;
use crate::screen::edid;
use crate::screen::{PictureBacking, Screen};
use crate::state::{DeviceModel, EncodedState};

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

pub struct VirtioGpu {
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

fn only_first(scanout: u32) -> Result<(), Refusal> {
    if scanout == 0 { Ok(()) } else { Err(Refusal::Scanout) }
}

impl VirtioGpu {
    pub fn new(screen: Arc<Screen>, output: Arc<DisplayOutput>, memory: GuestMemory) -> Self {
        Self { scene: Scene::default(), screen, output, memory }
    }

    fn control(&mut self, command: u32, input: &mut Buffers) -> Result<(u32, Vec<u8>), Refusal> {
        let scene = &mut self.scene;
        let screen = &*self.screen;
        match command {
            GET_DISPLAY_INFO => {
                let Size { width, height } = self.output.monitor().size;
                let mut scanouts = [wire::DisplayInfo::default(); 16];
                scanouts[0] = wire::DisplayInfo {
                    area: wire::Area { x: 0, y: 0, width, height },
                    enabled: 1,
                    flags: 0,
                };
                return Ok((OK_DISPLAY_INFO, scanouts.as_bytes().into()));
            }
            GET_EDID => {
                only_first(input.read_as()?)?;
                let mut reply = wire::Edid { size: 128, padding: 0, edid: [0; _] };
                crate::read_registers(&edid::describe(self.output.monitor()), 0, &mut reply.edid);
                return Ok((OK_EDID, reply.as_bytes().into()));
            }
            CREATE_2D => {
                let wire::Create { resource, format, width, height } = input.read_as()?;
                scene.create(resource, format, Size { width, height })?;
            }
            UNREF => scene.destroy(input.read_as()?, screen)?,
            SET_SCANOUT => {
                let wire::SetScanout { area, scanout, resource } = input.read_as()?;
                only_first(scanout)?;
                scene.set_scanout(resource, area.into(), screen)?;
            }
            FLUSH => {
                let wire::Flush { area, resource } = input.read_as()?;
                scene.flush(resource, area.into(), screen)?;
            }
            TRANSFER_TO_HOST_2D => {
                let wire::Transfer { area, offset, resource } = input.read_as()?;
                scene.transfer(resource, area.into(), offset.get(), screen)?;
            }
            ATTACH_BACKING => {
                let wire::AttachBacking { resource, entries } = input.read_as()?;
                scene.set_backing(resource, read_backing(input, entries, &self.memory)?, screen)?;
            }
            DETACH_BACKING => {
                scene.set_backing(input.read_as()?, PictureBacking::default(), screen)?
            }
            _ => return Err(Refusal::Unspecified),
        }
        Ok((OK, Vec::new()))
    }

    fn cursor(&mut self, command: u32, input: &mut Buffers) -> Result<(u32, Vec<u8>), Refusal> {
        let wire::Cursor { scanout, corner, resource, .. } = input.read_as()?;
        only_first(scanout)?;
        match command {
            UPDATE_CURSOR => self.scene.set_cursor(resource, corner, &self.memory, &self.screen),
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

fn read_backing(
    input: &mut Buffers,
    count: u32,
    memory: &GuestMemory,
) -> Result<PictureBacking, Refusal> {
    if count as usize > MAX_PIECES {
        return Err(Refusal::OutOfMemory);
    }
    let mut backing = PictureBacking::default();
    for _ in 0..count {
        let wire::MemoryEntry { address, len, .. } = input.read_as()?;
        backing.push(memory, address, len.into()).ok_or(Refusal::Parameter)?;
    }
    Ok(backing)
}

impl VirtioDevice for VirtioGpu {
    fn describe(&self) -> VirtioDescription {
        VirtioDescription {
            model: DeviceModel { name: "virtio-gpu", version: 1 },
            thread_name: "gpu",
            device_id: 16,
            // As a VGA controller, OVMF leaves it alone, and Linux drops the firmware's screen for it.
            pci_class: 0x03_00_00,
            features: FEATURE_EDID,
            queues: 2,
            config: Some(self.output.clone()),
        }
    }

    fn serve(&mut self, queue: usize, request: VirtioRequest) -> ServeResult {
        let VirtioRequest { mut input, mut output, .. } = request;
        let header: wire::GpuHeader = input.read_as()?;
        let reply = match queue {
            CURSOR_QUEUE => self.cursor(header.kind, &mut input),
            _ => self.control(header.kind, &mut input),
        };
        let (kind, rest) = reply.unwrap_or_else(|refusal| (refusal as u32, Vec::new()));
        let header =
            wire::GpuHeader { kind, flags: header.flags & FENCED, ring_and_padding: 0, ..header };
        Ok(RequestOutcome::Used(output.write(header.as_bytes()) + output.write(&rest)))
    }

    fn reset(&mut self) {
        self.replace_scene(Scene::default());
    }

    fn save(&self) -> Result<EncodedState> {
        EncodedState::new(&self.scene)
    }

    fn restore(&mut self, state: &EncodedState) -> Result<()> {
        let scene: Scene = state.decode()?;
        ensure!(scene.is_valid(&self.memory), "its saved state is damaged");
        self.replace_scene(scene);
        Ok(())
    }

    /// The window is a new one, and may have another size.
    fn after_restore(&mut self) -> bool {
        self.output.plug_again();
        true
    }
}
