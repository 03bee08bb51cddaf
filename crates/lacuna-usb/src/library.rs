//! libusb, on descriptors that the warden opened.
#![expect(unsafe_code, reason = "libusb borrows a raw descriptor")]

use std::collections::BTreeSet;
use std::fs::File;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context as _, Result};
use rusb::{Context, DeviceHandle, UsbContext};

use crate::descriptors::Descriptors;

pub struct Libusb(Context);

/// An open device.
pub struct Handle {
    /// Dropped before the file.
    handle: DeviceHandle<Context>,
    file: File,
}

impl Libusb {
    /// It looks into `/dev` and `/sys`, so it comes before the sandbox. It starts no thread.
    pub fn start() -> Result<Self> {
        let context = rusb::disable_device_discovery().and_then(|()| Context::new());
        context.map(Self).context("cannot start libusb")
    }

    pub(crate) fn open(&self, file: File) -> rusb::Result<Handle> {
        // SAFETY: the file stays open for as long as the handle.
        let handle = unsafe { self.0.open_device_with_fd(file.as_raw_fd()) }?;
        Ok(Handle { handle, file })
    }

    /// Ends the transfers that the kernel has finished.
    pub(crate) fn reap(&self) {
        let _ = self.0.handle_events(Some(Duration::ZERO));
    }
}

impl Deref for Handle {
    type Target = DeviceHandle<Context>;

    fn deref(&self) -> &Self::Target {
        &self.handle
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Handle {
    /// Resets the device, which undoes what the guest did, and lets the host's drivers have it.
    pub fn give_back(&self, descriptors: &Descriptors) {
        let interfaces: BTreeSet<_> = descriptors.settings.iter().map(|it| it.interface).collect();
        interfaces.iter().for_each(|&number| _ = self.release_interface(number));
        let _gone = self.reset();
        interfaces.iter().for_each(|&number| _ = self.attach_kernel_driver(number));
    }
}

/// For a device whose session has died.
pub fn give_back(file: File) -> Result<()> {
    let descriptors = Descriptors::read(&file)?;
    Libusb::start()?.open(file)?.give_back(&descriptors);
    Ok(())
}
