use std::time::{Duration, Instant};

use lacuna_protocol::desktop::{Contact, Rect, Size, TouchFrame};

use super::capabilities::{Axis, Capabilities, DeviceKind};
use super::codes::*;
use super::device::InputDevice;
use super::keymap::Keymap;
use super::seat::Seat;
use crate::display::DisplayEvent;

struct Bench {
    seat: Seat,
    device: InputDevice,
    now: Instant,
    /// Each frame that a touchpad has passed on.
    contacts: Vec<String>,
}

fn bitmap<const N: usize>(codes: &[u16]) -> [u8; N] {
    let mut bitmap = [0; N];
    codes.iter().for_each(|code| bitmap[usize::from(code / 8)] |= 1 << (code % 8));
    bitmap
}

fn keyboard() -> Capabilities {
    Capabilities { keys: bitmap(&[KEY_Q, KEY_P]), ..Capabilities::default() }
}

/// It is 100 mm by 60, with ten units to the millimetre.
fn clickpad() -> Capabilities {
    let [x, y] = [1000, 600].map(|maximum| Axis { maximum, resolution: 10, ..Axis::default() });
    Capabilities {
        properties: bitmap(&[INPUT_PROP_BUTTONPAD]),
        keys: bitmap(&[BTN_LEFT, BTN_TOUCH, BTN_TOOL_FINGER]),
        absolute: bitmap(&[ABS_X, ABS_Y, ABS_MT_SLOT]),
        x,
        y,
        ..Capabilities::default()
    }
}

fn describe(event: DisplayEvent) -> Option<String> {
    Some(match event {
        DisplayEvent::Key(key) if key.pressed => format!("+{}{}", key.code, key.text),
        DisplayEvent::Key(key) => format!("-{}", key.code),
        DisplayEvent::PointerMoved([x, y]) => format!("to {x:.0},{y:.0}"),
        DisplayEvent::Button { button, pressed } => format!("button {} {pressed}", button as u8),
        DisplayEvent::Scroll([right, up]) => format!("scroll {right:.1},{up:.1}"),
        _ => return None,
    })
}

fn describe_contacts(frame: TouchFrame) -> String {
    let place = |it: Contact| if it.is_palm { "palm".into() } else { format!("{},{}", it.x, it.y) };
    Vec::from_iter(frame.into_iter().flatten().map(place)).join(" ")
}

impl Bench {
    fn new(capabilities: &Capabilities, layout: &str) -> Self {
        let mut seat = Seat::new(Keymap::new(layout).unwrap());
        seat.set_screen(Size { width: 1000, height: 800 }.whole());
        let device = InputDevice::new(capabilities, capabilities.kind().unwrap());
        Self { seat, device, now: Instant::now(), contacts: Vec::new() }
    }

    fn frame(&mut self, events: &[(u16, u16, i32)]) -> Vec<String> {
        let mut seen = Vec::new();
        self.now += Duration::from_millis(10);
        for &(kind, code, value) in events.iter().chain(&[(EV_SYN, SYN_REPORT, 0)]) {
            let emit = &mut |event: DisplayEvent| match event {
                DisplayEvent::Touchpad(frame) => self.contacts.push(describe_contacts(frame)),
                other => seen.extend(describe(other)),
            };
            self.device.take(RawEvent { kind, code, value }, self.now, &mut self.seat, emit);
        }
        seen
    }

    /// Lands, moves or, with no place, lifts each finger.
    fn touch(&mut self, is_new: bool, fingers: &[Option<[i32; 2]>]) -> Vec<String> {
        let mut events = Vec::new();
        for (slot, place) in (0..).zip(fingers) {
            events.push((EV_ABS, ABS_MT_SLOT, slot));
            if is_new || place.is_none() {
                events.push((EV_ABS, ABS_MT_TRACKING_ID, place.map_or(-1, |_| slot)));
            }
            if let Some([x, y]) = *place {
                events.extend([(EV_ABS, ABS_MT_POSITION_X, x), (EV_ABS, ABS_MT_POSITION_Y, y)]);
            }
        }
        self.frame(&events)
    }
}

#[test]
fn keys_type_in_the_hosts_layout_and_an_unknown_layout_gives_the_default() {
    let typed = |layout| Bench::new(&keyboard(), layout).frame(&[(EV_KEY, 42, 1), (EV_KEY, 21, 1)]);
    assert_eq!(typed("XKBMODEL=\"\"\nXKBLAYOUT=\"de\"\n"), ["+42", "+21Z"]);
    assert_eq!(typed("XKBLAYOUT=\"nowhere\"\n"), ["+42", "+21Y"]);
}

