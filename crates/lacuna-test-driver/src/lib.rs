//! Plays a guest against a [`Board`], for tests and benchmarks. It knows the devices only through
//! their ports, configuration space and rings.
#![expect(clippy::unwrap_used, reason = "a failure here is a failed test")]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use lacuna_devices::layout::PCI_CONFIG_PORT;
use lacuna_devices::standard::VIDEO_RAM_SIZE;
use lacuna_devices::virtio::VirtioDevice;
use lacuna_devices::wiring::{Doorbells, Interrupts, VideoRam, Wiring};
use lacuna_devices::{Board, GuestMemory};
use parking_lot::Mutex;
use vm_memory::{Bytes, GuestAddress};
use vmm_sys_util::eventfd::EventFd;

pub const RAM: u64 = 32 << 20;
pub const RING_SIZE: u16 = 16;
/// Guest memory from here on is the caller's.
pub const FREE: u64 = 1 << 20;

/// Stands in for the hypervisor, and records what the devices asked of it.
#[derive(Default)]
pub struct Recorder {
    pub asserted_lines: Mutex<BTreeSet<u8>>,
    pub messages: Mutex<Vec<(u64, u32)>>,
    pub doorbells: Mutex<BTreeSet<u64>>,
}

impl Interrupts for Recorder {
    fn set_line(&self, line: u8, asserted: bool) {
        let mut lines = self.asserted_lines.lock();
        let _changed = if asserted { lines.insert(line) } else { lines.remove(&line) };
    }

    fn send_msi(&self, address: u64, data: u32) {
        self.messages.lock().push((address, data));
    }
}

impl Doorbells for Recorder {
    fn attach(&self, address: u64, _: &EventFd) -> bool {
        self.doorbells.lock().insert(address)
    }

    fn detach(&self, address: u64, _: &EventFd) {
        assert!(self.doorbells.lock().remove(&address));
    }
}

/// The guest reaches it only as MMIO.
pub struct PlainVideoRam(GuestMemory);

impl Default for PlainVideoRam {
    fn default() -> Self {
        Self(GuestMemory::from_ranges(&[(GuestAddress(0), VIDEO_RAM_SIZE)]).unwrap())
    }
}

impl VideoRam for PlainVideoRam {
    fn memory(&self) -> &GuestMemory {
        &self.0
    }

    fn move_to(&self, _: Option<u64>) {}
}

pub struct Guest {
    pub board: Arc<Board>,
    pub memory: GuestMemory,
    pub recorder: Arc<Recorder>,
    /// Where the virtio drivers' rings start.
    pub first_ring: u64,
}

impl Guest {
    /// `plug` adds the devices that not every board has.
    pub fn new(plug: impl FnOnce(&mut Board) -> Result<()>) -> Self {
        let ram = [(GuestAddress(0), lacuna_erase::to_usize(RAM))];
        Self::with_memory(GuestMemory::from_ranges(&ram).unwrap(), plug)
    }

    pub fn with_virtio(slot: u8, device: impl VirtioDevice) -> Self {
        Self::new(|board| board.plug_virtio("device", slot, device))
    }

    pub fn with_memory(memory: GuestMemory, plug: impl FnOnce(&mut Board) -> Result<()>) -> Self {
        let recorder = Arc::new(Recorder::default());
        let wiring = Wiring {
            memory: memory.clone(),
            interrupts: recorder.clone(),
            doorbells: recorder.clone(),
        };
        let mut board = Board::new(wiring, &memory, 2).unwrap();
        plug(&mut board).unwrap();
        let board = board.finish(2, vec![("etc/example", b"contents".to_vec())]).unwrap();
        Self { board, memory, recorder, first_ring: 0 }
    }

    pub fn put(&self, address: u64, bytes: &[u8]) {
        self.memory.write_slice(bytes, GuestAddress(address)).unwrap();
    }

    pub fn get<const N: usize>(&self, address: u64) -> [u8; N] {
        let mut bytes = [0; N];
        self.memory.read_slice(&mut bytes, GuestAddress(address)).unwrap();
        bytes
    }

    pub fn input<const N: usize>(&self, port: u16) -> [u8; N] {
        let mut bytes = [0; N];
        self.board.read_port(port, &mut bytes);
        bytes
    }

    /// A write that has no effect outside the board.
    pub fn output(&self, port: u16, bytes: &[u8]) {
        assert!(self.board.write_port(port, bytes).is_none());
    }

    pub fn load<const N: usize>(&self, address: u64) -> [u8; N] {
        let mut bytes = [0; N];
        self.board.read_memory(address, &mut bytes);
        bytes
    }

    /// A write that has no effect outside the board.
    pub fn store(&self, address: u64, bytes: &[u8]) {
        assert!(self.board.write_memory(address, bytes).is_none());
    }

