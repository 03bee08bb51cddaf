//! Markers that are typed on the host's PS/2 keyboard, made with its mouse, or touched on a touchpad.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::SearchableHost;
use crate::machine_control::{ask, set_keys};
use crate::scanner::marker;

/// The letters of a keyboard's top and middle rows, whose codes start at 16 and 30.
const ROWS: [(u8, &[u8]); 2] = [(16, b"qwertyuiop"), (30, b"asdfghjkl")];
/// In the pad's units, of which a millimetre has 300.
const PAD_SIZE: [i32; 2] = [30_000, 18_000];

/// Loads the drivers and `lacuna_input`, gives the user its node as logind would, and starts an X server.
pub const PREPARE: &str = include_str!("channels/input.sh");

/// Presses the keys together, by QEMU's names, and releases them.
pub fn tap(host: &SearchableHost, keys: &[&str]) -> Result<()> {
    [true, false].into_iter().try_for_each(|down| set_keys(host, keys, down))?;
    std::thread::sleep(Duration::from_millis(50));
    Ok(())
}

/// Gives Lacuna's window the focus, and makes the chord until its title says that it has the keyboard.
pub fn hand_over(host: &SearchableHost) -> Result<()> {
    let search = "DISPLAY=:9 xdotool search --onlyvisible";
    host.sh(&format!("{search} --sync --name 'host has the keyboard' windowfocus --sync"))?;
    crate::wait_until("the window has the keyboard", || {
        tap(host, &["ctrl", "alt"])?;
        let wait = format!("{search} --name privately && exit; sleep 0.2");
        Ok(!host.sh(&format!("for _ in $(seq 25); do {wait}; done"))?.is_empty())
    })
}

/// Ten keys in an order of the seed's own, each as its code and its letter.
pub fn keys(seed: &str) -> Vec<(u8, u8)> {
    let mut keys: Vec<_> =
        ROWS.iter().flat_map(|(first, row)| (*first..).zip(row.to_vec())).collect();
    keys.sort_by_key(|(code, _)| marker(&format!("{seed}{code}")));
    keys[..10].into()
}

/// Right and up.
fn motion(seed: &str) -> [u8; 2] {
    [keys(seed)[0].0 + 70, keys(seed)[1].0 + 40]
}

pub fn type_and_move(host: &SearchableHost, seed: &str) -> Result<()> {
    for (_, letter) in keys(seed) {
        tap(host, &[&char::from(letter).to_string()])?;
    }
    let [right, up] = motion(seed).map(i32::from);
    let step = |axis, value| json!({ "type": "rel", "data": { "axis": axis, "value": value } });
    ask(host, "input-send-event", json!({ "events": [step("x", right), step("y", -up)] })).map(drop)
}

/// As `struct input_value`s.
fn frame(values: &[(u8, u8, i32)]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|&(kind, code, value)| [[kind, 0, code, 0], value.to_le_bytes()])
        .flatten()
        .collect()
}

/// The letters as a terminal has them, the last key and the motion in the input core, and psmouse's packet.
pub fn typed_forms(seed: &str) -> Vec<Vec<u8>> {
    let (keys, [right, up]) = (keys(seed), motion(seed));
    let last = keys[keys.len() - 1].0;
    vec![
        keys.iter().map(|(_, letter)| *letter).collect(),
        frame(&[(4, 4, last.into()), (1, last, 0), (0, 0, 0)]),
        frame(&[(2, 0, right.into()), (2, 1, -i32::from(up))]),
        vec![8, right, up, 0, 0, 0, 0, 0, 0, 0, 4],
    ]
}

/// For `printf`, so that no process has the bytes in the forms that are searched for.
fn escaped(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\{byte:03o}")).collect()
}