#[test]
fn a_held_key_repeats_until_events_are_lost() {
    let mut bench = Bench::new(&keyboard(), "");
    assert_eq!(bench.frame(&[(EV_KEY, 28, 1), (EV_KEY, 28, 2), (EV_KEY, 30, 0)]), ["+28\r"]);
    let (mut seen, later) = (Vec::new(), Instant::now() + Duration::from_secs(1));
    assert!(bench.seat.repeat(later, &mut |event| seen.extend(describe(event))) > Some(later));
    assert_eq!(seen, ["+28\r"]);
    assert_eq!(bench.frame(&[(EV_SYN, SYN_DROPPED, 0), (EV_KEY, 30, 1)]), ["-28"]);
    assert_eq!(bench.seat.repeat(later, &mut |_| {}), None);
}

#[test]
fn a_device_of_hotkeys_gives_only_those_and_a_power_button_is_of_no_use() {
    let with = |codes| Capabilities { keys: bitmap(codes), ..Capabilities::default() };
    assert_eq!([with(&[116]).kind(), with(&[116, 115]).kind()], [None, Some(DeviceKind::Hotkeys)]);
    assert_eq!(Bench::new(&with(&[115]), "").frame(&[(EV_KEY, 28, 1), (EV_KEY, 115, 1)]), ["+115"]);
}

#[test]
fn a_touch_screen_presses_under_the_finger_and_a_mouse_stays_on_the_screen() {
    let screen = Capabilities { properties: bitmap(&[INPUT_PROP_DIRECT]), ..clickpad() };
    let touch = [(EV_KEY, BTN_TOUCH, 1), (EV_ABS, ABS_X, 250), (EV_ABS, ABS_Y, 150)];
    assert_eq!(Bench::new(&screen, "").frame(&touch), ["to 250,200", "button 0 true"]);
    let mouse = Capabilities { relative: bitmap(&[REL_X, REL_Y]), ..Capabilities::default() };
    let flick = [(EV_REL, REL_X, i32::MAX), (EV_REL, REL_Y, -1), (EV_REL, REL_WHEEL, 1)];
    assert_eq!(Bench::new(&mouse, "").frame(&flick), ["to 999,398", "scroll 0.0,1.0"]);
}

#[test]
fn on_the_direct_display_a_mouse_reaches_the_bar_and_a_touchpad_does_not() {
    let on_display = |capabilities: &Capabilities, is_direct| {
        let mut bench = Bench::new(capabilities, "");
        bench.seat.set_screen(Rect { x: 0, y: 24, width: 1000, height: 10 });
        bench.seat.mouse_reaches_bar = is_direct;
        bench
    };
    let mouse = Capabilities { relative: bitmap(&[REL_X, REL_Y]), ..Capabilities::default() };
    let flick = |is_direct| on_display(&mouse, is_direct).frame(&[(EV_REL, REL_Y, -900)]);
    assert_eq!([true, false].map(flick), [["to 500,0"], ["to 500,24"]]);
    let mut pad = on_display(&clickpad(), true);
    pad.touch(true, &[Some([100, 150])]);
    assert_eq!(pad.touch(false, &[Some([100, 100])]), ["to 500,24"]);
}

#[test]
fn one_finger_moves_and_taps_and_two_scroll() {
    let mut pad = Bench::new(&clickpad(), "");
    assert!(pad.touch(true, &[Some([100, 100])]).is_empty());
    assert_eq!(pad.touch(false, &[None]), ["button 0 true", "button 0 false"]);
    pad.touch(true, &[Some([100, 100])]);
    assert_eq!(pad.touch(false, &[Some([130, 100])]), ["to 560,400"]);
    assert!(pad.touch(false, &[None]).is_empty());
    pad.touch(true, &[Some([100, 100]), Some([300, 100])]);
    assert_eq!(pad.touch(false, &[Some([100, 180]), Some([300, 180])]), ["scroll 0.0,-2.0"]);
    assert!(pad.touch(false, &[None, None]).is_empty());
}

#[test]
fn a_clickpads_corner_is_its_right_button_and_a_click_is_no_tap() {
    let mut pad = Bench::new(&clickpad(), "");
    pad.touch(true, &[Some([900, 580])]);
    assert_eq!(pad.frame(&[(EV_KEY, BTN_LEFT, 1)]), ["button 1 true"]);
    assert_eq!(pad.frame(&[(EV_KEY, BTN_LEFT, 0)]), ["button 1 false"]);
    assert!(pad.touch(false, &[None]).is_empty());
}

#[test]
fn the_guest_gets_the_contacts_and_takes_no_click_for_a_tap_or_a_scroll() {
    let mut pad = Bench::new(&clickpad(), "");
    pad.touch(true, &[Some([500, 300]), Some([0, 600])]);
    assert_eq!(std::mem::take(&mut pad.contacts), ["2400,2000 0,3440"]);
    pad.frame(&[(EV_KEY, BTN_LEFT, 1)]);
    pad.frame(&[(EV_KEY, BTN_LEFT, 0)]);
    pad.touch(false, &[None, None]);
    assert_eq!(pad.contacts, ["2400,2000 palm", "palm palm", ""]);
}
