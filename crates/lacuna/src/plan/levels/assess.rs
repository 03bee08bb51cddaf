//! The one place that turns the host's state into levels. Each level here has a residue test in
//! `tests/`; docs/threat-model.md maps one to the other.

use super::private_input::is_private_in_window;
use super::{
    Channel, ChannelLevel, Level, as_safe_as_memory, desktop, direct, files, finding, hardware,
    input, network, sound, verified,
};
use crate::config::SessionConfig;
use crate::host::hardware::HardwareFacts;
use crate::host::hibernation::Hibernation;
use crate::host::protection::{FeatureSupport, HostKernel, Safeguards, StockSafeguards};
use crate::host::verified::Standing;
use crate::plan::{Console, HostFacts, Peripherals};

/// The level of each channel that the session uses.
pub fn assess(
    config: &SessionConfig,
    host: &HostFacts,
    peripherals: Peripherals,
) -> Vec<ChannelLevel> {
    let verified = |finding| verified::apply(finding, &host.verifications);
    let memory =
        verified(host.safeguards.as_ref().map_or_else(|| emulated(Channel::Memory), memory));
    let limit = memory.level;
    let is_survey = config.role.is_survey();
    let has_disk = host.drives.count > 0 || config.exec().is_some() || is_survey;
    let has_window = peripherals.has_window;
    let window_system = host.window_system.as_ref();
    let in_use = [
        Some(memory),
        has_disk.then(|| verified(disk(host.drives.cached_because.as_deref(), limit))),
        (peripherals.console != Console::None
            || config.runs_program()
            || config.prints_progress(has_window))
        .then(console),
        has_window.then(|| match &host.direct {
            Some(facts) => {
                let standing = host.verifications.of(Channel::Display).standing;
                verified(direct::display(facts, standing == Some(Standing::Passed), limit))
            }
            None => desktop::display(window_system, host.renderer.as_ref()),
        }),
        (has_window && !config.hardware.has_usb_input()).then(|| {
            match is_private_in_window(config, &host.input) {
                _ if config.is_direct() => verified(input::local_input(&host.input, limit)),
                true => verified(input::window_input(&host.input, limit)),
                false => desktop::input(window_system),
            }
        }),
        // A session uses the clipboard only when the user presses its keys, and `--require` can turn those off.
        (is_survey && !config.is_direct()).then(files::clipboard),
        host.shares_keep_access_times.map(files::files),
        host.sound.as_ref().map(|path| verified(sound::audio(path, limit))),
        network::network(&config.network.net, host.bridge.as_ref(), limit),
        (config.has_tokens() || is_survey).then(|| verified(token(limit))),
    ];
    let in_use = in_use.into_iter().flatten().chain(devices(&host.hardware, limit));
    weakest_of_each(in_use)
        .into_iter()
        .map(|finding| match host.safeguards {
            None => emulated(finding.channel),
            Some(_) if config.trace => traced(finding.channel),
            Some(_) => finding,
        })
        .collect()
}

fn devices(devices: &HardwareFacts, memory: Level) -> Vec<ChannelLevel> {
    let keyboard = devices.usb.as_ref().filter(|_| devices.passes_input);
    let passed = [
        keyboard.map(|route| hardware::passed_input(route, memory)),
        devices.usb.as_ref().map(|route| hardware::passed_devices(route, memory)),
    ];
    let switched = devices.switched.iter().map(|device| (Channel::Input, device));
    let all =
        devices.assigned.iter().chain(&devices.switched).map(|it| (hardware::channel_of(it), it));
    let assigned = switched.chain(all).map(|(channel, it)| hardware::assigned(channel, it, memory));
    passed.into_iter().flatten().chain(assigned).collect()
}

/// A channel can go several ways at once, as a network does through NAT and an assigned card.
fn weakest_of_each(findings: impl Iterator<Item = ChannelLevel>) -> Vec<ChannelLevel> {
    let mut findings: Vec<_> = findings.collect();
    findings.sort_by_key(|finding| (finding.channel as u8, finding.level));
    findings.dedup_by_key(|finding| finding.channel);
    findings
}

fn emulated(channel: Channel) -> ChannelLevel {
    let reason = "With --emulate the session lives in QEMU's ordinary memory, which can be \
        swapped and is not wiped.";
    finding(
        channel,
        Level::Exposed,
        &[reason],
        &["Use a host with hardware virtualization, without --emulate."],
    )
}

fn traced(channel: Channel) -> ChannelLevel {
    let reason = "--trace prints the guest's device and vCPU events on standard error, where the terminal, \
        the kernel or a file can keep them. They can show what is in the session's memory.";
    finding(channel, Level::Exposed, &[reason], &["Leave out --trace."])
}

