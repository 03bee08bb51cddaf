//! A SCSI host adapter with CD-ROM drives, each at LUN 0 of its own target.

use std::sync::Arc;

use lacuna_disk::Disk;
use lacuna_erase::PageBuffer;
use lacuna_sandbox::Policy;
use virtio_bindings::virtio_scsi::{
    VIRTIO_SCSI_T_TMF, virtio_scsi_ctrl_an_resp, virtio_scsi_ctrl_tmf_resp,
};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};
use zeroize::Zeroize;

use super::{
    DriverFault, MAX_SEGMENTS, QUEUE_SIZE, RequestOutcome, ServeResult, VirtioDescription,
    VirtioDevice, VirtioRequest,
};
use crate::buffers::Buffers;
use crate::cdrom::{self, ScsiReply, Sense};
use crate::state::DeviceModel;

const CONTROL_QUEUE: usize = 0;
const EVENT_QUEUE: usize = 1;

const CDB_SIZE: u32 = 32;
const SENSE_SIZE: u32 = 96;

const S_OK: u8 = 0;
const S_OVERRUN: u8 = 1;
const S_BAD_TARGET: u8 = 3;
const CHECK_CONDITION: u8 = 2;

/// `struct virtio_scsi_config`.
#[derive(Default, Immutable, IntoBytes)]
#[repr(C)]
struct ScsiConfig {
    num_queues: u32,
    seg_max: u32,
    max_sectors: u32,
    cmd_per_lun: u32,
    event_info_size: u32,
    sense_size: u32,
    cdb_size: u32,
    max_channel: u16,
    max_target: u16,
    max_lun: u32,
}

/// `struct virtio_scsi_cmd_req`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct CommandRequest {
    lun: [u8; 8],
    tag: [u8; 8],
    task_attr: u8,
    prio: u8,
    crn: u8,
    cdb: [u8; CDB_SIZE as usize],
}

/// `struct virtio_scsi_cmd_resp`.
#[derive(FromBytes, Immutable, IntoBytes)]
#[repr(C)]
struct CommandResponse {
    sense_len: u32,
    resid: u32,
    status_qualifier: u16,
    status: u8,
    response: u8,
    sense: [u8; SENSE_SIZE as usize],
}

pub struct VirtioScsi {
    discs: Vec<Box<dyn Disk>>,
    bounce: PageBuffer,
}

enum Failure {
    Adapter(u8),
    Drive(Sense),
}

impl VirtioScsi {
    pub fn new(discs: Vec<Box<dyn Disk>>) -> Self {
        Self { discs, bounce: PageBuffer::default() }
    }

    /// Returns how many bytes of `data` were filled.
    fn execute(&mut self, request: &CommandRequest, data: &mut Buffers) -> Result<usize, Failure> {
        let [bus, target, lun_high, lun_low, ..] = request.lun;
        let disc = self.discs.get_mut(usize::from(target)).filter(|_| bus == 1);
        let disc = disc.ok_or(Failure::Adapter(S_BAD_TARGET))?;
        // The two highest bits choose the addressing method.
        let is_drive = lun_high & 0x3f == 0 && lun_low == 0;
        // Each failure comes with its own sense data.
        match cdrom::execute(is_drive, disc.size(), Sense::default(), &request.cdb)
            .map_err(Failure::Drive)?
        {
            ScsiReply::Bytes(bytes) => Ok(data.write(&bytes)),
            ScsiReply::Disc { offset, len } => {
                let mut part = data.split_front(len).map_err(|_| Failure::Adapter(S_OVERRUN))?;
                let worked = part.fill_from(&mut **disc, offset, &mut self.bounce);
                worked.then_some(len).ok_or(Failure::Drive(Sense::UNREADABLE))
            }
        }
    }

    fn serve_command(&mut self, request: VirtioRequest) -> Result<usize, DriverFault> {
        let VirtioRequest { mut input, mut output, .. } = request;
        let command = input.read_as()?;
        let mut header = output.split_front(size_of::<CommandResponse>())?;
        let room = output.len();
        let mut reply = CommandResponse { response: S_OK, ..CommandResponse::new_zeroed() };
        let mut filled = 0;
        match self.execute(&command, &mut output) {
            Ok(count) => filled = count,
            Err(Failure::Adapter(response)) => reply.response = response,
            Err(Failure::Drive(sense)) => {
                let sense = sense.data();
                reply.status = CHECK_CONDITION;
                reply.sense_len = sense.len().try_into().unwrap_or(0);
                reply.sense[..sense.len()].copy_from_slice(&sense);
            }
        }
        reply.resid = (room - filled).try_into().unwrap_or(u32::MAX);
        Ok(header.write(reply.as_bytes()) + filled)
    }
}

impl VirtioDevice for VirtioScsi {
    fn describe(&self) -> VirtioDescription {
        let config = ScsiConfig {
            num_queues: 1,
            seg_max: MAX_SEGMENTS,
            max_sectors: 0xffff,
            cmd_per_lun: QUEUE_SIZE.into(),
            event_info_size: 16,
            sense_size: SENSE_SIZE,
            cdb_size: CDB_SIZE,
            // These are the highest numbers, but Windows' and OpenBSD's drivers take them for counts.
            max_target: self.discs.len().try_into().unwrap_or(0),
            max_lun: 1,
            ..ScsiConfig::default()
        };
        VirtioDescription {
            model: DeviceModel { name: "virtio-scsi", version: 1 },
            thread_name: "cdrom",
            device_id: 8,
            pci_class: 0x01_00_00,
            features: 0,
            queues: 3,
            config: Some(Arc::new(config.as_bytes().to_vec())),
        }
    }

    fn policy() -> Policy {
        Policy::default().calls(&[libc::SYS_getrandom, libc::SYS_pread64])
    }

    fn serve(&mut self, queue: usize, mut request: VirtioRequest) -> ServeResult {
        match queue {
            CONTROL_QUEUE => {}
            EVENT_QUEUE => return Ok(RequestOutcome::Later),
            _ => return self.serve_command(request).map(RequestOutcome::Used),
        }
        // No command is ever in flight here, so an abort or a reset is complete at once. The other
        // requests ask about events, of which there are none.
        let len = match request.input.read_as::<u32>()? {
            VIRTIO_SCSI_T_TMF => size_of::<virtio_scsi_ctrl_tmf_resp>(),
            _ => size_of::<virtio_scsi_ctrl_an_resp>(),
        };
        Ok(RequestOutcome::Used(request.output.write(&vec![S_OK; len])))
    }

    fn reset(&mut self) {
        self.bounce.zeroize();
    }
}
