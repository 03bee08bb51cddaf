//! The panel's brightness.

use std::path::PathBuf;

use anyhow::Result;

use crate::host::{entries, read};

const STEPS: u32 = 20;

pub struct Backlight(PathBuf);

/// Never 0, which turns some panels off.
fn stepped(level: u32, most: u32, is_brighter: bool) -> u32 {
    let step = most.div_ceil(STEPS);
    if is_brighter { level.saturating_add(step) } else { level.saturating_sub(step) }
        .min(most)
        .max(1)
}

impl Backlight {
    /// Of several, the kernel's documentation prefers the firmware's, and then the platform's.
    pub fn find() -> Option<Self> {
        let rank = |path: &PathBuf| {
            ["raw", "platform", "firmware"]
                .iter()
                .position(|it| read(path.join("type")).trim() == *it)
        };
        entries("/sys/class/backlight").max_by_key(rank).map(Self)
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into()
    }

    pub fn next_level(&self, is_brighter: bool) -> Option<u32> {
        let number = |name| read(self.0.join(name)).trim().parse().ok();
        Some(stepped(number("brightness")?, number("max_brightness")?, is_brighter))
    }

    /// It takes root.
    pub(super) fn write(&self, level: u32) -> Result<()> {
        Ok(std::fs::write(self.0.join("brightness"), level.to_string())?)
    }
}

#[cfg(test)]
mod tests {
    use super::stepped;

    #[test]
    fn a_step_always_moves_and_stays_between_dimmest_and_brightest() {
        assert_eq!([stepped(500, 1000, true), stepped(500, 1000, false)], [550, 450]);
        assert_eq!([stepped(3, 7, true), stepped(3, 7, false)], [4, 2]);
        assert_eq!([stepped(990, 1000, true), stepped(20, 1000, false)], [1000, 1]);
    }
}
