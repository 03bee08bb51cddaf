//! virtio-fs, with one queue for requests beside the urgent one.

use std::sync::Arc;

use lacuna_files::{FileSystem, MAX_REQUEST};
use lacuna_protocol::guest::FILES_TAG;

use super::{RequestOutcome, ServeResult, VirtioDescription, VirtioDevice, VirtioRequest};
use crate::state::DeviceModel;

const TAG_FIELD: usize = 36;

pub struct VirtioFs {
    files: Box<dyn FileSystem>,
    /// The guest cannot change a request here while it is being checked.
    request: Vec<u8>,
}

impl VirtioFs {
    pub fn new(files: Box<dyn FileSystem>) -> Self {
        Self { files, request: vec![0; MAX_REQUEST] }
    }
}

impl VirtioDevice for VirtioFs {
    fn describe(&self) -> VirtioDescription {
        let tag = FILES_TAG.bytes().chain(std::iter::repeat(0)).take(TAG_FIELD);
        VirtioDescription {
            model: DeviceModel { name: "virtio-fs", version: 1 },
            thread_name: "files",
            device_id: 26,
            pci_class: 0x01_80_00,
            features: 0,
            queues: 2,
            config: Some(Arc::new(tag.chain(1_u32.to_le_bytes()).collect::<Vec<_>>())),
        }
    }

    fn serve(
        &mut self,
        _queue: usize,
        VirtioRequest { mut input, mut output, .. }: VirtioRequest,
    ) -> ServeResult {
        let request = &mut self.request[..input.len().min(MAX_REQUEST)];
        input.read(request)?;
        Ok(RequestOutcome::Used(output.write(self.files.answer(request))))
    }

    fn reset(&mut self) {
        self.request.fill(0);
    }
}