    /// Selects a register, and returns its data port.
    fn select(&self, slot: u8, offset: u8) -> u16 {
        self.output(PCI_CONFIG_PORT, &[offset & 0xfc, slot << 3, 0, 0x80]);
        PCI_CONFIG_PORT + 4 + u16::from(offset % 4)
    }

    pub fn read_config<const N: usize>(&self, slot: u8, offset: u8) -> [u8; N] {
        self.input(self.select(slot, offset))
    }

    pub fn write_config(&self, slot: u8, offset: u8, bytes: &[u8]) {
        self.output(self.select(slot, offset), bytes);
    }

    /// The offsets of a function's capabilities, by ID and, for virtio's, by type.
    pub fn capabilities(&self, slot: u8) -> BTreeMap<(u8, u8), u8> {
        let mut found = BTreeMap::new();
        let [mut offset] = self.read_config(slot, 0x34);
        while offset != 0 {
            let [id, next, _, kind] = self.read_config(slot, offset);
            found.insert((id, if id == 0x09 { kind } else { 0 }), offset);
            offset = next;
        }
        found
    }

    /// Does, on this thread, what the devices' workers would do.
    pub fn run_devices(&self) {
        self.board.serve_pending();
    }

    /// Runs `test` while each device's worker has a thread. The workers cannot be started again.
    pub fn with_workers<T>(&self, test: impl FnOnce() -> T) -> T {
        std::thread::scope(|scope| {
            self.board.workers().into_iter().for_each(|worker| drop(scope.spawn(worker.body)));
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(test));
            self.board.stop_workers();
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

/// A buffer in guest memory: its address, its length, and whether the device writes it.
pub type Segment = (u64, u32, bool);

/// A virtio driver for one queue of one device.
pub struct Virtio {
    pub common: u64,
    pub doorbell: u64,
    pub isr: u64,
    pub config: u64,
    /// The descriptor table, with the two rings on the pages after it.
    pub rings: u64,
    submitted: u16,
}

impl Virtio {
    pub const STATUS: u64 = 0x14;

    /// Finds the device's structures, and goes on from where the queue's ring stands.
    pub fn find(guest: &Guest, slot: u8, queue: u16) -> Self {
        let dword = |offset| u64::from(u32::from_le_bytes(guest.read_config(slot, offset)));
        let bar = dword(0x10) & !0xf | dword(0x14) << 32;
        let capabilities = guest.capabilities(slot);
        let [common, doorbell, isr, config] = [1, 2, 3, 4]
            .map(|kind| capabilities.get(&(0x09, kind)).map_or(0, |at| bar + dword(at + 8)));
        let rings = guest.first_ring + (4 * u64::from(slot) + u64::from(queue)) * 0x4000;
        let submitted = u16::from_le_bytes(guest.get(rings + 0x1002));
        Self { common, doorbell, isr, config, rings, submitted }
    }

    /// Starts the device with the queue on MSI-X vector 1.
    pub fn start(guest: &Guest, slot: u8, queue: u16) -> Self {
        let [driver] = Self::start_all(guest, slot, [queue]);
        driver
    }

    /// The same for up to four queues.
    pub fn start_all<const N: usize>(guest: &Guest, slot: u8, queues: [u16; N]) -> [Self; N] {
        Self::start_with(guest, slot, queues, 0)
    }

    /// The same, and it accepts these of the device's own features.
    pub fn start_with<const N: usize>(
        guest: &Guest,
        slot: u8,
        queues: [u16; N],
        features: u32,
    ) -> [Self; N] {
        guest.write_config(slot, 0x04, &[0x06, 0]);
        let common = Self::find(guest, slot, 0).common;
        let set = |offset, bytes: &[u8]| guest.store(common + offset, bytes);
        set(Self::STATUS, &[0]);
        for (half, accepted) in (0_u32..).zip([features, 1]) {
            set(0x08, &half.to_le_bytes());
            set(0x0c, &accepted.to_le_bytes());
        }
        set(Self::STATUS, &[0x0b]);
        let drivers = queues.map(|queue| {
            let driver = Self { submitted: 0, ..Self::find(guest, slot, queue) };
            let rings = driver.rings;
            guest.put(rings, &[0; 0x3000]);
            for (offset, value) in [(0x16, queue), (0x18, RING_SIZE), (0x1a, 1), (0x1c, 1)] {
                set(offset, &value.to_le_bytes());
            }
            for area in 0..3 {
                set(0x20 + 8 * area, &(rings + 0x1000 * area).to_le_bytes());
            }
            driver
        });
        set(Self::STATUS, &[0x0f]);
        assert_eq!(guest.load(common + Self::STATUS), [0x0f]);
        drivers
    }

    pub fn put_descriptor(
        &self,
        guest: &Guest,
        index: u16,
        (address, len): (u64, u32),
        flags: u16,
        next: u16,
    ) {
        let fields = u128::from(next) << 112
            | u128::from(flags) << 96
            | u128::from(len) << 64
            | u128::from(address);
        guest.put(self.rings + 16 * u64::from(index), &fields.to_le_bytes());
    }

    /// Makes the chain that starts at descriptor 0 available, and rings the doorbell.
    pub fn offer(&mut self, guest: &Guest) {
        self.submitted = self.submitted.wrapping_add(1);
        guest.put(self.rings + 0x1002, &self.submitted.to_le_bytes());
        guest.store(self.doorbell, &[0; 2]);
    }

    pub fn submit(&mut self, guest: &Guest, segments: &[Segment]) {
        for (index, &(address, len, writable)) in (0..).zip(segments) {
            let flags =
                u16::from(usize::from(index) + 1 < segments.len()) | u16::from(writable) << 1;
            self.put_descriptor(guest, index, (address, len), flags, index + 1);
        }
        self.offer(guest);
    }

    /// Adds a buffer for the device to write, beside the ones that are waiting.
    pub fn add_buffer(&mut self, guest: &Guest, buffer: (u64, u32)) {
        let index = self.submitted % RING_SIZE;
        self.put_descriptor(guest, index, buffer, 2, 0);
        guest.put(self.rings + 0x1004 + 2 * u64::from(index), &index.to_le_bytes());
        self.offer(guest);
        guest.run_devices();
    }

    /// The head and the length of each request that the device has used, while they fit the ring.
    pub fn all_used(&self, guest: &Guest) -> Vec<[u32; 2]> {
        let used = self.rings + 0x2000;
        let element =
            |index: u64| [4_u64, 8].map(|at| u32::from_le_bytes(guest.get(used + 8 * index + at)));
        (0..u16::from_le_bytes(guest.get(used + 2)).into()).map(element).collect()
    }

    /// How many bytes the device wrote, once it has used the last request.
    pub fn used(&self, guest: &Guest) -> Option<u32> {
        let used = self.rings + 0x2000;
        let element = u64::from(self.submitted.wrapping_sub(1) % RING_SIZE);
        let done = u16::from_le_bytes(guest.get(used + 2)) == self.submitted;
        done.then(|| u32::from_le_bytes(guest.get(used + 8 + 8 * element)))
    }

    pub fn call(&mut self, guest: &Guest, segments: &[Segment]) -> Option<u32> {
        self.submit(guest, segments);
        guest.run_devices();
        self.used(guest)
    }

    /// Sends a command of 32-bit words, and returns the reply's words if it comes at once.
    pub fn command<const N: usize>(&mut self, guest: &Guest, words: &[u32]) -> Option<[u32; N]> {
        let (question, answer) = (self.rings + 0x3000, self.rings + 0x3800);
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        guest.put(question, &bytes);
        let [len, room] = [bytes.len(), 4 * N].map(|len| u32::try_from(len).unwrap());
        self.call(guest, &[(question, len, false), (answer, room, true)])?;
        Some(std::array::from_fn(|index| u32::from_le_bytes(guest.get(answer + 4 * index as u64))))
    }

    /// Sends a virtio-gpu command, and returns the reply's type.
    pub fn call_gpu(&mut self, guest: &Guest, command: u32, body: &[u32]) -> u32 {
        self.command::<6>(guest, &[&[command, 0, 0, 0, 0, 0], body].concat()).unwrap()[0]
    }

    /// Shows, as resource 1, a picture in BGRX that lies at [`FREE`].
    pub fn show_picture(&mut self, guest: &Guest, width: u32, height: u32) {
        let address = u32::try_from(FREE).unwrap();
        for (command, body) in [
            (0x101, &[1, 2, width, height][..]),
            (0x106, &[1, 1, address, 0, 4 * width * height, 0]),
            (0x103, &[0, 0, width, height, 0, 1]),
        ] {
            assert_eq!(self.call_gpu(guest, command, body), 0x1100);
        }
    }

    /// Submits a virtio-blk request, whose status [`Virtio::block_status`] then gives.
    pub fn submit_block(&mut self, guest: &Guest, kind: u32, sector: u64, data: &[Segment]) {
        let header = self.rings + 0x3000;
        guest.put(header, &(u128::from(sector) << 64 | u128::from(kind)).to_le_bytes());
        guest.put(header + 16, &[0xff]);
        self.submit(guest, &[&[(header, 16, false)], data, &[(header + 16, 1, true)]].concat());
    }

    pub fn block_status(&self, guest: &Guest) -> Option<u8> {
        self.used(guest).map(|_| guest.get::<1>(self.rings + 0x3010)[0])
    }

    pub fn call_block(
        &mut self,
        guest: &Guest,
        kind: u32,
        sector: u64,
        data: &[Segment],
    ) -> Option<u8> {
        self.submit_block(guest, kind, sector, data);
        guest.run_devices();
        self.block_status(guest)
    }
}
