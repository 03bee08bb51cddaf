//! Makes vCPUs, all of one kind.

use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use anyhow::{Context, Result};
use kvm_bindings::{CpuId, KVM_CAP_XSAVE2, KVM_MAX_CPUID_ENTRIES};
use kvm_ioctls::{Cap, VcpuFd};
use lacuna_protocol::saving;

use super::processor::{self, SavedProcessor};
use super::tsc_rate::{self, TscRate};
use super::{KICK, Shared, Vcpu, VcpuHandle, VcpuRegisters, cpuid, features, hyperv, msr, state};
use crate::vm::Vm;

/// Which processor a guest gets.
pub enum CpuChoice {
    New(saving::CpuModel),
    Saved(SavedProcessor),
}

/// What the host's KVM gives a guest.
pub(crate) struct Model {
    supported: CpuId,
    known_msrs: Vec<u32>,
    pub processor: SavedProcessor,
}

impl Model {
    /// Also prepares the machine and the process for vCPUs.
    pub fn prepare(vm: &Vm, choice: CpuChoice, is_for_windows: bool) -> Result<Self> {
        extern "C" fn only_interrupt(
            _: libc::c_int,
            _: *mut libc::siginfo_t,
            _: *mut libc::c_void,
        ) {
        }
        vmm_sys_util::signal::register_signal_handler(KICK as libc::c_int, only_interrupt)?;
        state::check_xsave_size(vm.fd.check_extension_raw(KVM_CAP_XSAVE2.into()))?;
        let host = vm.kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)?;
        let mut known_msrs = vm.kvm.get_msr_index_list()?.as_slice().to_vec();
        known_msrs.retain(|index| is_for_windows || !hyperv::STATE_MSRS.contains(index));
        msr::install_filter(vm, cpuid::is_intel(&host), &known_msrs)?;
        let new = |cpuid: &CpuId, is_baseline| SavedProcessor {
            cpuid: cpuid.as_slice().into(),
            is_baseline,
            tsc_khz: 0,
        };
        let processor = match choice {
            CpuChoice::New(saving::CpuModel::Host) => new(&features::restrict(&host)?, false),
            CpuChoice::New(saving::CpuModel::Baseline) => new(&processor::baseline(&host)?, true),
            CpuChoice::Saved(processor) => processor,
        };
        processor.check(&host).context("the guest cannot run on this host")?;
        Ok(Self { supported: CpuId::from_entries(&processor.cpuid)?, known_msrs, processor })
    }

    pub fn usable_address_limit(&self) -> u64 {
        cpuid::usable_address_limit(&self.supported)
    }

    fn keep_rate(&mut self, fd: &VcpuFd, vm: &Vm) -> Result<()> {
        let (saved, hosts) = (self.processor.tsc_khz, fd.get_tsc_khz().unwrap_or(0));
        let can_scale = vm.kvm.check_extension(Cap::TscControl);
        match tsc_rate::choose(saved, hosts, can_scale, self.processor.needs_its_rate())? {
            TscRate::Hosts(khz) => self.processor.tsc_khz = khz,
            TscRate::Scaled(khz) => fd.set_tsc_khz(khz).context(
                "this CPU cannot run its clock at the checkpoint's rate; create it again",
            )?,
        }
        Ok(())
    }

    pub fn create(&mut self, vm: &Vm, id: u8, count: u8) -> Result<(VcpuHandle, Vcpu)> {
        let fd = vm.fd.create_vcpu(id.into()).context("KVM cannot create a vCPU; lower --cpus")?;
        let cpuid = cpuid::for_vcpu(&self.supported, id, count)?;
        // A kernel can be built without Hyper-V's interface.
        let has_hyperv = self.known_msrs.contains(&hyperv::GUEST_OS_ID);
        fd.set_cpuid2(&if has_hyperv { hyperv::enlighten(&cpuid)? } else { cpuid })?;
        self.keep_rate(&fd, vm)?;
        let components = cpuid::xsave_components(&self.supported);
        let power_on = VcpuRegisters::at_power_on(&fd, &self.known_msrs, components)?;
        let (commands, inbox) = sync_channel(1);
        let (outbox, answers) = sync_channel(1);
        let shared = Arc::<Shared>::default();
        let vcpu = Vcpu {
            id,
            fd,
            power_on: Box::new(power_on),
            msrs_to_save: msr::to_save(&self.known_msrs),
            commands: inbox,
            answers: outbox,
            shared: shared.clone(),
        };
        Ok((VcpuHandle { commands, answers, shared, running: false }, vcpu))
    }
}
