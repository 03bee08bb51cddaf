//! The experiments of the Lacuna paper's §2, with the whole stack in the lab: a keyboard's driver, Xorg,
//! each renderer and PulseAudio. Memory is sealed, so whatever is found lies outside Lacuna.

use lacuna_lab::desk::suit_mesa;
use lacuna_lab::experiment::{FILL, finding, kill_cgroup};
use lacuna_lab::probe_guest::{self, CMDLINE, LOAD_SOUND, PCM, keep_running};
use lacuna_lab::residue::{count_spread_in_ram, marker, marker_in_guest, search};
use lacuna_lab::stress::in_cgroup;
use lacuna_lab::{Lab, Plan, Process, SharedLab, eventually, keys};

const HOST: Plan = Plan {
    memory_mib: 1536,
    with_lacuna_modules: true,
    modules: "virtio_input evdev",
    make_images: probe_guest::make,
    equip: |qemu, _| {
        qemu.args(["-device", "virtio-keyboard-pci"]);
        suit_mesa(qemu);
    },
    ..Plan::named("stack")
};

/// In a used one, the queues of keys wrap around, and the search would miss them.
fn in_new_lab<T>(case: impl Fn(&Lab) -> T) -> T {
    SharedLab::new(HOST).with(case)
}

pub const CLIENT: &str =
    "export DISPLAY=:9 HOME=/lab/desk XDG_RUNTIME_DIR=/lab/desk NO_AT_BRIDGE=1";
/// The letters of a keyboard's top and middle rows, whose codes start at 16 and 30.
const ROWS: [(u8, &[u8]); 2] = [(16, b"qwertyuiop"), (30, b"asdfghjkl")];

/// Copies in the lab's RAM, disk, swap and log, of each form in which some part of the stack keeps
/// a marker. Keys are searched for in RAM.
#[derive(Debug)]
struct Left {
    /// BGRX, as in the guest, and as the processor's renderer stores them.
    guests_pixels: usize,
    /// RGBX, as the shader stores them.
    shaders_pixels: usize,
    /// BGR or RGB, packed or with a constant fourth byte.
    finished_pixels: usize,
    kernels_keycodes: usize,
    x11_keycodes: usize,
    letters: usize,
    /// 16-bit, or floating-point.
    samples: usize,
}

fn copies<const N: usize>(lab: &Lab, forms: [Vec<u8>; N]) -> usize {
    let found = search(lab, forms.each_ref().map(Vec::as_slice));
    found.iter().map(|copies| copies.ram + copies.disk + copies.swap + copies.log).sum()
}

pub struct Markers(pub &'static str);

impl Markers {
    fn seed(&self, kind: &str) -> String {
        format!("{kind}-{}", self.0)
    }

    /// Twelve keys in an order of this trial's own, each as its code and its letter.
    pub fn keys(&self) -> Vec<(u8, u8)> {
        let keys = ROWS.iter().flat_map(|(first, letters)| (*first..).zip(letters.iter().copied()));
        let mut keys: Vec<_> = keys.collect();
        keys.sort_by_key(|(code, _)| marker(&self.seed(&code.to_string())));
        keys[..12].into()
    }

    /// Eight pixels, since packed ones lose a quarter of the marker.
    fn pixels<const N: usize>(&self, form: impl Fn([u8; 4]) -> [u8; N]) -> Vec<u8> {
        marker(&self.seed("pixels"))
            .repeat(2)
            .as_chunks()
            .0
            .iter()
            .flat_map(|&it| form(it))
            .collect()
    }

    fn finished_pixels(&self, lab: &Lab) -> usize {
        let with_fourth = [0, 0xff].map(|a| {
            copies(
                lab,
                [
                    self.pixels(|[b, g, r, _]| [b, g, r, a]),
                    self.pixels(|[b, g, r, _]| [r, g, b, a]),
                ],
            )
        });
        let packed = [self.pixels(|[b, g, r, _]| [b, g, r]), self.pixels(|[b, g, r, _]| [r, g, b])];
        with_fourth[0] + with_fourth[1] + copies(lab, packed)
    }

    fn left(&self, lab: &Lab) -> Left {
        let spread = |form: fn(&(u8, u8)) -> u8| {
            count_spread_in_ram(lab, &self.keys().iter().map(form).collect::<Vec<_>>())
        };
        let samples = marker(&self.seed("samples"));
        let float = |&pair| (f32::from(i16::from_le_bytes(pair)) / 32768.0).to_le_bytes();
        let floats = samples.as_chunks().0.iter().flat_map(float).collect();
        let left = Left {
            kernels_keycodes: spread(|key| key.0),
            x11_keycodes: spread(|key| key.0 + 8),
            letters: spread(|key| key.1),
            guests_pixels: copies(lab, [self.pixels(|pixel| pixel)]),
            shaders_pixels: copies(lab, [self.pixels(|[b, g, r, x]| [r, g, b, x])]),
            finished_pixels: self.finished_pixels(lab),
            samples: copies(lab, [samples, floats]),
        };
        eprintln!("{}: {left:?}", self.0);
        left
    }

    /// Starts a VMM with the probe guest, types into its window, and has the guest draw and play.
    fn plant<'a>(&self, lab: &'a Lab, vmm: &str) -> Process<'a> {
        lab.sh(&format!(
            "{CLIENT}; KEYBOARD=Virtio; /emulated/busybox modprobe -a virtio_input evdev\n{}",
            include_str!("stack.sh")
        ));
        let mut guest = lab.spawn(&format!("{CLIENT}; {}; exec {vmm}", in_cgroup(self.0, 1000)));
        guest.enter_guest();
        guest.ask(&format!("{FILL}; {LOAD_SOUND}; head -n 1 /dev/tty1 >/tmp/typed &"));
        lab.sh(&format!(
            "{CLIENT}; xdotool search --sync --onlyvisible --name 'Lacuna|QEMU' windowfocus --sync"
        ));
        // One process for each, so that no typist holds them all.
        for code in self.keys().iter().map(|key| key.0).chain([28]) {
            lab.sh(&format!("press {code}"));
        }
        let letters: String = self.keys().iter().map(|key| char::from(key.1)).collect();
        let typed = guest.ask("wait $!; printf %s $(cat /tmp/typed) | sha256sum | cut -c1-16");
        assert_eq!(typed.as_bytes(), marker(&letters));

        let [pixels, samples] = ["pixels", "samples"].map(|kind| marker_in_guest(&self.seed(kind)));
        guest.ask(&format!("fill {pixels} 200 >/dev/fb0; fill {samples} 100 | aplay {PCM}"));
        // The silence after a sound would replace it, so the session ends while this plays.
        guest.ask(&keep_running(&format!("fill {samples} 1000000 | aplay {PCM}")));
        guest
    }
}