fn memory(safeguards: &Safeguards) -> ChannelLevel {
    let mut finding = match &safeguards.kernel {
        HostKernel::WithModule { can_swap } => memory_in_module(*can_swap),
        HostKernel::Stock(stock) => stock_memory(stock),
    };
    if safeguards.dumps_on_crash {
        finding.level = finding.level.min(Level::Scrubbed);
        finding.reason += " If the host's kernel crashes, kdump can write the session to disk.";
        finding.fix = format!("Turn kdump off. {}", finding.fix).trim_end().into();
    }
    finding
}

fn memory_in_module(can_swap: bool) -> ChannelLevel {
    const ERASED: &str = "The kernel module zeroes the session's pages, keys, kernel stacks and \
        registers, even if every Lacuna process is killed. Hibernation ends the session first.";
    let swap = if can_swap {
        "Swap gets only ciphertext, under a key that is erased with them."
    } else {
        "The pages stay in RAM."
    };
    finding(Channel::Memory, Level::Sealed, &[ERASED, swap], &[])
}

fn stock_memory(safeguards: &StockSafeguards) -> ChannelLevel {
    let mut level = Level::Scrubbed;
    let mut reasons = vec![match (safeguards.is_pinned(), safeguards.cgroup_forbids_swap) {
        (true, _) => {
            "The session's memory is pinned, so it is neither swapped nor moved, and it is \
             overwritten at the end."
        }
        (false, true) => {
            "A cgroup keeps the session's memory out of swap, and it is overwritten at the end. It is \
             not pinned, so memory compaction can move a page and leave a copy in RAM."
        }
        (false, false) if safeguards.host_has_swap => {
            level = Level::Exposed;
            "The host's swap can get the session's memory: it is not pinned, and no systemd user \
             scope could be made to forbid swapping. Memory compaction can also leave copies in RAM."
        }
        (false, false) => {
            "The host has no swap, and the session's memory is overwritten at the end. It is not \
             pinned, so memory compaction can leave a copy in RAM, and swap that is turned on \
             during the session would get it."
        }
    }];
    let mut fixes = Vec::from_iter(udmabuf_fix(safeguards.udmabuf));

    if safeguards.has_systemd
        && matches!(safeguards.hibernation, Hibernation::Inhibited | Hibernation::Possible)
    {
        fixes.push(
            "Install Lacuna's Debian package, which ends sessions before systemd hibernates.",
        );
    }
    fixes.extend(memfd_secret_fix(safeguards.memfd_secret));
    if safeguards.memfd_secret != FeatureSupport::Usable {
        reasons.push("Without memfd_secret, keys lie in the same memory.");
    }
    reasons.extend(match safeguards.hibernation {
        Hibernation::Blocked | Hibernation::Unavailable => None,
        Hibernation::EndsSession => Some(
            "The session ends before systemd hibernates the host. A hibernation that goes around \
             systemd writes it to disk.",
        ),
        Hibernation::Inhibited => {
            level = Level::Exposed;
            Some(
                "Hibernation writes the session to disk. Lacuna holds a logind inhibitor against \
                 it, but a closed lid, your own desktop and root can each override that.",
            )
        }
        Hibernation::Possible => {
            level = Level::Exposed;
            Some("Nothing stops hibernation, which writes the session to disk.")
        }
    });

    reasons.push("The kernel's own stacks can keep fragments of the guest's registers.");
    if safeguards.is_pinned() && safeguards.has_swap_within_reach() {
        reasons.push(
            "No systemd user scope could be made to forbid swapping. So if both Lacuna processes die \
             together while the host is short of memory, pages can be swapped before they are freed.",
        );
        fixes.push("Run Lacuna in a systemd user session, or turn swap off.");
    }
    if !safeguards.freed_pages_are_zeroed {
        reasons.push(
            "If the monitor is killed or crashes, the kernel frees its saved registers unwiped: the \
             guest's, and in the middle of a disk request, part of the disk's key. If both Lacuna \
             processes are killed at once, all the pages keep their bytes until they are reused.",
        );
        fixes.push(
            "Boot the host with init_on_free=1, so that the kernel zeroes pages after a kill.",
        );
        if safeguards.warden_has_own_cgroup {
            reasons.push("systemd-oomd does not do that, since each has a cgroup of its own.");
        } else {
            reasons.push(
                "A kill of their cgroup does that, since no systemd scope could keep them apart.",
            );
            fixes.extend(
                safeguards.has_systemd.then_some("Start Lacuna from a systemd user session."),
            );
        }
    }
    fixes.push("Only Lacuna's kernel modules reach sealed: run `lacuna setup`.");
    finding(Channel::Memory, level, &reasons, &fixes)
}

