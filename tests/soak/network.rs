//! Each back end at full size, on a good wire and on a bad one.

use lacuna_lab::planted::Planted;
use lacuna_lab::residue::Copies;
use lacuna_lab::vfio::WITH_IGB;
use lacuna_lab::world::{self, BRIDGE, NAT, SERVERS, TUNNEL};
use lacuna_lab::{SharedLab, eventually};

#[test]
fn a_hundred_megabytes_and_a_thousand_connections_cross_each_back_end_and_so_does_a_rekey() {
    world::with(&SharedLab::new(world::HOST), |lab, world| {
        for (cgroup, net) in [("nat", NAT), ("tunnel", TUNNEL), ("bridge", BRIDGE)] {
            let mut guest = world::boot(lab, cgroup, net);
            guest.ask(&format!("probe move {0} 100 && probe behave {0} 1000", SERVERS[0]));
            if net == TUNNEL {
                let handshake = || world.sh("wg show wg0 latest-handshakes");
                let first = handshake();
                eventually("the keys change", || {
                    guest.ask(&format!("probe move {} 5", SERVERS[1]));
                    handshake() != first
                });
            }
            guest.power_off();
        }

        // A tunnel's packets are 60 bytes larger than its own MTU.
        for side in [world, lab] {
            side.sh("ip link set eth0 mtu 1340");
        }
        lab.sh("sed -i '/^DNS/a MTU = 1280' /tmp/tunnel.conf");
        world.sh("ip link set wg0 mtu 1280; tc qdisc add dev eth0 root netem loss 2%
            /emulated/busybox modprobe -a ifb sch_ingress cls_matchall act_mirred
            ip link set ifb0 up; tc qdisc add dev ifb0 root netem loss 2%; tc qdisc add dev eth0 ingress
            tc filter add dev eth0 ingress matchall action mirred egress redirect dev ifb0");
        for (cgroup, net) in
            [("lossy-nat", NAT), ("lossy-tunnel", TUNNEL), ("lossy-bridge", BRIDGE)]
        {
            let mut guest = world::boot(lab, cgroup, net);
            guest.ask(&format!("probe move {} 100", SERVERS[1]));
            guest.power_off();
        }
        for device in ["eth0", "ifb0"] {
            world.sh(&format!("tc -s qdisc show dev {device} root | grep -q 'dropped [1-9]'"));
        }
        world.sh("tc qdisc del dev eth0 root; tc qdisc del dev eth0 ingress
            ip link set eth0 mtu 1500; ip link set wg0 mtu 1420");
    });
}

#[test]
fn a_kill_leaves_nothing_of_a_bridge_on_igb_and_the_control_with_nat_does() {
    world::with(&SharedLab::new(WITH_IGB), |lab, _| {
        let sealed = format!("{BRIDGE} --require network=sealed");
        assert_eq!(Planted("igb").left_after_a_kill(lab, &sealed, || {}), [Copies::NONE; 3]);
        assert!(Planted("control").left_after_a_kill(lab, NAT, || {}).iter().all(|it| it.ram > 0));
    });
}
