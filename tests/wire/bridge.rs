use lacuna_lab::Lab;
use lacuna_lab::experiment::UNTIL_ERASED;
use lacuna_lab::world::{self, BRIDGE, SERVERS};

use crate::on_the_wire;

fn doctor(lab: &Lab, interface: &str) -> String {
    lab.sh(&format!(
        "as-tester lacuna doctor --json --net bridge:{interface} | grep -A 3 '\"network\"'"
    ))
}

#[test]
fn what_cannot_be_bridged_is_refused_with_the_reason() {
    on_the_wire(|lab| {
        let refuses = |before: &str, interface: &str, cause: &str| {
            let run =
                lab.try_sh(&format!("{before}; as-tester lacuna run --net bridge:{interface}"));
            assert!(run.status == 1 && run.errors.contains(cause), "{run:#?}");
        };
        refuses("/emulated/busybox modprobe mac80211_hwsim radios=1", "wlan0", "wlan0 is wireless");
        refuses("/emulated/busybox rmmod mac80211_hwsim", "lo", "not a wired Ethernet card");
        refuses("chgrp root /dev/lacuna-net", "eth0", "adduser $USER lacuna-net");
        refuses("/emulated/busybox rmmod lacuna_net", "eth0", "modprobe lacuna_net");
    });
}

#[test]
fn it_is_sealed_only_with_the_settings_that_were_tested() {
    const COPYBREAK: &str = "/sys/module/e1000e/parameters/copybreak";
    on_the_wire(|lab| {
        lab.sh("ip link property add dev eth0 altname wired");
        for (change, undo, cause) in [
            (&*format!("echo 256 >{COPYBREAK}"), &*format!("echo 0 >{COPYBREAK}"), "copybreak"),
            ("ip link set eth0 promisc on", "ip link set eth0 promisc off", "promiscuous"),
        ] {
            lab.sh(change);
            let finding = doctor(lab, "wired");
            assert!(finding.contains("exposed") && finding.contains(cause), "{finding}");
            lab.sh(undo);
        }
        assert!(doctor(lab, "eth0").contains("\"sealed\""));
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_card_behind_no_iommu_cannot_be_assigned() {
    on_the_wire(|lab| {
        let errors = lab.try_sh("lacuna vfio prepare eth0").errors;
        assert!(errors.contains("is behind no IOMMU; turn on"), "{errors}");
    });
}

#[test]
#[ignore = "`make soak` runs it"]
fn a_guest_has_only_its_own_address_and_loses_the_network_to_a_capture() {
    on_the_wire(|lab| {
        let mut guest = world::boot(lab, "watched", BRIDGE);
        let ping = format!("ping -c 1 -W 60 {}", SERVERS[0]);
        let sent = || lab.sh("awk '/eth0/ { print $10 }' /proc/net/dev").parse::<u64>().unwrap();
        let sends_a_flood = |guest: &mut lacuna_lab::Process| {
            let before = sent();
            guest.ask("ping -q -c 100 -i 0.01 -W 1 -s 1400 192.168.7.255 || :");
            // The driver reads its counters every two seconds.
            lab.sh("sleep 5");
            sent() - before > 10_000
        };
        assert!(sends_a_flood(&mut guest));
        let (own, hosts) = [
            guest.ask("cat /sys/class/net/eth0/address"),
            lab.sh("cat /sys/class/net/eth0/address"),
        ]
        .into();
        guest.ask(&format!("ip link set eth0 address {hosts}"));
        assert!(!sends_a_flood(&mut guest));
        guest.ask(&format!("ip link set eth0 address {own} && {ping}"));

        lab.sh("ip link set eth0 promisc on");
        assert!(!sends_a_flood(&mut guest));
        lab.sh("ip link set eth0 promisc off");
        assert!(guest.power_off().errors.contains("no longer sealed"));
    });
}

#[test]
fn its_rules_hold_for_an_ordinary_user() {
    on_the_wire(|lab| {
        assert_eq!(lab.sh("as-tester lacuna-lab-probe rule network"), "network holds");
        lab.sh(&format!("{UNTIL_ERASED}; /emulated/busybox rmmod lacuna_net"));
    });
}
