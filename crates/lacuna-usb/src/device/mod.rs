//! A device that a session has taken from the host's drivers.

mod control;

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use lacuna_devices::xhci::{TransferStatus, UsbTransfer};

use self::control::GET_CLASS_DESCRIPTOR;
use crate::UsbLoss;
use crate::descriptors::{Descriptors, Kind, Setting};
use crate::hid::Layout;
use crate::keyboard::{HidKeyboard, Hotkey, Watch};
use crate::pipes::Pipes;
use crate::sealing::UsbClaim;

/// A keyboard's endpoint that failed is read again after this long.
const RETRY: Duration = Duration::from_millis(100);
const DESCRIPTOR_PATIENCE: Duration = Duration::from_secs(1);

/// Each reset is a line in the host's log, and a moment in which no key is read, so further ones are skipped.
const RESETS_IN_A_MINUTE: usize = 12;

pub type EndedTransfers = Vec<(UsbTransfer, TransferStatus)>;

/// A device as the warden found it.
pub struct FoundDevice {
    pub name: String,
    pub is_input: bool,
    pub configuration: u8,
    pub is_untouched: bool,
}

/// Dropping it gives the device back to the host.
pub struct PassedDevice {
    pub origin: FoundDevice,
    pipes: Pipes,
    descriptors: Descriptors,
    configuration: u8,
    /// The alternate settings that are not 0, by interface.
    alternates: BTreeMap<u8, u8>,
    /// The guest's transfers, by endpoint.
    waiting: BTreeMap<u8, UsbTransfer>,
    keyboard: HidKeyboard,
    /// The guest has changed nothing since the last reset, so another would only cost time.
    is_fresh: bool,
    resets: VecDeque<Instant>,
}

impl PassedDevice {
    pub fn take(origin: FoundDevice, descriptors: Descriptors, pipes: Pipes) -> Result<Self> {
        let FoundDevice { is_input, configuration, is_untouched, .. } = origin;
        let mut device = Self {
            origin,
            pipes,
            descriptors,
            configuration,
            alternates: BTreeMap::new(),
            waiting: BTreeMap::new(),
            keyboard: HidKeyboard::new(Vec::new()),
            is_fresh: is_untouched,
            resets: VecDeque::new(),
        };
        device.claim().context("the host's driver or another program does not let go of it")?;
        let interfaces = device.descriptors.interfaces(configuration).filter(|_| is_input);
        device.keyboard = HidKeyboard::new(interfaces.filter_map(|it| device.watch(it)).collect());
        Ok(device)
    }

    fn claim(&self) -> rusb::Result<()> {
        self.descriptors.interfaces(self.configuration).try_for_each(|setting| {
            let _had_none = self.pipes.handle.detach_kernel_driver(setting.interface);
            self.pipes.handle.claim_interface(setting.interface)
        })
    }

    /// Returns what is needed to read an interface, if it reports keys.
    fn watch(&self, setting: &Setting) -> Option<Watch> {
        const REPORT_DESCRIPTOR: u16 = 0x2200;
        let mut endpoints = setting.endpoints.iter().filter(|_| setting.is_hid());
        let endpoint = endpoints.find(|it| it.kind == Kind::Interrupt && it.address & 0x80 != 0)?;
        let mut bytes = vec![0; setting.report_len.into()];
        let [kind, request] = GET_CLASS_DESCRIPTOR;
        let handle = &self.pipes.handle;
        let index = setting.interface.into();
        let read = handle.read_control(
            kind,
            request,
            REPORT_DESCRIPTOR,
            index,
            &mut bytes,
            DESCRIPTOR_PATIENCE,
        );
        let layout = read.ok().and_then(|len| Layout::parse(bytes.get(..len)?));
        let layout = layout.map(|it| it.made_by(self.descriptors.vendor)).filter(Layout::has_keys);
        let layout = layout.or_else(|| setting.is_boot_keyboard().then(Layout::boot))?;
        Some(Watch::new(setting.interface, *endpoint, layout))
    }

    /// usbfs's file is writable when a transfer has ended, and a claim is readable then.
    pub fn sources(&self) -> (BorrowedFd<'_>, Option<BorrowedFd<'_>>) {
        (self.pipes.handle.as_fd(), self.pipes.claim.as_ref().map(UsbClaim::source))
    }

    pub fn has_keys(&self) -> bool {
        !self.keyboard.watches.is_empty()
    }

    pub fn due(&self) -> Option<Instant> {
        self.keyboard.watches.iter().filter_map(|watch| watch.due).min()
    }

    /// The interface that has this endpoint now, and the endpoint's kind.
    fn locate(&self, address: u8) -> Option<(u8, Kind)> {
        let is_current = |it: &&Setting| {
            let alternate = self.alternates.get(&it.interface).copied().unwrap_or(0);
            (it.configuration, it.alternate) == (self.configuration, alternate)
        };
        self.descriptors.settings.iter().filter(is_current).find_map(|setting| {
            let endpoint = setting.endpoints.iter().find(|it| it.address == address)?;
            Some((setting.interface, endpoint.kind))
        })
    }

    pub fn cancel(&mut self, endpoint: u8) {
        if self.waiting.remove(&endpoint).is_some() && self.keyboard.watch_on(endpoint).is_none() {
            self.pipes.cancel(endpoint);
        }
    }

