//! Finds the USB devices that a session is to have, and opens them for the monitor, each time that they
//! are plugged in.

mod rebinder;
pub mod sysfs;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use lacuna_protocol::Descriptor;
use lacuna_protocol::hardware::UsbDevice;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use self::rebinder::UsbRebinder;
pub use self::rebinder::keep;
use self::sysfs::{AttachedUsb, NODES, UsbResidueRisk};
use super::protection::Protection;
use crate::config::UsbId;
use crate::ui::message::say;

/// udev takes a moment to grant access to a new device.
const ACCESS_DELAY: Duration = Duration::from_secs(2);

/// How the host carries the devices' data.
#[derive(Clone, Default)]
pub struct UsbRoute {
    pub has_module: bool,
    pub doubts: Vec<UsbResidueRisk>,
}

pub struct HostUsbDevices {
    wanted: Vec<UsbId>,
    takes_input: bool,
    pub route: UsbRoute,
    /// The core module's session, if `lacuna_usb` is loaded.
    session: Option<OwnedFd>,
    changes: OwnedFd,
    /// By node, the devices that have been dealt with, and whether each is an input device.
    handled: BTreeMap<String, bool>,
    /// The devices that cannot be opened yet, and since when. `None` once the user has been told.
    denied: BTreeMap<String, Option<Instant>>,
    rebinder: Option<UsbRebinder>,
}

impl UsbRoute {
    pub fn of<'a>(
        devices: impl Iterator<Item = &'a AttachedUsb>,
        protection: Option<&Protection>,
    ) -> Self {
        let has_core = protection.and_then(Protection::module_session).is_some();
        let mut doubts: Vec<_> = devices.flat_map(AttachedUsb::doubts).collect();
        doubts.sort();
        doubts.dedup();
        Self { has_module: has_core && Path::new("/sys/module/lacuna_usb").exists(), doubts }
    }
}

impl HostUsbDevices {
    /// Refuses unless each device is there, and could be taken now.
    pub fn find(
        wanted: &[UsbId],
        takes_input: bool,
        protection: Option<&Protection>,
    ) -> Result<Self> {
        let changes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .context("cannot watch for USB devices")?;
        let mut usb = Self {
            wanted: wanted.into(),
            takes_input,
            route: UsbRoute::default(),
            session: None,
            changes,
            handled: BTreeMap::new(),
            denied: BTreeMap::new(),
            rebinder: None,
        };
        let devices = usb.chosen();
        for id in wanted {
            ensure!(
                devices.iter().any(|device| device.id == *id),
                "no USB device {id} is plugged in; `lsusb` lists them"
            );
        }
        ensure!(
            !takes_input || usb.has_keyboard(&devices),
            "not started: --input usb needs a USB keyboard, and there is none; a laptop's own usually is not. Plug one in, or use --input window"
        );
        devices.iter().try_for_each(|device| open(device).map(drop))?;
        usb.route = UsbRoute::of(devices.iter(), protection);
        let session =
            protection.and_then(Protection::module_session).filter(|_| usb.route.has_module);
        usb.session = session.map(OwnedFd::try_clone).transpose()?;
        Ok(usb)
    }

    fn is_input(&self, device: &AttachedUsb) -> bool {
        self.takes_input && device.descriptors.is_input() && !self.wanted.contains(&device.id)
    }

    fn has_keyboard(&self, devices: &[AttachedUsb]) -> bool {
        devices.iter().any(|device| self.is_input(device) && device.descriptors.is_keyboard())
    }

    fn chosen(&self) -> Vec<AttachedUsb> {
        let is_chosen =
            |device: &AttachedUsb| self.wanted.contains(&device.id) || self.is_input(device);
        AttachedUsb::all().into_iter().filter(is_chosen).collect()
    }

