//! 200 sessions, each killed at a seeded moment. Half of them are in trouble, and some have the screen or a Tor gateway.

use std::path::Path;

use fastrand::Rng;
use lacuna_images::recipe::TOR;
use lacuna_lab::experiment::{AS_TESTER, FILL, UNTIL_ERASED, make_image};
use lacuna_lab::residue::{Copies, marker, marker_in_guest, search};
use lacuna_lab::saved::{MARKED, provide, wake};
use lacuna_lab::seat::{self, Screenshot};
use lacuna_lab::stress::{assert_no_page_is_left, in_cgroup};
use lacuna_lab::usb::{self, Plugged, STICK};
use lacuna_lab::{Lab, Plan, Process, SharedLab, keys, native_sh};

const SESSIONS: u64 = 100;
const CGROUP: &str = "/sys/fs/cgroup/doomed";
const FINGERPRINT: &str =
    "cd /images; stat -c '%n %X %Y %Z' *; cd /var/tmp/data/lacuna/checkpoints; md5sum *";
/// A stock kernel keeps what a killed monitor had in registers. One page has more.
const IN_REGISTERS: usize = 200;

const HOST: Plan = Plan {
    memory_mib: 896,
    modules: "xhci-pci usbhid hid-generic usb-storage sd_mod evdev psmouse uinput virtio-gpu",
    kernel_options: "",
    make_images,
    equip: |qemu, state| {
        usb::add_controller(qemu, state);
        qemu.args(["-device", "virtio-gpu-pci,id=screen,xres=1024,yres=768"]);
    },
    ..usb::HOST
};

#[expect(clippy::unwrap_used, reason = "a test helper")]
fn make_images(folder: &Path) {
    make_image(folder);
    native_sh(folder, &format!("cp -r '{}' .; chmod -R a+rX tor-*", TOR.get().unwrap().display()));
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Victim {
    Warden,
    Monitor,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Starting,
    Working,
    Ending,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    FullScratch,
    Pressure,
    Stick { is_pulled: bool },
}

/// What a session has beside its memory and its disk.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Extra {
    Screen,
    /// The lab has no way to a relay, so the guest's request waits in the gateway.
    Tor,
}

#[derive(Debug)]
struct Case {
    seed: u64,
    has_modules: bool,
    victim: Victim,
    phase: Phase,
    /// Into the phase.
    seconds: f64,
    trouble: Option<Trouble>,
    extra: Option<Extra>,
    is_restored: bool,
}

impl Case {
    fn draw(seed: u64, has_modules: bool) -> Self {
        let mut random = Rng::with_seed(seed);
        let victim = [Victim::Warden, Victim::Monitor, Victim::All][random.usize(..3)];
        let (phase, longest) =
            [(Phase::Starting, 5.0), (Phase::Working, 2.0), (Phase::Ending, 2.0)]
                [random.usize(..3)];
        // On such a host nobody would be left to give it back.
        let stick =
            Trouble::Stick { is_pulled: random.bool() || victim == Victim::All && !has_modules };
        let trouble =
            [Trouble::FullScratch, Trouble::Pressure, stick].get(random.usize(..6)).copied();
        let is_restored = trouble != Some(stick) && (phase != Phase::Starting || random.bool());
        let seconds = longest * random.f64().powi(2);
        let extra = [Extra::Screen, Extra::Tor].get(random.usize(..8)).copied();
        // Lacuna refuses a USB device beside Tor.
        let extra = extra.filter(|it| (*it, trouble) != (Extra::Tor, Some(stick)));
        let is_restored = is_restored && extra.is_none();
        Self { seed, has_modules, victim, phase, seconds, trouble, extra, is_restored }
    }

    fn has_stick(&self) -> bool {
        matches!(self.trouble, Some(Trouble::Stick { .. }))
    }

    fn name(&self) -> String {
        format!("kill{}", self.seed)
    }

