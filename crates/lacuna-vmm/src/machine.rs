//! A whole machine: KVM, its vCPUs and the board, from power-on to the wipe.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use kvm_bindings::{KVM_MAX_CPUID_ENTRIES, kvm_clock_data};
use kvm_ioctls::Kvm;
use lacuna_base::trace;
use lacuna_devices::standard::LEGACY_WINDOW;
use lacuna_devices::state::BoardState;
use lacuna_devices::wiring::Wiring;
use lacuna_devices::{Board, GuestMemory};
use lacuna_erase::{KernelMappings, PrivateMemory, to_usize};
use lacuna_protocol::{BootFiles, Platform};
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use vm_memory::Bytes;

use crate::acpi::{self, Extras, Linker};
use crate::boot::{self, BootDevice, GuestLoader};
use crate::ram::RamLayout;
use crate::vcpu::{
    Clocks, Command, CpuChoice, Model, SavedProcessor, Vcpu, VcpuHandle, VcpuRegisters, scrub,
};
use crate::vfio::VfioDevices;
use crate::video_ram::MappedVideoRam;
use crate::vm::{Chips, Vm};
use crate::{generation, ram, smbios};

pub struct VmConfig {
    pub kvm: File,
    pub mappings: KernelMappings,
    pub memory_bytes: u64,
    /// With virtio-mem, the part that the guest boots with.
    pub boot_memory_bytes: Option<u64>,
    pub cpus: u8,
    pub processor: CpuChoice,
    pub boot: BootFiles,
    /// The paths of boot loaders that UEFI would not find by itself.
    pub uefi_loaders: Vec<String>,
    /// Whether assigned devices can come and go.
    pub has_hotplug: bool,
    pub boot_order: Vec<BootDevice>,
    pub platform: Platform,
}

/// Dropping it stops the guest, overwrites its registers, and lets its threads end.
pub struct VirtualMachine {
    vm: Arc<Vm>,
    processor: SavedProcessor,
    power_on_chips: Chips,
    has_ended: bool,
    /// Whether a guest must be run to overwrite KVM's buffers. The kernel module would erase them instead.
    needs_scrub: bool,
    layout: RamLayout,
    ram: GuestMemory,
    boot_ram: GuestMemory,
    board: Arc<Board>,
    tables: Linker,
    loader: GuestLoader,
    vcpus: Vec<VcpuHandle>,
    clocks: Clocks,
}

/// All of a machine but its RAM and its disks. Checkpoints hold its fields by name, so none within it is
/// renamed, and a new one has a default.
#[derive(Serialize, Deserialize)]
pub struct MachineState {
    processor: SavedProcessor,
    saved_at: SystemTime,
    /// kvmclock's time, in nanoseconds.
    clock: u64,
    chips: Chips,
    #[serde(deserialize_with = "few_vcpus")]
    vcpus: Vec<VcpuRegisters>,
    pub board: BoardState,
    /// UEFI's.
    #[serde(with = "serde_bytes")]
    variables: Vec<u8>,
}

/// Limits their number, because a few bytes of a file can stand for a vCPU's kilobytes of registers.
fn few_vcpus<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<VcpuRegisters>, D::Error> {
    struct Few;

    impl<'de> Visitor<'de> for Few {
        type Value = Vec<VcpuRegisters>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("at most 255 vCPUs")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let mut vcpus = Vec::new();
            while let Some(registers) = items.next_element()? {
                if vcpus.len() == usize::from(u8::MAX) {
                    return Err(A::Error::invalid_length(vcpus.len() + 1, &self));
                }
                vcpus.push(registers);
            }
            Ok(vcpus)
        }
    }

    deserializer.deserialize_seq(Few)
}

impl MachineState {
    pub fn processor(&self) -> CpuChoice {
        CpuChoice::Saved(self.processor.clone())
    }

    /// The error says why this host cannot restore it.
    pub fn check_processor(&self) -> Result<()> {
        self.processor.check(&Kvm::new()?.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)?)
    }

    pub fn saved_at(&self) -> SystemTime {
        self.saved_at
    }

    pub fn has_agent(&self) -> bool {
        self.board.has_agent()
    }
}

