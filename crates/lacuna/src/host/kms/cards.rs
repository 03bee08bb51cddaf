//! Finds the graphics card that has the user's screen, in sysfs.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use lacuna_erase::module;

use super::DisplayDriver;
use crate::host::device_node::DeviceNode;
use crate::host::protection::Protection;
use crate::host::{driver_of, entries, read, verified};

#[derive(Clone)]
pub struct DirectDisplayFacts {
    pub driver: DisplayDriver,
    /// Whether `lacuna_display` will zero the screen's buffer.
    pub has_module: bool,
}

pub struct GraphicsCards {
    pub facts: DirectDisplayFacts,
    /// The driver and the kind of card, as a check records them.
    pub model: String,
    pub shown: DeviceNode,
    /// Their screens are turned off, since they would go on showing the desktop.
    pub others: Vec<DeviceNode>,
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// The names of a card's connectors that have a screen, such as `card0-eDP-1`.
fn screens(card: &Path) -> Vec<String> {
    let is_connected = |path: &PathBuf| read(path.join("status")).trim() == "connected";
    entries(card).filter(is_connected).map(|path| name_of(&path)).collect()
}

impl GraphicsCards {
    pub fn find(protection: Option<&Protection>) -> Result<Self> {
        let mut cards: Vec<_> =
            entries("/sys/class/drm").filter(|card| !screens(card).is_empty()).collect();
        cards.sort_by_cached_key(|card| {
            let is_panel =
                |name: &String| ["eDP", "LVDS", "DSI"].iter().any(|it| name.contains(it));
            let has_booted = read(card.join("device/boot_vga")).trim() == "1";
            (screens(card).iter().any(is_panel), has_booted, card.clone())
        });
        let no_card = "--display direct needs a screen with a kernel mode setting driver, and this host has none; with NVIDIA's driver, boot with nvidia-drm.modeset=1";
        let card = cards.pop().context(no_card)?;
        let name = match driver_of(&card.join("device")).unwrap_or_default() {
            // The card belongs to the transport's device.
            transport if transport.starts_with("virtio") => "virtio_gpu".into(),
            name => name,
        };
        let session = protection.and_then(Protection::module_session);
        let has_module = session.is_some_and(|it| module::display::is_loaded(it.as_fd()));
        let model = verified::describe_driver(&name, &card.join("device"));
        Ok(Self {
            facts: DirectDisplayFacts {
                driver: DisplayDriver { name, keeps_to_first_choice: false },
                has_module,
            },
            model,
            shown: DeviceNode::of(&card).context(no_card)?,
            others: cards.iter().filter_map(|card| DeviceNode::of(card)).collect(),
        })
    }
}
