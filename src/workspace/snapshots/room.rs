//! Prunes the folder of snapshots before new ones could take it past its limit.

use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use crate::workspace::files;

const MAX_AGE: Duration = Duration::from_secs(30 * 24 * 3600);
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);

pub struct Room {
    max_bytes: u64,
    /// What may still be written before the next pruning.
    free_bytes: u64,
    last_pruned: Option<Instant>,
    /// The most that each unfinished snapshot will write.
    reserved: Vec<Weak<u64>>,
}

impl Room {
    pub fn new(max_bytes: u64) -> Self {
        Self { max_bytes, free_bytes: 0, last_pruned: None, reserved: Vec::new() }
    }

    /// The bytes stay reserved until the result is dropped. It blocks.
    pub fn reserve(&mut self, objects: &Path, bytes: u64) -> Arc<u64> {
        let reservation = Arc::new(bytes);
        self.reserved.retain(|other| other.strong_count() > 0);
        self.reserved.push(Arc::downgrade(&reservation));
        if bytes <= self.free_bytes && self.last_pruned.is_some_and(|time| time.elapsed() < PRUNE_INTERVAL) {
            self.free_bytes -= bytes;
            return reservation;
        }
        let unfinished: u64 = self.reserved.iter().filter_map(Weak::upgrade).map(|bytes| *bytes).sum();
        self.free_bytes = self.max_bytes / 8;
        // As much again is left for another server.
        let max_bytes = self.max_bytes.saturating_sub(unfinished + 2 * self.free_bytes);
        // Git renews the time of an object whenever a snapshot writes it again.
        files::prune(objects, files::Retention { max_age: MAX_AGE, max_bytes });
        self.last_pruned = Some(Instant::now());
        reservation
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapshots_that_are_written_together_never_take_the_folder_past_its_limit() {
        let (folder, limit) = (tempfile::tempdir().unwrap(), 1 << 20);
        let mut room = Room::new(limit);
        let stored = || -> u64 {
            std::fs::read_dir(&folder).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
        };
        for round in 0..20 {
            let sizes = [40 << 10, 200 << 10, 100 << 10];
            let reserved = sizes.map(|bytes| room.reserve(folder.path(), bytes));
            for bytes in &reserved {
                std::fs::write(folder.path().join(format!("{round}-{bytes}")), vec![0; **bytes as usize])
                    .unwrap();
            }
            assert!(stored() <= limit, "{}", stored());
        }
        assert!(stored() > limit / 2);
    }
}
