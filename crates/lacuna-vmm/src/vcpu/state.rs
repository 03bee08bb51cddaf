#![expect(unsafe_code, reason = "KVM_SET_XSAVE reads a structure of variable size")]

use anyhow::Result;
use kvm_bindings::{
    Msrs, kvm_debugregs, kvm_lapic_state, kvm_mp_state, kvm_msr_entry, kvm_regs, kvm_sregs,
    kvm_vcpu_events, kvm_xcrs, kvm_xsave,
};
use kvm_ioctls::VcpuFd;

use super::msr;
use crate::boot::Entry;

/// A vCPU's registers at power-on. Restoring them resets it, and overwrites KVM's copy of the guest's.
pub struct PowerOn {
    run_state: kvm_mp_state,
    general: kvm_regs,
    special: kvm_sregs,
    vectors: kvm_xsave,
    xcrs: kvm_xcrs,
    debug: kvm_debugregs,
    lapic: kvm_lapic_state,
    msrs: Msrs,
    events: kvm_vcpu_events,
}

impl PowerOn {
    /// `known_msrs` is KVM's list of the registers that it has.
    pub fn capture(fd: &VcpuFd, known_msrs: &[u32], xsave_components: u32) -> Result<Self> {
        // Firmware would set it. Without it, Linux on Intel avoids `rep movs`.
        const FAST_STRINGS: u64 = 1;
        const PRESENT_COMPONENTS: usize = 512 / 4;
        let mut vectors = fd.get_xsave()?;
        // KVM leaves the old bytes of any component that is marked as absent.
        vectors.region[PRESENT_COMPONENTS] |= xsave_components;

        let mut msrs = Vec::new();
        for &index in
            known_msrs.iter().chain([&msr::MTRR_DEFAULT]).filter(|&&index| msr::is_state(index))
        {
            let mut one = Msrs::from_entries(&[kvm_msr_entry { index, ..Default::default() }])?;
            let is_readable = fd.get_msrs(&mut one)? == 1;
            if index == msr::MISC_ENABLE {
                one.as_mut_slice()[0].data |= FAST_STRINGS;
            }
            if is_readable && fd.set_msrs(&one)? == 1 {
                msrs.extend(one.as_slice());
            }
        }
        Ok(Self {
            run_state: fd.get_mp_state()?,
            general: fd.get_regs()?,
            special: fd.get_sregs()?,
            vectors,
            xcrs: fd.get_xcrs()?,
            debug: fd.get_debug_regs()?,
            lapic: fd.get_lapic()?,
            msrs: Msrs::from_entries(&msrs)?,
            events: fd.get_vcpu_events()?,
        })
    }

    pub fn restore(&self, fd: &VcpuFd, entry: Option<Entry>) -> Result<()> {
        let (mut general, mut special) = (self.general, self.special);
        if let Some(entry) = entry {
            entry.apply(&mut general, &mut special);
        }
        // Reading the state makes KVM take any INIT or SIPI now, and not after the reset.
        fd.get_mp_state()?;
        fd.set_mp_state(self.run_state)?;
        fd.set_regs(&general)?;
        fd.set_sregs(&special)?;
        // SAFETY: the structure outgrows 4 KiB only in a process that asked for AMX; this one does not.
        unsafe { fd.set_xsave(&self.vectors) }?;
        fd.set_xcrs(&self.xcrs)?;
        fd.set_debug_regs(&self.debug)?;
        fd.set_lapic(&self.lapic)?;
        let restored = fd.set_msrs(&self.msrs)?;
        anyhow::ensure!(restored == self.msrs.as_slice().len(), "KVM refused to reset an MSR");
        Ok(fd.set_vcpu_events(&self.events)?)
    }
}
