//! The level of keyboards and pointing devices that Lacuna reads itself, on a terminal or for a window.

use lacuna_erase::module::input::doubt;
use lacuna_protocol::hardware::InputSealing;

use super::{Channel, ChannelLevel, Level, as_safe_as_memory, finding};
use crate::host::input::{InputDevice, InputFacts};

const TAKES: &str = "The kernel module takes each key and touch at the input core, encrypts it, and erases the kernel's copies.";
const MEANWHILE: &str = "That holds while the window's title says that Lacuna has the keyboard.";
const LOAD_MODULE: &str = "Run `lacuna setup`, which loads the kernel module lacuna_input.";

fn level_of(doubts: u32) -> Level {
    match doubts & doubt::ALL {
        0 => Level::Sealed,
        doubt::LAST_REPORT => Level::Scrubbed,
        _ => Level::Exposed,
    }
}

/// `None` without the module.
pub fn level_of_devices(facts: &InputFacts) -> Option<Level> {
    let weakest = facts.in_use().map(|device| level_of(device.doubts)).min();
    facts.devices.as_ref().map(|_| weakest.unwrap_or(Level::Sealed))
}

/// What keeps a device that comes later, or a doubt that arises later, from lowering the `level` that was stated.
pub fn sealing(facts: &InputFacts, level: Level) -> Option<InputSealing> {
    let accepted_doubts = match level {
        Level::Sealed => 0,
        Level::Scrubbed => doubt::LAST_REPORT,
        Level::Exposed => doubt::ALL,
    };
    facts.devices.as_ref().map(|_| InputSealing { accepted_doubts })
}

pub fn local_input(facts: &InputFacts, memory: Level) -> ChannelLevel {
    let Some(level) = level_of_devices(facts) else {
        let reason =
            "No compositor gets the keys, but the kernel's buffers keep the last keys and touches.";
        return finding(Channel::Input, Level::Exposed, &[reason], &[LOAD_MODULE]);
    };
    if level == Level::Sealed {
        let reason = format!("{TAKES} Its key is no safer than memory.");
        return as_safe_as_memory(Channel::Input, memory, &reason);
    }
    let explain = |device: &InputDevice| {
        let why = doubt::explain(device.doubts).next()?;
        Some(format!("\"{}\" is {}: {why}.", device.name, level_of(device.doubts)))
    };
    let reasons: Vec<_> = facts.in_use().filter_map(explain).collect();
    let doubts = facts.in_use().fold(0, |all, device| all | device.doubts);
    let fixes = [
        (doubt::LOGGED, "Run `echo 0 | sudo tee /sys/module/i8042/parameters/debug`."),
        (doubt::CAPTURED | doubt::READ_RAW, "Stop that program, such as Wireshark or Solaar."),
        (doubt::RELAYED, "Disconnect that device, or stop the program that makes it."),
        (
            doubt::LAST_REPORT,
            "Only PS/2 keyboards and plain PS/2 mice are sealed this way. In a window, use --input usb for USB ones.",
        ),
    ];
    let fixes = fixes.into_iter().filter(|(doubt, _)| doubts & doubt != 0).map(|(_, fix)| fix);
    finding(Channel::Input, level.min(memory), &[TAKES, &reasons.join(" ")], &Vec::from_iter(fixes))
}

pub fn window_input(facts: &InputFacts, memory: Level) -> ChannelLevel {
    let mut finding = local_input(facts, memory);
    finding.reason = format!("{} {MEANWHILE}", finding.reason);
    finding
}

#[cfg(test)]
mod tests {
    use Level::{Exposed, Scrubbed, Sealed};

    use super::*;

    fn level(devices: &[(u32, bool)], memory: Level) -> Level {
        let device =
            |&(doubts, is_virtual)| InputDevice { doubts, is_virtual, ..InputDevice::default() };
        let devices = Some(devices.iter().map(device).collect());
        local_input(&InputFacts { devices, ..InputFacts::default() }, memory).level
    }

    #[test]
    fn the_weakest_device_and_the_memory_set_the_level() {
        let [plain, pad] = [(0, false), (doubt::LAST_REPORT, false)];
        assert_eq!([level(&[plain], Sealed), level(&[plain], Scrubbed)], [Sealed, Scrubbed]);
        assert_eq!([level(&[plain, pad], Sealed), level(&[pad], Exposed)], [Scrubbed, Exposed]);
        for doubt in [doubt::RELAYED, doubt::READ_RAW, doubt::CAPTURED, doubt::LOGGED] {
            assert_eq!(level(&[plain, (doubt, false)], Sealed), Exposed);
        }
        assert_eq!(local_input(&InputFacts::default(), Sealed).level, Exposed);
    }

    #[test]
    fn a_programs_device_counts_only_where_it_replaces_a_real_one() {
        let made = (doubt::RELAYED, true);
        assert_eq!(level(&[(0, false), made], Sealed), Sealed);
        assert_eq!(level(&[(doubt::GRABBED, false), made], Sealed), Exposed);
    }

    #[test]
    fn no_doubt_is_accepted_that_would_lower_the_stated_level() {
        let facts = InputFacts { devices: Some(Vec::new()), ..InputFacts::default() };
        for level in [Sealed, Scrubbed, Exposed] {
            assert_eq!(level_of(sealing(&facts, level).unwrap().accepted_doubts), level);
        }
    }
}
