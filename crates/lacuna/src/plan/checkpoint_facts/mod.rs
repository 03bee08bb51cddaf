//! What a checkpoint says of the machine that it was saved from, and which sessions can start from it.

mod v1;

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use lacuna_protocol::{DeviceConfig, MAX_HOTPLUGGED_BYTES, Platform, SoundStreams};
use serde::{Deserialize, Serialize};

use crate::config::{BootConfig, DataSize, DriveOptions, Net, SessionConfig, Workload};
use crate::host::image::FileStamp;
use crate::host::region;

const NO_HARDWARE: &str = "it cannot go with --usb, --vfio or --input usb";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum SystemKind {
    /// An image, a kernel or the starter guest.
    Guest,
    Desktop,
    Exec {
        /// Identifies the agent and the kernel that it was booted with.
        made_of: String,
    },
    /// It was saved before tor ran.
    TorGateway {
        made_of: String,
    },
}

/// A checkpoint holds it in CBOR. So its fields keep their names, and a new one takes `#[serde(default)]`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct CheckpointFacts {
    pub kind: SystemKind,
    pub is_primary: bool,
    pub is_emulated: bool,
    /// With absolute paths, and with the firmware that was chosen.
    pub boot: BootConfig,
    /// Of every file of every image.
    pub stamps: Vec<FileStamp>,
    pub memory_mib: u64,
    pub cpus: u8,
    /// With a screen, the layout that the guest was given. The desktop guest's also has the language and the time zone.
    pub keyboard: Option<String>,
    pub sound: Option<SoundStreams>,
    pub was_behind_nat: bool,
    /// Those of [`SessionConfig::devices`].
    #[serde(default)]
    pub devices: Vec<DeviceConfig>,
    /// It is set if the guest has virtio-mem.
    #[serde(default)]
    pub boot_memory_mib: Option<u64>,
    /// Whether the guest can mount a session's `--share`.
    #[serde(default)]
    pub has_files_device: bool,
    #[serde(default)]
    pub platform: Platform,
}

