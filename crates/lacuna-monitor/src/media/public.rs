//! A disk of a machine that can be saved. Its device and the saver share it.

use std::fs::File;
use std::sync::Arc;

use anyhow::Result;
use lacuna_disk::{BLOCK, Disk, DiskError, Journal};
use lacuna_erase::to_usize;
use lacuna_protocol::Descriptor;
use lacuna_protocol::agent_service::MemfdPayload;
use lacuna_protocol::saving::{BlockRun, LayerFile};
use lacuna_vmm::checkpoint::{PIECE, Section, Writer};
use parking_lot::Mutex;

#[derive(Clone)]
pub struct PublicDisk(Arc<Mutex<Stack>>);

struct Stack {
    journal: Journal,
    /// The layers between the image and the journal.
    below: Vec<(File, Vec<BlockRun>)>,
    requests: u64,
}

impl PublicDisk {
    pub fn new(journal: Journal, below: Vec<(File, Vec<BlockRun>)>) -> Self {
        Self(Arc::new(Stack { journal, below, requests: 0 }.into()))
    }

    pub fn requests(&self) -> u64 {
        self.0.lock().requests
    }

    pub fn freeze(&self) -> Result<Vec<LayerFile>> {
        let Stack { journal, below, .. } = &mut *self.0.lock();
        let top = journal.freeze();
        let layers = below.iter().map(|(file, runs)| (file, runs)).chain([(journal.file(), &top)]);
        layers
            .map(|(file, runs)| {
                Ok(LayerFile { file: Descriptor::copy_of(file)?, runs: MemfdPayload::pack(runs)? })
            })
            .collect()
    }

    /// Writes each block in which it differs from the image.
    pub fn write_to(&self, writer: &mut Writer) -> Result<Section> {
        let Stack { journal, below, .. } = &mut *self.0.lock();
        let mut runs = journal.runs();
        runs.extend(below.iter().flat_map(|(_, runs)| runs));
        runs.sort_by_key(|run| run.first);
        let mut buffer = vec![0; PIECE];
        let mut offset = 0;
        for BlockRun { first, count, .. } in runs {
            let [start, end] = [first, first + count].map(|block| block * BLOCK as u64);
            offset = start.max(offset);
            while offset < end {
                let piece = &mut buffer[..PIECE.min(to_usize(end - offset))];
                journal.read_at(offset, piece)?;
                writer.add(offset, piece)?;
                offset += piece.len() as u64;
            }
        }
        Ok(writer.end_section())
    }

    fn serve<T>(&self, request: impl FnOnce(&mut Journal) -> T) -> T {
        let mut stack = self.0.lock();
        stack.requests += 1;
        request(&mut stack.journal)
    }
}

impl Disk for PublicDisk {
    fn size(&self) -> u64 {
        self.0.lock().journal.size()
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<(), DiskError> {
        self.serve(|journal| journal.read_at(offset, buffer))
    }

    fn write_at(&mut self, offset: u64, data: &[u8]) -> Result<(), DiskError> {
        self.serve(|journal| journal.write_at(offset, data))
    }
}
