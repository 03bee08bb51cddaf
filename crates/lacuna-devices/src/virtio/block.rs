//! virtio-blk, over any [`Disk`].

use std::sync::Arc;
use std::time::{Duration, Instant};

use lacuna_disk::{Disk, DiskError, SECTOR};
use lacuna_erase::PageBuffer;
use lacuna_sandbox::Policy;
use virtio_bindings::virtio_blk::{
    VIRTIO_BLK_F_RO, VIRTIO_BLK_F_SEG_MAX, VIRTIO_BLK_T_FLUSH, VIRTIO_BLK_T_GET_ID,
    VIRTIO_BLK_T_IN, VIRTIO_BLK_T_OUT,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};
use zeroize::Zeroize;

use super::{
    DriverFault, MAX_SEGMENTS, RequestOutcome, ServeResult, VirtioDescription, VirtioDevice,
    VirtioRequest, WakeOn,
};
use crate::state::DeviceModel;

const SERIAL_NUMBER_LEN: usize = 20;
const RETRY: Duration = Duration::from_millis(500);

/// The start of `struct virtio_blk_config`.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
struct BlockConfig {
    capacity: u64,
    size_max: u32,
    seg_max: u32,
}

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct RequestHeader {
    kind: u32,
    priority: u32,
    sector: u64,
}

#[repr(u8)]
enum Status {
    Done = 0,
    Failed = 1,
    Unsupported = 2,
}

pub struct VirtioBlock {
    disk: Box<dyn Disk>,
    bounce: PageBuffer,
    serial_number: Vec<u8>,
    is_read_only: bool,
    /// The first request in the ring is a write that found no space.
    retry_at: Option<Instant>,
}

impl VirtioBlock {
    /// `index` counts the user's disks.
    pub fn new(disk: Box<dyn Disk>, index: usize) -> Self {
        let name = if index == 0 { "lacuna".into() } else { format!("lacuna-{}", index + 1) };
        Self { is_read_only: false, ..Self::read_only(disk, &name) }
    }

    pub fn read_only(disk: Box<dyn Disk>, name: &str) -> Self {
        let serial_number = format!("{name:\0<SERIAL_NUMBER_LEN$}").into();
        Self {
            disk,
            bounce: PageBuffer::default(),
            serial_number,
            is_read_only: true,
            retry_at: None,
        }
    }

    /// The offset of a transfer, if it is whole sectors that the disk has.
    fn offset(&self, sector: u64, len: usize) -> Option<u64> {
        let offset = sector.checked_mul(SECTOR)?;
        let len = len as u64;
        (len.is_multiple_of(SECTOR) && offset.checked_add(len)? <= self.disk.size())
            .then_some(offset)
    }
}

impl VirtioDevice for VirtioBlock {
    fn describe(&self) -> VirtioDescription {
        let config =
            BlockConfig { capacity: self.disk.size() / SECTOR, size_max: 0, seg_max: MAX_SEGMENTS };
        VirtioDescription {
            model: DeviceModel { name: "virtio-blk", version: 1 },
            thread_name: "disk",
            device_id: 2,
            pci_class: 0x01_00_00,
            // No write outlives the session, so there is no cache for the guest to flush.
            features: 1 << VIRTIO_BLK_F_SEG_MAX | u64::from(self.is_read_only) << VIRTIO_BLK_F_RO,
            queues: 1,
            config: Some(Arc::new(config.as_bytes().to_vec())),
        }
    }

    /// Every back end is made of files that are open already.
    fn policy() -> Policy {
        Policy::default().calls(&[libc::SYS_getrandom, libc::SYS_pread64, libc::SYS_pwrite64])
    }

    fn serve(&mut self, _queue: usize, request: VirtioRequest) -> ServeResult {
        let VirtioRequest { mut input, mut output, .. } = request;
        let RequestHeader { kind, sector, .. } = input.read_as()?;
        let room = output.len().checked_sub(1).ok_or(DriverFault::TOO_SHORT)?;
        let mut data = output.split_front(room)?;
        let outcome = |worked| if worked { Status::Done } else { Status::Failed };
        let status =
            match kind {
                VIRTIO_BLK_T_IN => outcome(self.offset(sector, data.len()).is_some_and(|offset| {
                    data.fill_from(&mut *self.disk, offset, &mut self.bounce)
                })),
                VIRTIO_BLK_T_OUT => {
                    let offset = self.offset(sector, input.len());
                    match offset.map(|it| input.drain_to(&mut *self.disk, it, &mut self.bounce)) {
                        // An error would come too late for a program whose guest had cached the write.
                        Some(Err(DiskError::NoSpace)) => {
                            self.retry_at = Some(Instant::now() + RETRY);
                            return Ok(RequestOutcome::Later);
                        }
                        written => outcome(matches!(written, Some(Ok(true)))),
                    }
                }
                VIRTIO_BLK_T_FLUSH => Status::Done,
                VIRTIO_BLK_T_GET_ID => outcome(data.write(&self.serial_number) > 0),
                _ => Status::Unsupported,
            };
        Ok(RequestOutcome::Used(room - data.len() + output.write(&[status as u8])))
    }

    fn before_sleep(&mut self) -> WakeOn {
        self.retry_at.take().map_or(WakeOn::Driver, |due| WakeOn::Anything(Some(due)))
    }

    fn reset(&mut self) {
        self.bounce.zeroize();
    }
}
