//! The rate of a guest's TSC, when its checkpoint may come from another processor.

use anyhow::{Result, bail};

/// Each is in kHz.
#[derive(Debug, PartialEq, Eq)]
pub enum TscRate {
    Hosts(u32),
    Scaled(u32),
}

/// `saved` is 0 for a new guest. With an invariant TSC, a guest may keep its time by that alone.
pub fn choose(saved: u32, hosts: u32, can_scale: bool, is_invariant: bool) -> Result<TscRate> {
    // Each boot of the host measures it a little differently. KVM too ignores 250 ppm.
    if saved == 0 || hosts.abs_diff(saved) <= saved / 4000 {
        Ok(TscRate::Hosts(hosts))
    } else if can_scale {
        Ok(TscRate::Scaled(saved))
    } else if is_invariant {
        bail!("the checkpoint was made on a CPU whose clock runs at another rate; create it again")
    } else {
        Ok(TscRate::Hosts(hosts))
    }
}

#[cfg(test)]
mod tests {
    use super::TscRate::{Hosts, Scaled};
    use super::*;

    const HOSTS: u32 = 2_400_000;

    #[test]
    fn a_new_guest_and_one_from_an_earlier_boot_get_the_hosts_rate() {
        for saved in [0, HOSTS - 500, HOSTS + 500] {
            for can_scale in [false, true] {
                assert_eq!(choose(saved, HOSTS, can_scale, true).unwrap(), Hosts(HOSTS));
            }
        }
    }

    #[test]
    fn another_rate_is_scaled_to_or_else_refused_if_the_guest_keeps_time_by_it() {
        for saved in [HOSTS - 700, 2 * HOSTS, u32::MAX] {
            assert_eq!(choose(saved, HOSTS, true, true).unwrap(), Scaled(saved));
            assert_eq!(choose(saved, HOSTS, true, false).unwrap(), Scaled(saved));
            assert_eq!(choose(saved, HOSTS, false, false).unwrap(), Hosts(HOSTS));
            assert!(choose(saved, HOSTS, false, true).is_err());
        }
    }
}
