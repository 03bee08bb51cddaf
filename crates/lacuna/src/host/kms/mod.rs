//! Shows one buffer on the host's screens, through the kernel's mode setting.

mod cards;
mod drivers;
mod outputs;
mod scanout;

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

pub use self::cards::{DirectDisplayFacts, GraphicsCards};
pub use self::drivers::{DisplayDriver, DriverKind};
pub use self::outputs::Outputs;
pub use self::scanout::Scanout;

/// An open `/dev/dri/card*`. Only its master may change what it shows.
pub struct DrmFile(pub File);

impl AsFd for DrmFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl drm::Device for DrmFile {}
impl drm::control::Device for DrmFile {}
