use base64::prelude::{BASE64_STANDARD, Engine};
use lacuna_lab::keys;
use lacuna_lab::planted::Planted;
use lacuna_lab::residue::{Copies, search};
use lacuna_lab::world::{self, BRIDGE, NAT, TUNNEL};

use crate::on_the_wire;

#[test]
fn a_kill_leaves_nothing_of_a_bridge() {
    on_the_wire(|lab| {
        let (older, mut found) = (keys::all(lab), Default::default());
        let left = Planted("sealed-bridge")
            .left_after_a_kill(lab, BRIDGE, || found = &keys::all(lab) - &older);
        assert_eq!(left, [Copies::NONE; 3]);
        assert!(found.len() >= 3, "the search misses the keys of the two directions");
        keys::assert_gone(lab, found);
    });
}

#[test]
fn a_kill_leaves_nothing_of_a_tunnel() {
    on_the_wire(|lab| {
        let key = BASE64_STANDARD
            .decode(lab.sh("sed -n 's/^PrivateKey = //p' /tmp/tunnel.conf"))
            .unwrap();
        let copies = || search(lab, [&key[1..31]])[0];
        let left =
            Planted("sealed-tunnel").left_after_a_kill(lab, TUNNEL, || assert!(copies().ram > 0));
        assert_eq!((left, copies()), ([Copies::NONE; 3], Copies::NONE));
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_power_off_leaves_nothing_of_a_tunnel_on_a_stock_kernel() {
    on_the_wire(|lab| {
        lab.sh("/emulated/busybox rmmod lacuna_net; unload-modules");
        let (mut guest, planted) = (world::boot(lab, "stock", TUNNEL), Planted("stock"));
        planted.plant(&mut guest);
        assert!(planted.search(lab).iter().all(|copies| copies.ram > 0));
        assert!(guest.power_off().errors.contains("memory, network scrubbed"));
        assert_eq!(planted.search(lab), [Copies::NONE; 3]);
    });
}

#[test]
fn the_control_nat_leaves_what_doctor_says() {
    on_the_wire(|lab| {
        for copies in Planted("control").left_after_a_kill(lab, NAT, || {}) {
            assert!(copies.ram > 0 && Copies { ram: 0, ..copies } == Copies::NONE, "{copies:?}");
        }
        let address = Planted("control").address().to_string();
        assert!(lab.sh("ip tcp_metrics").contains(&address));
    });
}
