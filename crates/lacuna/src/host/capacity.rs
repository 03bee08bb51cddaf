//! How much memory the host can give a guest.

use anyhow::{Result, ensure};

use crate::config::DataSize;

/// Less RAM than this does not hold a firmware's own tables.
const SMALLEST: DataSize = DataSize { mib: 32 };
/// The monitor's own memory, and the kernel's for the guest.
const OVERHEAD: DataSize = DataSize { mib: 32 };

#[derive(Clone, Copy, Default)]
pub struct MemoryCapacity {
    pub total: DataSize,
    /// What can be freed, by dropping caches and by swapping other programs to a disk.
    pub obtainable: DataSize,
    /// The total and the obtainable memory for a session that can be swapped itself.
    with_swap: [DataSize; 2],
}

impl MemoryCapacity {
    /// For a session that stays in RAM.
    pub fn of_host() -> Self {
        let limit = |file: &str| super::cgroup::lowest_limit(file).unwrap_or(u64::MAX);
        Self::new(&super::read("/proc/meminfo"), &super::read("/proc/swaps"), limit)
    }

    pub fn new(meminfo: &str, swaps: &str, limit: impl Fn(&str) -> u64) -> Self {
        let bytes = |name: &str| {
            let value =
                meminfo.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"));
            value.and_then(|kib| kib.trim().parse::<u64>().ok()).unwrap_or(0) << 10
        };
        let ram = bytes("MemTotal:").min(limit("memory.max"));
        let available = bytes("MemAvailable:");
        let on_disks @ [_, free_on_disks] = swap_on_disks(swaps);
        let [swap, free_swap] = on_disks.map(|bytes| bytes.min(limit("memory.swap.max")));
        Self {
            total: DataSize::from_bytes(ram),
            obtainable: DataSize::from_bytes(ram.min(available + free_on_disks)),
            with_swap: [ram + swap, ram.min(available) + free_swap].map(DataSize::from_bytes),
        }
    }

    pub fn counting_swap(self) -> Self {
        let [total, obtainable] = self.with_swap;
        Self { total, obtainable: obtainable.max(self.obtainable), ..self }
    }

    /// Half of what the guest's RAM leaves, so that its writes cannot exhaust the host's memory.
    pub fn for_block_map(&self, guest: DataSize) -> DataSize {
        DataSize { mib: (self.obtainable.mib.saturating_sub(guest.mib) / 2).min(2048) }
    }

    /// The OOM killer sees none of a swapped session's memory, and would pick another program first.
    /// This gives the guest's share to this process and its children. It needs a dumpable process.
    pub fn declare_to_oom_killer(&self, guest: DataSize) {
        const FILE: &str = "/proc/self/oom_score_adj";
        let share = i64::try_from(guest.mib * 1000 / self.total.mib.max(1)).unwrap_or(1000);
        let inherited: i64 = super::read(FILE).trim().parse().unwrap_or(0);
        let _ = std::fs::write(FILE, (inherited + share).min(1000).to_string());
    }

    pub fn check(&self, wanted: DataSize) -> Result<()> {
        let Self { total, obtainable, .. } = *self;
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

/// All swap and the free swap, in bytes. zram does not count: it is RAM itself, and what
/// does not compress, such as a session's ciphertext, takes as much there as before.
fn swap_on_disks(swaps: &str) -> [u64; 2] {
    let areas = swaps.lines().skip(1).filter(|line| !line.starts_with("/dev/zram"));
    areas.fold([0, 0], |[all, free], area| {
        let kib = |column| area.split_whitespace().nth(column).and_then(|text| text.parse().ok());
        let [size, used] = [2, 3].map(|column| kib(column).unwrap_or(0_u64) << 10);
        [all + size, free + size.saturating_sub(used)]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zram_is_no_room_for_ciphertext() {
        let swaps = "Filename Type Size Used Priority\n/dev/zram0 partition 900 0 100\n\
            /swap\\040file\tfile\t\t8\t\t3\t\t-2\n/dev/sda2 partition 2 0 -3\n";
        assert_eq!(swap_on_disks(swaps), [10 << 10, 7 << 10]);
    }

    #[test]
    fn zram_is_no_room_for_other_programs() {
        let spared = |area: &str| {
            let meminfo = "MemTotal: 8388608 kB\nMemAvailable: 1048576 kB\nSwapFree: 4194304 kB\n";
            let swaps = format!("Filename Type Size Used Priority\n{area} partition 4194304 0 1\n");
            let host = MemoryCapacity::new(meminfo, &swaps, |_| u64::MAX);
            [host, host.counting_swap()].map(|it| it.obtainable.mib)
        };
        assert_eq!(spared("/dev/zram0"), [1024; 2]);
        assert_eq!(spared("/dev/sda2"), [5120; 2]);
    }

    #[test]
    fn too_much_and_too_little_each_get_their_cause() {
        let [total, obtainable] = [8192, 4096].map(|mib| DataSize { mib });
        let host = MemoryCapacity { total, obtainable, with_swap: [total; 2] };
        let refusal = |mib| host.check(DataSize { mib }).unwrap_err().to_string();
        assert!(host.check(DataSize { mib: 4000 }).is_ok());
        assert!(refusal(2).contains("a bare number is MiB"));
        assert!(refusal(4090).contains("can spare now (4 GiB)"));
        assert!(refusal(u64::MAX).contains("more than this host has (8 GiB)"));
    }
}
