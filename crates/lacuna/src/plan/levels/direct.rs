//! The level of the screen under `--display direct`.

use super::{Channel, ChannelLevel, Level, as_safe_as_memory, finding};
use crate::host::kms::{DirectDisplayFacts, DriverKind};

const CHECK: &str =
    "Run `lacuna verify --this-host --all`, which can seal it on an integrated chip.";

/// A check passes only if it finds the screen's own buffer in RAM. So it rules out a separate card.
pub fn display(facts: &DirectDisplayFacts, has_passed_check: bool, memory: Level) -> ChannelLevel {
    let driver = &facts.driver.name;
    let doubt = match facts.driver.kind() {
        DriverKind::Tested => String::new(),
        _ if has_passed_check && facts.driver.can_be_sealed_by_check() => String::new(),
        DriverKind::Intel => format!(
            "By its source, {driver} shows that buffer in place on an integrated chip, but no residue test has run on it."
        ),
        DriverKind::Amd => format!(
            "By its source, {driver} shows that buffer in place on an integrated chip, but no residue test has run on it. On a separate card it can move the buffer, and leave a copy."
        ),
        DriverKind::VideoMemory => format!(
            "The driver {driver} can move that buffer between video memory and RAM, and leave a copy."
        ),
        DriverKind::ShadowPlane => format!(
            "The driver {driver} copies the picture to video memory, where it stays after a kill until something else is shown."
        ),
        DriverKind::Unknown => {
            let reason = format!(
                "The driver {driver} gets the picture, and may keep copies that Lacuna cannot reach."
            );
            let fix = "Power the host off to lose the copies.";
            return finding(Channel::Display, Level::Exposed, &[&reason], &[fix]);
        }
    };
    let (reason, fix) = match facts.has_module {
        true => (
            "which the kernel module zeroes however the session ends.",
            if facts.driver.can_be_sealed_by_check() { CHECK } else { "" },
        ),
        false => (
            "which Lacuna zeroes at the end. If all its processes are killed at once, the last picture stays.",
            "Run `lacuna setup`, which loads the kernel module lacuna_display.",
        ),
    };
    let reason =
        format!("No compositor gets the picture. It is drawn in one buffer, {reason} {doubt}");
    match facts.has_module && doubt.is_empty() {
        true => as_safe_as_memory(Channel::Display, memory, reason.trim_end()),
        false => {
            finding(Channel::Display, memory.min(Level::Scrubbed), &[reason.trim_end()], &[fix])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::kms::DisplayDriver;

    fn facts(name: &str, has_module: bool) -> DirectDisplayFacts {
        let driver = DisplayDriver { name: name.into(), keeps_to_first_choice: false };
        DirectDisplayFacts { driver, has_module }
    }

    fn level(name: &str, has_module: bool, memory: Level) -> Level {
        display(&facts(name, has_module), false, memory).level
    }

    #[test]
    fn a_check_seals_only_a_driver_that_has_no_copy_beyond_the_searchs_reach() {
        let checked =
            |name, has_module| display(&facts(name, has_module), true, Level::Sealed).level;
        for driver in ["i915", "xe", "amdgpu"] {
            assert_eq!(
                [checked(driver, true), checked(driver, false)],
                [Level::Sealed, Level::Scrubbed]
            );
        }
        for driver in ["nouveau", "cirrus", "simple-framebuffer", "nvidia"] {
            assert_eq!(checked(driver, true), level(driver, true, Level::Sealed), "{driver}");
        }
    }

    #[test]
    fn only_a_tested_driver_with_the_module_is_sealed() {
        assert_eq!(level("virtio_gpu", true, Level::Sealed), Level::Sealed);
        assert_eq!(level("virtio_gpu", false, Level::Sealed), Level::Scrubbed);
        for driver in ["i915", "xe", "amdgpu", "nouveau", "bochs-drm", "cirrus"] {
            assert_eq!(level(driver, true, Level::Sealed), Level::Scrubbed, "{driver}");
        }
        for driver in ["qxl", "vmwgfx", "nvidia", ""] {
            assert_eq!(level(driver, true, Level::Sealed), Level::Exposed, "{driver}");
        }
    }

    #[test]
    fn the_screen_is_never_above_memory() {
        assert_eq!(level("virtio_gpu", true, Level::Scrubbed), Level::Scrubbed);
        assert_eq!(level("i915", false, Level::Exposed), Level::Exposed);
    }
}
