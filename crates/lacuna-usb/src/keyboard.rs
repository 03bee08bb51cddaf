//! Reads a keyboard all the time, and not only when the guest asks. So the chord that returns the keyboard
//! to the host works when the guest hangs.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use lacuna_devices::xhci::MAX_INTERRUPT;
use lacuna_protocol::chord::Chord;

use crate::descriptors::EndpointDescriptor;
use crate::hid::Layout;

/// A guest that is this far behind loses the oldest.
const MAX_WAITING: usize = 512;

const BACKSPACE: u16 = 0x2a;
const CTRL: [u16; 2] = [0xe0, 0xe4];
const SHIFT: [u16; 2] = [0xe1, 0xe5];
const LEFT_ALT: u16 = 0xe2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hotkey {
    Switch,
    Panic,
}

/// An endpoint that reports keys.
pub struct Watch {
    pub interface: u8,
    pub endpoint: EndpointDescriptor,
    layout: Layout,
    /// This layout replaces the report descriptor's, once the guest has asked for the boot protocol.
    boot_layout: Option<Layout>,
    /// What the guest has yet to read.
    pub reports: VecDeque<Vec<u8>>,
    /// The keys that are down, by the ID of the report that has them.
    down: BTreeMap<u8, BTreeSet<u16>>,
    /// When to read it next. `None` while a read is out.
    pub due: Option<Instant>,
}

pub struct HidKeyboard {
    pub watches: Vec<Watch>,
    chord: Chord,
}

impl Watch {
    pub fn new(interface: u8, endpoint: EndpointDescriptor, layout: Layout) -> Self {
        let reports = VecDeque::new();
        let down = BTreeMap::new();
        let due = Some(Instant::now());
        Self { interface, endpoint, layout, boot_layout: None, reports, down, due }
    }

    fn layout(&self) -> &Layout {
        self.boot_layout.as_ref().unwrap_or(&self.layout)
    }

    pub fn set_protocol(&mut self, is_boot: bool) {
        if is_boot != self.boot_layout.is_some() {
            self.boot_layout = is_boot.then(Layout::boot);
            (self.reports, self.down) = Default::default();
        }
    }

    pub fn room(&self) -> usize {
        let packet = self.endpoint.packet.max(1);
        self.layout().longest_report().max(1).next_multiple_of(packet).min(MAX_INTERRUPT)
    }
}

impl HidKeyboard {
    pub fn new(watches: Vec<Watch>) -> Self {
        Self { watches, chord: Chord::new([CTRL[0], LEFT_ALT]) }
    }

    pub fn watch_on(&mut self, endpoint: u8) -> Option<&mut Watch> {
        self.watches.iter_mut().find(|watch| watch.endpoint.address == endpoint)
    }

    /// Keeps a report for the guest. Some keyboards spread their keys over several endpoints.
    pub fn take_report(&mut self, endpoint: u8, report: Vec<u8>) -> Option<Hotkey> {
        let watch = self.watch_on(endpoint)?;
        watch.down.extend(watch.layout().decode(&report));
        if watch.reports.len() == MAX_WAITING {
            watch.reports.pop_front();
        }
        watch.reports.push_back(report);
        let down = self.watches.iter().flat_map(|watch| watch.down.values().flatten());
        let down: BTreeSet<_> = down.copied().collect();
        let panic_key = [&CTRL[..], &SHIFT, &[LEFT_ALT], &[BACKSPACE]];
        if panic_key.iter().all(|either| either.iter().any(|key| down.contains(key))) {
            return Some(Hotkey::Panic);
        }
        self.chord.follow(&down).then_some(Hotkey::Switch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::descriptors::Kind;

    fn keyboard() -> HidKeyboard {
        let endpoint = |address| EndpointDescriptor { address, kind: Kind::Interrupt, packet: 8 };
        HidKeyboard::new([0x81, 0x82].map(|it| Watch::new(0, endpoint(it), Layout::boot())).into())
    }

    fn report(modifiers: u8, key: u8) -> Vec<u8> {
        vec![modifiers, 0, key, 0, 0, 0, 0, 0]
    }

    #[test]
    fn the_chord_is_heard_though_the_guest_reads_nothing() {
        let mut keyboard = keyboard();
        (0..2 * MAX_WAITING)
            .for_each(|_| assert_eq!(keyboard.take_report(0x81, report(0x05, 0)), None));
        assert_eq!(keyboard.take_report(0x81, report(0, 0)), Some(Hotkey::Switch));
        assert_eq!(keyboard.watches[0].reports.len(), MAX_WAITING);
    }

    #[test]
    fn a_key_on_another_endpoint_spoils_the_chord_or_makes_the_panic_key() {
        let mut keyboard = keyboard();
        for (endpoint, report) in [
            (0x81, report(0x05, 0)),
            (0x82, report(0, 4)),
            (0x82, report(0, 0)),
            (0x81, report(0, 0)),
        ] {
            assert_eq!(keyboard.take_report(endpoint, report), None);
        }
        keyboard.take_report(0x81, report(0x25, 0));
        assert_eq!(keyboard.take_report(0x82, report(0, 0x2a)), Some(Hotkey::Panic));
    }
}
