//! An open device, and what vfio-ioctls leaves out.
#![expect(unsafe_code, reason = "vfio-ioctls does not say whether a device was reset")]

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use vfio_ioctls::{VfioContainer, VfioDevice};

const CONFIG_REGION: u32 = 7;

pub struct OpenedDevice {
    vfio: ManuallyDrop<VfioDevice>,
    path: PathBuf,
}

impl OpenedDevice {
    /// The kernel resets it now, and again as it is closed, also by a kill.
    pub fn open(address: &str, container: Arc<VfioContainer>) -> Result<Self> {
        let path = Path::new("/sys/bus/pci/devices").join(address);
        Ok(Self { vfio: ManuallyDrop::new(VfioDevice::new(&path, container, true)?), path })
    }

    /// The kernel offers a reset only if the one at the opening worked.
    pub fn was_reset(&self) -> bool {
        const GET_INFO: u64 = 0x3b6b;
        const CAN_RESET: u32 = 1;
        let mut info = [16_u32, 0, 0, 0];
        // SAFETY: this is the start of `struct vfio_device_info`, and its first word gives its size.
        let result = unsafe { libc::ioctl(self.as_raw_fd(), GET_INFO, &raw mut info) };
        result == 0 && info[1] & CAN_RESET != 0
    }

    pub fn config<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes = [0xff; N];
        self.region_read(CONFIG_REGION, &mut bytes, offset as u64);
        bytes
    }

    pub fn set_config(&self, offset: usize, bytes: &[u8]) {
        self.region_write(CONFIG_REGION, bytes, offset as u64);
    }

    pub fn capability(&self, id: u8) -> Option<usize> {
        const FIRST: usize = 0x34;
        const MOST: usize = 48;
        let pointer =
            |at| Some(usize::from(self.config::<1>(at)[0] & 0xfc)).filter(|&it| it >= 0x40);
        let chain = std::iter::successors(pointer(FIRST), |at| pointer(at + 1));
        chain.take(MOST).find(|&at| self.config(at) == [id])
    }
}

impl Deref for OpenedDevice {
    type Target = VfioDevice;

    fn deref(&self) -> &VfioDevice {
        &self.vfio
    }
}

impl Drop for OpenedDevice {
    /// vfio-ioctls would panic over a device that has left the host. The process's exit closes that.
    fn drop(&mut self) {
        if self.path.join("iommu_group").read_link().is_ok() {
            // SAFETY: nothing uses it after this.
            unsafe { ManuallyDrop::drop(&mut self.vfio) };
        }
    }
}