fn udmabuf_fix(support: FeatureSupport) -> Option<&'static str> {
    Some(match support {
        FeatureSupport::Usable => return None,
        FeatureSupport::Denied => {
            "Get access to /dev/udmabuf, so that Lacuna can pin the pages: run `sudo adduser $USER kvm`, \
             and log in again."
        }
        FeatureSupport::TurnedOff => {
            "Run `sudo modprobe udmabuf`, so that Lacuna can pin the pages."
        }
        FeatureSupport::NotBuilt => {
            "This kernel is built without udmabuf, which pins the pages. Boot one that has it, such as \
             Debian's Linux 6.12."
        }
    })
}

fn memfd_secret_fix(support: FeatureSupport) -> Option<&'static str> {
    Some(match support {
        FeatureSupport::Usable => return None,
        FeatureSupport::Denied => {
            "For memfd_secret, raise `ulimit -l` to 64 or more, and start Lacuna outside any sandbox."
        }
        FeatureSupport::TurnedOff => {
            "Boot with secretmem.enable=1, which turns memfd_secret on, so that the kernel erases keys \
             and does not hibernate during a session."
        }
        FeatureSupport::NotBuilt => {
            "This kernel is built without memfd_secret. Boot one that has it, such as Debian's Linux 6.12."
        }
    })
}

fn disk(cached: Option<&str>, memory: Level) -> ChannelLevel {
    const WRITES: &str = "Writes are encrypted under a key that is erased with the session's \
        memory, so the disk is no safer than memory.";
    match cached {
        None => {
            let reads = "Images on ext4, XFS or uncompressed btrfs are read past the page cache.";
            as_safe_as_memory(Channel::Disk, memory, &format!("{WRITES} {reads}"))
        }
        Some(why) => finding(
            Channel::Disk,
            Level::Exposed,
            &[
                &format!(
                    "The page cache can show which parts of the image the guest read, because {why}."
                ),
                WRITES,
            ],
            &[match why.ends_with("compressed by btrfs") {
                true => {
                    "Make a folder, run `chattr +m` on it, and copy the image there with `cp --reflink=never`. If btrfs is mounted with compress-force, use `chattr +C`."
                }
                false => {
                    "Copy the image to ext4, XFS or uncompressed btrfs, outside any fscrypt folder."
                }
            }],
        ),
    }
}

fn token(memory: Level) -> ChannelLevel {
    let reason = "The keys of --token, what they sign and decrypt, and their log stay in the session's \
        memory. Their files stay as they are. Typing a passphrase, and the notice of each use, count as \
        console, input and display.";
    as_safe_as_memory(Channel::Token, memory, reason)
}

fn console() -> ChannelLevel {
    finding(
        Channel::Console,
        Level::Exposed,
        &["The terminal keeps what it shows, and the kernel's terminal and pipe buffers keep \
             what was typed and printed."],
        &["Keep secrets off the terminal."],
    )
}

#[cfg(test)]
mod tests {
    use Level::{Exposed, Scrubbed, Sealed};

    use super::*;
    use crate::host::verified::{Verification, Verifications};
    use crate::plan::DriveFacts;

    const BEST: StockSafeguards = StockSafeguards {
        udmabuf: FeatureSupport::Usable,
        memfd_secret: FeatureSupport::Usable,
        has_systemd: true,
        warden_has_own_cgroup: true,
        cgroup_forbids_swap: true,
        host_has_swap: true,
        hibernation: Hibernation::Blocked,
        freed_pages_are_zeroed: true,
    };
    const MODULE: Safeguards =
        Safeguards { kernel: HostKernel::WithModule { can_swap: true }, dumps_on_crash: false };

    fn stock(stock: StockSafeguards) -> Option<Safeguards> {
        Some(Safeguards { kernel: HostKernel::Stock(stock), dumps_on_crash: false })
    }

    fn levels(safeguards: Option<Safeguards>, cached: Option<&str>) -> Vec<Level> {
        levels_of(HostFacts { safeguards, ..HostFacts::default() }, cached)
    }

    fn levels_of(host: HostFacts, cached: Option<&str>) -> Vec<Level> {
        let drives = DriveFacts {
            count: 1,
            cached_because: cached.map(Into::into),
            ..DriveFacts::default()
        };
        let host = HostFacts { drives, ..host };
        let mut config = SessionConfig::default();
        config.network.net = crate::config::Net::None;
        assess(&config, &host, Peripherals::choose(&config, &host).unwrap())
            .iter()
            .map(|finding| finding.level)
            .collect()
    }

    #[test]
    fn a_stock_kernel_is_scrubbed_at_best() {
        assert_eq!(levels(stock(BEST), None), [Scrubbed, Scrubbed, Exposed]);
    }