    /// Of the marker, of the pixels that show it, and of the request to Tor.
    fn copies(&self, lab: &Lab) -> [Copies; 3] {
        let [_, shown] = seat::pixel_forms(&self.name());
        search(lab, [&marker(&self.name()), &shown, &marker(&format!("tor-{}", self.name()))])
    }

    fn start<'a>(&self, lab: &'a Lab) -> Process<'a> {
        let guest = if self.is_restored { "--net none --from marked" } else { MARKED };
        let stick = if self.has_stick() { format!("--usb {STICK}") } else { String::new() };
        // This host has no systemd, whose scope `doctor` asks for in this one case. hosts.rs has the real one.
        let needs_scope = (self.has_modules, self.victim, self.trouble)
            == (false, Victim::All, Some(Trouble::Pressure));
        let swap = if needs_scope { "0" } else { "max" };
        // On a bare terminal, only root may take the screen.
        let (user, extra) = match self.extra {
            Some(Extra::Screen) => ("", "--display direct --audio none --console"),
            _ => (AS_TESTER, ""),
        };
        let net = if self.extra == Some(Extra::Tor) { "--net tor" } else { "--net none" };
        let guest = guest.replace("--net none", net);
        let mut session = lab.spawn(&format!(
            "echo {swap} >{CGROUP}/memory.swap.max
            echo $$ >/tmp/warden; echo $$ >{CGROUP}/cgroup.procs; ulimit -l 8192; echo begun
            XDG_DATA_HOME=/var/tmp/data exec {user} lacuna run {guest} {stick} {extra}"
        ));
        session.expect("begun");
        session
    }

    /// The guest goes on writing markers to its RAM and its disk.
    fn plant(&self, lab: &Lab, guest: &mut Process) {
        let fill = format!("fill {} 128", marker_in_guest(&self.name()));
        let write = "dd if=/tmp/marked of=/dev/vda bs=512k oflag=direct 2>/dev/null";
        guest.ask(&format!("{FILL}; ({fill} >/tmp/marked) && {write}"));
        if self.trouble == Some(Trouble::FullScratch) {
            lab.sh("fallocate -l 1G /var/tmp/filler 2>/dev/null || :");
            // It waits for space.
            guest.ask(&format!("({write} seek=1 &); sleep 2; pidof dd"));
        }
        if self.has_stick() {
            guest.ask("until [ -b /dev/sda ]; do sleep 0.2; done; (while :; do cat /dev/sda; done >/dev/null 2>&1 &)");
        }
        match self.extra {
            Some(Extra::Screen) => {
                guest.ask(&format!(
                    "({fill}; {fill}; {fill}) | dd of=/dev/fb0 bs=64k iflag=fullblock 2>/dev/null"
                ));
                Screenshot::once(lab, "marked", |screen| screen.shows_marker(&self.name()));
            }
            Some(Extra::Tor) => {
                let name = marker_in_guest(&format!("tor-{}", self.name()));
                let socks = format!(
                    r"(printf '\5\1\0\5\1\0\3\20%s\0\120' {name}; sleep 3) | nc -w 5 10.213.77.1 9050"
                );
                guest.ask(&format!(
                    "(until {socks} | xxd -p | grep -q ^0500; do sleep 1; done) 2>/dev/null"
                ));
            }
            None => {}
        }
        guest.ask(&format!("(while :; do {fill} >/tmp/more; {write}; done &)"));
        let [written, shown, requested] = self.copies(lab).map(|it| it.ram);
        assert_eq!(
            [written > 30_000, shown > 0, requested > 0],
            [true, self.extra == Some(Extra::Screen), self.extra == Some(Extra::Tor)],
            "the search misses the running session"
        );
    }

    fn kill(&self, lab: &Lab) {
        let is_over = format!("grep -q 'populated 0' {CGROUP}/cgroup.events");
        let kill = match self.victim {
            Victim::Warden => "kill -KILL $(cat /tmp/warden) || :".into(),
            Victim::Monitor => {
                format!("until pkill -KILL -x lacuna-monitor || {is_over}; do :; done")
            }
            Victim::All => format!("echo 1 >{CGROUP}/cgroup.kill"),
        };
        let pressure = match self.trouble {
            Some(Trouble::Pressure) => format!(
                "timeout 5 sh -c 'while :; do echo 64M >{CGROUP}/memory.reclaim; done' 2>/dev/null &"
            ),
            _ => String::new(),
        };
        lab.sh(&format!(
            "{pressure} sleep {:.2}; {kill}; until {is_over}; do sleep 0.1; done; kill $! 2>/dev/null || :; wait
            {UNTIL_ERASED}; rm -f /var/tmp/filler",
            self.seconds
        ));
    }

    /// Returns whether markers are left, as they may be on a stock kernel.
    fn run(&self, lab: &Lab) -> bool {
        eprintln!("{self:?}");
        let older_keys = self.has_modules.then(|| keys::all(lab));
        let mut stick = self.has_stick().then(|| Plugged::stick(lab));
        let mut session = self.start(lab);
        if self.phase != Phase::Starting {
            match self.is_restored {
                true => session = wake(session),
                false => session.enter_guest(),
            }
            self.plant(lab, &mut session);
        }
        stick.take_if(|_| self.trouble == Some(Trouble::Stick { is_pulled: true }));
        if self.phase == Phase::Ending {
            session.send("poweroff\n");
        }
        self.kill(lab);
        let errors = session.finish().errors;
        assert!(!errors.contains("panic"), "{errors}");

        let left = self.copies(lab);
        let allowed = match self.victim {
            _ if self.has_modules => 0,
            Victim::All => usize::MAX,
            Victim::Warden | Victim::Monitor => IN_REGISTERS,
        };
        assert!(left.iter().all(|it| it.outside_ram() == 0 && it.ram <= allowed), "{left:?}");
        assert!(older_keys.is_none_or(|older| keys::all(lab).is_subset(&older)), "a key is left");
        if stick.is_some() {
            lab.sh("until [ -b /dev/sda ]; do sleep 0.1; done");
        }
        if self.extra == Some(Extra::Screen) {
            Screenshot::once(lab, "console", Screenshot::shows_console);
        }
        left[0].ram > IN_REGISTERS
    }
}

