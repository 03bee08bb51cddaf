//! Interrupt-IN endpoints through `lacuna_usb`, which gives only ciphertext.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use lacuna_channel::CipherContext;
use lacuna_erase::PrivateMemory;
use lacuna_erase::module::record::{self, KernelContext, KeyRole};
use lacuna_erase::module::usb::EndpointReader;

/// The key under which the module seals a session's reports.
pub struct UsbReportKey {
    session: &'static PrivateMemory,
    ours: CipherContext,
    kernels: KernelContext,
}

/// Dropping it gives the device back to the host.
pub struct UsbClaim {
    pub sealing: Rc<UsbReportKey>,
    pub file: OwnedFd,
}

impl UsbReportKey {
    pub fn new(session: &'static PrivateMemory) -> io::Result<Self> {
        let (ours, kernels) = CipherContext::generate_shared(|key| {
            record::create_context(session.as_fd(), KeyRole::Seals, key)
        })?;
        Ok(Self { session, ours, kernels })
    }
}

impl UsbClaim {
    pub fn reader(&self, endpoint: u8) -> EndpointReader<'_> {
        let UsbReportKey { session, kernels, .. } = &*self.sealing;
        EndpointReader {
            session: session.as_fd(),
            context: *kernels,
            claim: self.file.as_fd(),
            endpoint,
        }
    }

    /// Starts a read, or ends one and cuts `room` to the report. `EINPROGRESS` says to call again.
    pub fn read(&self, endpoint: u8, room: &mut Vec<u8>) -> io::Result<()> {
        let (count, seal) = self.reader(endpoint).read(room)?;
        room.truncate(count);
        if count > 0 {
            self.sealing.ours.open(&seal, room)?;
        }
        Ok(())
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
