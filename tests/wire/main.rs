//! Sessions of an ordinary user on each back end, in a lab that has a network card.

mod bridge;
mod nat;
mod residue;

use lacuna_lab::world::{self, BRIDGE, NAT, SERVERS, TUNNEL};
use lacuna_lab::{Lab, Plan, SharedLab};

static HOST: SharedLab = SharedLab::new(Plan { modules: "e1000e mac80211_hwsim", ..world::HOST });

fn on_the_wire(case: impl Fn(&Lab)) {
    world::with(&HOST, |lab, _| case(lab));
}

/// `make soak` repeats it at full size, and on a bad wire.
#[test]
fn a_stock_guest_gets_a_working_network_from_each_back_end() {
    on_the_wire(|lab| {
        let mut addresses = std::collections::BTreeSet::new();
        for (cgroup, net) in [("nat", NAT), ("tunnel", TUNNEL), ("bridge", BRIDGE)] {
            let mut guest = world::boot(lab, cgroup, net);
            assert!(addresses.insert(guest.ask("cat /sys/class/net/eth0/address")));
            let answer = guest.ask("nslookup server.test");
            for server in SERVERS {
                assert!(answer.contains(&format!("Address: {server}")), "{answer}");
                guest.ask(&format!("ping -c 1 -W 60 {server}"));
                guest.ask(&format!("probe move {server} 2 && probe behave {server} 20"));
            }
            let errors = guest.power_off().errors;
            assert_eq!(errors.contains("network exposed"), net == NAT, "{errors}");
            assert_eq!(errors.contains("ignored in the tunnel's file: PostUp"), net == TUNNEL);
        }
        lab.sh("[ ! -e /tmp/hook-ran ]");
    });
}