    #[test]
    fn unprotected_pages_expose_memory_and_the_disk_only_on_a_host_with_swap() {
        let ordinary =
            StockSafeguards { udmabuf: FeatureSupport::Denied, cgroup_forbids_swap: false, ..BEST };
        assert_eq!(levels(stock(ordinary), None), [Exposed; 3]);
        assert_eq!(
            levels(stock(StockSafeguards { host_has_swap: false, ..ordinary }), None)[0],
            Scrubbed
        );
    }

    #[test]
    fn unpinned_pages_name_compaction() {
        let finding = stock_memory(&StockSafeguards { udmabuf: FeatureSupport::Denied, ..BEST });
        assert_eq!(finding.level, Scrubbed);
        assert!(finding.reason.contains("compaction") && finding.fix.contains("udmabuf"));
    }

    #[test]
    fn pinned_pages_name_swap_unless_it_is_forbidden_or_absent() {
        let names_swap = |stock| stock_memory(&stock).reason.contains("can be swapped");
        let without_scope = StockSafeguards { cgroup_forbids_swap: false, ..BEST };
        assert!(names_swap(without_scope));
        assert!(
            !names_swap(BEST)
                && !names_swap(StockSafeguards { host_has_swap: false, ..without_scope })
        );
    }

    #[test]
    fn hibernation_exposes_memory_unless_it_is_ruled_out_or_ends_the_session() {
        let level = |hibernation| stock_memory(&StockSafeguards { hibernation, ..BEST }).level;
        assert_eq!([Hibernation::Possible, Hibernation::Inhibited].map(level), [Exposed; 2]);
        assert_eq!([Hibernation::Unavailable, Hibernation::EndsSession].map(level), [Scrubbed; 2]);
    }

    #[test]
    fn debian_12s_kernel_gets_only_fixes_that_work_there() {
        let laptop = StockSafeguards {
            udmabuf: FeatureSupport::NotBuilt,
            memfd_secret: FeatureSupport::TurnedOff,
            hibernation: Hibernation::Inhibited,
            ..BEST
        };
        let fix = stock_memory(&laptop).fix;
        assert!(fix.contains("Debian package") && fix.contains("secretmem.enable=1"), "{fix}");
        assert!(fix.contains("built without udmabuf") && !fix.contains("adduser"), "{fix}");
        let packaged =
            stock_memory(&StockSafeguards { hibernation: Hibernation::EndsSession, ..laptop });
        assert!(packaged.level == Scrubbed && !packaged.fix.contains("Debian package"));
        assert!(
            !stock_memory(&StockSafeguards { has_systemd: false, ..laptop })
                .fix
                .contains("Debian package")
        );
    }

    #[test]
    fn a_shared_cgroup_is_named() {
        let reason = |warden_has_own_cgroup| {
            stock_memory(&StockSafeguards {
                warden_has_own_cgroup,
                freed_pages_are_zeroed: false,
                ..BEST
            })
            .reason
        };
        assert!(
            reason(false).contains("kill of their cgroup")
                && !reason(true).contains("kill of their cgroup")
        );
    }

    #[test]
    fn the_module_seals_memory_and_a_disk_that_is_not_cached() {
        assert_eq!(levels(Some(MODULE), None), [Sealed, Sealed, Exposed]);
        assert_eq!(levels(Some(MODULE), Some("of a reason")), [Sealed, Exposed, Exposed]);
    }

    #[test]
    fn a_crash_kernel_is_named_and_rules_out_sealed() {
        let finding = memory(&Safeguards { dumps_on_crash: true, ..MODULE });
        assert_eq!((finding.level, &*finding.fix), (Scrubbed, "Turn kdump off."));
        assert!(finding.reason.contains("kdump can write"));
    }

    #[test]
    fn a_failed_check_exposes_its_channel_and_those_that_depend_on_it_even_once_it_is_stale() {
        let levels = |channel, standing| {
            let verification = Verification { driver: None, standing: Some(standing) };
            let verifications = Verifications(vec![(channel, verification)]);
            levels_of(
                HostFacts { safeguards: Some(MODULE), verifications, ..HostFacts::default() },
                None,
            )
        };
        assert_eq!(levels(Channel::Memory, Standing::Failed), [Exposed; 3]);
        assert_eq!(levels(Channel::Disk, Standing::StaleFailure), [Sealed, Exposed, Exposed]);
        assert_eq!(levels(Channel::Memory, Standing::Stale), [Sealed, Sealed, Exposed]);
        assert_eq!(levels(Channel::Console, Standing::Passed), [Sealed, Sealed, Exposed]);
    }

    #[test]
    fn a_cached_image_exposes_only_the_disk() {
        assert_eq!(levels(stock(BEST), Some("of a reason")), [Scrubbed, Exposed, Exposed]);
    }

    #[test]
    fn emulation_exposes_everything() {
        assert_eq!(levels(None, None), [Exposed; 3]);
    }
}
