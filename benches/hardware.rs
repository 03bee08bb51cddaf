//! The Lacuna paper's Table 5, switch times, and its Table 7, CPU use for a transfer.

use std::cell::Cell;

use lacuna_lab::usb::{self, CONTROLLER, Plugged, UNTIL_NONE, until_it_has};
use lacuna_lab::vfio::{self, with_prepared};
use lacuna_lab::world::{self, BRIDGE, SERVERS};
use lacuna_lab::{Lab, Process, SharedLab};

use crate::measure::Aim::AtMost;
use crate::measure::{Row, compare, seconds, work};

const QEMU: &str = "qemu-system-x86_64 -enable-kvm -cpu host -m 192 -nodefaults -display none -serial stdio \
    -chardev pipe,id=orders,path=/tmp/qemu -mon orders -kernel $STARTER/kernel -initrd $STARTER/initrd \
    -append 'console=ttyS0 quiet cryptomgr.notests'";

/// From a script's start in the lab until the guest's drivers have each device. Then it undoes that.
fn time_switch(
    lab: &Lab,
    mut guest: Process,
    devices: &[&str],
    [there, back]: [&str; 2],
) -> [f64; 1] {
    let all = devices.iter().map(|device| until_it_has(device)).collect::<Vec<_>>().join("; ");
    // It starts no program, which would take the guest's only processor from its kernel.
    let count = "n=0; for name in /sys/class/input/input*/name; do read -r line <$name && case $line in *USB*) n=$((n + 1)); esac; done 2>/dev/null";
    guest.ask("modprobe -a usbhid hid-generic xhci-pci evdev; sleep 3");
    let time = seconds(|| {
        lab.sh(there);
        guest.ask(&format!(
            "until {count}; [ $n = {} ]; do read -t 0.05 line || :; done",
            devices.len()
        ));
    });
    lab.sh(&format!("sleep 1; {back}"));
    guest.ask(UNTIL_NONE);
    guest.power_off();
    lab.sh(&format!("{all}; sleep 1; chmod 666 /dev/bus/usb/*/*"));
    [time]
}

fn qemu<'a>(lab: &'a Lab, options: &str) -> Process<'a> {
    let mut guest = lab.spawn(&format!(
        "[ -p /tmp/qemu.in ] || mkfifo /tmp/qemu.in /tmp/qemu.out; exec {QEMU} {options}"
    ));
    guest.enter_guest();
    guest
}

fn tell_qemu(orders: impl Iterator<Item = String>) -> String {
    format!(
        "printf '%s\\n' {} >/tmp/qemu.in",
        orders.map(|order| format!("'{order}' ")).collect::<String>()
    )
}

/// `papers` are the paper's times for passthrough and for assignment.
fn compare_switches(lab: &Lab, devices: &[&str], papers: [&str; 2], runs: &Cell<u32>) -> Vec<Row> {
    let ours = |options: &str| {
        let cgroup = format!("run{}", runs.replace(runs.get() + 1));
        let guest = usb::boot(lab, &cgroup, &format!("--input usb {options}"));
        // What `lacuna switch` does, without the time that a program takes to start.
        let signal =
            format!("kill -USR2 {}", lab.sh(&format!("pgrep --cgroup /{cgroup} -x lacuna")));
        time_switch(lab, guest, devices, [&signal; 2])
    };
    let (names, ports) = (devices.join(" and ").to_lowercase(), 1..=devices.len());
    let add = tell_qemu(
        ports.clone().map(|it| format!("device_add usb-host,id=d{it},hostbus=1,hostport={it}")),
    );
    let remove = tell_qemu(ports.map(|it| format!("device_del d{it}")));
    let peer = || time_switch(lab, qemu(lab, "-device qemu-xhci"), devices, [&add, &remove]);
    let row = |route, paper| [work(format!("{route}, {names}"), "s").aim(AtMost(0.5)).paper(paper)];
    let mut rows = compare(5, row("passthrough", papers[0]), || ours(""), peer);

    with_prepared(lab, &format!("--switch {CONTROLLER}"), |address| {
        let bind = |name, driver| {
            format!(
                "cd /sys/bus/pci; echo {name} >devices/{address}/driver_override
                echo {address} >devices/{address}/driver/unbind; echo {address} >drivers/{driver}/bind"
            )
        };
        let [add, remove] =
            [format!("device_add vfio-pci,id=d,host={address}"), "device_del d".into()]
                .map(|it| tell_qemu([it].into_iter()));
        let steps = [
            format!("{}; {add}", bind("vfio-pci", "vfio-pci")),
            format!("{remove}; {}", bind("", "xhci_hcd")),
        ];
        let peer = || time_switch(lab, qemu(lab, ""), devices, [&steps[0], &steps[1]]);
        let assigned = || ours(&format!("--vfio {address}"));
        rows.extend(compare(5, row("assignment", papers[1]), assigned, peer));
    });
    rows
}

pub fn switch() -> Vec<Row> {
    SharedLab::new(usb::HOST).with(|lab| {
        usb::with(lab, true, || {
            let (_keyboard, runs) = (Plugged::keyboard(lab), Cell::new(0));
            let mut rows = compare_switches(lab, &["Keyboard"], ["1.4 s", "2.4 s"], &runs);
            let _mouse = Plugged::mouse(lab);
            rows.extend(compare_switches(lab, &["Keyboard", "Mouse"], ["2.3 s", "3.8 s"], &runs));
            rows
        })
    })
}

/// The lab's busy time while the guest sends 20 MB, the guest's own included, and the time in all.
fn time_transfer(lab: &Lab, mut guest: Process) -> [f64; 2] {
    let busy = || {
        lab.sh("awk '/^cpu / { print ($2 + $3 + $4 + $7 + $8) / 100 }' /proc/stat")
            .parse::<f64>()
            .unwrap()
    };
    guest.ask("head -c 20000000 /dev/zero >/tmp/file");
    let before = busy();
    let time = seconds(|| drop(guest.ask(&format!("nc {} 5001 </tmp/file", SERVERS[0]))));
    let used = busy() - before;
    guest.power_off();
    [used, time]
}

pub fn cpu_use() -> Vec<Row> {
    let works = |route, paper| {
        [
            work(format!("{route}, CPU time"), "s").paper(paper),
            work("and time in all", "s").paper("1.00"),
        ]
    };
    world::with(&SharedLab::new(vfio::WITH_IGB), |lab, _| {
        let runs = Cell::new(0);
        let cgroup = || format!("run{}", runs.replace(runs.get() + 1));
        let tap = || world::with_qemu(lab, |guest| time_transfer(lab, guest));
        let bridge = || time_transfer(lab, world::boot(lab, &cgroup(), BRIDGE));
        let mut rows = compare(5, works("the encrypted bridge", "1.30"), bridge, tap);
        let assigned = || {
            let mut figures = [0.0; 2];
            with_prepared(lab, "--vf eth0", |address| {
                figures = time_transfer(lab, vfio::boot_on_the_wire(lab, &cgroup(), address, ""));
            });
            figures
        };
        rows.extend(compare(5, works("a virtual function", "0.53"), assigned, tap));
        rows
    })
}