impl CheckpointFacts {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        ciborium::into_writer(self, &mut bytes)?;
        Ok(bytes)
    }

    /// `format_version` is that of the checkpoint's file, whose sum has shown that these bytes are not damaged.
    pub fn decode(bytes: &[u8], format_version: u32) -> Result<Self> {
        match format_version {
            1 => v1::upgrade(bytes).context("its file is damaged"),
            _ => ciborium::from_reader(bytes)
                .ok()
                .context("it has something that needs a newer Lacuna"),
        }
    }

    /// What it runs, for a list.
    pub fn system(&self) -> String {
        match (&self.kind, self.boot.image.as_ref().or(self.boot.kernel.as_ref())) {
            (SystemKind::Exec { .. }, _) => "exec".into(),
            (SystemKind::TorGateway { .. }, _) => "Tor gateway".into(),
            (SystemKind::Desktop, _) => "desktop guest".into(),
            (SystemKind::Guest, None) => "starter guest".into(),
            (SystemKind::Guest, Some(path)) => path.display().to_string(),
        }
    }

    /// The sizes that a session can have, in MiB.
    fn memory_range(&self) -> RangeInclusive<u64> {
        let hotplugged = MAX_HOTPLUGGED_BYTES >> 20;
        let boot = self.boot_memory_mib.filter(|_| !self.is_primary);
        self.memory_mib..=boot.map_or(self.memory_mib, |it| it.saturating_add(hotplugged))
    }

    fn knows_region(&self) -> bool {
        self.platform.rtc_offset_seconds != 0
            || self.keyboard.as_deref().is_some_and(region::is_told_in)
    }

    /// Whether it is of the system that this session runs, so that the user would expect it to be used.
    pub fn is_meant_for(&self, config: &SessionConfig) -> bool {
        !self.is_primary
            && match self.kind {
                SystemKind::Guest => false,
                SystemKind::Desktop => config.is_desktop_guest(),
                SystemKind::Exec { .. } => config.exec().is_some(),
                SystemKind::TorGateway { .. } => config.is_tor_gateway(),
            }
    }

    /// A session takes it unasked only if it gives just what a boot would. The error says how it differs.
    pub fn check_replaces_boot(
        &self,
        config: &SessionConfig,
        has_window: bool,
        sound: Option<SoundStreams>,
    ) -> Result<()> {
        self.check_fit(config)?;
        ensure!(self.boot.drives == DriveOptions::default(), "it was made with other drives");
        ensure!(self.devices == config.devices, "it has a device that these options leave out");
        // The desktop guest starts its desktop only if it boots with a screen.
        let may_spare_screen =
            (self.kind != SystemKind::Desktop || config.is_safe_copy()) && !has_window;
        ensure!(
            self.keyboard.is_some() == has_window || may_spare_screen,
            "it was made {} a screen",
            if has_window { "without" } else { "with" }
        );
        ensure!(sound.is_none_or(|it| self.sound == Some(it)), "it was made with another --audio");
        Ok(())
    }

    /// The error says what the user has asked for that this machine is not.
    pub fn check_fit(&self, config: &SessionConfig) -> Result<()> {
        match (&config.workload, &self.kind) {
            (Workload::Exec(_), SystemKind::Exec { .. }) => {
                ensure!(config.hardware.is_empty(), "{NO_HARDWARE}")
            }
            (Workload::Exec(_), _) => {
                bail!("it was not made with --exec, so it is for `lacuna run --from`")
            }
            (_, SystemKind::Exec { .. }) => bail!("it is for `lacuna exec`"),
            (_, SystemKind::TorGateway { .. }) if !config.is_tor_gateway() => {
                bail!("it is for `--net tor`")
            }
            (Workload::Guest(guest), kind) => {
                ensure!(
                    !guest.is_desktop || *kind == SystemKind::Desktop,
                    "it was not made with --desktop"
                );
                ensure!(
                    self.has_files_device || guest.share.is_empty(),
                    "--share cannot go with it, but only with a new checkpoint of the desktop guest"
                );
                ensure!(config.hardware.is_empty(), "{NO_HARDWARE}");
                ensure!(
                    BootConfig { allow_backing: Vec::new(), ..guest.boot.clone() }
                        == BootConfig::default(),
                    "it has its own image, drives and kernel, so leave those options out"
                );
            }
        }
        ensure!(
            config.network.net != Net::Tor || !self.knows_region(),
            "its guest knows your language or time zone, which a session over Tor withholds; \
             with --from, name one that was made with LC_ALL=C.UTF-8 TZ=UTC"
        );
        let sizes = self.memory_range();
        if config.memory.is_some_and(|it| !sizes.contains(&it.mib)) {
            let [least, most] = [sizes.start(), sizes.end()].map(|&mib| DataSize { mib });
            ensure!(least != most, "it has --memory {least}, so leave that option out");
            bail!("it takes a --memory from {least} to {most}");
        }
        ensure!(
            config.cpus.is_none_or(|it| it == self.cpus),
            "it has --cpus {}, so leave that option out",
            self.cpus
        );
        ensure!(
            config.devices.iter().all(|device| self.devices.contains(device)),
            "it lacks a device that these options add; create it with the same options"
        );
        ensure!(
            self.is_emulated == config.emulate,
            "it was made {} --emulate, and starts only in the same way",
            if self.is_emulated { "with" } else { "without" }
        );
        Ok(())
    }

    /// Returns the configuration with this machine's files, size and devices.
    pub fn apply(&self, mut config: SessionConfig) -> SessionConfig {
        if let Workload::Guest(guest) = &mut config.workload {
            // It opens just the files that it was saved with, which were allowed then.
            let allow_backing = self.stamps.iter().map(|it| PathBuf::from(it.path())).collect();
            guest.boot = BootConfig { allow_backing, ..self.boot.clone() };
            guest.is_desktop = self.kind == SystemKind::Desktop;
        }
        let is_fixed = *self.memory_range().end() == self.memory_mib;
        SessionConfig {
            memory: if is_fixed { Some(DataSize { mib: self.memory_mib }) } else { config.memory },
            cpus: Some(self.cpus),
            devices: self.devices.clone(),
            ..config
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use lacuna_protocol::SoundRoute;

    use super::*;
    use crate::config::GuestConfig;

    const NAMES: [&str; 6] = ["starter", "bios", "kernel", "desktop", "exec", "primary"];

    /// The samples are never made again: each is what the code of its format wrote.
    fn stored(version: u32, name: &str) -> CheckpointFacts {
        let path =
            format!("{}/tests/stored/version-{version}/{name}.facts", env!("CARGO_MANIFEST_DIR"));
        CheckpointFacts::decode(&std::fs::read(path).unwrap(), version).unwrap()
    }

    #[test]
    fn each_kind_of_guest_opens_from_version_1() {
        let summaries = NAMES.map(|name| {
            let it = stored(1, name);
            let flags = [it.is_primary, it.is_emulated, it.was_behind_nat, it.keyboard.is_some()]
                .map(u8::from);
            format!(
                "{} {} {} {flags:?} {:?} {:?}",
                it.system(),
                it.memory_mib,
                it.cpus,
                it.boot.uses_uefi,
                it.sound
            )
        });
        let expected = [
            "starter guest 256 1 [0, 0, 0, 0] None None",
            "/images/os\u{fffd}.qcow2 2048 2 [0, 0, 1, 1] Some(false) Some(Duplex)",
            "/images/kernel 512 1 [0, 0, 1, 0] None None",
            "desktop guest 4096 4 [0, 0, 1, 1] Some(true) Some(Out)",
            "exec 1024 1 [0, 1, 1, 0] None None",
            "/images/os.qcow2 768 2 [1, 0, 1, 0] Some(false) None",
        ];
        assert_eq!(summaries, expected);
    }

    #[test]
    fn a_checkpoint_that_cannot_replace_a_boot_says_how_it_differs() {
        let guest = GuestConfig { is_desktop: true, ..GuestConfig::default() };
        let config =
            SessionConfig { workload: Workload::Guest(guest.into()), ..SessionConfig::default() };
        let meant = NAMES.into_iter().filter(|name| stored(2, name).is_meant_for(&config));
        assert_eq!(Vec::from_iter(meant), ["desktop"]);
        let reason = |config: &SessionConfig, has_window, sound| {
            let checked = stored(2, "desktop").check_replaces_boot(config, has_window, sound);
            checked.err().map(|it| it.to_string()).unwrap_or_default()
        };
        assert_eq!(reason(&config, true, Some(SoundStreams::Out)), "");
        assert_eq!(reason(&config, false, None), "it was made with a screen");
        assert!(reason(&config, true, Some(SoundStreams::Duplex)).contains("--audio"));
        assert!(
            reason(&SessionConfig { cpus: Some(1), ..config }, true, None).contains("--cpus 4")
        );
    }

    #[test]
    fn a_guest_that_knows_the_language_or_the_time_zone_does_not_go_over_tor() {
        for (locale, zone, rtc_offset_seconds, may_use_tor) in [
            ("", "", 0, true),
            ("", "UTC", 0, true),
            ("", "Etc/UTC", 0, true),
            ("de_DE", "UTC", 0, false),
            ("", "Europe/Berlin", 0, false),
            ("", "", 3600, false),
        ] {
            let facts = CheckpointFacts {
                keyboard: Some(format!("XKBLAYOUT=\"de\"\nLOCALE=\"{locale}\"\nZONE=\"{zone}\"\n")),
                platform: Platform { rtc_offset_seconds, ..Platform::default() },
                ..stored(2, "desktop")
            };
            let mut config = SessionConfig::default();
            facts.check_fit(&config).unwrap();
            config.network.net = Net::Tor;
            let refusal = facts.check_fit(&config).err();
            assert_eq!(refusal.is_none(), may_use_tor, "{locale} {zone}");
            assert!(refusal.is_none_or(|it| it.to_string().contains("LC_ALL=C.UTF-8 TZ=UTC")));
        }
    }

    #[test]
    fn only_a_guest_with_the_devices_for_it_takes_another_size_or_a_share() {
        let config = |mib: Option<u64>, share: &[&str]| {
            let share = share.iter().map(Into::into).collect();
            let guest = GuestConfig { is_desktop: true, share, ..GuestConfig::default() };
            let (workload, memory) =
                (Workload::Guest(guest.into()), mib.map(|mib| DataSize { mib }));
            SessionConfig { workload, memory, ..SessionConfig::default() }
        };
        let old = CheckpointFacts { memory_mib: 1024, ..stored(2, "desktop") };
        let new =
            CheckpointFacts { boot_memory_mib: Some(1024), has_files_device: true, ..old.clone() };
        let fits = |facts: &CheckpointFacts| {
            let sizes = [1023, 1024, 3001, 29 << 10, 30 << 10].map(|it| config(Some(it), &[]));
            let all = sizes.into_iter().chain([config(None, &["folder"])]);
            Vec::from_iter(all.map(|it| u8::from(facts.check_fit(&it).is_ok())))
        };
        assert_eq!([fits(&old), fits(&new)], [[0, 1, 0, 0, 0, 0], [0, 1, 1, 1, 0, 1]]);
        let primary = CheckpointFacts { is_primary: true, memory_mib: 2048, ..new.clone() };
        let sizes =
            [old, new, primary].map(|it| it.apply(config(None, &[])).memory.map(|it| it.mib));
        assert_eq!(sizes, [Some(1024), None, Some(2048)]);
    }

    #[test]
    fn every_file_of_a_guest_comes_back_from_version_1() {
        let image = PathBuf::from(OsStr::from_bytes(b"/images/os\xff.qcow2"));
        let bios = stored(1, "bios");
        assert_eq!(bios.stamps[0].path(), image);
        let expected = BootConfig {
            image: Some(image),
            allow_backing: vec!["/bases".into()],
            drives: DriveOptions {
                disk: vec!["/images/a.img".into(), "/images/b.img".into()],
                cdrom: vec!["/images/c.iso".into()],
                disk_size: Some(DataSize { mib: 20 << 10 }),
                cloud_init: Some("/images/login.yaml".into()),
            },
            uses_uefi: Some(false),
            ..BootConfig::default()
        };
        assert!(bios.boot == expected);
        let BootConfig { initrd, cmdline, .. } = stored(1, "kernel").boot;
        assert_eq!((initrd, cmdline), (Some("/images/initrd".into()), Some("quiet".into())));
    }

    #[test]
    fn version_2_says_the_same_and_also_holds_optional_devices() {
        assert!(NAMES.iter().all(|name| stored(2, name) == stored(1, name)));
        let devices =
            vec![DeviceConfig::Sound { route: SoundRoute::Absent, streams: SoundStreams::Out }];
        let facts = CheckpointFacts { devices, ..stored(1, "bios") };
        assert!(CheckpointFacts::decode(&facts.encode().unwrap(), 2).unwrap() == facts);
    }
}
