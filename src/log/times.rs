//! The time index of a log: beside each segment, a file that says when its text was written.
//!
//! An entry is added when text comes and the last entry is a tick old, so a flood costs no more than a trickle. Each
//! has the tick in its upper 40 bits, and the offset within the segment in the lower 24. A log of an earlier version
//! has no index.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::util::{Millis, private_file};

const TICK_MILLIS: Millis = 100;
const ENTRY_BYTES: u64 = 8;
pub(super) const OFFSET_BITS: u32 = 24;

/// The text from `offset` up to the next stamp was written within a tick of `at`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Stamp {
    pub offset: u64,
    pub at: Millis,
}

pub(super) fn index_of(segment: &Path) -> PathBuf {
    segment.with_extension("times")
}

/// Adds to the index of one segment.
#[derive(Default)]
pub(super) struct IndexWriter {
    entries: u64,
    last_tick: Millis,
}

impl IndexWriter {
    /// Call it before the text is written, so that no reader sees text that has no time yet. If the entry cannot be
    /// written, the text has the time of the entry before.
    pub fn stamp(&mut self, segment: impl FnOnce() -> PathBuf, offset: u64, now: Millis) {
        let tick = now / TICK_MILLIS;
        if std::mem::replace(&mut self.last_tick, tick) == tick {
            return;
        }
        let entry = ((tick as u64) << OFFSET_BITS | offset).to_le_bytes();
        let file = private_file().open(index_of(&segment()));
        if file.and_then(|file| file.write_all_at(&entry, self.entries * ENTRY_BYTES)).is_ok() {
            self.entries += 1;
        }
    }
}

/// The index of one segment, as it was when it was opened.
pub(super) struct Index {
    file: File,
    /// The offset of the segment in its log.
    start: u64,
    entries: u64,
}

impl Index {
    pub fn open(segment: &Path, start: u64) -> Option<Self> {
        let file = File::open(index_of(segment)).ok()?;
        Some(Self { entries: file.metadata().ok()?.len() / ENTRY_BYTES, file, start })
    }

    /// The stamps of the text in `range`, which begin with the one that its first byte has.
    pub fn stamps(self, range: Range<u64>) -> impl Iterator<Item = Stamp> {
        let first = self.count_while(|stamp| stamp.offset <= range.start).saturating_sub(1);
        (first..self.entries).map_while(move |place| self.get(place).filter(|stamp| stamp.offset < range.end))
    }

    /// The first stamp whose text may have been written at `time` or later.
    pub fn first_since(&self, time: Millis) -> Option<Stamp> {
        self.get(self.count_while(|stamp| stamp.at + TICK_MILLIS <= time))
    }

    fn get(&self, place: u64) -> Option<Stamp> {
        let mut bytes = [0; ENTRY_BYTES as usize];
        self.file.read_exact_at(&mut bytes, place * ENTRY_BYTES).ok()?;
        let entry = u64::from_le_bytes(bytes);
        let (tick, offset) = (entry >> OFFSET_BITS, entry & ((1 << OFFSET_BITS) - 1));
        Some(Stamp { offset: self.start + offset, at: tick as Millis * TICK_MILLIS })
    }

    /// A binary search, so that a long index is not read whole.
    fn count_while(&self, holds: impl Fn(Stamp) -> bool) -> u64 {
        let (mut low, mut high) = (0, self.entries);
        while low < high {
            let middle = low.midpoint(high);
            if self.get(middle).is_some_and(&holds) {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::files::tests::scratch_log;
    use crate::util::now_millis;

    #[test]
    fn an_index_has_one_entry_for_each_tick_with_output_and_is_searched_by_offset_and_by_time() {
        let folder = tempfile::tempdir().unwrap();
        let (segment, mut writer) = (folder.path().join("0.log"), IndexWriter::default());
        for (offset, now) in [(0, 1000), (5, 1099), (10, 1100), (20, 5050), (30, 9000)] {
            writer.stamp(|| segment.clone(), offset, now);
        }
        let index = || Index::open(&segment, 100).unwrap();
        let stamps = |range| Vec::from_iter(index().stamps(range).map(|stamp| (stamp.offset, stamp.at)));
        assert_eq!(stamps(0..999), [(100, 1000), (110, 1100), (120, 5000), (130, 9000)]);
        assert_eq!(stamps(115..130), [(110, 1100), (120, 5000)]);
        let since = |time| index().first_since(time).map(|stamp| stamp.offset);
        assert_eq!(
            [0, 1099, 1100, 1200, 9100].map(since),
            [Some(100), Some(100), Some(110), Some(120), None]
        );
    }

    #[test]
    fn an_index_is_dropped_with_its_segment() {
        let (folder, log, mut appender) = scratch_log(1024);
        let before = now_millis();
        appender.append(&"1234567\n".repeat(1000));
        let kept = log.kept_range().unwrap();
        assert_eq!(log.stamps(kept.clone())[0].offset, kept.start);
        assert_eq!(log.offset_since(before), Some(kept.start));
        assert_eq!(log.offset_since(now_millis() + 1000), Some(kept.end));
        // Eight segments, their indexes, and the link to the newest.
        assert_eq!(std::fs::read_dir(folder.path().join("log")).unwrap().count(), 17);
    }
}
