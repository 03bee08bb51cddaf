//! A SCSI host adapter with CD-ROM drives, each at LUN 0 of its own target.

use std::sync::Arc;

use lacuna_disk::Disk;
use lacuna_erase::PageBuffer;
use virtio_bindings::virtio_scsi::VIRTIO_SCSI_T_TMF;
use zeroize::Zeroize;

use super::cdrom::{self, Reply, Sense};
use super::request::Buffers;
use super::{
    DriverFault, MAX_SEGMENTS, QUEUE_SIZE, RequestOutcome, VirtioDescription, VirtioDevice,
    VirtioRequest,
};

const CONTROL_QUEUE: usize = 0;
const EVENT_QUEUE: usize = 1;

const COMMAND_SIZE: usize = 32;
const SENSE_SIZE: u32 = 96;
const RESPONSE_SIZE: usize = 12 + SENSE_SIZE as usize;

const DELIVERED: u8 = 0;
const OVERRUN: u8 = 1;
const BAD_TARGET: u8 = 3;
const CHECK_CONDITION: u8 = 2;

pub struct Scsi {
    discs: Vec<Box<dyn Disk>>,
    bounce: PageBuffer,
}

enum Failure {
    Adapter(u8),
    Drive(Sense),
}

impl Scsi {
    pub fn new(discs: Vec<Box<dyn Disk>>) -> Self {
        Self { discs, bounce: PageBuffer::default() }
    }

    /// Returns how many bytes of `data` were filled.
    fn execute(
        &mut self,
        lun: [u8; 8],
        command: &[u8; COMMAND_SIZE],
        data: &mut Buffers,
    ) -> Result<usize, Failure> {
        let [bus, target, high, low, ..] = lun;
        let disc = self.discs.get_mut(usize::from(target)).filter(|_| bus == 1);
        let disc = disc.ok_or(Failure::Adapter(BAD_TARGET))?;
        let is_drive = high & 0x3f == 0 && low == 0;
        match cdrom::execute(is_drive, disc.size(), command).map_err(Failure::Drive)? {
            Reply::Bytes(bytes) => Ok(data.write(&bytes)),
            Reply::Disc { offset, len } => {
                let mut part =
                    data.split_front(len).map_err(|DriverFault| Failure::Adapter(OVERRUN))?;
                let worked = part.fill_from(&mut **disc, offset, &mut self.bounce);
                worked.then_some(len).ok_or(Failure::Drive(Sense::UNREADABLE))
            }
        }
    }

    fn serve_command(&mut self, request: VirtioRequest) -> Result<usize, DriverFault> {
        let VirtioRequest { mut input, mut output, .. } = request;
        let lun = input.read_array()?;
        let _tag_and_attributes: [u8; 11] = input.read_array()?;
        let command = input.read_array()?;
        let mut header = output.split_front(RESPONSE_SIZE)?;
        let room = output.len();

        let (filled, response, sense) = match self.execute(lun, &command, &mut output) {
            Ok(filled) => (filled, DELIVERED, Vec::new()),
            Err(Failure::Adapter(response)) => (0, response, Vec::new()),
            Err(Failure::Drive(sense)) => (0, DELIVERED, sense.data()),
        };
        let status = if sense.is_empty() { 0 } else { CHECK_CONDITION };
        let mut reply = Vec::with_capacity(RESPONSE_SIZE);
        reply.extend(&sense.len().to_le_bytes()[..4]);
        reply.extend(&(room - filled).to_le_bytes()[..4]);
        reply.extend([0, 0, status, response]);
        reply.extend(sense);
        reply.resize(RESPONSE_SIZE, 0);
        Ok(header.write(&reply) + filled)
    }
}

impl VirtioDevice for Scsi {
    fn describe(&self) -> VirtioDescription {
        let (request_queues, max_sectors, event_size) = (1, 0xffff, 16);
        let limits =
            [request_queues, MAX_SEGMENTS, max_sectors, QUEUE_SIZE.into(), event_size, SENSE_SIZE];
        let mut config = limits.map(u32::to_le_bytes).concat();
        config.extend(&COMMAND_SIZE.to_le_bytes()[..4]);
        // The highest channel, target and LUN.
        config.extend([0, 0, self.discs.len().saturating_sub(1).to_le_bytes()[0], 0, 0, 0, 0, 0]);
        VirtioDescription {
            name: "cdrom",
            kind: 8,
            pci_class: 0x01_00_00,
            features: 0,
            queues: 3,
            config: Some(Arc::new(config)),
        }
    }

    fn serve(
        &mut self,
        queue: usize,
        mut request: VirtioRequest,
    ) -> Result<RequestOutcome, DriverFault> {
        match queue {
            CONTROL_QUEUE => {}
            EVENT_QUEUE => return Ok(RequestOutcome::Later),
            _ => return self.serve_command(request).map(RequestOutcome::Used),
        }
        // No command is ever in flight here, so an abort or a reset is complete at once. The other
        // requests ask about events, of which there are none.
        let is_task_management =
            u32::from_le_bytes(request.input.read_array()?) == VIRTIO_SCSI_T_TMF;
        Ok(RequestOutcome::Used(request.output.write(if is_task_management {
            &[0]
        } else {
            &[0; 5]
        })))
    }

    fn reset(&mut self) {
        self.bounce.zeroize();
    }
}
