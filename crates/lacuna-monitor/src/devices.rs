//! The one list of a session's devices. An optional device has a variant of [`DeviceConfig`], and an arm in
//! [`plug_optional`].

use std::sync::Arc;

use anyhow::{Context, Result};
use lacuna_devices::layout::{
    AGENTS_DISK_SLOT, BALLOON_SLOT, CDROM_SLOT, DISK_SLOT, DISK_SLOTS, FILES_SLOT,
    INNER_NETWORK_SLOT, MEMORY_SLOT, NETWORK_SLOT, RNG_SLOT, SEED_SLOT, SOUND_SLOT, USB_SLOT,
    VSOCK_SLOT,
};
use lacuna_devices::pci::GuestPciAddress;
use lacuna_devices::standard::{Ahci, AhciDrive, Controller, E1000e, HdAudio};
use lacuna_devices::usb::UsbStick;
use lacuna_devices::virtio::{
    VirtioBalloon, VirtioBlock, VirtioDevice, VirtioFs, VirtioMem, VirtioNet, VirtioRng,
    VirtioScsi, VirtioSound, VirtioVsock, VsockPackets,
};
use lacuna_devices::xhci::{UsbBackend, Xhci};
use lacuna_devices::{Board, Hpet, Rtc, SoundBackend, Tpm, TpmBackend};
use lacuna_disk::Disk;
use lacuna_erase::PrivateMemory;
use lacuna_files::FileSystem;
use lacuna_net::NetworkBackend;
use lacuna_protocol::{DeviceConfig, MonitorLink, Platform, SoundRoute};
use lacuna_sandbox::{Policy, ThreadRole};
use lacuna_vmm::BootDevice;

use crate::absent::NoSound;
use crate::desktop::DesktopConnection;
use crate::sound_card::SoundCard;

/// The name of the USB controller on the bus.
pub const USB: &str = "usb";

/// The system calls that any device's worker may ask for. The sandbox is entered before the devices are known, and can
/// only narrow after that, so each device that states a policy is named here.
pub fn policy() -> Policy {
    VirtioRng::policy()
        .and(VirtioBlock::policy())
        .and(VirtioScsi::policy())
        .and(Rtc::policy())
        .and(Ahci::policy())
        .and(Hpet::policy())
        .and(Tpm::policy())
        .and(Xhci::policy())
}

/// What an optional device can make its back end from.
pub struct DeviceContext<'a> {
    pub memory: &'static PrivateMemory,
    pub link: &'a Arc<MonitorLink>,
    pub desktop: Option<&'a DesktopConnection>,
    pub platform: Platform,
}

/// The back ends that were made from what the warden has opened.
pub struct OpenedBackends {
    pub disks: Vec<Box<dyn Disk>>,
    pub cdroms: Vec<Box<dyn Disk>>,
    /// For cloud-init.
    pub seed: Option<Box<dyn Disk>>,
    pub agents_disk: Option<Box<dyn Disk>>,
    /// With the card's MAC address.
    pub network: Option<(Box<dyn NetworkBackend>, [u8; 6])>,
    /// A gateway's second card.
    pub inner_network: Option<(Box<dyn NetworkBackend>, [u8; 6])>,
    pub agent: VsockPackets,
    pub files: Option<Box<dyn FileSystem>>,
    pub usb: Option<UsbBackend>,
    pub tpm: Option<Box<dyn TpmBackend>>,
    /// With virtio-mem, the RAM that the guest does not boot with.
    pub hotplugged_bytes: Option<u64>,
}

