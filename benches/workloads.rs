//! The Lacuna paper's Table 4: the CPU time of video, browsing and office work, each shown in a window.

use lacuna_desktop::canvas::BAR_HEIGHT;
use lacuna_lab::desk::suit_mesa;
use lacuna_lab::{Plan, Process, native_sh};

use crate::measure::Aim::AtMost;
use crate::measure::{Row, compare, work};
use crate::session::qemu_with;
use crate::site::{self, Site};

const GUEST_MIB: u32 = 640;
const CMDLINE: &str = "'console=ttyS0 quiet cryptomgr.notests'";
const SCREEN: [u32; 2] = [1024, 640];
/// Each with the paper's CPU use, for Lacuna and for QEMU.
const WORKLOADS: [(&str, &str); 3] = [
    ("video", "49.7% beside 32.2%"),
    ("browser", "46.2% beside 25.9%"),
    ("office", "21.1% beside 8.1%"),
];

const HOST: Plan = Plan {
    memory_mib: 3072,
    make_images: |folder| drop(native_sh(folder, r#""$TESTS/images/workloads" disk.raw"#)),
    equip: |qemu, _| suit_mesa(qemu),
    ..Plan::named("bench-workloads")
};

/// A guest in a window, on an X server of its own.
struct Desktop<'a> {
    site: &'a Site<'a>,
    guest: Process<'a>,
    /// Sets `$DISPLAY`, the `$folder` of its frame buffer, and the process IDs `$server` and `$vmm`.
    variables: String,
    marks_shown: u32,
}

impl<'a> Desktop<'a> {
    /// `bar` is the height of what the window has above the guest's picture.
    fn start(site: &'a Site, vmm: &str, bar: u32) -> Self {
        let [width, height] = [SCREEN[0], SCREEN[1] + bar];
        let mut guest = site.spawn(&format!(
            "folder=$(mktemp -d -p /dev/shm); mkfifo $folder/display
            trap 'kill $server $vmm 2>/dev/null || :; wait; rm -r $folder' EXIT; trap exit INT TERM
            Xvfb -displayfd 1 -nolisten tcp -noreset -extension GLX -fbdir $folder -screen 0 {width}x{height}x24 >$folder/display &
            server=$!; read -r display <$folder/display; exec 3<&0
            DISPLAY=:$display NO_AT_BRIDGE=1 DBUS_SESSION_BUS_ADDRESS=disabled: {vmm} <&3 &
            vmm=$!; echo \"<export DISPLAY=:$display; folder=$folder server=$server vmm=$vmm>\"; wait $vmm"
        ));
        guest.expect("<");
        let variables = guest.expect(">");
        guest.enter_guest();
        site.sh(&format!(
            "{variables}; xdotool search --sync --onlyvisible --name 'Lacuna|QEMU' windowmove 0 0 windowsize {width} {height}"
        ));
        guest.ask("modprobe -a crc32c_generic ext4; mount /dev/vda /mnt; for it in dev proc sys; do mount -o bind /$it /mnt/$it; done");
        guest.send("PATH=/usr/bin:/bin chroot /mnt sh -c 'echo entered; exec sh +i +m -s 2>&1'; poweroff\n");
        guest.expect("entered");
        guest.enter_shell();
        guest.ask(". /work.sh; start_desktop");
        Self { site, guest, variables, marks_shown: 0 }
    }

    /// Waits until the window has caught up with the guest.
    fn show_mark(&mut self) {
        self.marks_shown += 1;
        let (colour, [width, _]) = (format!("{:06x}", 0x20_4060 + self.marks_shown), SCREEN);
        self.guest.ask(&format!("mark {colour}"));
        self.site.sh(&format!(
            "{}; until tail -c {} $folder/Xvfb_screen0 | od -An -tx4 -N4 | grep -q {colour}; do sleep 0.3; done",
            self.variables,
            4 * width * 5 / 2
        ));
    }

    /// So far: of the X server, the VMM and its children; and of those but Lacuna's window process and the X server.
    fn cpu_seconds(&self) -> [f64; 2] {
        let times = self.site.sh(&format!(
            r"{}; for id in $server $vmm $(pgrep -P $vmm); do cat /proc/$id/stat; done | awk -v tick=$(getconf CLK_TCK) '
                {{ all += $14 + $15 }} $2 !~ /Xvfb|lacuna-desktop/ {{ vmm += $14 + $15 }} END {{ print all / tick, vmm / tick }}'",
            self.variables
        ));
        <[&str; 2]>::from(times.split_once(' ').unwrap()).map(|time| time.parse().unwrap())
    }

    fn measure(&mut self, workload: &str) -> [f64; 2] {
        self.show_mark();
        let before = self.cpu_seconds();
        // On real hardware, one round would take only a few of the clock's ticks.
        for _ in 0..if matches!(self.site, Site::Host(_)) { 10 } else { 1 } {
            self.guest.ask(workload);
        }
        self.show_mark();
        let after = self.cpu_seconds();
        [0, 1].map(|index| after[index] - before[index])
    }

    fn end(mut self) {
        self.guest.send("exit\n");
        assert_eq!(self.guest.wait(), 0);
    }
}

pub fn run() -> Vec<Row> {
    let [width, height] = SCREEN;
    let vmms = [
        format!(
            "lacuna run disk.raw --net none --audio none --display window --console --memory {GUEST_MIB} --cpus 1 \
            --kernel $STARTER/kernel --initrd $STARTER/initrd --cmdline {CMDLINE}"
        ),
        format!(
            "{} -display gtk,show-menubar=off -device virtio-gpu-pci,xres={width},yres={height} \
            -snapshot -drive file=disk.raw,format=raw,if=virtio -append {CMDLINE}",
            qemu_with(GUEST_MIB)
        ),
    ];
    site::with(HOST, |site| {
        let [mut ours, mut peer] = [(&vmms[0], BAR_HEIGHT), (&vmms[1], 0)]
            .map(|(vmm, bar)| Desktop::start(site, vmm, bar));
        let rows = WORKLOADS.map(|(name, paper)| {
            // The first round reads the program from the disk.
            for desktop in [&mut ours, &mut peer] {
                desktop.guest.ask(&format!("open_{name} && {name}"));
            }
            let works = [
                work(format!("{name}: CPU time"), "s").aim(AtMost(1.0)).paper(paper),
                work("of that, the guest and the VMM", "s"),
            ];
            let rows = compare(3, works, || ours.measure(name), || peer.measure(name));
            for desktop in [&mut ours, &mut peer] {
                desktop.guest.ask("quit");
            }
            rows
        });
        [ours, peer].into_iter().for_each(Desktop::end);
        rows.into_iter().flatten().collect()
    })
}
