//! A headless sway, at twice the usual scale. The test itself is its keyboard and its mouse.

use std::fs;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::chown;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::desk::{Button, Desk, Screenshot, Size, output};
use crate::{Process, apart, eventually, native_spawn};
use wayland_client::globals::{GlobalListContents, registry_queue_init};
use wayland_client::protocol::wl_pointer::ButtonState;
use wayland_client::protocol::wl_registry::{Event, WlRegistry};
use wayland_client::protocol::wl_seat::WlSeat;
use wayland_client::{Connection, Dispatch, EventQueue, QueueHandle, delegate_noop};
use wayland_protocols_misc::zwp_virtual_keyboard_v1::client::zwp_virtual_keyboard_manager_v1::ZwpVirtualKeyboardManagerV1 as Keyboards;
use wayland_protocols_misc::zwp_virtual_keyboard_v1::client::zwp_virtual_keyboard_v1::ZwpVirtualKeyboardV1 as Keyboard;
use wayland_protocols_wlr::virtual_pointer::v1::client::zwlr_virtual_pointer_manager_v1::ZwlrVirtualPointerManagerV1 as Pointers;
use wayland_protocols_wlr::virtual_pointer::v1::client::zwlr_virtual_pointer_v1::ZwlrVirtualPointerV1 as Pointer;

pub const SCREEN: Size = [1200, 880];
const SOCKET: &str = "wayland-1";
const KEYMAP: &str = r#"xkb_keymap { xkb_keycodes { include "evdev" }; xkb_types { include "complete" };
    xkb_compat { include "complete" }; xkb_symbols { include "pc+us" }; };"#;

struct Deaf;
delegate_noop!(Deaf: ignore WlSeat);
delegate_noop!(Deaf: Keyboards);
delegate_noop!(Deaf: Keyboard);
delegate_noop!(Deaf: Pointers);
delegate_noop!(Deaf: Pointer);

impl Dispatch<WlRegistry, GlobalListContents> for Deaf {
    fn event(
        _: &mut Self,
        _: &WlRegistry,
        _: Event,
        _: &GlobalListContents,
        _: &Connection,
        _: &QueueHandle<Self>,
    ) {
    }
}

pub struct Wayland {
    folder: PathBuf,
    size: Size,
    queue: EventQueue<Deaf>,
    keyboard: Keyboard,
    pointer: Pointer,
    _sway: Process<'static>,
}

fn start_sway(folder: &Path) -> Process<'static> {
    const NOBODY: u32 = 65534;
    let [width, height] = SCREEN;
    let settings = format!(
        "xwayland disable\ndefault_border none\nseat * hide_cursor 100\nswaybg_command -\noutput * mode --custom {width}x{height} scale 2\n"
    );
    fs::write(folder.join("sway.conf"), settings).unwrap();
    let mut sway = apart(folder, "sway");
    sway.args(["--config", "sway.conf", "--unsupported-gpu"])
        .env("SWAYSOCK", folder.join("orders"));
    sway.env("WLR_BACKENDS", "headless").env("WLR_RENDERER", "pixman");
    // It refuses to run as root.
    if rustix::process::getuid().is_root() {
        for path in [folder, &folder.join("sway.conf")] {
            chown(path, Some(NOBODY), None).unwrap();
        }
        sway.uid(NOBODY).gid(NOBODY);
    }
    let sway = native_spawn(&mut sway);
    eventually("sway runs", || folder.join("orders").exists() && folder.join(SOCKET).exists());
    sway
}

impl Wayland {
    pub fn start(folder: &Path) -> Self {
        let _sway = start_sway(folder);
        let connection =
            Connection::from_socket(UnixStream::connect(folder.join(SOCKET)).unwrap()).unwrap();
        let (globals, mut queue) = registry_queue_init(&connection).unwrap();
        let handle = &queue.handle();
        let seat: WlSeat = globals.bind(handle, 1..=1, ()).unwrap();
        let keyboards: Keyboards = globals.bind(handle, 1..=1, ()).unwrap();
        let pointers: Pointers = globals.bind(handle, 1..=1, ()).unwrap();
        let keyboard = keyboards.create_virtual_keyboard(&seat, handle, ());
        let mut keymap = tempfile::tempfile().unwrap();
        write!(keymap, "{KEYMAP}\0").unwrap();
        keyboard.keymap(1, keymap.as_fd(), (KEYMAP.len() + 1).try_into().unwrap());
        let pointer = pointers.create_virtual_pointer(Some(&seat), handle, ());
        queue.roundtrip(&mut Deaf).unwrap();
        Self { folder: folder.into(), size: SCREEN, queue, keyboard, pointer, _sway }
    }

    fn swaymsg(&self, arguments: &[&str]) -> String {
        output(apart(&self.folder, "swaymsg").args(["--socket", "orders"]).args(arguments))
    }

    fn order(&self, order: &str) {
        let answer = self.swaymsg(&["--", order]);
        assert!(answer.contains(r#""success": true"#), "{order}: {answer}");
    }
}

impl Desk for Wayland {
    fn command(&self, program: &Path) -> Command {
        let mut command = apart(&self.folder, program);
        command.env("WAYLAND_DISPLAY", SOCKET).env("XDG_CURRENT_DESKTOP", "sway");
        command
    }

    fn screenshot(&self) -> Screenshot {
        Screenshot::take(&mut self.sh("grim -t ppm -"))
    }

    fn scale(&self) -> usize {
        2
    }

    fn title(&self) -> String {
        let tree = self.swaymsg(&["-t", "get_tree"]);
        tree.split('"').find(|text| text.starts_with("Lacuna ")).unwrap_or_default().into()
    }

    fn process(&self) -> u32 {
        let tree = self.swaymsg(&["-t", "get_tree"]);
        tree.split(r#""pid": "#).nth(1).unwrap().split(',').next().unwrap().parse().unwrap()
    }

    fn set_key(&mut self, code: u16, pressed: bool) {
        self.keyboard.key(0, code.into(), pressed.into());
        self.queue.roundtrip(&mut Deaf).unwrap();
    }

    fn point(&mut self, place: [usize; 2]) {
        let [[x, y], [width, height]] =
            [place, self.size].map(|pair| pair.map(|number| number.try_into().unwrap()));
        self.pointer.motion_absolute(0, x, y, width, height);
        self.pointer.frame();
        self.queue.roundtrip(&mut Deaf).unwrap();
    }

    fn set_button(&mut self, button: Button, pressed: bool) {
        const BTN_LEFT: u32 = 0x110;
        self.pointer.button(
            0,
            BTN_LEFT + button as u32,
            if pressed { ButtonState::Pressed } else { ButtonState::Released },
        );
        self.pointer.frame();
        self.queue.roundtrip(&mut Deaf).unwrap();
    }

    /// The window fills the screen.
    fn resize(&mut self, size: Size) {
        self.size = size;
        self.order(&format!("output * mode --custom {}x{}", size[0], size[1]));
    }

    fn set_focus(&mut self, has_focus: bool) {
        self.order(if has_focus { "workspace 1" } else { "workspace 2" });
    }

    fn ask_to_close(&mut self) {
        self.order("kill");
    }
}
