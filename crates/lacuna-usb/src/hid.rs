//! Where a HID device's reports have their keys, by its report descriptor.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use lacuna_devices::xhci::MAX_INTERRUPT;

const KEYBOARD_PAGE: u32 = 7;
const MAX_BITS: usize = 8 * MAX_INTERRUPT;
/// Of the fields that hold keys, of their ranges of usages, and of pushed states.
const MAX_ITEMS: usize = 256;

// Items, without their size bits.
const INPUT: u8 = 0x80;
const USAGE_PAGE: u8 = 0x04;
const LOGICAL_MINIMUM: u8 = 0x14;
const REPORT_SIZE: u8 = 0x74;
const REPORT_ID: u8 = 0x84;
const REPORT_COUNT: u8 = 0x94;
const PUSH: u8 = 0xa4;
const POP: u8 = 0xb4;
const USAGE: u8 = 0x08;
const USAGE_MINIMUM: u8 = 0x18;
const USAGE_MAXIMUM: u8 = 0x28;
const LONG_ITEM: u8 = 0xfe;

const LOGITECH: u16 = 0x046d;
const RELAYED: u8 = 0x20;

#[derive(Clone, Copy, Default)]
struct Globals {
    page: u32,
    minimum: u32,
    size: usize,
    count: usize,
    report: u8,
}

struct Field {
    globals: Globals,
    first_bit: usize,
    /// Each of its values is then one key's state, and otherwise names a key that is down.
    is_variable: bool,
    keys: Vec<RangeInclusive<u16>>,
}

#[derive(Default)]
pub struct Layout {
    fields: Vec<Field>,
    /// Of each input report, by its ID.
    bits: BTreeMap<u8, usize>,
    relays_keys: bool,
}

impl Layout {
    /// What any keyboard sends after firmware has asked for the boot protocol.
    pub fn boot() -> Self {
        let field = |first_bit, size, count, keys| Field {
            globals: Globals { size, count, ..Globals::default() },
            first_bit,
            is_variable: size == 1,
            keys: vec![keys],
        };
        let fields = vec![field(0, 1, 8, 0xe0..=0xe7), field(16, 8, 6, 0..=0xff)];
        Self { fields, bits: [(0, 64)].into(), relays_keys: false }
    }

    /// `None` if the descriptor is damaged or past the limits.
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut layout = Self::default();
        let mut globals = Globals::default();
        let mut pushed = Vec::new();
        let mut usages = Vec::new();
        let mut minimum = 0;
        while let Some((&prefix, rest)) = bytes.split_first() {
            let len = match prefix {
                LONG_ITEM => usize::from(*rest.first()?) + 2,
                _ => [0, 1, 2, 4][usize::from(prefix & 3)],
            };
            let data;
            (data, bytes) = rest.split_at_checked(len)?;
            let value = data.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte));
            match prefix & !3 {
                USAGE_PAGE => globals.page = value,
                LOGICAL_MINIMUM => globals.minimum = value,
                REPORT_SIZE => globals.size = value as usize,
                REPORT_COUNT => globals.count = value as usize,
                REPORT_ID => globals.report = value.try_into().ok()?,
                PUSH => pushed.push(globals),
                POP => globals = pushed.pop()?,
                USAGE => usages.push(value..=value),
                USAGE_MINIMUM => minimum = value,
                USAGE_MAXIMUM => usages.push(minimum..=value),
                INPUT => layout.add(globals, value, &std::mem::take(&mut usages))?,
                other if other & 0x0c == 0 => usages.clear(),
                _ => {}
            }
            if pushed.len().max(layout.fields.len()) > MAX_ITEMS {
                return None;
            }
        }
        Some(layout)
    }

    fn add(&mut self, globals: Globals, flags: u32, usages: &[RangeInclusive<u32>]) -> Option<()> {
        let is_constant = flags & 1 != 0;
        let is_variable = flags & 2 != 0;
        let bits = self.bits.entry(globals.report).or_default();
        let first_bit = *bits;
        *bits = globals.size.checked_mul(globals.count)?.checked_add(first_bit)?;
        // A usage of four bytes brings its own page.
        let is_key =
            |usage: u32| KEYBOARD_PAGE == if usage > 0xffff { usage >> 16 } else { globals.page };
        let short = |usage: &u32| (usage & 0xffff) as u16;
        let keys = usages.iter().filter(|range| is_key(*range.start())).take(MAX_ITEMS);
        let keys: Vec<_> = keys.map(|range| short(range.start())..=short(range.end())).collect();
        if !is_constant && !keys.is_empty() && (1..=16).contains(&globals.size) {
            self.fields.push(Field { globals, first_bit, is_variable, keys });
        }
        (*bits <= MAX_BITS).then_some(())
    }

    /// Linux has Logitech's receivers send keys in a vendor's report, which no descriptor explains.
    pub fn made_by(self, vendor: u16) -> Self {
        Self {
            relays_keys: vendor == LOGITECH && self.bits.get(&RELAYED) == Some(&(8 * 14)),
            ..self
        }
    }

    pub fn has_keys(&self) -> bool {
        self.relays_keys || !self.fields.is_empty()
    }

    fn has_ids(&self) -> bool {
        self.bits.keys().any(|&id| id != 0)
    }

    pub fn longest_report(&self) -> usize {
        self.bits.values().max().map_or(0, |bits| bits.div_ceil(8)) + usize::from(self.has_ids())
    }

    /// A report's ID, and the usages of the keys that it says are down. A short one ends in zeros.
    pub fn decode(&self, report: &[u8]) -> Option<(u8, BTreeSet<u16>)> {
        let (&id, body) = if self.has_ids() { report.split_first()? } else { (&0, report) };
        if self.relays_keys && id == RELAYED {
            let [_device, 1, modifiers, ref keys @ ..] = *body else { return None };
            return Some((id, Self::boot().decode(&[&[modifiers, 0], keys].concat())?.1));
        }
        let mut down = BTreeSet::new();
        for field in self.fields.iter().filter(|field| field.globals.report == id) {
            let Globals { size, count, minimum, .. } = field.globals;
            for index in 0..count {
                let start = field.first_bit + index * size;
                let bit =
                    |at: usize| body.get(at / 8).map_or(0, |byte| u32::from(byte >> (at % 8) & 1));
                let value = (0..size).fold(0, |sum, at| sum | bit(start + at) << at);
                let place = match field.is_variable {
                    true => (value != 0).then_some(index),
                    false => value.checked_sub(minimum).map(|place| place as usize),
                };
                down.extend(place.and_then(|place| field.key(place)).filter(|&key| key != 0));
            }
        }
        Some((id, down))
    }
}