/// Plugs in a clickpad for two fingers through uhid, so that Linux's own HID and multitouch drivers read it.
pub fn plug_touchpad(host: &SearchableHost) -> Result<()> {
    let [[x0, x1, ..], [y0, y1, ..]] = PAD_SIZE.map(i32::to_le_bytes);
    let finger = [
        // The tip, seven bits of padding, and the contact's ID.
        &[
            0x05, 0x0d, 0x09, 0x22, 0xa1, 0x02, 0x15, 0, 0x25, 1, 0x09, 0x42, 0x75, 1, 0x95, 1,
            0x81, 2,
        ][..],
        &[0x75, 7, 0x81, 3, 0x09, 0x51, 0x25, 9, 0x75, 8, 0x81, 2],
        // X and Y, which span 10 cm and 6.
        &[
            0x05, 1, 0x75, 16, 0x55, 0x0e, 0x65, 0x11, 0x26, x0, x1, 0x46, 0xe8, 3, 0x09, 0x30,
            0x81, 2,
        ],
        &[0x26, y0, y1, 0x46, 0x58, 2, 0x09, 0x31, 0x81, 2, 0xc0],
    ]
    .concat();
    let count_and_button = [
        0x05, 0x0d, 0x09, 0x54, 0x25, 2, 0x75, 8, 0x81, 2, 0x05, 9, 0x09, 1, 0x25, 1, 0x75, 1,
        0x81, 2, 0x75, 7, 0x81, 3, 0xc0,
    ];
    let descriptor =
        [&[0x05, 0x0d, 0x09, 0x05, 0xa1, 0x01][..], &finger, &finger, &count_and_button].concat();
    // UHID_CREATE2: three names, the descriptor's size, the I2C bus, and four numbers.
    let mut create = b"\x0b\0\0\0Test".to_vec();
    create.resize(4 + 256, 0);
    create.extend(
        [descriptor.len().try_into()?, 0, 0x18, 0].iter().chain(&[0; 16]).chain(&descriptor),
    );
    host.sh(&format!(
        r#"[ -p /tmp/pad ] && exit; mkfifo /tmp/pad
        setsid sh -c 'while read -r event; do printf "$event" >&3; sleep 0.01; done; rm /tmp/pad' 3<>/dev/uhid 0<>/tmp/pad >/dev/null 2>&1 &
        echo $! >/tmp/pad.pid; printf '%s\n' '{}' >/tmp/pad
        until grep -q 'Name="Test' /proc/bus/input/devices; do sleep 0.1; done"#,
        escaped(&create)
    ))
    .map(drop)
}

/// Each frame has the places of one finger or two. The fingers then lift.
pub fn touch(host: &SearchableHost, frames: &[Vec<[i32; 2]>]) -> Result<()> {
    let report = |fingers: &Vec<[i32; 2]>, is_down: bool| {
        // UHID_INPUT2, and the report's size.
        let mut event = vec![12, 0, 0, 0, 14, 0];
        for (id, place) in (0..).zip(fingers) {
            event.extend([is_down.into(), id]);
            event.extend(place.iter().flat_map(|it| it.to_le_bytes().into_iter().take(2)));
        }
        event.resize(6 + 12, 0);
        event.extend([if fingers.len() > 1 { 2 } else { 1 }, 0]);
        format!("'{}' ", escaped(&event))
    };
    let down = frames.iter().map(|fingers| report(fingers, true));
    let events: String = down.chain(frames.last().map(|fingers| report(fingers, false))).collect();
    host.sh(&format!("printf '%s\\n' {events} >/tmp/pad; sleep 1")).map(drop)
}

fn place(seed: &str) -> [i32; 2] {
    let bytes = marker(seed);
    let number =
        |half: &[u8]| half.iter().fold(0, |sum, byte| (sum * 131 + i32::from(*byte)) % 9001);
    [number(&bytes[..8]) + 10_000, number(&bytes[8..]) + 4000]
}

pub fn touch_marker(host: &SearchableHost, seed: &str) -> Result<()> {
    touch(host, &[vec![place(seed)]])
}

/// The place as a slot has it, as the last frame has it, and its first half as the axis has it.
pub fn touched_forms(seed: &str) -> Vec<Vec<u8>> {
    let [x, y] = place(seed);
    vec![
        [x, y].map(i32::to_le_bytes).concat(),
        frame(&[(3, 0, x), (3, 1, y)]),
        [x, 0, PAD_SIZE[0]].map(i32::to_le_bytes).concat(),
    ]
}
