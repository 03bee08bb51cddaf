use lacuna_lab::traffic::ECHO;
use lacuna_lab::world::{self, SERVERS};
use lacuna_lab::{Process, eventually};

use crate::on_the_wire;

const GATEWAY: &str = "10.213.77.1";
const NEIGHBOURS: [&str; 2] = ["192.168.7.1", "2001:db8:7::1"];

fn reaches(guest: &mut Process, address: &str) -> bool {
    guest.ask(&format!("echo hello | nc {address} {ECHO} 2>/dev/null || :")) == "hello"
}

#[test]
#[ignore = "`make soak` runs it"]
fn the_host_and_its_neighbours_are_closed_even_as_it_moves() {
    on_the_wire(|lab| {
        let mut services = lab.spawn("lacuna-lab-probe serve & echo started; read -r _; kill $!");
        services.expect("started");
        lab.sh("until ss -tlnH | grep -q ':7 '; do sleep 0.1; done");
        let mut guest = world::boot(lab, "closed", "nat");
        guest.ask("nslookup server.test");
        for address in [GATEWAY, "192.168.7.2", "2001:db8:7::2"].iter().chain(&NEIGHBOURS) {
            assert!(!reaches(&mut guest, address), "{address}");
        }
        assert!(reaches(&mut guest, SERVERS[0]));
        lab.sh("ip address add 203.0.113.9/24 dev eth0");
        eventually("its new network is closed", || !reaches(&mut guest, SERVERS[0]));
        lab.sh("ip address del 203.0.113.9/24 dev eth0");
        guest.power_off();

        let named = format!(
            "nat --net-only --net-allow 127.0.0.1,192.168.7.0/24 --net-allow {}",
            SERVERS[1]
        );
        let mut guest = world::boot(lab, "named", &named);
        guest.ask("nslookup server.test");
        let addresses = [GATEWAY, NEIGHBOURS[0], SERVERS[1], NEIGHBOURS[1], SERVERS[0]];
        assert_eq!(addresses.map(|it| reaches(&mut guest, it)), [true, true, true, false, false]);
        guest.power_off();
        services.send("\n");
        services.finish();
    });
}
