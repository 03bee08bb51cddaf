//! Settles whether keys and the pointer come through `lacuna_input`.

use anyhow::{Result, ensure};
use lacuna_erase::module::input::NODE;
use lacuna_protocol::hardware::InputSealing;

use super::{ChannelLevel, input};
use crate::config::{Channel, Input, Level, SessionConfig};
use crate::host::input::InputFacts;
use crate::plan::{HostFacts, Peripherals};

/// By default a window asks for the chord only where that works, and raises the level.
pub fn is_private_in_window(config: &SessionConfig, facts: &InputFacts) -> bool {
    let is_of_use = !facts.may_be_elsewhere
        && !facts.has_grabbed_device()
        && facts.in_use().any(|device| device.is_keyboard)
        && input::level_of_devices(facts) > Some(Level::Exposed);
    !config.is_direct()
        && facts.may_hand_over
        && config.hardware.input.map_or(is_of_use, |it| it == Input::Private)
}

pub fn sealing(
    config: &SessionConfig,
    host: &HostFacts,
    peripherals: Peripherals,
    levels: &[ChannelLevel],
) -> Result<Option<InputSealing>> {
    if config.hardware.input == Some(Input::Private) {
        ensure!(peripherals.has_window, "--input private needs --display window");
        ensure!(!config.role.is_public(), "--input private needs a private session");
        ensure!(
            host.input.devices.is_some(),
            "--input private needs the kernel module lacuna_input, and cannot go with --emulate; run `lacuna setup`"
        );
        ensure!(
            host.input.may_hand_over,
            "--input private needs {NODE}, which only the user at this computer's own screen may open"
        );
    }
    let is_used =
        peripherals.has_window && (config.is_direct() || is_private_in_window(config, &host.input));
    let finding = levels.iter().find(|finding| finding.channel == Channel::Input && is_used);
    Ok(finding.and_then(|finding| input::sealing(&host.input, finding.level)))
}

#[cfg(test)]
mod tests {
    use lacuna_erase::module::input::doubt;

    use super::*;
    use crate::host::input::InputDevice;

    fn is_private(input: Option<Input>, doubts: u32, change: fn(&mut InputFacts)) -> bool {
        let keyboard = InputDevice { doubts, is_keyboard: true, ..InputDevice::default() };
        let mut facts = InputFacts {
            devices: Some(vec![keyboard]),
            may_hand_over: true,
            may_be_elsewhere: false,
        };
        change(&mut facts);
        let mut config = SessionConfig::default();
        config.hardware.input = input;
        is_private_in_window(&config, &facts)
    }

    #[test]
    fn it_is_the_default_only_where_the_chord_works_and_raises_the_level() {
        assert!(is_private(None, 0, |_| {}) && is_private(None, doubt::LAST_REPORT, |_| {}));
        assert!(
            !is_private(None, doubt::RELAYED, |_| {}) && !is_private(None, doubt::GRABBED, |_| {})
        );
        assert!(!is_private(None, 0, |facts| facts.may_hand_over = false));
        assert!(!is_private(None, 0, |facts| facts.may_be_elsewhere = true));
        assert!(!is_private(None, 0, |facts| facts.devices = Some(Vec::new())));
    }

    #[test]
    fn the_option_decides_where_it_is_given() {
        assert!(is_private(Some(Input::Private), doubt::RELAYED, |it| it.may_be_elsewhere = true));
        assert!(![Input::Window, Input::Usb].into_iter().any(|it| is_private(Some(it), 0, |_| {})));
    }
}