impl Field {
    fn key(&self, mut place: usize) -> Option<u16> {
        self.keys.iter().find_map(|range| {
            let key = range.clone().nth(place);
            place = place.saturating_sub(range.len());
            key
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::{any, proptest};

    use super::*;

    /// Report 2 is a mouse's. Report 5 has a byte of padding, a bit for each of 16 letters, and only
    /// then the modifiers, with their page in their usages.
    const COMPOSITE: &[u8] = &[
        0x85, 2, 0x05, 9, 0x19, 1, 0x29, 8, 0x75, 1, 0x95, 8, 0x81, 2, //
        0x85, 5, 0x81, 1, 0xa4, 0x05, 7, 0x19, 4, 0x29, 19, 0x95, 16, 0x81, 2, 0xb4, //
        0x19, 1, 0x29, 3, 0x91, 2, 0x1b, 0xe0, 0, 7, 0, 0x2b, 0xe7, 0, 7, 0, 0x81, 2,
    ];

    fn keys(layout: &Layout, report: &[u8]) -> Option<Vec<u16>> {
        Some(layout.decode(report)?.1.into_iter().collect())
    }

    #[test]
    fn a_boot_report_has_modifiers_and_then_a_list() {
        assert_eq!(
            keys(&Layout::boot(), &[0x05, 0xff, 9, 4, 0, 0, 0, 0]).unwrap(),
            [4, 9, 0xe0, 0xe2]
        );
    }

    #[test]
    fn modifiers_are_found_wherever_the_descriptor_puts_them() {
        let layout = Layout::parse(COMPOSITE).unwrap();
        assert_eq!(layout.longest_report(), 5);
        assert_eq!(keys(&layout, &[5, 0xff, 0x01, 0x80, 0x05]).unwrap(), [4, 19, 0xe0, 0xe2]);
        assert_eq!(keys(&layout, &[2, 0x05]).unwrap(), [0_u16; 0]);
        assert_eq!(keys(&layout, &[5, 0, 2]).unwrap(), [5]);
    }

    #[test]
    fn a_logitech_receivers_own_report_has_keys_only_from_a_keyboard() {
        let layout = |vendor| {
            Layout::parse(&[0x85, 0x20, 0x75, 8, 0x95, 14, 0x81, 0]).unwrap().made_by(vendor)
        };
        assert_eq!(keys(&layout(LOGITECH), &[0x20, 2, 1, 0x05, 4]).unwrap(), [4, 0xe0, 0xe2]);
        assert_eq!(keys(&layout(LOGITECH), &[0x20, 3, 2, 0x05, 4]), None);
        assert!(!layout(0x1234).has_keys());
    }

    #[test]
    fn a_descriptor_that_is_cut_short_or_enormous_is_refused() {
        assert!(Layout::parse(&COMPOSITE[..COMPOSITE.len() - 1]).is_none());
        assert!(
            Layout::parse(&[0x77, 255, 255, 255, 255, 0x97, 255, 255, 255, 255, 0x80]).is_none()
        );
        assert!(Layout::parse(&[PUSH; 300]).is_none() && Layout::parse(&[POP]).is_none());
    }

    proptest! {
        #[test]
        fn any_damage_gives_a_bounded_layout(
            changes in vec((0..COMPOSITE.len(), any::<u8>()), 0..8),
            report in vec(any::<u8>(), 0..64),
        ) {
            let mut bytes = COMPOSITE.to_vec();
            changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
            let layout = Layout::parse(&bytes).unwrap_or_default();
            assert!(layout.longest_report() <= MAX_INTERRUPT + 1);
            assert!(keys(&layout, &report).unwrap_or_default().len() <= 8 * MAX_INTERRUPT);
        }
    }
}
