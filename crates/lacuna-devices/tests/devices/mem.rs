use lacuna_devices::layout::{HOTPLUG_RAM, MEMORY_SLOT, first_bar_address};
use lacuna_devices::virtio::VirtioMem;
use lacuna_test_driver::{FREE, Guest, Virtio};

const MIB: u64 = 1 << 20;
const CONFIG: u64 = first_bar_address(MEMORY_SLOT) + 0x2000;
const PLUG: u64 = 0;
const UNPLUG: u64 = 1;
const UNPLUG_ALL: u64 = 2;
const STATE: u64 = 3;

/// Returns the response's type and its state.
fn ask(guest: &Guest, queue: &mut Virtio, [kind, mib, blocks]: [u64; 3]) -> [u8; 2] {
    let request = [kind, HOTPLUG_RAM.start + mib * MIB, blocks].map(u64::to_le_bytes);
    guest.put(FREE, request.as_flattened());
    assert_eq!(queue.call(guest, &[(FREE, 24, false), (FREE + 24, 10, true)]), Some(10));
    let response: [u8; 10] = guest.get(FREE + 24);
    [response[0], response[8]]
}

/// The usable, the plugged and the requested size.
fn sizes_in_mib(guest: &Guest) -> [u64; 3] {
    [32, 40, 48].map(|offset| u64::from(u32::from_le_bytes(guest.load(CONFIG + offset))) / MIB)
}

#[test]
fn a_guest_plugs_only_what_has_ram_behind_it() {
    let guest = Guest::with_virtio(MEMORY_SLOT, VirtioMem::new(133 * MIB));
    let mut queue = Virtio::start(&guest, MEMORY_SLOT, 0);
    let (ack, nack, error) = ([0, 0], [1, 0], [3, 0]);
    let dialogue = [
        ([PLUG, 0, 64], ack),
        ([PLUG, 126, 2], error),
        ([PLUG, 128, 3], nack),
        ([PLUG, 128, 2], ack),
        ([PLUG, 256, 1], error),
        ([UNPLUG, 1, 1], error),
        ([UNPLUG, 2, 0], error),
        ([UNPLUG, 2, 1], ack),
        ([UNPLUG, 2, 1], error),
        ([STATE, 0, 1], [0, 0]),
        ([STATE, 2, 1], [0, 1]),
        ([STATE, 0, 2], [0, 2]),
        ([9, 0, 1], error),
    ];
    for (request, response) in dialogue {
        assert_eq!(ask(&guest, &mut queue, request), response, "{request:?}");
    }
    assert_eq!(sizes_in_mib(&guest), [256, 130, 132]);
    assert_eq!(ask(&guest, &mut queue, [UNPLUG_ALL, 0, 0]), ack);
    assert_eq!(sizes_in_mib(&guest), [256, 0, 132]);
}

#[test]
fn a_restored_guest_keeps_its_blocks_and_can_get_more_but_not_fewer() {
    let guest = Guest::with_virtio(MEMORY_SLOT, VirtioMem::new(128 * MIB));
    ask(&guest, &mut Virtio::start(&guest, MEMORY_SLOT, 0), [PLUG, 0, 64]);
    let saved = guest.board.save().unwrap();
    let [smaller, larger] = [126, 512].map(|mib| {
        Guest::with_memory(guest.memory.clone(), |board| {
            board.plug_virtio("device", MEMORY_SLOT, VirtioMem::new(mib * MIB))
        })
    });
    assert!(smaller.board.restore(&saved).is_err());
    larger.board.restore(&saved).unwrap();
    assert_eq!(sizes_in_mib(&larger), [512, 128, 512]);
}
