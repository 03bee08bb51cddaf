//! The first build of each guest, from an empty cache. The downloads count.

use lacuna_lab::{lacuna_apart, native_spawn};

use crate::measure::{Row, seconds, work};

pub fn run() -> Vec<Row> {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let guests = [
        ("minimal", "the first build of the starter guest"),
        ("tor", "then of the Tor gateway"),
        ("desktop", "then of the desktop guest"),
    ];
    let rows = guests.map(|(guest, name)| {
        let mut lacuna = lacuna_apart(folder.path());
        lacuna.env("XDG_CACHE_HOME", folder.path()).args(["image", "build", guest]);
        let time = seconds(|| drop(native_spawn(&mut lacuna).finish().into_output(guest).unwrap()));
        Row::alone(work(name, "s"), &[time])
    });
    rows.into()
}
