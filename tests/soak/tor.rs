//! `--net tor`, on a Tor network of the test's own. Its namespaces have no way out.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use lacuna_images::recipe::{EMULATED_HOST, MODULES, STARTER, TOR, cache_folder};
use lacuna_lab::desk::output;
use lacuna_lab::experiment::{UNTIL_ERASED, kill_cgroup};
use lacuna_lab::residue::{Copies, marker, marker_in_guest, search};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::{
    Lab, Plan, Process, SharedLab, eventually, keys, lacuna_apart, native_sh, native_spawn,
    release_folder, workspace,
};
use parking_lot::Mutex;
use rustix::net::{AddressFamily, SocketType, eth, socket};

use crate::namespace::apart_within;
use crate::rig::{HOST, Rig, SERVERS, at};

/// Gives `case` a folder with the files of `tor-network.sh`, and runs it in the world. The world's port 7 echoes, and every name leads there.
fn with_tor_network(case: impl FnOnce(&Rig, &Path)) {
    // Nothing can be downloaded in the namespaces.
    release_folder();
    [&TOR, &STARTER, &EMULATED_HOST, &MODULES].iter().for_each(|it| drop(it.get().unwrap()));
    apart_within("1h", || {
        let (rig, folder) = (Rig::new(), tempfile::tempdir_in("/var/tmp").unwrap());
        rig.serve_names(SERVERS[0]);
        let server = rig.world.run(|| TcpListener::bind(at(SERVERS[0], 7)).unwrap());
        std::thread::spawn(move || {
            for client in server.incoming().map(Result::unwrap) {
                std::thread::spawn(move || std::io::copy(&mut &client, &mut &client));
            }
        });
        let mut script = Command::new(workspace().join("tests/soak/tor-network.sh"));
        script.arg(cache_folder().unwrap().join("downloads/tor")).current_dir(&folder);
        rig.world.enter();
        let mut network = native_spawn(&mut script);
        network.expect("ready");
        case(&rig, folder.path());
    });
}

/// Collects the protocol and the destination of each IPv4 packet that the host sends, and each IPv6 one that leaves its link.
fn capture(rig: &Rig) -> Arc<Mutex<BTreeSet<String>>> {
    let packets =
        rig.host.run(|| socket(AddressFamily::PACKET, SocketType::DGRAM, Some(eth::ALL)).unwrap());
    let (seen, host) = (Arc::<Mutex<BTreeSet<_>>>::default(), HOST[0].parse::<Ipv4Addr>().unwrap());
    let (shared, mut packets, mut packet) = (seen.clone(), File::from(packets), [0; 60]);
    std::thread::spawn(move || {
        while packets.read(&mut packet).is_ok() {
            let address = |at: usize| Ipv4Addr::from(*packet[at..].first_chunk::<4>().unwrap());
            let port = u16::from_be_bytes([packet[22], packet[23]]);
            match packet[0] >> 4 {
                4 if address(12) == host => {
                    shared.lock().insert(format!("{} {}:{port}", packet[9], address(16)))
                }
                6 if packet[24..30] == [0x20, 0x01, 0x0d, 0xb8, 0, 5] => {
                    shared.lock().insert("IPv6".into())
                }
                _ => false,
            };
        }
    });
    seen
}

/// An echo of what the shell's word `text` gives. Its stream stays open, since Tor has no half-closed ones.
fn echo_through(guest: &mut Process, name: &str, text: &str) {
    guest.ask(&format!(
        "(: >/tmp/echo; until (echo {text}; for _ in $(seq 30); do [ -s /tmp/echo ] || sleep 1; done) | nc {name} 7 >/tmp/echo;
            grep -q {text} /tmp/echo; do sleep 1; done) 2>/dev/null"
    ));
}

fn start(folder: &Path, options: &[&str]) -> Process<'static> {
    let mut lacuna = lacuna_apart(folder);
    lacuna.args(["run", "--emulate", "--net", "tor"]).args(options).env("XDG_DATA_HOME", folder);
    lacuna.env("LACUNA_TOR_OPTIONS", fs::read_to_string(folder.join("options")).unwrap());
    let mut guest = native_spawn(&mut lacuna);
    guest.enter_guest();
    guest
}

