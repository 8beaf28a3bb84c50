//! Decides when the store is scanned, and runs each scan off the runtime thread.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;

use super::records::{Found, Records, Search};
use crate::util::{lock, sleep_until};

/// The pause between scans while a subagent is active.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// The least pause between scans, however many events ask for one.
const MIN_INTERVAL: Duration = Duration::from_millis(50);

/// At most one scan runs at a time.
pub struct Scans {
    records: Arc<Mutex<Records>>,
    running: Option<JoinHandle<Found>>,
    due_at: Option<Instant>,
    last_ended_at: Option<Instant>,
}

impl Scans {
    pub fn new(records: Records) -> Self {
        let records = Arc::new(Mutex::new(records));
        Self { records, running: None, due_at: None, last_ended_at: None }
    }

    /// Asks for a scan that starts after this call.
    pub fn request(&mut self) {
        self.start_by(self.last_ended_at.map_or_else(Instant::now, |ended| ended + MIN_INTERVAL));
    }

    pub fn poll(&mut self) {
        self.start_by(Instant::now() + POLL_INTERVAL);
    }

    /// Waits for the next scan to finish. `search` is called when it starts. It is safe to cancel.
    pub async fn next(&mut self, search: impl FnOnce() -> Search) -> Found {
        if self.running.is_none() {
            sleep_until(self.due_at).await;
            self.due_at = None;
            let (records, search) = (self.records.clone(), search());
            self.running = Some(tokio::task::spawn_blocking(move || lock(&records).scan(search)));
        }
        let found = self.running.as_mut().expect("a scan was started above").await;
        self.running = None;
        let now = Instant::now();
        self.last_ended_at = Some(now);
        self.due_at = self.due_at.map(|due| due.max(now + MIN_INTERVAL));
        found.unwrap_or_default()
    }

    fn start_by(&mut self, time: Instant) {
        self.due_at = Some(self.due_at.map_or(time, |planned| planned.min(time)));
    }
}
