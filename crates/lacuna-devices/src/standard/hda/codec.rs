//! A codec with a line out, and perhaps a microphone, in one format. It has no amplifiers, so the guest sets its
//! volume in software. The verbs are those of section 7.3 of the HD Audio specification.

use lacuna_protocol::desktop::SoundDirection;
use serde::{Deserialize, Serialize};

const ROOT: u8 = 0;
const FUNCTION_GROUP: u8 = 1;
const DAC: u8 = 2;
const LINE_OUT: u8 = 3;
const ADC: u8 = 4;
const MICROPHONE: u8 = 5;

/// QEMU's vendor, for which guests use their generic driver.
const VENDOR_AND_DEVICE: u32 = 0x1af4_0022;
const PCM_16_BITS_48_KHZ: u32 = 1 << 17 | 1 << 6;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Widget {
    format: u16,
    /// A converter's stream and channel, or a pin's control.
    control: u8,
    power_state: u8,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Codec {
    has_microphone: bool,
    widgets: [Widget; MICROPHONE as usize + 1],
}

impl Codec {
    pub fn new(has_microphone: bool) -> Self {
        Self { has_microphone, ..Self::default() }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.has_microphone);
    }

    /// The number of the stream that a converter is on, or 0.
    pub fn stream(&self, direction: SoundDirection) -> u8 {
        let node = if direction == SoundDirection::Playback { DAC } else { ADC };
        self.widgets[usize::from(node)].control >> 4
    }

    fn last_node(&self) -> u8 {
        if self.has_microphone { MICROPHONE } else { LINE_OUT }
    }

    fn parameter(&self, node: u8, parameter: u8) -> u32 {
        const STEREO: u32 = 1;
        const HAS_FORMAT: u32 = 1 << 4;
        const HAS_CONNECTIONS: u32 = 1 << 8;
        match (parameter, node) {
            (0x00, ROOT) => VENDOR_AND_DEVICE,
            (0x02, ROOT) => 0x0010_0100,
            // The first subordinate node, and how many there are.
            (0x04, ROOT) => u32::from(FUNCTION_GROUP) << 16 | 1,
            (0x04, FUNCTION_GROUP) => {
                u32::from(DAC) << 16 | u32::from(self.last_node() - FUNCTION_GROUP)
            }
            (0x05, FUNCTION_GROUP) => 1,
            // A widget's type, and its capabilities.
            (0x09, DAC) => STEREO | HAS_FORMAT,
            (0x09, ADC) => 1 << 20 | STEREO | HAS_FORMAT | HAS_CONNECTIONS,
            (0x09, LINE_OUT) => 4 << 20 | STEREO | HAS_CONNECTIONS,
            (0x09, MICROPHONE) => 4 << 20 | STEREO,
            (0x0a, FUNCTION_GROUP | DAC | ADC) => PCM_16_BITS_48_KHZ,
            (0x0b, FUNCTION_GROUP | DAC | ADC) => 1,
            // A pin's direction.
            (0x0c, LINE_OUT) => 1 << 4,
            (0x0c, MICROPHONE) => 1 << 5,
            // The length of its list of connections.
            (0x0e, LINE_OUT | ADC) => 1,
            // D0 and D3.
            (0x0f, FUNCTION_GROUP) => 0b1001,
            _ => 0,
        }
    }

    /// `None` if the command is for a codec that is not there.
    pub fn answer(&mut self, command: u32) -> Option<u32> {
        const SET_FORMAT: u32 = 0x200;
        const GET_FORMAT: u32 = 0xa00;
        let (node, verb, payload) =
            ((command >> 20 & 0xff) as u8, command >> 8 & 0xfff, (command & 0xff) as u8);
        if command >> 28 != 0 || node > self.last_node() {
            return (command >> 28 == 0).then_some(0);
        }
        let widget = &mut self.widgets[usize::from(node)];
        match verb {
            _ if verb & 0xf00 == SET_FORMAT => widget.format = (command & 0xffff) as u16,
            0x705 => widget.power_state = payload & 3,
            0x706 | 0x707 => widget.control = payload,
            0x7ff => self.reset(),
            _ => {}
        }
        let Widget { format, control, power_state } = self.widgets[usize::from(node)];
        Some(match (verb, node) {
            _ if verb & 0xf00 == GET_FORMAT => format.into(),
            (0xf00, _) => self.parameter(node, payload),
            // The list of connections.
            (0xf02, LINE_OUT) => DAC.into(),
            (0xf02, ADC) => MICROPHONE.into(),
            // The state that it is in, and the one that was set.
            (0xf05, _) => u32::from(power_state) * 0x11,
            (0xf06 | 0xf07, _) => control.into(),
            // A rear jack that cannot detect a plug: green, and pink.
            (0xf1c, LINE_OUT) => 0x0101_4110,
            (0xf1c, MICROPHONE) => 0x01a1_9120,
            (0xf20, FUNCTION_GROUP) => VENDOR_AND_DEVICE,
            _ => 0,
        })
    }
}