fn lacuna<'a>(lab: &'a Lab, markers: &Markers, renderer: &str, end: impl Fn(Process<'a>)) -> Left {
    lab.sh("load-modules");
    let older_keys = keys::all(lab);
    let run = format!("env LACUNA_RENDERER={renderer} {} --console", probe_guest::run_in_lab());
    let guest = markers.plant(lab, &run);
    eventually("the picture is shown", || markers.finished_pixels(lab) > 1000);
    let live = markers.left(lab);
    assert!(live.guests_pixels > 1000 && live.letters > 0, "{live:?}");
    assert_eq!(live.shaders_pixels > 1000, renderer == "gpu", "{live:?}");
    let keys = &keys::all(lab) - &older_keys;
    assert!(keys.len() >= 3, "the search misses the keys of the stream");
    eventually("the server has its sound", || {
        lab.sh(&format!("{CLIENT}; pactl list short sink-inputs")).contains("s16le")
    });
    end(guest);
    let left = markers.left(lab);
    keys::assert_gone(lab, keys);
    for channel in ["display", "input", "audio"] {
        assert_eq!(finding(lab, &format!("{CLIENT};"), channel).0, "exposed");
    }
    assert_eq!([left.guests_pixels, left.letters], [0; 2], "{left:?}");
    assert!(left.kernels_keycodes > 0 && left.x11_keycodes > 0, "{left:?}");
    left
}

#[test]
fn after_a_power_off_only_the_hosts_own_stack_keeps_anything() {
    for renderer in ["cpu", "gpu"] {
        let power_off = |guest: Process| drop(guest.power_off());
        let left = in_new_lab(|lab| lacuna(lab, &Markers("power-off"), renderer, power_off));
        assert_eq!(left.shaders_pixels, 0);
    }
}

#[test]
fn after_a_kill_it_keeps_the_finished_picture_and_the_last_samples() {
    in_new_lab(|lab| {
        let left = lacuna(lab, &Markers("kill"), "cpu", |mut guest| {
            lab.sh(&kill_cgroup("kill"));
            guest.wait();
        });
        assert!(left.finished_pixels > 0 && left.samples > 0, "{left:?}");
    });
}

#[test]
fn the_control_qemu_with_its_window_and_pulseaudio_leaves_the_guests_own_forms_too() {
    in_new_lab(|lab| {
        let qemu = format!(
            "qemu-system-x86_64 -enable-kvm -cpu host -m 192 -nodefaults -serial stdio -display gtk \
            -device virtio-gpu-pci,xres=640,yres=480 -audiodev pa,id=pa -device virtio-sound-pci,audiodev=pa,streams=1 \
            -kernel $STARTER/kernel -initrd /images/initrd -append '{CMDLINE}'"
        );
        let markers = Markers("control");
        markers.plant(lab, &qemu).power_off();
        let left = markers.left(lab);
        assert!(left.guests_pixels > 0 && left.letters > 0 && left.samples > 0, "{left:?}");
    });
}