    /// For a request that the kernel would end the endpoints' transfers for anyway.
    fn close_endpoints(
        &mut self,
        is_closed: impl Fn(&Self, u8) -> bool,
        ended: &mut EndedTransfers,
    ) {
        for endpoint in (0..16).chain(0x81..0x90) {
            if !is_closed(self, endpoint) {
                continue;
            }
            self.pipes.close(endpoint);
            match self.keyboard.watch_on(endpoint) {
                Some(watch) => watch.due = Some(Instant::now()),
                None => ended.extend(
                    self.waiting.remove(&endpoint).map(|it| unmoved(it, TransferStatus::Failed)),
                ),
            }
        }
    }

    pub fn reset(&mut self) -> Result<(), UsbLoss> {
        self.waiting.keys().copied().collect::<Vec<_>>().into_iter().for_each(|it| self.cancel(it));
        self.resets.retain(|time| time.elapsed() < Duration::from_mins(1));
        if self.is_fresh || self.resets.len() == RESETS_IN_A_MINUTE {
            return Ok(());
        }
        self.resets.push_back(Instant::now());
        self.is_fresh = true;
        self.close_endpoints(|_, _| true, &mut Vec::new());
        for watch in &mut self.keyboard.watches {
            watch.set_protocol(false);
            watch.reports.clear();
        }
        // The kernel puts each interface back as it lets go of it.
        self.alternates.clear();
        // A device that comes back changed is plugged in anew.
        self.pipes.handle.reset().or(Err(UsbLoss::FailedReset))
    }

    pub fn submit(
        &mut self,
        mut transfer: UsbTransfer,
        ended: &mut EndedTransfers,
    ) -> Result<(), UsbLoss> {
        let endpoint = transfer.pipe.endpoint;
        self.cancel(endpoint);
        let answer = match transfer.setup {
            Some(setup) => self.intercept(setup, ended),
            None => self
                .locate(endpoint)
                .is_none_or(|(_, kind)| !matches!(kind, Kind::Bulk | Kind::Interrupt))
                .then_some(TransferStatus::Failed),
        };
        if let Some(status) = answer {
            ended.push(unmoved(transfer, status));
            return Ok(());
        }
        self.is_fresh &= matches!(transfer.setup, Some([0x80 | 0x81, ..]));
        if self.keyboard.watch_on(endpoint).is_none() {
            let kind =
                self.locate(endpoint).filter(|_| endpoint != 0).map_or(Kind::Control, |it| it.1);
            let data = std::mem::take(&mut transfer.data);
            self.pipes.start(endpoint, kind, transfer.setup.as_ref().map_or(&[], |it| it), data)?;
        }
        self.waiting.insert(endpoint, transfer);
        Ok(())
    }

    /// Collects the transfers that have ended.
    pub fn service(&mut self, ended: &mut EndedTransfers) -> Result<Option<Hotkey>, UsbLoss> {
        let hotkey = self.read_keys()?;
        for endpoint in self.waiting.keys().copied().collect::<Vec<_>>() {
            let outcome = match self.keyboard.watch_on(endpoint) {
                Some(watch) => {
                    watch.reports.pop_front().map(|report| (report, TransferStatus::Done))
                }
                None => self.pipes.finish(endpoint)?,
            };
            if let Some((data, status)) = outcome
                && let Some(mut transfer) = self.waiting.remove(&endpoint)
            {
                transfer.data = data;
                self.follow(&mut transfer, status)?;
                ended.push((transfer, status));
            }
        }
        Ok(hotkey)
    }

    /// The kernel gives a device back to the host's drivers if it has to reset it, as on some resumes.
    fn check_claims(&self) -> Result<(), UsbLoss> {
        let has_driver =
            |it: &Setting| self.pipes.handle.kernel_driver_active(it.interface) == Ok(true);
        let is_reclaimed = self.descriptors.interfaces(self.configuration).any(has_driver);
        if is_reclaimed { Err(UsbLoss::Reclaimed) } else { Ok(()) }
    }

    fn read_keys(&mut self) -> Result<Option<Hotkey>, UsbLoss> {
        let mut hotkey = None;
        for index in 0..self.keyboard.watches.len() {
            let watch = &mut self.keyboard.watches[index];
            let endpoint = watch.endpoint.address;
            if watch.due.take_if(|due| *due <= Instant::now()).is_some() {
                self.pipes.start(endpoint, Kind::Interrupt, &[], vec![0; watch.room()])?;
            }
            let Some((report, status)) = self.pipes.finish(endpoint)? else { continue };
            watch.due = Some(
                Instant::now()
                    + if status == TransferStatus::Done { Duration::ZERO } else { RETRY },
            );
            match status {
                TransferStatus::Done => {
                    hotkey = hotkey.or(self.keyboard.take_report(endpoint, report))
                }
                TransferStatus::Stalled => _ = self.pipes.handle.clear_halt(endpoint),
                _ => self.check_claims()?,
            }
        }
        Ok(hotkey)
    }
}

fn unmoved(mut transfer: UsbTransfer, status: TransferStatus) -> (UsbTransfer, TransferStatus) {
    transfer.data.clear();
    (transfer, status)
}

impl Drop for PassedDevice {
    fn drop(&mut self) {
        self.close_endpoints(|_, _| true, &mut Vec::new());
        // The end of a claim does the same.
        if self.pipes.claim.is_none() {
            if self.configuration != self.origin.configuration {
                let _gone = self.configure(self.origin.configuration);
            }
            self.pipes.handle.give_back(&self.descriptors);
        }
    }
}
