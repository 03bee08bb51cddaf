//! Turns winit's events into [`DisplayEvent`]s.

use lacuna_protocol::desktop::PointerButton;
use winit::event::{KeyEvent, MouseButton, MouseScrollDelta, WindowEvent};
use winit::keyboard::{Key, NamedKey};
use winit::platform::scancode::PhysicalKeyExtScancode;

use crate::display::{DisplayEvent, KeyInput};

/// A touchpad's pixels for one notch of a wheel.
const NOTCH: f64 = 40.0;

pub fn translate(event: &WindowEvent) -> Option<DisplayEvent<'_>> {
    Some(match *event {
        WindowEvent::RedrawRequested => DisplayEvent::Redraw,
        WindowEvent::Resized(_) | WindowEvent::ScaleFactorChanged { .. } => DisplayEvent::Resized,
        WindowEvent::CloseRequested => DisplayEvent::CloseRequested,
        WindowEvent::Destroyed => DisplayEvent::Destroyed,
        WindowEvent::Focused(has_focus) => DisplayEvent::Focus(has_focus),
        WindowEvent::DroppedFile(ref path) => DisplayEvent::FileDropped(path.into()),
        WindowEvent::KeyboardInput { ref event, is_synthetic, .. } => DisplayEvent::Key(KeyInput {
            code: event.physical_key.to_scancode()?.try_into().ok()?,
            pressed: event.state.is_pressed(),
            is_synthetic,
            text: text(event),
        }),
        WindowEvent::CursorLeft { .. } => DisplayEvent::PointerLeft,
        WindowEvent::CursorMoved { position, .. } => DisplayEvent::PointerMoved(position.into()),
        WindowEvent::MouseInput { button, state, .. } => {
            DisplayEvent::Button { button: pointer_button(button)?, pressed: state.is_pressed() }
        }
        WindowEvent::MouseWheel { delta, .. } => DisplayEvent::Scroll(match delta {
            MouseScrollDelta::LineDelta(left, up) => [-left, up].map(f64::from),
            MouseScrollDelta::PixelDelta(pixels) => [-pixels.x / NOTCH, pixels.y / NOTCH],
        }),
        _ => return None,
    })
}

fn text(event: &KeyEvent) -> &str {
    match event.logical_key {
        Key::Named(NamedKey::Enter) => "\r",
        Key::Named(NamedKey::Escape) => "\x1b",
        Key::Named(NamedKey::Backspace) => "\x08",
        _ => event.text.as_deref().unwrap_or_default(),
    }
}

fn pointer_button(button: MouseButton) -> Option<PointerButton> {
    Some(match button {
        MouseButton::Left => PointerButton::Left,
        MouseButton::Right => PointerButton::Right,
        MouseButton::Middle => PointerButton::Middle,
        MouseButton::Back => PointerButton::Back,
        MouseButton::Forward => PointerButton::Forward,
        MouseButton::Other(_) => return None,
    })
}
