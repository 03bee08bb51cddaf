//! The keyboard's volume keys, for a session that has the keyboard to itself.

use std::sync::LazyLock;
use std::sync::mpsc::{SyncSender, sync_channel};

use alsa::Round;

use super::controls;
use super::server::{DeviceKind, SoundServer, Volume, alsas_default_card, has_server};
use crate::host::thread::spawn_thread;

const STEP: f32 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VolumeKey {
    Up,
    Down,
    Mute,
}

/// Does what the desktop would do for this key, and returns at once. A session that has the card follows the sound
/// server's volume, so this serves both ways that sound can take.
pub fn change_volume(key: VolumeKey) {
    static KEYS: LazyLock<SyncSender<VolumeKey>> = LazyLock::new(|| {
        // A key that repeats faster than the server answers must not go on acting after its release.
        let (sender, keys) = sync_channel(4);
        let _no_keys = spawn_thread("volume-keys", || keys.into_iter().for_each(press));
        sender
    });
    let _dropped = KEYS.try_send(key);
}

fn press(key: VolumeKey) {
    if let Some(server) = has_server().then(SoundServer::of_host).flatten() {
        if let Some(sink) = server.default_device(DeviceKind::Sink) {
            server.set_volume(DeviceKind::Sink, after(key, sink.volume));
        }
    } else if let Some(card) = alsas_default_card()
        && let Some(Volume { level, is_muted }) = controls::volume(card).map(|it| after(key, it))
    {
        match key {
            VolumeKey::Up => controls::set_level(card, level, Round::Ceil),
            VolumeKey::Down => controls::set_level(card, level, Round::Floor),
            VolumeKey::Mute => {}
        }
        controls::set_muted(card, is_muted);
    }
}

fn after(key: VolumeKey, Volume { level, is_muted }: Volume) -> Volume {
    match key {
        VolumeKey::Up => Volume { level: (level + STEP).min(level.max(1.0)), is_muted: false },
        VolumeKey::Down => Volume { level: (level - STEP).max(0.0), is_muted },
        VolumeKey::Mute => Volume { level, is_muted: !is_muted },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_stop_at_both_ends_and_only_up_unmutes() {
        let muted = |level| Volume { level, is_muted: true };
        assert_eq!(after(VolumeKey::Up, muted(0.98)), Volume { level: 1.0, is_muted: false });
        assert_eq!(after(VolumeKey::Down, muted(0.02)), muted(0.0));
        assert_eq!(after(VolumeKey::Mute, after(VolumeKey::Mute, muted(0.5))), muted(0.5));
    }
}
