//! Checkpoints and forks on a stock kernel, on each network, and with `--emulate`.

use lacuna_lab::desk::{Desk, ENTER, output};
use lacuna_lab::experiment::{POWER_OFF, Residue, TrialEnding, make_image};
use lacuna_lab::saved::{self, boot_primary, enter_child, lacuna, left_of_child, left_of_restored};
use lacuna_lab::world::{self, BRIDGE, NAT, SERVERS, TUNNEL};
use lacuna_lab::x11::X11;
use lacuna_lab::{Plan, SharedLab, eventually, native_spawn, probe_guest};

#[test]
fn on_a_stock_kernel_neither_a_restored_session_nor_a_child_leaves_anything() {
    let lab = SharedLab::new(Plan { make_images: make_image, ..Plan::named("saved-stock") });
    lab.with(|lab| assert_eq!(left_of_restored(lab, POWER_OFF), Residue::NONE));
    lab.with(|lab| assert_eq!(left_of_child(lab, TrialEnding::Type("exit\n")), Residue::NONE));
}

#[test]
fn a_restored_guest_joins_each_network_and_a_child_has_its_primarys_outside_address() {
    let host = Plan { make_images: probe_guest::make_with_agent, ..world::HOST };
    world::with(&SharedLab::new(host), |lab, world| {
        let command = probe_guest::run_on(NAT);
        let options = command.strip_prefix("lacuna run ").unwrap();
        let server = SERVERS[0];
        let reach = format!("until ping -c 1 -W 1 a.test; do sleep 1; done; probe move {server} 1");
        saved::provide(lab, "probe", options);
        for net in [NAT, TUNNEL, BRIDGE] {
            let mut guest =
                saved::wake(lab.spawn(&lacuna(&format!("run --from probe --net {net}"))));
            guest.ask(&reach);
            guest.power_off();
        }

        let hold = format!("sleep 9999 | nc {server} 5001 &");
        let peers =
            || world.sh(r"ss -tnH state established sport 5001 | sed 's/.*ffff:\(.*\)].*/\1/'");
        let mut shell = boot_primary(lab, options);
        shell.ask(&format!("{reach}; {hold}"));
        enter_child(&mut shell, ":");
        shell.ask(&format!("{reach}; {hold}"));
        eventually("both are connected", || peers() == "192.168.7.2\n192.168.7.2");
        shell.send("exit\n");
        shell.expect("<end 0>");
        eventually("the primary's connection has lasted", || peers() == "192.168.7.2");
        shell.power_off();
    });
}

#[test]
fn a_child_has_a_window_of_its_own_and_its_keys_stay_there() {
    let folder = tempfile::tempdir().unwrap();
    let mut desk = X11::start(folder.path());
    let mut primary = native_spawn(desk.lacuna().args(["primary", "--emulate", "--console"]));
    primary.enter_guest();
    eventually("the title warns", || desk.title().contains("NOT PRIVATE"));
    primary.ask("until lacuna-agent private list 2>/dev/null; do sleep 0.2; done");
    primary.ask("setsid sh -c 'head -n 1 >/tmp/typed' </dev/tty1 & :");
    enter_child(&mut primary, ":");
    let kinds = output(desk.lacuna().args(["list", "--json"]));
    assert!(kinds.contains(r#""child""#) && kinds.contains(r#""primary""#), "{kinds}");
    eventually("the child's window is in front", || !desk.title().contains("NOT PRIVATE"));
    eventually("the child has the key", || {
        [30, ENTER].iter().for_each(|&code| desk.chord(&[code]));
        primary.ask("sleep 2; cat /tmp/typed") == "a"
    });
    primary.send("exit\n");
    primary.expect("<end 0>");
    assert_eq!(primary.ask("cat /tmp/typed"), "");
    primary.power_off();
}
