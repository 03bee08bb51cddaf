//! An HD Audio card, whose speaker is a file.

use std::fs;

use memchr::memmem;

use super::{Experiment, as_it_is, wait_while_it_runs};
use crate::scanner::{marker, marker_in_guest};

pub const DEVICES: &str = "-audiodev wav,id=speaker,path=../speaker,out.frequency=48000 \
    -device ich9-intel-hda -device hda-output,audiodev=speaker,mixer=off";

/// It is killed while it plays, since the silence after a sound would replace it.
pub const CARD: Experiment = Experiment {
    channel: "audio",
    prepare: "rm -f /etc/asound.conf; busybox modprobe -a snd-hda-codec-generic snd-hda-intel
        until [ -e /dev/snd/controlC0 ]; do sleep 0.1; done; chmod 666 /dev/snd/*C0*
        busybox insmod $STATE/lacuna/lacuna_snd.ko",
    route: "",
    command: r"lacuna exec --net none --memory 192 --cpus 1 --audio out -- sh -c 'printf :~#\\\\040; exec sh'",
    plant: |host, seed, shell, _| {
        let play = format!("fill {} 99999 | aplay -q -D hw:0 -t raw -f dat", marker_in_guest(seed));
        shell.ask(&format!("while :; do {play}; done >/dev/null 2>&1 &"))?;
        let speaker = host.state().with_file_name("speaker");
        wait_while_it_runs(shell, "the marker is played", || {
            Ok(memmem::find(&fs::read(&speaker)?, &marker(seed)).is_some())
        })
    },
    forms: as_it_is,
    keys: 2,
    is_killed: true,
    control: "`aplay`",
};
