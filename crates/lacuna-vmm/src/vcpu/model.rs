//! Makes vCPUs, all of one kind.

use std::sync::Arc;
use std::sync::mpsc::sync_channel;

use anyhow::{Context, Result, ensure};
use kvm_bindings::{CpuId, KVM_MAX_CPUID_ENTRIES};
use kvm_ioctls::{Cap, VcpuFd};
use lacuna_protocol::saving;

use super::processor::{self, SavedProcessor};
use super::{KICK, Shared, Vcpu, VcpuHandle, VcpuRegisters, cpuid, features, msr};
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
    pub fn prepare(vm: &Vm, choice: CpuChoice) -> Result<Self> {
        extern "C" fn only_interrupt(
            _: libc::c_int,
            _: *mut libc::siginfo_t,
            _: *mut libc::c_void,
        ) {
        }
        vmm_sys_util::signal::register_signal_handler(KICK as libc::c_int, only_interrupt)?;
        let host = vm.kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)?;
        let known_msrs = vm.kvm.get_msr_index_list()?.as_slice().to_vec();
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

    pub fn address_limit(&self) -> u64 {
        cpuid::address_limit(&self.supported)
    }

    fn keep_rate(&mut self, fd: &VcpuFd, vm: &Vm) -> Result<()> {
        let hosts = fd.get_tsc_khz().unwrap_or(0);
        let saved = self.processor.tsc_khz;
        // Each boot of the host measures it a little differently.
        let is_close = saved == 0 || hosts.abs_diff(saved) <= saved / 4000;
        if !is_close && vm.kvm.check_extension(Cap::TscControl) {
            return Ok(fd.set_tsc_khz(saved)?);
        }
        ensure!(
            is_close || !self.processor.needs_its_rate(),
            "the checkpoint was made on a CPU whose clock runs at another rate; create it again"
        );
        self.processor.tsc_khz = hosts;
        Ok(())
    }

    pub fn create(&mut self, vm: &Vm, id: u8, count: u8) -> Result<(VcpuHandle, Vcpu)> {
        let fd = vm.fd.create_vcpu(id.into()).context("KVM cannot create a vCPU; lower --cpus")?;
        fd.set_cpuid2(&cpuid::for_vcpu(&self.supported, id, count)?)?;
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
