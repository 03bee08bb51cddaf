//! The back end of a controller whose devices the monitor emulates.

use std::collections::BTreeMap;
use std::time::Instant;

use super::{TransferStatus, UsbRequest, UsbTransfer};
use crate::usb::{self, UsbDevice};

#[derive(Default)]
pub struct EmulatedDevices {
    /// By their ports.
    pub devices: BTreeMap<u8, Box<dyn UsbDevice>>,
    waiting: Vec<UsbTransfer>,
}

fn attempt(device: &mut dyn UsbDevice, transfer: &mut UsbTransfer) -> Option<TransferStatus> {
    let Some(setup) = transfer.setup else {
        return device.transfer(transfer.pipe.endpoint, &mut transfer.data);
    };
    let answer = usb::answer(device, setup);
    if transfer.is_inward() || answer.is_none() {
        transfer.data = answer.iter().flatten().copied().take(transfer.data.len()).collect();
    }
    Some(answer.map_or(TransferStatus::Stalled, |_| TransferStatus::Done))
}

impl EmulatedDevices {
    /// Returns the transfers that have ended.
    pub fn serve(&mut self, requests: Vec<UsbRequest>) -> Vec<(UsbTransfer, TransferStatus)> {
        for request in requests {
            match request {
                UsbRequest::Submit(transfer) => self.waiting.push(transfer),
                UsbRequest::Cancel(pipe) => self.waiting.retain(|it| it.pipe != pipe),
                UsbRequest::Reset(port) => {
                    self.waiting.retain(|it| it.pipe.port != port);
                    self.devices.get_mut(&port).into_iter().for_each(|device| device.reset());
                }
            }
        }
        let mut ended = Vec::new();
        for mut transfer in std::mem::take(&mut self.waiting) {
            let device = self.devices.get_mut(&transfer.pipe.port);
            match device
                .map_or(Some(TransferStatus::Failed), |it| attempt(&mut **it, &mut transfer))
            {
                Some(status) => ended.push((transfer, status)),
                None => self.waiting.push(transfer),
            }
        }
        ended
    }

    pub fn due(&self) -> Option<Instant> {
        self.devices
            .values()
            .filter_map(|device| device.due())
            .min()
            .filter(|_| !self.waiting.is_empty())
    }

    pub fn reset(&mut self) {
        self.waiting = Vec::new();
        self.devices.values_mut().for_each(|device| device.reset());
    }
}
