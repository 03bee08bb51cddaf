use std::fs::File;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use lacuna_devices::layout::HIGH_RAM_START;
use lacuna_devices::wiring::Wiring;
use lacuna_devices::{Board, FirmwareConfig, GuestMemory, Parts};
use lacuna_erase::{PrivateMemory, to_usize};

use crate::acpi::{self, Extras, Linker};
use crate::boot::{self, Boot, BootDevice, Loader};
use crate::ram;
use crate::vcpu::{Model, Remote, Vcpu};
use crate::vfio::Assignments;
use crate::vm::{Chips, Vm};

pub struct Config {
    pub kvm: File,
    pub memory_bytes: u64,
    pub cpus: u8,
    pub boot: Boot,
    pub parts: Parts,
    /// Whether assigned devices can come and go.
    pub has_hotplug: bool,
    pub boot_order: Vec<BootDevice>,
    /// More files for fw_cfg, which the guest's own programs can read.
    pub guest_files: Vec<(&'static str, Vec<u8>)>,
}

/// Dropping it stops the guest, overwrites its registers, and lets its threads end.
pub struct Machine {
    vm: Arc<Vm>,
    power_on_chips: Chips,
    ram: GuestMemory,
    board: Arc<Board>,
    tables: Linker,
    loader: Loader,
    vcpus: Vec<Remote>,
}

impl Machine {
    /// Each of the vCPUs needs a thread before [`Machine::boot`].
    pub fn new(config: Config, memory: &'static PrivateMemory) -> Result<(Self, Vec<Vcpu>)> {
        let Config {
            kvm,
            memory_bytes,
            cpus,
            boot,
            mut parts,
            has_hotplug,
            boot_order,
            mut guest_files,
        } = config;
        guest_files.push(boot::order(&boot_order));
        let vm = Arc::new(Vm::new(kvm)?);
        memory.cover_vm(&vm.fd).context("cannot give the machine to the kernel module")?;
        let model = Model::prepare(&vm)?;
        let ranges = ram::ranges(memory_bytes);
        let ram_end = ranges.last().map_or(0, |range| range.end);
        let high_window =
            ram_end.max(HIGH_RAM_START).next_multiple_of(1 << 30)..model.address_limit();
        ensure!(
            !high_window.is_empty(),
            "this processor cannot address that much RAM; lower --memory"
        );

        let mapping = memory.map_guest_ram(to_usize(memory_bytes));
        let ram = ram::place(
            mapping.context("cannot allocate the guest's RAM; lower --memory")?,
            &ranges,
        )?;
        vm.add_memory(&ram)?;
        let roms = boot.option_roms()?;
        let loader = Loader::new(boot, memory, &vm)?;
        parts.flash = loader.flash();
        let power_on_chips = vm.add_chips()?;

        let tables = acpi::tables(
            cpus,
            &high_window,
            Extras { has_seat: parts.screen.is_some(), has_hotplug },
        );
        let firmware_config = FirmwareConfig::new(
            cpus,
            [boot::firmware_files(&ram, &tables), roms, guest_files].concat(),
        );
        let wiring = Wiring { memory: ram.clone(), interrupts: vm.clone(), doorbells: vm.clone() };
        let board = Arc::new(Board::new(&wiring, cpus, firmware_config, parts)?);
        let (vcpus, runners) =
            (0..cpus).map(|id| model.create(&vm, id, cpus)).collect::<Result<_>>()?;
        Ok((Self { vm, power_on_chips, ram, board, tables, loader, vcpus }, runners))
    }

    pub fn board(&self) -> &Arc<Board> {
        &self.board
    }

    /// For one thread, which opens and closes the devices.
    pub fn assignments(&self) -> Result<Assignments> {
        Assignments::new(self.vm.clone(), self.ram.clone(), self.board.clone())
    }

    /// Starts the guest from power-on, whatever it was doing. Its disks keep their contents.
    pub fn boot(&mut self) -> Result<()> {
        self.reset()?;
        let entry = self.loader.load(&self.ram, &self.tables)?;
        if let Some(first) = self.vcpus.first_mut() {
            first.reset(entry)?;
        }
        self.board.resume();
        self.vcpus.iter_mut().try_for_each(Remote::run)
    }

    /// Returns once neither a vCPU nor a device is running.
    pub fn halt(&mut self) {
        self.vcpus.iter_mut().for_each(Remote::halt);
        self.board.pause();
    }

    fn reset(&mut self) -> Result<()> {
        self.halt();
        self.board.reset();
        let chips = self.vm.restore_chips(&self.power_on_chips);
        // One failure must not spare the other vCPUs their overwriting.
        self.vcpus.iter_mut().map(|vcpu| vcpu.reset(None)).fold(chips, Result::and)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.reset();
        self.board.functions().iter().for_each(|function| function.retire());
    }
}
