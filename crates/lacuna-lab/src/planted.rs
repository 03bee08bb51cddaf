//! Markers in a guest's traffic: in its payloads, in a name that it looks up, and in an address.

use std::net::Ipv6Addr;

use crate::experiment::{FILL, kill_cgroup};
use crate::residue::{Copies, marker, marker_in_guest, search};
use crate::traffic::ECHO;
use crate::world::{self, SERVERS};
use crate::{Lab, Process};

/// They come from a seed.
pub struct Planted<'a>(pub &'a str);

impl Planted<'_> {
    fn seeds(&self) -> [String; 3] {
        ["payload", "name", "address"].map(|kind| format!("{kind}-{}", self.0))
    }

    pub fn address(&self) -> Ipv6Addr {
        let digits = String::from_utf8(marker(&self.seeds()[2])).unwrap();
        (0x2001_0db8_0006_0000 << 64 | u128::from_str_radix(&digits, 16).unwrap()).into()
    }

    /// Small and large packets go each way. A stream is still running when this returns.
    pub fn plant(&self, guest: &mut Process) {
        let [payload, name, address] = self.seeds().map(|seed| marker_in_guest(&seed));
        guest.ask(&format!(
            "{FILL}; address() {{ echo 2001:db8:6:$(echo {address} | sed 's/..../:&/g'); }}"
        ));
        let echo = |server: &str, pages| format!("fill {payload} {pages} | nc {server} {ECHO}");
        for server in [SERVERS[0], "$(address)"] {
            guest.ask(&format!("[ $({} | wc -c) = 262144 ]", echo(server, 64)));
        }
        guest.ask(&format!("(while :; do echo {payload}; usleep 100000; done | nc $(address) {ECHO} >/tmp/stream &)"));
        guest.ask(&format!(
            "(for round in 1 2 3 4 5 6 7 8; do nslookup {name}.test | grep -q {} || exit; done)",
            SERVERS[0]
        ));
        guest.ask("until [ -s /tmp/stream ]; do sleep 0.1; done");
    }

    /// The running session is a control too. `before` runs just before the kill.
    pub fn left_after_a_kill(&self, lab: &Lab, net: &str, before: impl FnOnce()) -> [Copies; 3] {
        let mut guest = world::boot(lab, self.0, net);
        self.plant(&mut guest);
        assert!(self.search(lab).iter().all(|copies| copies.ram > 0));
        before();
        lab.sh(&kill_cgroup(self.0));
        guest.wait();
        self.search(lab)
    }

    /// The copies of the payload, the name and the address.
    pub fn search(&self, lab: &Lab) -> [Copies; 3] {
        let [payload, name, _] = self.seeds().map(|seed| marker(&seed));
        search(lab, [&payload, &name, &self.address().octets()])
    }
}
