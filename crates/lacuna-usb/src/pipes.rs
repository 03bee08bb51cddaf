//! A device's endpoints, each through libusb or through the kernel module.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;

use lacuna_devices::xhci::TransferStatus;
use rustix::io::Errno;

use crate::UsbLoss;
use crate::channel::EndpointChannel;
use crate::descriptors::Kind;
use crate::library::Handle;
use crate::sealing::UsbClaim;

enum Flight {
    /// With the data, or room for it.
    Direct(Vec<u8>),
    Sealed(Vec<u8>),
    Ended(TransferStatus),
}

pub struct Pipes {
    flights: BTreeMap<u8, Flight>,
    channels: BTreeMap<u8, EndpointChannel>,
    pub handle: Rc<Handle>,
    pub claim: Option<UsbClaim>,
}

impl Pipes {
    pub fn new(handle: Handle, claim: Option<UsbClaim>) -> Self {
        Self { flights: BTreeMap::new(), channels: BTreeMap::new(), handle: Rc::new(handle), claim }
    }

    /// The endpoint has no other transfer. [`Pipes::finish`] must follow, also after a failure.
    pub fn start(
        &mut self,
        endpoint: u8,
        kind: Kind,
        setup: &[u8],
        data: Vec<u8>,
    ) -> Result<(), UsbLoss> {
        let is_report = kind == Kind::Interrupt && endpoint & 0x80 != 0;
        let flight = if is_report && self.claim.is_some() {
            Flight::Sealed(data)
        } else {
            let channel = match self.channels.entry(endpoint) {
                Entry::Occupied(channel) => channel.into_mut(),
                Entry::Vacant(place) => place.insert(
                    EndpointChannel::new(&self.handle, endpoint, kind).ok_or(UsbLoss::NoMemory)?,
                ),
            };
            match channel.start(setup, &data) {
                Ok(()) => Flight::Direct(data),
                Err(rusb::Error::NoDevice) => return Err(UsbLoss::Unplugged),
                Err(_) => Flight::Ended(TransferStatus::Failed),
            }
        };
        self.flights.insert(endpoint, flight);
        Ok(())
    }

    /// Returns the bytes that moved, if the transfer has ended.
    pub fn finish(&mut self, endpoint: u8) -> Result<Option<(Vec<u8>, TransferStatus)>, UsbLoss> {
        let (data, status) = match (self.flights.get_mut(&endpoint), &self.claim) {
            (Some(Flight::Direct(data)), _) => {
                let status = self.channels.get_mut(&endpoint).and_then(|it| it.finish(data));
                let Some(status) = status else { return Ok(None) };
                (std::mem::take(data), status)
            }
            (Some(Flight::Sealed(room)), Some(claim)) => {
                match claim.read(endpoint, room).map_err(|error| Errno::from_io_error(&error)) {
                    Ok(()) => (std::mem::take(room), TransferStatus::Done),
                    Err(Some(Errno::INPROGRESS)) => return Ok(None),
                    Err(Some(Errno::NODEV)) => return Err(UsbLoss::Unplugged),
                    Err(Some(Errno::STALE)) => return Err(UsbLoss::Captured),
                    Err(Some(Errno::PIPE)) => (Vec::new(), TransferStatus::Stalled),
                    Err(Some(Errno::OVERFLOW)) => (Vec::new(), TransferStatus::Babbled),
                    Err(_) => (Vec::new(), TransferStatus::Failed),
                }
            }
            (Some(Flight::Ended(status)), _) => (Vec::new(), *status),
            _ => return Ok(None),
        };
        self.flights.remove(&endpoint);
        Ok(Some((data, status)))
    }

    pub fn cancel(&mut self, endpoint: u8) {
        match self.flights.remove(&endpoint) {
            Some(Flight::Sealed(_)) => {
                self.claim.iter().for_each(|it| it.reader(endpoint).cancel())
            }
            _ => self.channels.get_mut(&endpoint).into_iter().for_each(EndpointChannel::cancel),
        }
    }

    /// Also forgets the endpoint's kind, which another setting can change.
    pub fn close(&mut self, endpoint: u8) {
        self.cancel(endpoint);
        self.channels.remove(&endpoint);
    }
}
