//! What Lacuna needs of KVM, so that a host that lacks something is told which.

use std::fs::File;

use anyhow::{Result, bail};

const OLD_KERNEL: &str = "Lacuna needs the KVM of Linux 6.1 or later";
/// KVM has these only while the kernel itself uses XSAVE.
const NO_XSAVE: &str = "Lacuna needs a processor with XSAVE. Remove `noxsave` from the kernel's \
    command line, or, if this host is itself a VM, give it its host's processor";

macro_rules! named {
    ($($name:ident),* $(,)?) => { &[$((kvm_bindings::$name, stringify!($name))),*] };
}

const NEEDED: [(&[(u32, &str)], &str); 2] = [
    (
        named![
            KVM_CAP_ADJUST_CLOCK,
            KVM_CAP_DEBUGREGS,
            KVM_CAP_DEVICE_CTRL,
            KVM_CAP_EXT_CPUID,
            KVM_CAP_GET_TSC_KHZ,
            KVM_CAP_IMMEDIATE_EXIT,
            KVM_CAP_IOEVENTFD,
            KVM_CAP_IOEVENTFD_ANY_LENGTH,
            KVM_CAP_IRQCHIP,
            KVM_CAP_IRQFD,
            KVM_CAP_IRQ_ROUTING,
            KVM_CAP_MP_STATE,
            KVM_CAP_PIT2,
            KVM_CAP_PIT_STATE2,
            KVM_CAP_READONLY_MEM,
            KVM_CAP_SET_IDENTITY_MAP_ADDR,
            KVM_CAP_SET_TSS_ADDR,
            KVM_CAP_SIGNAL_MSI,
            KVM_CAP_SYNC_REGS,
            KVM_CAP_TSC_DEADLINE_TIMER,
            KVM_CAP_USER_MEMORY,
            KVM_CAP_VCPU_ATTRIBUTES,
            KVM_CAP_VCPU_EVENTS,
            KVM_CAP_X86_MSR_FILTER,
            KVM_CAP_X86_USER_SPACE_MSR,
        ],
        OLD_KERNEL,
    ),
    (named![KVM_CAP_XCRS, KVM_CAP_XSAVE], NO_XSAVE),
];

/// `device` is `/dev/kvm`. The error names what is missing, and the fix.
pub fn check_capabilities(device: &File) -> Result<()> {
    let kvm = crate::vm::adopt(device.try_clone()?);
    check(|capability| kvm.check_extension_raw(capability.into()) > 0)
}

fn check(has: impl Fn(u32) -> bool) -> Result<()> {
    for (capabilities, fix) in NEEDED {
        let missing = capabilities.iter().filter(|(number, _)| !has(*number));
        let names: Vec<_> = missing.map(|(_, name)| *name).collect();
        if !names.is_empty() {
            bail!("this host's KVM lacks {}; {fix}", names.join(", "));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use kvm_bindings::{KVM_CAP_IRQCHIP, KVM_CAP_PIT2, KVM_CAP_XCRS};

    use super::*;

    #[test]
    fn each_missing_capability_is_named_with_its_fix() {
        let without =
            |lacking: &[u32]| check(|it| !lacking.contains(&it)).map_err(|it| it.to_string());
        assert_eq!(without(&[]), Ok(()));
        let xsave = without(&[KVM_CAP_XCRS]).unwrap_err();
        assert!(xsave.contains("lacks KVM_CAP_XCRS;") && xsave.contains("`noxsave`"), "{xsave}");
        let chips = without(&[KVM_CAP_IRQCHIP, KVM_CAP_PIT2]).unwrap_err();
        assert!(chips.contains("lacks KVM_CAP_IRQCHIP, KVM_CAP_PIT2;"), "{chips}");
    }
}
