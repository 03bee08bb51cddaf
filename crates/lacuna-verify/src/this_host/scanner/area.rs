//! Searches ranges of a file or of RAM, on every processor.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use lacuna_erase::{PAGE, PageBuffer, to_usize};
use parking_lot::Mutex;
use rustix::fs::OFlags;

use crate::this_host::markers::{Counter, Counts, Form, MARKERS};

/// What one thread searches at a time.
const PART: u64 = 64 << 20;
/// It fits a processor's cache.
const BUFFER: usize = 256 << 10;
const MOST_THREADS: usize = 8;

pub struct Area {
    path: PathBuf,
    flags: OFlags,
    /// Each starts on a page boundary.
    ranges: Vec<Range<u64>>,
}

impl Area {
    /// It is read past the page cache, where the search would otherwise leave what it finds.
    pub fn on_disk(path: PathBuf, ranges: Vec<Range<u64>>) -> Self {
        Self { path, flags: OFlags::DIRECT, ranges }
    }

    pub fn in_kernel(path: PathBuf, ranges: Vec<Range<u64>>) -> Self {
        Self { path, flags: OFlags::empty(), ranges }
    }

    pub fn len(&self) -> u64 {
        total_len(&self.ranges)
    }

    pub fn count(&self, markers: &[u64; MARKERS], forms: &[Form]) -> Result<Counts> {
        let counts =
            in_parts(&self.ranges, |part| self.count_in(part, Counter::new(markers, forms)));
        counts.with_context(|| format!("cannot search {}", self.path.display()))
    }

    fn count_in(&self, mut part: Range<u64>, mut counter: Counter) -> Result<Counts> {
        let flags = self.flags.bits().cast_signed();
        let file = File::options().read(true).custom_flags(flags).open(&self.path)?;
        let mut buffer = PageBuffer::new(BUFFER);
        while !part.is_empty() {
            let wanted = to_usize(part.end - part.start).next_multiple_of(PAGE).min(BUFFER);
            let len @ 1.. = file.read_at(&mut buffer[..wanted], part.start)? else {
                return Err(anyhow!("it ends early"));
            };
            counter.add(&buffer[..len]);
            part.start += len as u64;
        }
        // /proc/kcore keeps the last page that it has read. The first page of RAM is the firmware's.
        file.read_at(&mut buffer[..PAGE], self.ranges[0].start)?;
        Ok(counter.counts)
    }
}

pub fn total_len(ranges: &[Range<u64>]) -> u64 {
    ranges.iter().map(|range| range.end - range.start).sum()
}

/// Cuts the ranges into parts, and adds up what `count` finds in each.
pub fn in_parts(
    ranges: &[Range<u64>],
    count: impl Fn(Range<u64>) -> Result<Counts> + Sync,
) -> Result<Counts> {
    let cut = |range: &Range<u64>| {
        let end = range.end;
        range.clone().step_by(to_usize(PART)).map(move |start| start..end.min(start + PART))
    };
    let (parts, total) = (Mutex::new(ranges.iter().flat_map(cut)), Mutex::new(Counts::default()));
    let next = || parts.lock().next();
    let work = || {
        while let Some(part) = next() {
            let (more, mut total) = (count(part)?, total.lock());
            *total = total.plus(more);
        }
        anyhow::Ok(())
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers.into_iter().try_for_each(|it| it.join().map_err(|_| anyhow!("a search failed"))?)
    })?;
    Ok(total.into_inner())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::this_host::markers::Marker;

    #[test]
    fn only_the_ranges_are_searched_and_a_short_file_is_an_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let (marker, mut text) = (Marker { index: 0, value: 0x1234_5678_9abc_def0 }, [0; 16]);
        marker.fill(&mut text);
        for offset in [100, 4096, 4096 + BUFFER as u64 - 5, PART + 9000, 2 * PART + 10] {
            file.as_file().write_all_at(&text, offset).unwrap();
        }
        let count = |end| {
            let area = Area::in_kernel(file.path().into(), vec![4096..2 * PART, 2 * PART..end]);
            area.count(&[marker.value; MARKERS], &[Form::Text]).map(|it| it.of(&[marker]))
        };
        assert_eq!(count(2 * PART + 26).unwrap(), 4);
        assert!(count(2 * PART + 27).is_err());
    }
}
