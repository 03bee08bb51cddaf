//! How much memory the host can give a guest. A guest's RAM is allocated at the start, and cannot be
//! swapped or reclaimed.

use anyhow::{Result, ensure};

use crate::size::Size;

/// Less does not hold a firmware's own tables.
const SMALLEST: Size = Size { mib: 32 };
/// The monitor's own memory, and the kernel's for the guest.
const OVERHEAD: Size = Size { mib: 32 };

pub struct Capacity {
    pub total: Size,
    /// What can be freed, by dropping caches and by swapping other programs.
    pub obtainable: Size,
}

impl Capacity {
    pub fn of_host() -> Self {
        let meminfo = super::read("/proc/meminfo");
        let bytes = |name: &str| {
            let value =
                meminfo.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
            value.and_then(|kib| kib.trim().parse::<u64>().ok()).unwrap_or(0) << 10
        };
        let total =
            bytes("MemTotal:").min(super::cgroup::lowest_limit("memory.max").unwrap_or(u64::MAX));
        let obtainable = total.min(bytes("MemAvailable:") + bytes("SwapFree:"));
        Self { total: Size::from_bytes(total), obtainable: Size::from_bytes(obtainable) }
    }

    /// Half of what the guest's RAM leaves, so that its writes cannot exhaust the host's memory.
    pub fn for_block_map(&self, guest: Size) -> Size {
        Size { mib: (self.obtainable.mib.saturating_sub(guest.mib) / 2).min(2048) }
    }

    pub fn check(&self, wanted: Size) -> Result<()> {
        let Self { total, obtainable } = *self;
        ensure!(
            wanted >= SMALLEST,
            "--memory {wanted} is too little; a guest needs {SMALLEST} or more, and a bare number is MiB"
        );
        ensure!(
            wanted < total,
            "--memory {wanted} is more than this host has ({total}); ask for less"
        );
        ensure!(
            wanted.mib + OVERHEAD.mib <= obtainable.mib,
            "--memory {wanted} is more than this host can spare now ({obtainable}); close some programs, or ask for less"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_much_and_too_little_each_get_their_cause() {
        let host = Capacity { total: Size { mib: 8192 }, obtainable: Size { mib: 4096 } };
        let refusal = |mib| host.check(Size { mib }).unwrap_err().to_string();
        assert!(host.check(Size { mib: 4000 }).is_ok());
        assert!(refusal(2).contains("a bare number is MiB"));
        assert!(refusal(4090).contains("can spare now (4 GiB)"));
        assert!(refusal(u64::MAX).contains("more than this host has (8 GiB)"));
    }
}