/// Checkpoints know each device by its name and its slot, so neither may change.
pub fn plug_all(
    board: &mut Board,
    backends: OpenedBackends,
    optional: Vec<DeviceConfig>,
    context: &DeviceContext,
) -> Result<()> {
    board.plug_virtio("rng", RNG_SLOT, VirtioRng)?;
    plug_drives(board, backends.disks, backends.cdroms, backends.seed, context.platform)?;
    let cards = [
        ("network", NETWORK_SLOT, backends.network),
        ("inner-network", INNER_NETWORK_SLOT, backends.inner_network),
    ];
    for (name, slot, card) in cards {
        if let Some((network, mac)) = card {
            match context.platform.is_standard {
                true => board.plug_controller(name, slot, E1000e::new(network, mac))?,
                false => board.plug_virtio(name, slot, VirtioNet::new(network, mac))?,
            }
            board.allow_backend(name, ThreadRole::Network)?;
        }
    }
    board.plug_virtio("vsock", VSOCK_SLOT, VirtioVsock::new(backends.agent))?;
    if let Some(files) = backends.files {
        board.plug_virtio("files", FILES_SLOT, VirtioFs::new(files))?;
        board.allow_backend("files", ThreadRole::Files)?;
    }
    if let Some(disk) = backends.agents_disk {
        board.plug_virtio(
            "agent-disk",
            AGENTS_DISK_SLOT,
            VirtioBlock::read_only(disk, "lacuna-agent"),
        )?;
    }
    let memory = context.memory;
    let discard = Box::new(|addresses| drop(memory.discard(addresses)));
    board.plug_virtio("balloon", BALLOON_SLOT, VirtioBalloon::new(discard))?;
    board.allow_backend("balloon", ThreadRole::Balloon)?;
    if let Some(bytes) = backends.hotplugged_bytes {
        board.plug_virtio("memory", MEMORY_SLOT, VirtioMem::new(bytes))?;
    }
    if let Some(usb) = backends.usb {
        let controller = Xhci::new(board.wiring.memory.clone())?.with_backend(usb);
        board.plug_pci(USB, GuestPciAddress::new(USB_SLOT, 0), Arc::new(controller))?;
        board.allow_backend(USB, ThreadRole::Usb)?;
    }
    if context.platform.has_tpm {
        board.plug_tpm(backends.tpm.context("libtpms is not loaded")?)?;
        board.allow_backend("tpm", ThreadRole::Tpm)?;
    }
    optional.into_iter().try_for_each(|config| plug_optional(board, config, context))
}

fn plug_drives(
    board: &Board,
    disks: Vec<Box<dyn Disk>>,
    cdroms: Vec<Box<dyn Disk>>,
    seed: Option<Box<dyn Disk>>,
    platform: Platform,
) -> Result<()> {
    let mut disks = disks.into_iter().enumerate();
    if let Some((_, disk)) = platform.has_stick.then(|| disks.next()).flatten() {
        board.plug_usb(UsbStick::new(disk, board.disk_wait.for_device()))?;
    }
    if platform.is_standard {
        let cdroms = cdroms.into_iter().chain(seed).map(AhciDrive::Cdrom);
        let drives = Vec::from_iter(disks.map(|it| AhciDrive::Disk(it.1)).chain(cdroms));
        let ahci = (!drives.is_empty()).then(|| Ahci::new(drives, board.disk_wait.for_device()));
        return ahci.map_or(Ok(()), |ahci| board.plug_controller("ahci", DISK_SLOT, ahci));
    }
    if !cdroms.is_empty() {
        board.plug_virtio("cdrom", CDROM_SLOT, VirtioScsi::new(cdroms))?;
    }
    for (index, disk) in disks.take_while(|it| it.0 < DISK_SLOTS.len()) {
        board.plug_virtio(
            &format!("disk{index}"),
            DISK_SLOTS[index],
            VirtioBlock::new(disk, index),
        )?;
    }
    seed.map_or(Ok(()), |it| {
        board.plug_virtio("seed", SEED_SLOT, VirtioBlock::read_only(it, "lacuna-seed"))
    })
}

/// Where [`plug_all`] puts a drive that virtio would have at this place.
pub fn place_of(drive: BootDevice, disks: usize, platform: Platform) -> BootDevice {
    let sticks = disks.min(platform.has_stick.into());
    match drive {
        BootDevice::Disk(index) if index < sticks => BootDevice::Stick,
        BootDevice::Disk(index) if platform.is_standard => BootDevice::AhciPort(index - sticks),
        BootDevice::Cdrom(index) if platform.is_standard => {
            BootDevice::AhciPort(disks - sticks + index)
        }
        _ => drive,
    }
}

