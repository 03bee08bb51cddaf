//! Which screens show the picture, and in which mode.

use std::io;

use drm::control::dumbbuffer::DumbBuffer;
use drm::control::{Device, Mode, connector, crtc, framebuffer};
use lacuna_protocol::desktop::Size;

use super::DrmFile;

/// The screens that are to be lit. All show the same picture.
#[derive(PartialEq)]
pub struct Outputs {
    pub size: Size,
    pub scale: f64,
    lit: Vec<(connector::Handle, Mode)>,
}

/// A screen's sizes, with the one that it prefers first.
struct ScreenSizes {
    is_panel: bool,
    sizes: Vec<Size>,
}

/// The panel's own size, if a monitor can mirror that. Otherwise the picture follows the monitor.
fn choose_size(screens: &[ScreenSizes]) -> Option<Size> {
    let own_size = |is_panel| {
        screens.iter().find(|screen| screen.is_panel == is_panel)?.sizes.first().copied()
    };
    let suits_all = |size: &Size| screens.iter().all(|screen| screen.sizes.contains(size));
    own_size(true).filter(suits_all).or(own_size(false)).or(own_size(true))
}

/// In halves. Projectors and virtual screens report a width of nothing, or of a few millimetres.
fn choose_scale(width: u32, millimetres: u32) -> f64 {
    const UNSCALED_DOTS_PER_MM: f64 = 5.0;
    if millimetres < 150 {
        return 1.0;
    }
    let density = f64::from(width) / f64::from(millimetres) / UNSCALED_DOTS_PER_MM;
    ((density * 2.0).round() / 2.0).clamp(1.0, 3.0)
}

fn size_of(mode: &Mode) -> Size {
    Size { width: mode.size().0.into(), height: mode.size().1.into() }
}

fn is_headset(card: &DrmFile, screen: connector::Handle) -> bool {
    let properties = card.get_properties(screen).into_iter().flatten();
    let mut set = properties.filter(|(_, value)| *value == 1);
    set.any(|(id, _)| card.get_property(id).is_ok_and(|it| it.name() == c"non-desktop"))
}

impl Outputs {
    /// Probes the connectors. `None` if none has a screen.
    pub fn choose(card: &DrmFile) -> io::Result<Option<Self>> {
        use connector::Interface::{DSI, EmbeddedDisplayPort, LVDS};
        let handles = card.resource_handles()?;
        // A dock's connector can vanish after it was listed.
        let screens: Vec<_> = (handles.connectors().iter())
            .filter_map(|&handle| card.get_connector(handle, true).ok())
            .filter(|it| it.state() == connector::State::Connected)
            .filter(|it| !it.modes().is_empty() && !is_headset(card, it.handle()))
            .collect();
        let sizes = screens.iter().map(|screen| ScreenSizes {
            is_panel: matches!(screen.interface(), EmbeddedDisplayPort | LVDS | DSI),
            sizes: screen.modes().iter().map(size_of).filter(|size| size.is_allowed()).collect(),
        });
        let Some(size) = choose_size(&Vec::from_iter(sizes)) else { return Ok(None) };
        let lit = screens.iter().filter_map(|screen| {
            Some((screen, *screen.modes().iter().find(|mode| size_of(mode) == size)?))
        });
        let millimetres = lit.clone().find_map(|(screen, _)| screen.size()).unwrap_or_default().0;
        Ok(Some(Self {
            size,
            scale: choose_scale(size.width, millimetres),
            lit: lit.map(|(screen, mode)| (screen.handle(), mode)).collect(),
        }))
    }

    /// Turns every other screen off. It fails only if no screen shows the buffer.
    pub(super) fn show(&self, card: &DrmFile, buffer: framebuffer::Handle) -> io::Result<()> {
        let handles = card.resource_handles()?;
        let mut free = handles.crtcs().to_vec();
        let mut assigned = Vec::new();
        for &(screen, mode) in &self.lit {
            let about = card.get_connector(screen, false)?;
            let encoders = about.encoders().iter().filter_map(|&it| card.get_encoder(it).ok());
            let possible = encoders.flat_map(|it| handles.filter_crtcs(it.possible_crtcs()));
            // Keeping the desktop's choice spares the panel a full mode set.
            let current = about.current_encoder().and_then(|it| card.get_encoder(it).ok()?.crtc());
            if let Some(crtc) = current.into_iter().chain(possible).find(|it| free.contains(it)) {
                free.retain(|other| *other != crtc);
                assigned.push((crtc, screen, mode));
            }
        }
        clear_planes(card, handles.crtcs())?;
        free.iter().for_each(|&crtc| drop(turn_off(card, crtc)));
        let outcomes = assigned.iter().map(|&(crtc, screen, mode)| {
            card.set_crtc(crtc, Some(buffer), (0, 0), &[screen], Some(mode))
                .inspect_err(|_| drop(turn_off(card, crtc)))
        });
        outcomes.reduce(Result::or).unwrap_or(Err(io::ErrorKind::NotFound.into()))
    }

    pub fn turn_all_off(card: &DrmFile) -> io::Result<()> {
        card.resource_handles()?.crtcs().iter().try_for_each(|&crtc| turn_off(card, crtc))
    }
}

fn turn_off(card: &DrmFile, crtc: crtc::Handle) -> io::Result<()> {
    card.set_crtc(crtc, None, (0, 0), &[], None)
}

/// The desktop's cursor and overlays would otherwise stay on top of the picture. Lacuna uses no such plane.
#[expect(deprecated, reason = "this call works with every driver, atomic or not")]
fn clear_planes(card: &DrmFile, crtcs: &[crtc::Handle]) -> io::Result<()> {
    for &crtc in crtcs {
        let _has_none = card.set_cursor::<DumbBuffer>(crtc, None);
    }
    for plane in card.plane_handles()? {
        if let Some(crtc) = card.get_plane(plane)?.crtc() {
            card.set_plane(plane, crtc, None, 0, (0, 0, 0, 0), (0, 0, 0, 0))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen_width(screens: &[(bool, &[u32])]) -> Option<u32> {
        let screens = screens.iter().map(|&(is_panel, widths)| ScreenSizes {
            is_panel,
            sizes: widths.iter().map(|&width| Size { width, height: width / 2 }).collect(),
        });
        choose_size(&Vec::from_iter(screens)).map(|size| size.width)
    }

    #[test]
    fn a_monitor_mirrors_the_panels_own_mode_or_else_is_followed() {
        assert_eq!(chosen_width(&[(true, &[1920, 1280])]), Some(1920));
        assert_eq!(chosen_width(&[(false, &[3840, 1920]), (true, &[1920])]), Some(1920));
        assert_eq!(chosen_width(&[(true, &[2256, 1024]), (false, &[1920, 1024])]), Some(1920));
        assert_eq!(chosen_width(&[(false, &[2560, 1920]), (false, &[1920])]), Some(2560));
        assert_eq!(chosen_width(&[]), None);
    }

    #[test]
    fn dense_panels_are_scaled_and_absurd_widths_are_not() {
        let scales = [(1920, 344), (1920, 294), (2880, 286), (3840, 597), (1920, 0), (1920, 16)]
            .map(|(width, millimetres)| choose_scale(width, millimetres));
        assert_eq!(scales, [1.0, 1.5, 2.0, 1.5, 1.0, 1.0]);
    }
}
