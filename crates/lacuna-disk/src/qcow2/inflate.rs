//! Decompresses qcow2's clusters.

use lacuna_erase::{PageBuffer, to_usize};
use miniz_oxide::inflate::TINFLStatus;
use miniz_oxide::inflate::core::inflate_flags::TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF;
use miniz_oxide::inflate::core::{DecompressorOxide, decompress};

use super::entry::CompressedCluster;
use super::header::{Compression, Qcow2Header};
use crate::file::ImageFile;
use crate::{Disk, DiskError, Result};

/// Decompresses clusters, and keeps the last one: guests read less than a cluster at a time.
#[derive(Default)]
pub struct Inflater {
    held: Option<CompressedCluster>,
    input: PageBuffer,
    output: PageBuffer,
}

impl Inflater {
    pub fn cluster(
        &mut self,
        header: &Qcow2Header,
        file: &mut ImageFile,
        cluster: CompressedCluster,
    ) -> Result<&[u8]> {
        let output = self.output.at_least(to_usize(header.cluster_size()));
        if self.held != Some(cluster) {
            self.held = None;
            let input = self.input.at_least(to_usize(cluster.len));
            file.read_at(cluster.offset, input)?;
            match header.compression {
                Compression::Deflate => deflate(input, output),
                Compression::Zstd => zstd(input, output),
            }
            .ok_or(DiskError::Damaged("a compressed cluster does not decompress"))?;
            self.held = Some(cluster);
        }
        Ok(output)
    }
}

// In both formats the input runs on to the end of a sector, into other clusters' data.

fn deflate(input: &[u8], output: &mut [u8]) -> Option<()> {
    let mut state = Box::<DecompressorOxide>::default();
    let (status, _, written) =
        decompress(&mut state, input, output, 0, TINFL_FLAG_USING_NON_WRAPPING_OUTPUT_BUF);
    let ended = matches!(status, TINFLStatus::Done | TINFLStatus::HasMoreOutput);
    (ended && written == output.len()).then_some(())
}

/// Takes whole frames, so that a frame cannot make the decoder allocate a window.
fn zstd(mut input: &[u8], mut output: &mut [u8]) -> Option<()> {
    while !output.is_empty() {
        let frame_len = zstd_safe::find_frame_compressed_size(input).ok()?;
        let (frame, rest) = input.split_at_checked(frame_len)?;
        let written = zstd_safe::decompress(output, frame).ok().filter(|&written| written > 0)?;
        (input, output) = (rest, &mut output[written..]);
    }
    Some(())
}
