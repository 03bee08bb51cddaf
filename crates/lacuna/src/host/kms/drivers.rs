//! What each display driver does with the buffer that it shows, as Linux 6.12's source has it.

#[derive(Clone)]
pub struct DisplayDriver {
    pub name: String,
    /// `lacuna verify --this-host` checks only the first kind of buffer, so a level that rests on it allows no other.
    pub keeps_to_first_choice: bool,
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

    /// By its source it makes no copy of a buffer in RAM, and only a residue test is lacking.
    pub fn can_be_sealed_by_check(&self) -> bool {
        matches!(self.kind(), DriverKind::Intel | DriverKind::Amd)
    }

    /// To be tried in this order. Each of them keeps what the driver's level promises.
    pub(super) fn allocations(&self, has_module: bool) -> &'static [Allocation] {
        use Allocation::{Adopted, Exported, Plain};
        let all: &[_] = match self.kind() {
            _ if !has_module => &[Plain],
            DriverKind::Tested => &[Adopted { pins: true }],
            DriverKind::Intel | DriverKind::ShadowPlane => &[Exported, Adopted { pins: false }],
            DriverKind::Amd => &[Adopted { pins: true }, Adopted { pins: false }],
            DriverKind::VideoMemory => &[Adopted { pins: false }],
            DriverKind::Unknown => &[Adopted { pins: false }, Plain],
        };
        if self.keeps_to_first_choice && self.can_be_sealed_by_check() { &all[..1] } else { all }
    }

    /// Intel's chips keep a compressed copy of an 8-bit picture in stolen RAM, which the driver frees unwiped.
    pub(super) fn needs_deep_colour(&self) -> bool {
        self.kind() == DriverKind::Intel
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checked_driver_shows_only_pages_that_cannot_move() {
        let choices = |name: &str| {
            DisplayDriver { name: name.into(), keeps_to_first_choice: true }.allocations(true)
        };
        assert_eq!(choices("i915"), [Allocation::Exported]);
        assert_eq!(choices("amdgpu"), [Allocation::Adopted { pins: true }]);
    }
}
