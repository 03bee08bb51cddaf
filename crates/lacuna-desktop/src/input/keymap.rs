//! What a key types in the host's layout, for Lacuna's own dialogs. The guest gets only the key's place.
#![expect(unsafe_code, reason = "xkbcommon-dl has only libxkbcommon's C functions")]

use std::ffi::CString;
use std::ptr::NonNull;

use anyhow::{Context, Result};
use xkbcommon_dl::{
    XkbCommon, xkb_context_flags, xkb_key_direction, xkb_keymap_compile_flags, xkb_log_level,
    xkb_rule_names, xkb_state, xkbcommon_option,
};

/// XKB's codes are Linux's plus this.
const OFFSET: u32 = 8;

pub struct Keymap {
    library: &'static XkbCommon,
    state: NonNull<xkb_state>,
}

// SAFETY: the state and its keymap have no other owner, and are tied to no thread.
unsafe impl Send for Keymap {}

impl Keymap {
    /// `layout` is as `/etc/default/keyboard` has it. One that XKB does not know gives its default.
    pub fn new(layout: &str) -> Result<Self> {
        let library =
            xkbcommon_option().context("libxkbcommon is missing; install libxkbcommon0")?;
        let state = compile(library, layout).or_else(|| compile(library, ""));
        Ok(Self { library, state: state.context("XKB has no keyboard layout; install xkb-data")? })
    }

    pub fn text(&self, code: u16) -> Option<char> {
        let key = u32::from(code) + OFFSET;
        // SAFETY: the state is valid, and any code is.
        let unicode = unsafe { (self.library.xkb_state_key_get_utf32)(self.state.as_ptr(), key) };
        char::from_u32(unicode).filter(|it| *it != '\0')
    }

    /// Each press must get one release.
    pub fn update(&mut self, code: u16, pressed: bool) {
        let direction =
            if pressed { xkb_key_direction::XKB_KEY_DOWN } else { xkb_key_direction::XKB_KEY_UP };
        let key = u32::from(code) + OFFSET;
        // SAFETY: the state is valid, and any code is.
        unsafe { (self.library.xkb_state_update_key)(self.state.as_ptr(), key, direction) };
    }
}

fn compile(library: &XkbCommon, layout: &str) -> Option<NonNull<xkb_state>> {
    let [model, layout, variant, options] =
        ["XKBMODEL=", "XKBLAYOUT=", "XKBVARIANT=", "XKBOPTIONS="].map(|name| {
            let value = layout.lines().find_map(|line| line.strip_prefix(name));
            CString::new(value.unwrap_or_default().trim_matches('"')).unwrap_or_default()
        });
    let names = xkb_rule_names {
        rules: std::ptr::null(),
        model: model.as_ptr(),
        layout: layout.as_ptr(),
        variant: variant.as_ptr(),
        options: options.as_ptr(),
    };
    // SAFETY: the names outlive the call that reads them, no pointer is used if it is null, and each
    // object holds a reference of its own to the one that it was made from.
    unsafe {
        let flags = xkb_context_flags::XKB_CONTEXT_NO_ENVIRONMENT_NAMES;
        let context = NonNull::new((library.xkb_context_new)(flags))?.as_ptr();
        (library.xkb_context_set_log_level)(context, xkb_log_level::XKB_LOG_LEVEL_CRITICAL);
        let flags = xkb_keymap_compile_flags::XKB_KEYMAP_COMPILE_NO_FLAGS;
        let keymap = (library.xkb_keymap_new_from_names)(context, &names, flags);
        (library.xkb_context_unref)(context);
        let state = (library.xkb_state_new)(NonNull::new(keymap)?.as_ptr());
        (library.xkb_keymap_unref)(keymap);
        NonNull::new(state)
    }
}

impl Drop for Keymap {
    fn drop(&mut self) {
        // SAFETY: this is the one reference, and it is not used again.
        unsafe { (self.library.xkb_state_unref)(self.state.as_ptr()) };
    }
}
