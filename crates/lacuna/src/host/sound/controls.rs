//! A card's own controls: its volume and its jacks.

use alsa::Round;
use alsa::hctl::HCtl;
use alsa::mixer::{MilliBel, Mixer, Selem, SelemChannelId, SelemId};

use super::card::CardDriver;
use super::server::Volume;

/// Calls `work` with the control that sound servers turn first, if the card has one.
fn with_main_volume<T>(card: u8, work: impl FnOnce(&Selem) -> alsa::Result<T>) -> Option<T> {
    let mixer = Mixer::new(&format!("hw:{card}"), false).ok()?;
    // On other cards "PCM" is often a factor that only alsa-lib applies.
    let names: &[_] = match CardDriver::of(card) {
        Some(CardDriver::Usb) => &["Master", "Headset", "Speaker", "Headphone", "PCM"],
        _ => &["Master"],
    };
    let mut controls = names.iter().filter_map(|it| mixer.find_selem(&SelemId::new(it, 0)));
    work(&controls.find(Selem::has_playback_volume)?).ok()
}

/// `None` if the card has no volume of its own.
pub fn volume(card: u8) -> Option<Volume> {
    with_main_volume(card, |control| {
        let now = control.get_playback_vol_db(SelemChannelId::mono())?;
        let decibels = (now - control.get_playback_db_range().1).to_db();
        let is_muted = control.has_playback_switch()
            && control.get_playback_switch(SelemChannelId::mono())? == 0;
        Ok(Volume { level: 10f32.powf(decibels / 60.0), is_muted })
    })
}

/// The card's steps may be coarse, and `round` says which neighbour to take.
pub fn set_level(card: u8, level: f32, round: Round) {
    with_main_volume(card, |control| {
        let (lowest, highest) = control.get_playback_db_range();
        let wanted = highest + MilliBel::from_db(60.0 * level.clamp(0.001, 1.0).log10());
        control.set_playback_db_all(wanted.max(lowest), round)
    });
}

pub fn set_muted(card: u8, is_muted: bool) {
    with_main_volume(card, |control| control.set_playback_switch_all(i32::from(!is_muted)));
}

/// The sockets for headphones and speakers.
pub struct Jacks(HCtl);

impl Jacks {
    pub fn of(card: u8) -> Option<Self> {
        let controls = HCtl::new(&format!("hw:{card}"), false).ok()?;
        controls.load().ok().map(|()| Self(controls))
    }

    /// Whether each has a plug in it.
    pub fn read(&self) -> Vec<bool> {
        let is_output = |name: &str| {
            name.ends_with(" Jack") && ["Headphone", "Line Out"].iter().any(|it| name.contains(it))
        };
        let jacks = self
            .0
            .elem_iter()
            .filter(|control| control.get_id().is_ok_and(|id| id.get_name().is_ok_and(is_output)));
        jacks.filter_map(|jack| jack.read().ok()?.get_boolean(0)).collect()
    }
}