/// Returns how many sessions left pages of markers in RAM.
fn kill_many(has_modules: bool) -> usize {
    let name = if has_modules { "kills-sealed" } else { "kills" };
    SharedLab::new(Plan { name, ..HOST }).with(|lab| {
        usb::fill_stick(lab, "unread");
        lab.sh(&in_cgroup("doomed", 700));
        usb::with(lab, has_modules, || {
            lab.sh(&format!("{}; ln -s /images/tor-* /var/tmp/cache/lacuna/", seat::START_CONSOLE));
            if has_modules {
                lab.sh(seat::LOAD_MODULES);
            }
            provide(lab, "marked", MARKED);
            provide(lab, "auto-tor", "--tor-gateway");
            let before = lab.sh(FINGERPRINT);
            let seeds = (0..SESSIONS).map(|index| index + SESSIONS * u64::from(has_modules));
            let leavers = seeds.filter(|seed| Case::draw(*seed, has_modules).run(lab)).count();
            assert_eq!(lab.sh(FINGERPRINT), before);
            assert_eq!(lab.sh("pgrep -l '^(lacuna-(monitor|desktop)|usb-rebinder)' || :"), "");
            assert_no_page_is_left(lab, CGROUP);
            leavers
        })
    })
}

#[test]
fn with_the_modules_no_kill_leaves_anything() {
    assert_eq!(kill_many(true), 0);
}

/// Those are the control of both tests.
#[test]
fn on_a_stock_kernel_only_a_kill_of_every_process_leaves_pages_and_only_in_ram() {
    assert_ne!(kill_many(false), 0);
}
