//! The file of `--kernel`.
#![no_main]
#![expect(clippy::unwrap_used, reason = "a failure here is a finding")]

use lacuna_devices::GuestMemory;
use vm_memory::GuestAddress;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ram = GuestMemory::from_ranges(&[(GuestAddress(0), 32 << 20)]).unwrap();
    let _refused = lacuna_vmm::load_kernel(&mut lacuna_fuzz::file(bytes), &ram);
});
