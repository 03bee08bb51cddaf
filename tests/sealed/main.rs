//! Sessions of an ordinary user, on a host with Lacuna's kernel modules.

mod device;
mod kills;
mod sleep;
mod sound;
mod swap;

use lacuna_lab::experiment::make_image;
use lacuna_lab::{Lab, Plan, SharedLab, card, probe_guest};

const HOST: Plan = Plan {
    with_lacuna_modules: true,
    modules: card::DRIVERS,
    make_images: |folder| {
        make_image(folder);
        probe_guest::make(folder);
    },
    equip: card::add,
    ..Plan::named("sealed")
};
static LAB: SharedLab = SharedLab::new(HOST);

fn with_modules(case: impl Fn(&Lab)) {
    LAB.with(|lab| {
        lab.sh("[ -e /dev/lacuna ] || load-modules");
        case(lab);
    });
}

fn without_modules(case: impl Fn(&Lab)) {
    LAB.with(|lab| {
        lab.sh("[ ! -e /dev/lacuna ] || unload-modules");
        case(lab);
    });
}