impl VirtualMachine {
    /// `plug` adds the session's devices. Each of the vCPUs and of the board's workers needs a thread before
    /// [`VirtualMachine::boot`].
    pub fn new(
        config: VmConfig,
        memory: &'static PrivateMemory,
        plug: impl FnOnce(&mut Board) -> Result<()>,
    ) -> Result<(Self, Vec<Vcpu>)> {
        let VmConfig {
            kvm, memory_bytes, cpus, processor, mut boot, has_hotplug, platform, ..
        } = config;
        let vm = Arc::new(Vm::new(kvm)?);
        memory.cover_vm(&vm.fd).context("cannot give the machine to the kernel module")?;
        let mut model = Model::prepare(&vm, processor, platform.is_for_windows)?;
        let layout = RamLayout::new(memory_bytes, config.boot_memory_bytes)?;
        let high_window = layout.end().next_multiple_of(1 << 30)..model.usable_address_limit();
        ensure!(
            !high_window.is_empty(),
            "this processor cannot address that much RAM; lower --memory"
        );

        let mapping = memory.map_guest_ram(to_usize(memory_bytes));
        let mapping = mapping.context("cannot allocate the guest's RAM; lower --memory")?;
        let ram = ram::place(mapping, &layout.ranges())?;
        let boot_ram = ram::place(mapping, &layout.boot_ranges())?;
        let roms = boot::take_option_roms(&mut boot, platform)?;
        let loader = GuestLoader::new(boot, &config.uefi_loaders, memory, &vm)?;
        generation::add(memory, &vm)?;
        let power_on_chips = vm.add_chips()?;

        let wiring = Wiring { memory: ram.clone(), interrupts: vm.clone(), doorbells: vm.clone() };
        let mut board = Board::new(wiring, &boot_ram, cpus)?;
        if let Some(flash) = loader.firmware().and_then(|firmware| firmware.flash.clone()) {
            board.plug_flash(flash)?;
        }
        plug(&mut board)?;
        let has_seat = board.seat().is_some();
        let has_vga = has_seat && platform.is_standard || !roms.is_empty();
        if has_vga {
            board.plug_vga(Arc::new(MappedVideoRam::new(vm.clone(), memory)?))?;
        }
        vm.add_memory_around(&ram, if has_vga { LEGACY_WINDOW } else { 0..0 })?;
        board.set_rtc_offset(platform.rtc_offset_seconds);
        platform.is_standard.then(|| board.plug_hpet()).transpose()?;
        let Platform { is_standard, has_tpm, .. } = platform;
        let extras = Extras { has_seat, has_hotplug, has_vga, has_tpm, is_standard };
        let tables = acpi::tables(cpus, &high_window, extras);
        let files = [
            boot::firmware_files(&boot_ram, &tables),
            roms,
            std::mem::take(&mut board.guest_files),
            vec![boot::order(&config.boot_order)],
            if platform.is_standard {
                smbios::firmware_files(cpus, memory_bytes)
            } else {
                Vec::new()
            },
        ];
        let board = board.finish(cpus, files.concat())?;

        let (vcpus, runners): (_, Vec<_>) =
            (0..cpus).map(|id| model.create(&vm, id, cpus)).collect::<Result<_>>()?;
        vm.take_in_kvms_pages(config.mappings, memory)?;
        let machine = Self {
            clocks: Clocks::new(&vm, &runners, model.processor.tsc_khz)?,
            vm,
            processor: model.processor,
            power_on_chips,
            has_ended: false,
            needs_scrub: !memory.is_in_module(),
            layout,
            ram,
            boot_ram,
            board,
            tables,
            loader,
            vcpus,
        };
        Ok((machine, runners))
    }

    pub fn board(&self) -> &Arc<Board> {
        &self.board
    }

    /// For one thread, which opens and closes the devices.
    pub fn assignments(&self) -> Result<VfioDevices> {
        VfioDevices::new(self.vm.clone(), self.ram.clone(), self.board.clone())
    }

    /// Starts the guest from power-on, whatever it was doing. Its disks keep their contents.
    pub fn boot(&mut self) -> Result<()> {
        self.reset()?;
        let entry = self.loader.load(&self.boot_ram, &self.tables)?;
        trace!(
            "the machine is reset, and starts {}",
            if entry.is_some() { "its kernel" } else { "its firmware" }
        );
        if let Some(first) = self.vcpus.first_mut() {
            first.reset(entry)?;
        }
        self.clocks.start(&self.vm)?;
        self.resume()
    }

    /// If the host's clock has jumped ahead, so do the running guest's.
    pub fn catch_up_with_clock_jump(&mut self) -> Result<()> {
        if !self.clocks.host_has_jumped() {
            return Ok(());
        }
        self.halt();
        self.clocks.catch_up(&self.vm)?;
        self.resume()
    }

    /// The running guest is told the time in another way, so it must never get this jump.
    pub fn forget_clock_jump(&mut self) -> Result<()> {
        self.halt();
        self.clocks.forget_jump(&self.vm)?;
        self.resume()
    }

    pub fn resume(&mut self) -> Result<()> {
        self.board.resume();
        self.vcpus.iter_mut().try_for_each(VcpuHandle::run)
    }

    /// Returns once neither a vCPU nor a device is running.
    pub fn halt(&mut self) {
        self.vcpus.iter().for_each(VcpuHandle::ask_to_halt);
        self.vcpus.iter_mut().for_each(VcpuHandle::wait_for_halt);
        self.board.pause();
    }

