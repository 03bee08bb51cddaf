//! What each display driver does with the buffer that it shows, as Linux 6.12's source has it.

#[derive(Clone)]
pub struct DisplayDriver {
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DriverKind {
    /// It shows its own pinned pages of RAM and makes no copy, as a residue test has shown.
    Tested,
    /// Its integrated chips show imported pages in place.
    Intel,
    /// Its integrated chips show its own pages of RAM, and its cards their own memory.
    Amd,
    /// It shows the card's own memory, from which it can move a buffer to RAM.
    VideoMemory,
    /// It copies the buffer to the card's memory.
    ShadowPlane,
    /// It copies the picture onwards, or nobody has read what it does.
    Unknown,
}

/// Where the buffer comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Allocation {
    /// Pages of `lacuna_display`, which the driver imports.
    Exported,
    /// A dumb buffer of the driver's, which `lacuna_display` adopts.
    Adopted { pins: bool },
    /// A dumb buffer that only Lacuna's processes zero.
    Plain,
}

impl DisplayDriver {
    pub fn kind(&self) -> DriverKind {
        match &*self.name {
            "virtio_gpu" => DriverKind::Tested,
            "i915" | "xe" => DriverKind::Intel,
            "amdgpu" => DriverKind::Amd,
            "nouveau" | "radeon" | "bochs-drm" => DriverKind::VideoMemory,
            "cirrus" | "cirrus-qemu" | "simple-framebuffer" | "ast" | "mgag200" => {
                DriverKind::ShadowPlane
            }
            _ => DriverKind::Unknown,
        }
    }

    /// To be tried in this order. Each of them keeps what the driver's level promises.
    pub(super) fn allocations(&self, has_module: bool) -> &'static [Allocation] {
        use Allocation::{Adopted, Exported, Plain};
        match self.kind() {
            _ if !has_module => &[Plain],
            DriverKind::Tested => &[Adopted { pins: true }],
            DriverKind::Intel | DriverKind::ShadowPlane => &[Exported, Adopted { pins: false }],
            DriverKind::Amd => &[Adopted { pins: true }, Adopted { pins: false }],
            DriverKind::VideoMemory => &[Adopted { pins: false }],
            DriverKind::Unknown => &[Adopted { pins: false }, Plain],
        }
    }

    /// Intel's chips keep a compressed copy of an 8-bit picture in stolen RAM, which the driver frees unwiped.
    pub(super) fn needs_deep_colour(&self) -> bool {
        self.kind() == DriverKind::Intel
    }
}