fn plug_optional(board: &mut Board, config: DeviceConfig, context: &DeviceContext) -> Result<()> {
    let desktop = || context.desktop.context("the warden gave no desktop");
    let is_standard = context.platform.is_standard;
    match config {
        DeviceConfig::Screen { keyboard_layout, is_shown } => {
            board.guest_files.push(("opt/lacuna/keyboard", keyboard_layout.into()));
            let on_change = if is_shown { desktop()?.screen() } else { Box::new(|| {}) };
            if is_standard {
                board.plug_standard_seat(on_change)
            } else {
                board.plug_seat(on_change)
            }
        }
        DeviceConfig::Touchpad => board.plug_touchpad(),
        DeviceConfig::Sound { route, streams } => {
            let (backend, policy): (Box<dyn SoundBackend>, _) = match route {
                SoundRoute::Desktop => (desktop()?.sound(), Policy::default()),
                SoundRoute::Module => (
                    Box::new(SoundCard::new(context.memory, context.link.clone())?),
                    ThreadRole::SoundCard.into(),
                ),
                SoundRoute::Absent => (Box::new(NoSound), Policy::default()),
            };
            match is_standard {
                true => {
                    board.plug_controller("sound", SOUND_SLOT, HdAudio::new(backend, streams))?
                }
                false => {
                    board.plug_virtio("sound", SOUND_SLOT, VirtioSound::new(backend, streams))?
                }
            }
            board.allow_backend("sound", policy)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use lacuna_devices::GuestMemory;
    use lacuna_disk::PaddedDisk;
    use lacuna_protocol::{Link, SoundStreams};
    use lacuna_test_driver::Guest;
    use lacuna_vmm::checkpoint::Manifest;

    use super::*;
    use crate::absent::NoCable;
    use crate::relay::RemoteFiles;

    fn every_device(board: &mut Board) -> Result<()> {
        every_device_of(Platform::default(), board)
    }

    fn every_device_of(platform: Platform, board: &mut Board) -> Result<()> {
        let disk = || Box::new(PaddedDisk { image: None, size: 1 << 20 }) as Box<dyn Disk>;
        let [agent, _] = VsockPackets::pair()?;
        let backends = OpenedBackends {
            disks: vec![disk(), disk()],
            cdroms: vec![disk()],
            seed: Some(disk()),
            agents_disk: Some(disk()),
            network: Some((Box::new(NoCable::new()?), [2; 6])),
            inner_network: None,
            agent,
            files: Some(Box::new(RemoteFiles::new(tempfile::tempfile()?))),
            usb: Some(Box::new(drop)),
            tpm: None,
            hotplugged_bytes: (!platform.is_standard).then_some(1 << 30),
        };
        let optional = vec![
            DeviceConfig::Screen { keyboard_layout: String::new(), is_shown: false },
            DeviceConfig::Touchpad,
            DeviceConfig::Sound { route: SoundRoute::Absent, streams: SoundStreams::Duplex },
        ];
        let memory = Box::leak(Box::new(PrivateMemory::create()?));
        let link = &Arc::new(Link::pair()?.0);
        board.plug_flash(GuestMemory::default())?;
        plug_all(
            board,
            backends,
            optional,
            &DeviceContext { memory, link, desktop: None, platform },
        )
    }

    #[test]
    fn the_devices_have_the_names_and_models_that_stored_checkpoints_know() {
        for format in 1..=2 {
            let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/checkpoints/stored");
            let file = File::open(format!("{folder}/devices-{format}.checkpoint")).unwrap();
            let manifest = Manifest::read(&file).unwrap();
            assert_eq!(manifest.format_version, format);
            Guest::new(every_device).board.restore(&manifest.machine.board).unwrap();
        }
    }

    #[test]
    fn the_usb_worker_has_only_the_calls_of_its_role() {
        let workers = Guest::new(every_device).board.workers();
        let usb = workers.into_iter().find(|worker| worker.name == "usb").unwrap();
        assert_eq!(usb.policy.and(ThreadRole::Device), ThreadRole::Usb.into());
    }

    #[test]
    fn the_sandbox_has_room_for_each_worker() {
        let roles = [ThreadRole::Network, ThreadRole::Files, ThreadRole::Balloon, ThreadRole::Usb];
        let process = roles.into_iter().fold(policy(), Policy::and);
        let standard = Platform { is_standard: true, has_stick: true, ..Platform::default() };
        let standard = Guest::new(|board| board.plug_hpet().and(every_device_of(standard, board)));
        for worker in [Guest::new(every_device), standard].iter().flat_map(|it| it.board.workers())
        {
            assert_eq!(process.clone().and(worker.policy), process, "{}", worker.name);
        }
    }
}
