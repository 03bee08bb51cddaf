//! A driver's request: the buffers of one descriptor chain.

use virtio_queue::DescriptorChain;
use vm_memory::GuestMemoryBackend;

use crate::GuestMemory;
use crate::buffers::{Buffers, DriverFault, Pause};

/// Windows' driver for SCSI puts 515 descriptors in an indirect table, whatever the device's limit is.
const MAX_CHAIN: usize = 1024;

/// A descriptor chain, read once, so that later changes to it have no effect.
pub struct VirtioRequest<'a> {
    /// What the device reads.
    pub input: Buffers<'a>,
    /// What the device writes.
    pub output: Buffers<'a>,
    /// Whether no other request is waiting in its ring.
    pub is_alone: bool,
    /// How many chains its output spans. It is 1, but after [`super::RequestOutcome::NeedsRoom`].
    pub chains: u16,
}

impl<'a> VirtioRequest<'a> {
    pub(super) fn new(
        memory: &'a GuestMemory,
        chain: DescriptorChain<&GuestMemory>,
        is_alone: bool,
        pause: &'a Pause<'a>,
    ) -> Result<Self, DriverFault> {
        let mut request =
            Self { input: Buffers::new(pause), output: Buffers::new(pause), is_alone, chains: 1 };
        let mut complete = false;
        for descriptor in chain.take(MAX_CHAIN) {
            let side =
                if descriptor.is_write_only() { &mut request.output } else { &mut request.input };
            if descriptor.len() != 0 {
                let slice = memory.get_slice(descriptor.addr(), descriptor.len() as usize);
                side.push(slice.or(Err(DriverFault("a buffer lies outside RAM")))?);
            }
            complete = !descriptor.has_next();
        }
        // The iterator ends quietly at a loop or a bad index.
        complete.then_some(request).ok_or(DriverFault("a chain loops, or has a bad index"))
    }

    pub(super) fn merge(&mut self, next: Self) {
        self.output.append(next.output);
        self.chains += 1;
    }
}
