//! A PCI function of the host's, through sysfs.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::config::HostPciAddress;
use crate::host::usb::sysfs::AttachedUsb;
use crate::host::{disks, driver_of, entries, read};

pub const VFIO_DRIVER: &str = "vfio-pci";
const BUS: &str = "/sys/bus/pci";
/// They do no DMA of their own, so VFIO lets them share a group.
const HARMLESS_DRIVERS: [&str; 3] = [VFIO_DRIVER, "pci-stub", "pcieport"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PciClass {
    Network,
    Usb,
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write to {}", path.display()))
}

/// Whether a network interface, given by its folder in sysfs, has this flag.
fn has_flag(interface: &Path, flag: libc::c_int) -> bool {
    let flags = read(interface.join("flags"));
    i32::from_str_radix(flags.trim().trim_start_matches("0x"), 16)
        .is_ok_and(|flags| flags & flag != 0)
}

impl HostPciAddress {
    /// The function that a link in sysfs leads to.
    pub fn behind(link: &Path) -> Option<Self> {
        fs::canonicalize(link).ok()?.file_name()?.to_str()?.parse().ok()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        Path::new(BUS).join("devices").join(self.to_string()).join(name)
    }

    pub fn set(&self, name: &str, text: &str) -> Result<()> {
        write(&self.file(name), text)
    }

    pub fn driver(&self) -> Option<String> {
        driver_of(&self.file(""))
    }

    pub fn can_reset(&self) -> bool {
        !read(self.file("reset_method")).trim().is_empty()
    }

    pub fn group_node(&self) -> Result<PathBuf> {
        let group = fs::read_link(self.file("iommu_group")).ok();
        let number = group.as_deref().and_then(Path::file_name).with_context(|| {
            format!("{self} is behind no IOMMU; turn on VT-d or AMD-Vi in the firmware's settings, and on Intel boot with intel_iommu=on")
        })?;
        Ok(Path::new("/dev/vfio").join(number))
    }

    pub fn purpose(&self) -> Result<PciClass> {
        match read(self.file("class")).get(..6) {
            None => bail!("there is no PCI device {self}; `lspci` lists them"),
            Some("0x0c03") => Ok(PciClass::Usb),
            Some(class) if class.starts_with("0x02") => Ok(PciClass::Network),
            Some(_) => bail!(
                "{self} is neither a network card nor a USB controller, and Lacuna assigns only those"
            ),
        }
    }

    /// The other functions in its IOMMU group.
    pub fn siblings(&self) -> impl Iterator<Item = Self> {
        let members =
            entries(self.file("iommu_group/devices")).filter_map(|link| Self::behind(&link));
        members.filter(move |other| other != self)
    }

    /// Whether a session or a virtual machine has its group.
    pub fn is_open(&self) -> bool {
        let opened = self.group_node().map(fs::File::open);
        matches!(opened, Ok(Err(error)) if error.kind() == std::io::ErrorKind::ResourceBusy)
    }

    /// Refuses a function that no driver and no permission would make assignable.
    pub fn check(&self) -> Result<PciClass> {
        let purpose = self.purpose()?;
        self.group_node()?;
        let busy = self.siblings().filter_map(|other| {
            let driver = other.driver().filter(|driver| !HARMLESS_DRIVERS.contains(&&**driver))?;
            Some(format!("{other} ({driver})"))
        });
        let busy = busy.collect::<Vec<_>>().join(", ");
        ensure!(
            busy.is_empty(),
            "{self} shares its IOMMU group with {busy}, and the host must let go of a group as a whole; move the card to another slot, or unbind those drivers if the host can do without their devices, which it cannot if one holds its disk"
        );
        Ok(purpose)
    }

    /// The driver of a virtual function's card.
    pub fn parent_driver(&self) -> Option<String> {
        driver_of(&self.file("physfn"))
    }

    /// The interface of a virtual function's card, if that sees every frame.
    pub fn promiscuous_parent(&self) -> Option<String> {
        let interface =
            entries(self.file("physfn/net")).find(|it| has_flag(it, libc::IFF_PROMISC))?;
        Some(interface.file_name()?.display().to_string())
    }

    /// Says how the host would lose data or its network without this function.
    pub fn usage(&self) -> Option<String> {
        let path = fs::canonicalize(self.file("")).ok()?;
        let interfaces = entries("/sys/class/net").filter_map(|link| fs::canonicalize(link).ok());
        let mut up = interfaces.filter(|it| it.starts_with(&path) && has_flag(it, libc::IFF_UP));
        let network = up.find_map(|it| Some(format!("{} is up", it.file_name()?.display())));
        let has_children =
            read(self.file("sriov_numvfs")).trim().parse().is_ok_and(|it: u32| it > 0);
        disks::usage_under(&path)
            .or(network)
            .or(has_children.then(|| "it has virtual functions".into()))
    }

    pub fn usb_devices(&self) -> Vec<AttachedUsb> {
        let path = fs::canonicalize(self.file("")).unwrap_or_else(|_| self.file(""));
        AttachedUsb::all()
            .into_iter()
            .filter(|it| it.path.starts_with(&path) && !it.is_root_hub())
            .collect()
    }

    /// Taking it from vfio-pci waits until its user has closed it.
    pub fn unbind(&self) -> Result<()> {
        self.set("driver_override", "\n")?;
        self.driver().map_or(Ok(()), |_| self.set("driver/unbind", &self.to_string()))
    }

    pub fn bind(&self, driver: &str) -> Result<()> {
        if self.driver().as_deref() == Some(driver) {
            return Ok(());
        }
        self.unbind()?;
        if driver == VFIO_DRIVER {
            self.set("driver_override", driver)?;
        }
        write(&Path::new(BUS).join("drivers").join(driver).join("bind"), &self.to_string())
    }
}
