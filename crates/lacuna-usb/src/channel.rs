//! One endpoint's asynchronous transfers. The buffer is usbfs's own, which the controller reads and
//! writes directly, so the kernel makes no copy. It is zeroed after each transfer.
#![expect(unsafe_code, reason = "rusb has no asynchronous transfers")]

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr::NonNull;
use std::rc::Rc;
use std::time::Duration;

use lacuna_devices::xhci::{MAX_BULK, MAX_INTERRUPT, TransferStatus};
use rusb::UsbContext;
use rusb::constants::{
    LIBUSB_ERROR_NO_DEVICE, LIBUSB_TRANSFER_COMPLETED, LIBUSB_TRANSFER_OVERFLOW,
    LIBUSB_TRANSFER_STALL,
};
use rusb::ffi::{self, libusb_device_handle, libusb_transfer};

use crate::descriptors::Kind;
use crate::library::Handle;

const SETUP: usize = 8;
/// The longest control transfer that libusb takes.
const MAX_CONTROL: usize = 4096;

unsafe extern "C" {
    fn libusb_dev_mem_alloc(handle: *mut libusb_device_handle, len: usize) -> *mut u8;
    fn libusb_dev_mem_free(handle: *mut libusb_device_handle, buffer: *mut u8, len: usize)
    -> c_int;
}

pub struct EndpointChannel {
    handle: Rc<Handle>,
    transfer: NonNull<libusb_transfer>,
    buffer: NonNull<[u8]>,
    /// While it is set, libusb and the controller have the transfer and the buffer.
    is_out: Rc<Cell<bool>>,
    /// Where the data starts, and ends, until it has been taken.
    used: Option<(usize, usize)>,
}

extern "system" fn on_end(transfer: *mut libusb_transfer) {
    // SAFETY: libusb passes the transfer back, whose user data is a reference that `start` gave it.
    unsafe { Rc::from_raw((*transfer).user_data.cast::<Cell<bool>>()) }.set(false);
}

impl EndpointChannel {
    /// `None` if usbfs has no memory to spare.
    pub fn new(handle: &Rc<Handle>, endpoint: u8, kind: Kind) -> Option<Self> {
        let len = match kind {
            Kind::Bulk => MAX_BULK,
            Kind::Interrupt => MAX_INTERRUPT,
            _ => SETUP + MAX_CONTROL,
        };
        // SAFETY: the handle is open. A new transfer is zeroed, and nobody else has it.
        unsafe {
            let mut transfer = NonNull::new(ffi::libusb_alloc_transfer(0))?;
            let Some(start) = NonNull::new(libusb_dev_mem_alloc(handle.as_raw(), len)) else {
                ffi::libusb_free_transfer(transfer.as_ptr());
                return None;
            };
            (&raw mut (*transfer.as_ptr()).callback).write(on_end);
            let fields = transfer.as_mut();
            (fields.dev_handle, fields.buffer) = (handle.as_raw(), start.as_ptr());
            (fields.endpoint, fields.transfer_type) = (endpoint, kind as u8);
            let buffer = NonNull::slice_from_raw_parts(start, len);
            Some(Self {
                handle: handle.clone(),
                transfer,
                buffer,
                is_out: Rc::default(),
                used: None,
            })
        }
    }

    fn parts(&mut self) -> Option<(&mut libusb_transfer, &mut [u8])> {
        if self.is_out.get() {
            return None;
        }
        // SAFETY: both live as long as `self`, and nothing else uses them unless they are out.
        Some(unsafe { (self.transfer.as_mut(), self.buffer.as_mut()) })
    }

    /// `data` is what to send, or as long as what may come.
    pub fn start(&mut self, setup: &[u8], data: &[u8]) -> rusb::Result<()> {
        let len = setup.len() + data.len();
        let flag = self.is_out.clone();
        let (transfer, buffer) = self.parts().ok_or(rusb::Error::Other)?;
        let room = buffer.get_mut(..len).ok_or(rusb::Error::InvalidParam)?;
        room[..setup.len()].copy_from_slice(setup);
        room[setup.len()..].copy_from_slice(data);
        transfer.length = len.try_into().or(Err(rusb::Error::InvalidParam))?;
        let flag = Rc::into_raw(flag);
        transfer.user_data = flag.cast_mut().cast();
        self.used = Some((setup.len(), len));
        // SAFETY: the transfer is filled in, and neither it nor its buffer is freed while it is out.
        let result = unsafe { ffi::libusb_submit_transfer(self.transfer.as_ptr()) };
        self.is_out.set(result == 0);
        if result == 0 {
            return Ok(());
        }
        // SAFETY: libusb refused the transfer, so no callback takes this reference back.
        drop(unsafe { Rc::from_raw(flag) });
        self.finish(&mut Vec::new());
        Err(if result == LIBUSB_ERROR_NO_DEVICE { rusb::Error::NoDevice } else { rusb::Error::Io })
    }

    /// Once the transfer has ended, cuts `data` to what moved, and fills it with that.
    pub fn finish(&mut self, data: &mut Vec<u8>) -> Option<TransferStatus> {
        let (start, end) = self.used?;
        let (transfer, buffer) = self.parts()?;
        let moved = usize::try_from(transfer.actual_length).unwrap_or(0);
        data.truncate(moved.min(end - start));
        let len = data.len();
        data.copy_from_slice(&buffer[start..][..len]);
        // The buffer outlives this call, so the compiler keeps the writes.
        buffer[..end].fill(0);
        let status = match transfer.status {
            LIBUSB_TRANSFER_COMPLETED => TransferStatus::Done,
            LIBUSB_TRANSFER_STALL => TransferStatus::Stalled,
            LIBUSB_TRANSFER_OVERFLOW => TransferStatus::Babbled,
            _ => TransferStatus::Failed,
        };
        self.used = None;
        Some(status)
    }

    /// The kernel ends a transfer before the request to cancel it returns, so this does not wait.
    pub fn cancel(&mut self) {
        const TRIES: usize = 50;
        if self.is_out.get() {
            // SAFETY: the transfer is out, so libusb knows it.
            unsafe { ffi::libusb_cancel_transfer(self.transfer.as_ptr()) };
        }
        for _ in (0..TRIES).take_while(|_| self.is_out.get()) {
            let _ = self.handle.context().handle_events(Some(Duration::from_millis(20)));
        }
        self.finish(&mut Vec::new());
    }
}

impl Drop for EndpointChannel {
    fn drop(&mut self) {
        self.cancel();
        if !self.is_out.get() {
            // SAFETY: neither is out, and each was allocated by the matching call.
            unsafe {
                ffi::libusb_free_transfer(self.transfer.as_ptr());
                libusb_dev_mem_free(
                    self.handle.as_raw(),
                    self.buffer.as_ptr().cast(),
                    self.buffer.len(),
                );
            }
        }
    }
}
