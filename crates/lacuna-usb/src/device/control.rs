//! The control requests that mean something to the host.

use std::collections::BTreeMap;
use std::time::Instant;

use lacuna_devices::xhci::{TransferStatus, UsbTransfer};

use super::{EndedTransfers, PassedDevice};
use crate::UsbLoss;

// Control requests, by their first two bytes.
const CLEAR_HALT: [u8; 2] = [0x02, 1];
const SET_ADDRESS: [u8; 2] = [0x00, 5];
const GET_DESCRIPTOR: [u8; 2] = [0x80, 6];
pub const GET_CLASS_DESCRIPTOR: [u8; 2] = [0x81, 6];
const SET_CONFIGURATION: [u8; 2] = [0x00, 9];
const SET_INTERFACE: [u8; 2] = [0x01, 11];
const GET_REPORT: [u8; 2] = [0xa1, 1];
const SET_PROTOCOL: [u8; 2] = [0x21, 11];

impl PassedDevice {
    /// Answers the control requests that the host's kernel must know of, or that must not go out.
    pub(super) fn intercept(
        &mut self,
        setup: [u8; 8],
        ended: &mut EndedTransfers,
    ) -> Option<TransferStatus> {
        const INPUT_REPORT: u8 = 1;
        let [kind, request, value, value_high, index, ..] = setup;
        let result = match [kind, request] {
            _ if !self.descriptors.has_recipient(self.configuration, setup) => {
                Err(rusb::Error::Pipe)
            }
            SET_ADDRESS => Ok(()),
            // It would carry the keys that are down past the kernel module.
            GET_REPORT if self.origin.is_input && value_high == INPUT_REPORT => {
                Err(rusb::Error::Access)
            }
            SET_CONFIGURATION if value == 0 || value == self.configuration && self.is_fresh => {
                Ok(())
            }
            SET_CONFIGURATION if self.origin.is_input && value != self.configuration => {
                Err(rusb::Error::Access)
            }
            SET_CONFIGURATION => {
                self.close_endpoints(|_, endpoint| endpoint != 0, ended);
                self.configure(value)
            }
            SET_INTERFACE => {
                self.close_endpoints(
                    |this, it| this.locate(it).is_some_and(|it| it.0 == index),
                    ended,
                );
                self.is_fresh = false;
                let result = self.pipes.handle.set_alternate_setting(index, value);
                result.map(|()| _ = self.alternates.insert(index, value))
            }
            CLEAR_HALT if value == 0 && index & 0x0f != 0 => {
                self.close_endpoints(|_, endpoint| endpoint == index, ended);
                self.pipes.handle.clear_halt(index)
            }
            _ => return None,
        };
        Some(if result.is_ok() { TransferStatus::Done } else { TransferStatus::Stalled })
    }

    pub(super) fn configure(&mut self, value: u8) -> rusb::Result<()> {
        let handle = &self.pipes.handle;
        self.descriptors
            .interfaces(self.configuration)
            .for_each(|it| _ = handle.release_interface(it.interface));
        let result = handle.set_active_configuration(value).map(|()| self.configuration = value);
        (self.is_fresh, self.alternates) = (false, BTreeMap::new());
        self.claim().and(result)
    }

    pub(super) fn follow(
        &mut self,
        transfer: &mut UsbTransfer,
        status: TransferStatus,
    ) -> Result<(), UsbLoss> {
        const CONFIGURATION: u8 = 2;
        const WAKES_THE_HOST: u8 = 0x20;
        let [kind, request, value, value_high, index, ..] = transfer.setup.unwrap_or_default();
        match ([kind, request], status) {
            (_, TransferStatus::Failed) => self.check_claims()?,
            // The controller cannot pass a wake-up on, so the guest must not let the device sleep.
            (GET_DESCRIPTOR, _) if value_high == CONFIGURATION => {
                transfer.data.get_mut(7).into_iter().for_each(|it| *it &= !WAKES_THE_HOST);
            }
            (SET_PROTOCOL, TransferStatus::Done) => {
                for watch in self.keyboard.watches.iter_mut().filter(|it| it.interface == index) {
                    self.pipes.cancel(watch.endpoint.address);
                    watch.set_protocol(value == 0);
                    watch.due = Some(Instant::now());
                }
            }
            _ => {}
        }
        Ok(())
    }
}
