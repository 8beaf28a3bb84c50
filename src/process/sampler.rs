//! The one reader of the process table. Callers that ask at the same time share one listing.
//!
//! Most of a machine's processes are old and never change, so a listing for watching reads those only now and
//! then. A listing for signalling reads them all. The functions that are not `async` block.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashMapExt};

use super::table::Entry;
use super::{Stat, Table, off_thread, sys};
use crate::util::lock;

/// How often watchers look at the table.
pub const TICK: Duration = Duration::from_secs(1);
/// When watching, a process is read again after at most this long.
const MAX_READING_AGE: Duration = Duration::from_secs(20);

static SAMPLER: LazyLock<Mutex<Sampler>> = LazyLock::new(Mutex::default);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Accuracy {
    /// Every process is listed, with its true parent. But an old one may have become a zombie, changed its session
    /// or begun another program since it was last read.
    ForWatching,
    Exact,
}

#[derive(Default)]
struct Sampler {
    readings: HashMap<i32, Reading>,
    last: Option<(Arc<Table>, Accuracy)>,
}

struct Reading {
    entry: Entry,
    first_read_at: Instant,
    read_at: Instant,
}

/// Every process, from a listing that began at `since` or later.
pub fn everything(since: Instant, accuracy: Accuracy) -> Arc<Table> {
    let mut sampler = lock(&SAMPLER);
    if let Some((table, its_accuracy)) = &sampler.last
        && table.listed_at >= since
        && *its_accuracy >= accuracy
    {
        return table.clone();
    }
    let now = Instant::now();
    sampler.refresh(&sys::pids(), sys::stat, accuracy, now);
    let table = Arc::new(Table::new(now, sampler.readings.values().map(|reading| reading.entry.clone())));
    sampler.last = Some((table.clone(), accuracy));
    table
}

/// A subreaper and all that is beneath it, where the system can list just those. Otherwise, every process.
pub fn around(subreaper: i32, since: Instant, accuracy: Accuracy) -> Arc<Table> {
    if !sys::HAS_SUBREAPER || !sys::lists_children() {
        return everything(since, accuracy);
    }
    let now = Instant::now();
    let mut pending = vec![subreaper];
    let mut entries = Vec::new();
    while let Some(pid) = pending.pop() {
        entries.extend(sys::stat(pid).map(Entry::from));
        pending.extend(sys::children(pid));
    }
    Arc::new(Table::new(now, entries))
}

/// Gives `look` every process as of now, off the runtime thread.
pub async fn look<T: Send + 'static>(
    accuracy: Accuracy,
    look: impl FnOnce(&Table) -> T + Send + 'static,
) -> T {
    look_since(Instant::now(), accuracy, look).await
}

/// Like `look`, with a listing that began at `since` or later.
pub async fn look_since<T: Send + 'static>(
    since: Instant,
    accuracy: Accuracy,
    look: impl FnOnce(&Table) -> T + Send + 'static,
) -> T {
    off_thread(move || look(&everything(since, accuracy))).await
}

/// Waits for the next tick, and returns its time.
pub async fn next_tick() -> Instant {
    let at = next_tick_at();
    tokio::time::sleep_until(at.into()).await;
    at
}

/// All watchers wake together, so one listing serves them all.
pub fn next_tick_at() -> Instant {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    *FIRST + TICK * (FIRST.elapsed().div_duration_f64(TICK) as u32 + 1)
}

impl Sampler {
    fn refresh(
        &mut self,
        pids: &[i32],
        read: impl Fn(i32) -> Option<Stat>,
        accuracy: Accuracy,
        now: Instant,
    ) {
        let mut earlier = std::mem::replace(&mut self.readings, HashMap::with_capacity(pids.len()));
        let mut unread = Vec::new();
        for &pid in pids {
            match earlier.remove(&pid) {
                Some(reading) if accuracy == Accuracy::ForWatching && !reading.is_due(now) => {
                    self.readings.insert(pid, reading);
                }
                reading => unread.push((pid, reading)),
            }
        }
        // What is left of `earlier` has gone, and its children have new parents.
        let orphans = self.readings.extract_if(|_, reading| earlier.contains_key(&reading.entry.stat.parent));
        unread.extend(orphans.map(|(pid, reading)| (pid, Some(reading))));
        for (pid, last) in unread {
            if let Some(stat) = read(pid) {
                self.readings.insert(pid, Reading::new(stat, last, now));
            }
        }
    }
}

impl Reading {
    fn new(stat: Stat, last: Option<Self>, now: Instant) -> Self {
        let is_same = |last: &Stat| (last.process, last.program) == (stat.process, stat.program);
        match last.filter(|last| is_same(&last.entry.stat)) {
            Some(last) => Self { entry: Entry { stat, ..last.entry }, read_at: now, ..last },
            None => Self { entry: stat.into(), first_read_at: now, read_at: now },
        }
    }

    /// The pause between readings doubles, because a process changes mostly when it is young.
    fn is_due(&self, now: Instant) -> bool {
        now - self.read_at >= MAX_READING_AGE.min(self.read_at - self.first_read_at)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::process::MadeUp;

    #[test]
    fn watching_reads_new_processes_and_orphans_but_old_ones_only_now_and_then() {
        let mut sampler = Sampler::default();
        let start = Instant::now();
        let mut reads_at = |second, pids: &[i32], accuracy| {
            let table = MadeUp::table(pids.iter().map(|&pid| MadeUp::new(pid, pid - 1, 1)));
            let reads = RefCell::new(Vec::new());
            let read = |pid| {
                reads.borrow_mut().push(pid);
                table.stat(MadeUp::process(pid)).copied()
            };
            sampler.refresh(pids, read, accuracy, start + Duration::from_secs(second));
            reads.into_inner()
        };
        let mut seconds = Vec::from_iter(0..80);
        seconds.retain(|&second| !reads_at(second, &[1, 2, 3], Accuracy::ForWatching).is_empty());
        assert_eq!(seconds, [0, 1, 2, 4, 8, 16, 32, 52, 72]);
        assert_eq!(reads_at(81, &[1, 3, 9], Accuracy::ForWatching), [9, 3]);
        assert_eq!(reads_at(82, &[1, 3, 9], Accuracy::Exact), [1, 3, 9]);
    }
}
