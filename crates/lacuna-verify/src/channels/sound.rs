//! An HD Audio card, whose speaker is a file. PipeWire has the card, and a program of the host's is playing.

use std::fs;

use memchr::memmem;

use super::{Experiment, Side, wait_while_it_runs};
use crate::scanner::{marker, marker_in_guest};
use crate::scripts::with_hum;

pub const DEVICES: &str = "-audiodev wav,id=speaker,path=../speaker,out.frequency=48000 \
    -device ich9-intel-hda -device hda-output,audiodev=speaker,mixer=off";

/// It is killed while it plays, since the silence after a sound would replace it.
pub const CARD: Experiment = Experiment {
    channel: "audio",
    prepare: concat!(
        "busybox modprobe -a snd-hda-codec-generic snd-hda-intel
        until [ -e /dev/snd/controlC0 ]; do sleep 0.1; done
        busybox insmod $STATE/lacuna/lacuna_snd.ko; server=pipewire\n",
        include_str!("sound-server.sh"),
        "as-tester host-hum",
    ),
    arrange_devices: |_| Ok(()),
    route: "",
    command: r"lacuna exec --net none --memory 192 --cpus 1 --audio out -- sh -c 'printf :~#\\\\040; exec sh'",
    is_roots: false,
    plant: |host, seed, shell, side| {
        let player = match side {
            Side::Guest => "aplay -q -D hw:0 -t raw -f dat",
            Side::Host => "as-tester host-play",
        };
        let play = format!("fill {} 99999 | {player}", marker_in_guest(seed));
        shell.ask(&format!("while :; do {play}; done >/dev/null 2>&1 &"))?;
        let speaker = host.state().with_file_name("speaker");
        wait_while_it_runs(shell, "the marker and the host's sound are played together", || {
            Ok(memmem::find(&fs::read(&speaker)?, &with_hum(&marker(seed))).is_some())
        })?;
        if side == Side::Host {
            // It would slow the experiments that follow.
            host.sh("pkill -x sound-server; rm /lab/home/.profile")?;
        }
        Ok(())
    },
    forms: |seed| vec![marker(seed), with_hum(&marker(seed))],
    keys: 2,
    is_killed: true,
    control: "`pw-cat`",
};
