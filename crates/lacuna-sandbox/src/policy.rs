//! A set of system calls, which becomes a seccomp filter.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

/// System calls that a thread may make. The default has none.
///
/// ```
/// let policy = lacuna_sandbox::Policy::default().calls(&[libc::SYS_pread64]).ioctls([libc::TCGETS]);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Policy(BTreeSet<Rule>);

/// Allows a call whose argument has `value` in the bits of `mask`. A mask of zero allows the call outright.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rule {
    call: i64,
    argument: u8,
    mask: u64,
    value: u64,
}

impl Rule {
    /// Whether it allows all that `other` does.
    fn covers(&self, other: &Self) -> bool {
        let is_wider = self.argument == other.argument
            && self.mask & other.mask == self.mask
            && other.value & self.mask == self.value;
        self.call == other.call && (self.mask == 0 || is_wider)
    }
}

impl Policy {
    /// Adds these calls, with any arguments.
    pub fn calls(self, calls: &[i64]) -> Self {
        calls.iter().fold(self, |policy, &call| policy.call_with_bits(call, 0, 0, 0))
    }

    /// Adds a call whose argument, counted from 0, has this value in its low 32 bits.
    pub fn call_with(self, call: i64, argument: u8, value: u64) -> Self {
        self.call_with_bits(call, argument, u32::MAX.into(), value)
    }

    /// The same, but only the bits of `mask` count.
    pub fn call_with_bits(self, call: i64, argument: u8, mask: u64, value: u64) -> Self {
        self.with_rule(Rule { call, argument, mask, value })
    }

    pub fn ioctls(self, requests: impl IntoIterator<Item = u64>) -> Self {
        requests.into_iter().fold(self, |policy, it| policy.call_with(libc::SYS_ioctl, 1, it))
    }

    /// Adds all that `other` allows.
    pub fn and(self, other: impl Into<Self>) -> Self {
        other.into().0.into_iter().fold(self, Self::with_rule)
    }

    pub fn and_if(self, condition: bool, other: Self) -> Self {
        if condition { self.and(other) } else { self }
    }

    /// Keeps no rule that another covers, since the kernel runs the filter at each call.
    fn with_rule(mut self, new: Rule) -> Self {
        if !self.covers(&new) {
            self.0.retain(|old| !new.covers(old));
            self.0.insert(new);
        }
        self
    }

    fn covers(&self, other: &Rule) -> bool {
        self.0.iter().any(|rule| rule.covers(other))
    }

    /// Filters only narrow, so a call that the whole process lacks would kill it, whatever a thread's policy says.
    pub(crate) fn check_within(&self, process: &Self) -> Result<()> {
        match self.0.iter().find(|rule| !process.covers(rule)) {
            Some(Rule { call, .. }) => bail!(
                "it needs system call {call}, which the sandbox lacks; add its device to `policy` in the monitor's devices.rs"
            ),
            None => Ok(()),
        }
    }

    /// Adds a filter to the calling thread, and to the threads that it starts later.
    pub(crate) fn install(&self, listed: SeccompAction, otherwise: SeccompAction) -> Result<()> {
        Ok(seccompiler::apply_filter(&self.compile(listed, otherwise)?)?)
    }

    /// The same for every thread of the process.
    pub(crate) fn install_on_all_threads(
        &self,
        listed: SeccompAction,
        otherwise: SeccompAction,
    ) -> Result<()> {
        Ok(seccompiler::apply_filter_all_threads(&self.compile(listed, otherwise)?)?)
    }

    fn compile(&self, listed: SeccompAction, otherwise: SeccompAction) -> Result<BpfProgram> {
        let mut rules = BTreeMap::<_, Vec<_>>::new();
        for &Rule { call, argument, mask, value } in &self.0 {
            // seccompiler takes a call with no rule as one that always matches.
            let alternatives = rules.entry(call).or_default();
            if mask != 0 {
                let test = SeccompCmpOp::MaskedEq(mask);
                let test = SeccompCondition::new(argument, SeccompCmpArgLen::Dword, test, value)?;
                alternatives.push(SeccompRule::new(vec![test])?);
            }
        }
        let filter = SeccompFilter::new(rules, otherwise, listed, TargetArch::x86_64)?;
        Ok(filter.try_into()?)
    }
}

#[cfg(test)]
mod tests {
    use libc::{SYS_ioctl, SYS_read};

    use super::*;

    #[test]
    fn a_wider_rule_replaces_a_narrower_one_in_either_order() {
        let one = || Policy::default().ioctls([0x4090_ae82]);
        let family = || Policy::default().call_with_bits(SYS_ioctl, 1, 0xff00, 0xae00);
        assert_eq!([one().and(family()), family().and(one())], [family(), family()]);
        assert!(one().check_within(&family()).is_ok());
        assert!(family().check_within(&one()).is_err());
        assert!(Policy::default().ioctls([0x3b00]).check_within(&family()).is_err());
        assert!(Policy::default().calls(&[SYS_read]).check_within(&family()).is_err());
    }
}
