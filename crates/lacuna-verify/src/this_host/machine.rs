//! Describes this host for a bug report, with no serial number, address or name.

use std::fs;

use super::protocol::ScannerFacts;
use crate::report::MachineDescription;

pub fn describe(scanner: &ScannerFacts) -> MachineDescription {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let gib = |bytes: u64| format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30));
    let (system, lockdown) = (read("/etc/os-release"), read("/sys/kernel/security/lockdown"));
    let system = ["ID", "VERSION_ID"].map(|key| field(&system, key, '='));
    MachineDescription {
        lacuna: env!("CARGO_PKG_VERSION"),
        system: system.join(" ").trim().into(),
        kernel: version_of(&read("/proc/sys/kernel/osrelease")).into(),
        lockdown: lockdown.split(['[', ']']).nth(1).unwrap_or("none").into(),
        processor: field(&read("/proc/cpuinfo"), "model name", ':').into(),
        searched: format!(
            "{} of RAM, through {}, and {} of swap",
            gib(scanner.ram_bytes),
            scanner.route,
            gib(scanner.swap_bytes)
        ),
        unread: scanner.unread.clone(),
    }
}

fn field<'a>(text: &'a str, key: &str, separator: char) -> &'a str {
    let mut pairs = text.lines().filter_map(|line| line.split_once(separator));
    let value = pairs.find(|(name, _)| name.trim() == key).map_or("", |(_, value)| value);
    value.trim().trim_matches('"')
}

/// Whoever builds a kernel can put their name in the rest.
fn version_of(release: &str) -> &str {
    release.split(|it: char| !it.is_ascii_digit() && it != '.').next().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_kernels_local_name_is_left_out() {
        assert_eq!(super::version_of("6.12.95-alices-laptop\n"), "6.12.95");
    }
}