#[test]
fn a_hostile_guest_reaches_servers_and_onions_and_the_host_talks_only_to_relays_or_to_its_bridge() {
    with_tor_network(|rig, folder| {
        rig.host.enter();
        let (seen, read) = (capture(rig), |name| fs::read_to_string(folder.join(name)).unwrap());
        let lacuna = |arguments: &str| {
            output(lacuna_apart(folder).args(arguments.split(' ')).env("XDG_DATA_HOME", folder))
        };
        let mut guest = start(folder, &[]);
        echo_through(&mut guest, "server.test", "hello");
        echo_through(&mut guest, read("onion").trim(), "hello");
        let socks = r"(printf '\5\1\0'; sleep 5) | nc 10.213.77.1 9050 | xxd -p";
        assert_eq!(guest.ask(socks), "0500");

        let refused = "for target in '10.213.77.1 9051' '10.213.77.1 22' '192.168.7.1 7' '10.0.2.2 7'; do nc $target </dev/null || :; done 2>&1";
        assert_eq!(guest.ask(refused).matches("Connection refused").count(), 4);
        guest.ask(&format!(
            "ip address add 2001:db8:7::9/64 dev eth0; ip -6 route add default via fe80::1 dev eth0;
            for server in {}; do ping -c 1 -W 2 $server || traceroute -m 2 -w 1 -q 1 -n $server || :; done; arping -c 1 192.168.7.1 || :",
            SERVERS.join(" ")
        ));
        let listed = lacuna("list");
        assert!(listed.lines().count() == 2 && listed.contains(" tor "), "{listed}");
        assert!(guest.power_off().errors.contains("Tor is connected"));
        let is_relay = |it: &String| it.starts_with("6 203.0.113.1") && it.ends_with(":9001");
        let earlier = std::mem::take(&mut *seen.lock());
        assert!(!earlier.is_empty() && earlier.iter().all(is_relay), "{earlier:?}");

        lacuna("checkpoint create auto-tor-emulated --tor-gateway --emulate");
        seen.lock().clear();
        let mut guest = start(folder, &["--tor-bridge", &read("bridge")]);
        echo_through(&mut guest, "server.test", "hello");
        assert_eq!(Vec::from_iter(seen.lock().clone()), ["6 203.0.113.20:8443"]);

        let warden = serde_json::from_str::<serde_json::Value>(&lacuna("list --json")).unwrap()[0]
            ["pid"]
            .clone();
        native_sh(folder, &format!("pkill -KILL -P {warden} -f run-helper"));
        eventually("connections fail at once", || {
            guest.ask("nc 203.0.113.1 7 </dev/null 2>&1 || :").contains("unreachable")
        });
        let errors = guest.power_off().errors;
        assert!(errors.contains("the gateway has ended") && !errors.contains("boots"), "{errors}");
    });
}

/// Returns the copies of a name that a session has looked up, and of what it has sent there.
fn left_after_a_kill(lab: &Lab, net: &str) -> [Copies; 2] {
    let seeds = ["name", "payload"].map(|kind| format!("{kind}-{net}"));
    let (markers, earlier) = (seeds.each_ref().map(|it| marker(it)), keys::EarlierRam::copy(lab));
    let left = || search(lab, markers.each_ref().map(Vec::as_slice));
    let mut guest = lab.spawn(&format!(
        r#"{}; as-tester "env LACUNA_TOR_OPTIONS=\"\$(cat /tmp/options)\" lacuna run --net {net} --memory 192""#,
        in_cgroup(net, 900)
    ));
    guest.enter_guest();
    let [name, payload] = seeds.each_ref().map(|it| marker_in_guest(it));
    echo_through(&mut guest, &format!("{name}.test"), &payload);
    assert!(left().iter().all(|copies| copies.ram > 0), "{:?}", left());
    let new_keys = earlier.newer_keys(lab);
    assert!(
        net == "nat" || new_keys.len() >= 4,
        "the search misses the keys of the link or of Tor"
    );
    lab.sh(&format!("{}; {UNTIL_ERASED}", kill_cgroup(net)));
    guest.wait();
    keys::assert_gone(lab, new_keys);
    left()
}

#[test]
fn a_kill_of_both_sessions_leaves_no_name_payload_or_key_and_the_control_with_nat_does() {
    let plan = Plan {
        memory_mib: 1280,
        with_lacuna_modules: true,
        modules: "virtio_net",
        make_images: |folder| {
            drop(native_sh(folder, &format!("cp -r '{}' .", TOR.get().unwrap().display())))
        },
        equip: |qemu, _| {
            qemu.args(["-netdev", "tap,id=cable,ifname=cable,script=no,downscript=no"]);
            qemu.args(["-device", "virtio-net-pci,netdev=cable,romfile="]);
        },
        ..Plan::named("tor")
    };
    with_tor_network(|rig, folder| {
        let case = |lab: &Lab| {
            rig.world.sh("ip address add 192.168.8.1/24 dev cable; ip link set cable up");
            fs::copy(folder.join("options"), lab.state().join("options")).unwrap();
            lab.sh("load-modules; /emulated/busybox modprobe virtio_net; install -m 644 $STATE/options /tmp/
                chmod -R a+rX /images; ln -s /images/tor-* /var/tmp/cache/lacuna/
                ip link set eth0 up; ip address add 192.168.8.2/24 dev eth0; ip route add default via 192.168.8.1
                rm -f /etc/resolv.conf; echo nameserver 203.0.113.1 >/etc/resolv.conf");
            assert_eq!(left_after_a_kill(lab, "tor"), [Copies::NONE; 2]);
            assert!(
                left_after_a_kill(lab, "nat").iter().all(|copies| copies.ram > 0),
                "the control"
            );
        };
        SharedLab::new(plan).with(case);
    });
}