    pub fn read_ram(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        Ok(self.ram.read_slice(bytes, self.layout.address_of(offset))?)
    }

    pub fn write_ram(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.ram.write_slice(bytes, self.layout.address_of(offset))?)
    }

    /// Gives each vCPU a command. All answers are taken even if one fails, so that none is left over for the next.
    fn command_all(&self, commands: impl Iterator<Item = Command>) -> Result<Vec<VcpuRegisters>> {
        self.vcpus.iter().zip(commands).try_for_each(|(vcpu, command)| vcpu.begin(command))?;
        let answers: Vec<_> = self.vcpus.iter().map(VcpuHandle::answer).collect();
        answers.into_iter().filter_map(Result::transpose).map(|answer| Ok(*answer?)).collect()
    }

    /// The machine is halted.
    pub fn save(&self) -> Result<MachineState> {
        let variables = self.loader.firmware().map(|it| it.save_variables()).transpose()?;
        Ok(MachineState {
            processor: self.processor.clone(),
            // Before the vCPUs', so that a timer's interrupt that comes between the two is not lost.
            chips: self.vm.save_chips()?,
            vcpus: self.command_all(std::iter::repeat_with(|| Command::Save))?,
            clock: self.vm.fd.get_clock()?.clock,
            saved_at: SystemTime::now(),
            board: self.board.save()?,
            variables: variables.unwrap_or_default(),
        })
    }

    /// The machine is new, and has its RAM's contents. [`VirtualMachine::resume`] starts it.
    pub fn restore(&mut self, mut state: MachineState) -> Result<()> {
        ensure!(
            state.vcpus.len() == self.vcpus.len(),
            "the checkpoint has another number of vCPUs"
        );
        self.board.pause();
        self.loader.firmware().map(|it| it.restore(&state.variables)).transpose()?;
        // An agent sets the time. Any other guest gets it as a long pause, which can upset watchdogs.
        let pause = state.saved_at.elapsed().ok().filter(|_| !state.has_agent());
        let pause = pause.unwrap_or(Duration::ZERO);
        let ticks = u64::try_from(pause.as_millis())?.wrapping_mul(self.processor.tsc_khz.into());
        // With one value for all, KVM keeps the counters in step.
        let latest = state.vcpus.iter_mut().filter_map(|it| it.time_stamp().copied()).max();
        for counter in state.vcpus.iter_mut().filter_map(VcpuRegisters::time_stamp) {
            *counter = latest.unwrap_or(0).wrapping_add(ticks);
        }
        let clock = state.clock.wrapping_add(pause.as_nanos().try_into()?);
        self.vm.fd.set_clock(&kvm_clock_data { clock, ..Default::default() })?;
        self.command_all(state.vcpus.into_iter().map(|it| Command::Restore(it.into())))?;
        self.vm.restore_chips(&state.chips)?;
        self.board.restore(&state.board)?;
        trace!("the machine is restored, with {} devices", state.board.devices.len());
        self.board.after_restore();
        self.clocks.start(&self.vm)
    }

    /// Overwrites KVM's copy of the registers, and the devices. A drop does that too, but cannot tell of a failure.
    pub fn end(&mut self) -> Result<()> {
        self.overwrite().inspect(|()| self.has_ended = true)
    }

    fn overwrite(&mut self) -> Result<()> {
        self.reset()?;
        if self.needs_scrub {
            let entry = scrub::load(&self.ram)?;
            self.vcpus.iter_mut().try_for_each(|vcpu| vcpu.scrub(entry))?;
        }
        Ok(())
    }

    fn reset(&mut self) -> Result<()> {
        self.halt();
        self.board.reset();
        let chips = self.vm.restore_chips(&self.power_on_chips);
        // One failure must not spare the other vCPUs their overwriting.
        self.vcpus.iter_mut().map(|vcpu| vcpu.reset(None)).fold(chips, Result::and)
    }
}

impl Drop for VirtualMachine {
    fn drop(&mut self) {
        if !self.has_ended {
            let _failed_already = self.overwrite();
        }
        self.board.stop_workers();
    }
}

#[cfg(test)]
mod tests {
    use lacuna_devices::state::EncodedState;

    use super::*;

    #[test]
    fn a_saved_machine_has_at_most_255_vcpus() {
        let path = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../tests/checkpoints/stored/version-1.checkpoint"
        );
        let file = File::open(path).unwrap();
        let read = || crate::checkpoint::Manifest::read(&file).unwrap().machine;
        let mut state = read();
        state.vcpus.extend((1..255).flat_map(|_| read().vcpus));
        let decodes = |state: &MachineState| {
            EncodedState::new(state).unwrap().decode::<MachineState>().is_ok()
        };
        assert!(state.vcpus.len() == 255 && decodes(&state));
        state.vcpus.extend(read().vcpus);
        assert!(!decodes(&state));
    }
}
