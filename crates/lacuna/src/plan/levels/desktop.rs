//! The levels of the window.

use lacuna_protocol::Renderer;

use super::{Channel, ChannelLevel, Level, finding};
use crate::host::display::WindowSystem;

fn holder(system: Option<&WindowSystem>) -> String {
    match system {
        Some(WindowSystem::X11) => "The X11 server".into(),
        Some(WindowSystem::Wayland(Some(name))) => format!("The Wayland compositor ({name})"),
        Some(WindowSystem::Wayland(None)) => "The Wayland compositor".into(),
        None => "The X11 server or the compositor".into(),
    }
}

/// `None` stands for what is not known.
pub fn display(system: Option<&WindowSystem>, renderer: Option<&Renderer>) -> ChannelLevel {
    let mut reason = format!(
        "{} gets the finished picture, and it and the kernel can keep copies that Lacuna cannot reach. Lacuna sends pixels only encrypted, and blanks its own at the end.",
        holder(system)
    );
    match renderer {
        Some(Renderer::Cpu) => {
            reason += " The processor decrypts them in private memory, and draws into ordinary RAM that it shares with the display.";
        }
        Some(Renderer::Gpu { name, is_software: true }) => {
            reason += &format!(
                " With software rendering ({name}), pixels are decrypted in ordinary RAM, and not in a GPU's."
            );
        }
        _ => {}
    }
    finding(
        Channel::Display,
        Level::Exposed,
        &[&reason],
        &["No window is safer than this. Power the host off to lose the copies in RAM."],
    )
}

pub fn input(system: Option<&WindowSystem>) -> ChannelLevel {
    let mut reason = format!(
        "{} and the kernel see each key before Lacuna does, and their buffers keep the last ones.",
        holder(system)
    );
    if system == Some(&WindowSystem::X11) {
        reason += " Under X11, any of your programs can also watch the keyboard.";
    }
    finding(
        Channel::Input,
        Level::Exposed,
        &[&reason],
        &[
            "With the kernel modules, use --input private, or with a USB keyboard, --input usb. Otherwise power the host off to lose the copies in RAM.",
        ],
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_exposed_and_names_who_sees_it() {
        let reason = |system, is_software| {
            let renderer = Some(Renderer::Gpu { name: "llvmpipe".into(), is_software });
            let finding = display(Some(&system), renderer.as_ref());
            assert_eq!(finding.level, Level::Exposed);
            finding.reason
        };
        assert!(reason(WindowSystem::X11, true).contains("software rendering (llvmpipe)"));
        let on_a_gpu = reason(WindowSystem::Wayland(Some("GNOME".into())), false);
        assert!(on_a_gpu.contains("compositor (GNOME)") && !on_a_gpu.contains("software"));
        assert!(display(None, Some(&Renderer::Cpu)).reason.contains("shares with the display"));
    }
}