    /// Readable when [`HostUsbDevices::newcomers`] may have some. It is also due after [`HostUsbDevices::patience`].
    pub fn source(&self) -> BorrowedFd<'_> {
        self.changes.as_fd()
    }

    pub fn patience(&self) -> Option<Duration> {
        self.denied.values().any(Option::is_some).then_some(ACCESS_DELAY / 20)
    }

    /// The session gets all its input devices or none, since the window's title cannot show a mix.
    pub fn take_input(&mut self) -> Result<Vec<UsbDevice>> {
        let mut devices = self.chosen();
        ensure!(self.has_keyboard(&devices), "no USB keyboard is plugged in");
        devices.retain(|device| self.is_input(device));
        self.handled.retain(|_, is_input| !*is_input);
        devices.iter().map(|device| self.take(device)).collect()
    }

    /// Opens the devices that have been plugged in since the last call. Only an input device's error is returned.
    pub fn newcomers(&mut self, with_input: bool) -> Vec<Result<UsbDevice>> {
        while rustix::io::read(&self.changes, &mut [0; 4096]).is_ok() {}
        for folder in crate::host::entries(NODES).chain([NODES.into()]) {
            let events = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::ATTRIB;
            let _gone = inotify::add_watch(&self.changes, folder, events);
        }
        let mut devices = self.chosen();
        self.handled.retain(|node, _| devices.iter().any(|device| device.node == *node));
        devices.retain(|it| {
            !self.handled.contains_key(&it.node) && (with_input || !self.is_input(it))
        });
        let earlier = std::mem::take(&mut self.denied);
        let mut taken = Vec::new();
        for device in devices {
            let since = earlier.get(&device.node).copied().unwrap_or(Some(Instant::now()));
            let outcome = if device.is_ready() {
                self.take(&device)
            } else {
                let patient = since.filter(|since| since.elapsed() < ACCESS_DELAY);
                self.denied.insert(device.node.clone(), patient);
                match open(&device) {
                    Err(refusal) if patient != since => Err(refusal),
                    _ => continue,
                }
            };
            match outcome {
                Err(error) if !self.is_input(&device) => say(&format!("{error:#}")),
                outcome => taken.push(outcome),
            }
        }
        taken
    }

    fn take(&mut self, device: &AttachedUsb) -> Result<UsbDevice> {
        let (name, is_input) = (device.id.to_string(), self.is_input(device));
        self.handled.insert(device.node.clone(), is_input);
        ensure!(
            device.doubts().all(|doubt| self.route.doubts.contains(&doubt)),
            "USB device {name} is left with the host, since it would lower the session's levels; see `lacuna doctor --verbose --usb {name}`"
        );
        let file = open(device)?;
        let is_captured = self.route.doubts.contains(&UsbResidueRisk::Captured);
        let borrow = |session: &OwnedFd| {
            lacuna_erase::module::usb::borrow(session.as_fd(), file.as_fd(), is_captured)
        };
        let claim = match self.session.as_ref().map(borrow).transpose() {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::BUSY) => {
                bail!("another session has USB device {name}")
            }
            Err(error) if Errno::from_io_error(&error) == Some(Errno::STALE) => {
                bail!("a program is capturing the bus of USB device {name} through usbmon; stop it")
            }
            claim => {
                claim.with_context(|| format!("lacuna_usb does not take USB device {name}"))?
            }
        };
        if claim.is_none() {
            let rebinder = self.rebinder.take().map_or_else(UsbRebinder::start, Ok)?;
            self.rebinder.insert(rebinder).add(&device.node);
        }
        let (speed, configuration) = (device.speed(), device.configuration());
        let is_untouched = device.has_only_generic_drivers();
        let (file, claim) = (Descriptor::new(file), claim.map(Descriptor::new));
        Ok(UsbDevice { name, file, claim, speed, configuration, is_input, is_untouched })
    }
}

/// A udev rule that opens a device to the user at the screen.
pub fn access_rule(UsbId { vendor, product }: UsbId) -> String {
    format!(
        r#"SUBSYSTEM=="usb", ATTR{{idVendor}}=="{vendor:04x}", ATTR{{idProduct}}=="{product:04x}", TAG+="uaccess""#
    )
}

/// Refuses, with the fix, a device that cannot or must not be taken from the host.
fn open(device: &AttachedUsb) -> Result<File> {
    let id = device.id;
    ensure!(
        !device.descriptors.is_hub(),
        "USB device {id} is a hub; name the devices that are plugged into it"
    );
    ensure!(
        !device.descriptors.is_isochronous(),
        "USB device {id} has isochronous transfers, as cameras, sound cards and Bluetooth adapters do, and --usb cannot pass those; assign its whole controller with --vfio"
    );
    if let Some(usage) = crate::host::disks::usage_under(&device.path) {
        bail!("the host is using USB device {id}: {usage}");
    }
    ensure!(
        !device.drivers().any(|it| it == "usbfs"),
        "another program or session has USB device {id}"
    );
    File::options().read(true).write(true).open(&device.node).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => anyhow::anyhow!(
            "you may not use USB device {id}; run `lacuna setup --usb {id}`, or put the line {} into /etc/udev/rules.d/70-lacuna-usb.rules and plug it in again. That lets all your programs use the device, and so read what is typed on a keyboard",
            access_rule(id)
        ),
        _ => anyhow::Error::from(error).context(format!("cannot open USB device {id}")),
    })
}
