//! The built-in keyboard, a mouse and a touchpad, through `lacuna_input` to a window.

use anyhow::Result;
use serde_json::json;

use super::{Experiment, Side};
use crate::input_markers::{
    PREPARE, hand_over, plug_touchpad, touch_marker, touched_forms, type_and_move, typed_forms,
};
use crate::machine_control::ask;
use crate::{DrivenProcess, SearchableHost};

/// QEMU gives the keys to a USB keyboard while it has one.
fn unplug_usb_keyboard(host: &SearchableHost) -> Result<()> {
    let _gone_already = ask(host, "device_del", json!({ "id": "keyboard" }));
    host.sh("while grep -q USB /proc/bus/input/devices; do sleep 0.1; done").map(drop)
}

/// A program has each device open, as a compositor would. The terminal then keeps what is typed.
fn listen(host: &SearchableHost, shell: &mut DrivenProcess, side: Side) -> Result<()> {
    shell
        .ask("for it in /dev/tty1 /dev/input/event*; do cat $it >/dev/null 2>&1 & done; sleep 1")?;
    if side == Side::Guest { hand_over(host) } else { Ok(()) }
}

pub const KEYBOARD: Experiment = Experiment {
    channel: "input",
    prepare: PREPARE,
    arrange_devices: unplug_usb_keyboard,
    route: "--input private",
    command: "env DISPLAY=:9 lacuna run --net none --audio none --display window --console",
    is_roots: false,
    plant: |host, seed, shell, side| {
        listen(host, shell, side)?;
        type_and_move(host, seed)
    },
    forms: typed_forms,
    keys: 3,
    is_killed: true,
    control: "the host's own terminal, for a PS/2 keyboard and mouse",
};

/// QEMU has no touchpad, so a program makes one, and its level is `exposed`.
pub const TOUCHPAD: Experiment = Experiment {
    arrange_devices: |host| unplug_usb_keyboard(host).and_then(|()| plug_touchpad(host)),
    plant: |host, seed, shell, side| {
        listen(host, shell, side)?;
        touch_marker(host, seed)
    },
    forms: touched_forms,
    control: "the host's own driver, for a touchpad",
    ..KEYBOARD
};
