//! The bus of frames. A frame is encoded once and shared, and a subscriber that stops reading is cut off alone.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::json;
use crate::opencode::{Frame, Nothing};
use crate::util::{lock, spawn};

/// How many bytes may wait for a subscriber that has stopped reading.
const MAX_STALLED_BYTES: usize = 8 << 20;
/// How many bytes may wait for one that still reads. Subscribers share frames, so this also bounds their total.
const MAX_UNSENT_BYTES: usize = 128 << 20;
/// A subscriber has stopped reading when it has taken nothing at this many checks in a row. Checks are counted in
/// place of time so that a pause of the server itself is not blamed on its clients.
const STALLED_AFTER_CHECKS: u32 = 5;
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A larger frame is handed out in pieces, so that progress through it can be seen.
const MAX_PIECE_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub struct Bus {
    subscribers: Arc<Mutex<Vec<Weak<Subscriber>>>>,
}

pub struct Subscriber {
    /// The frame types that it wants. Empty means all.
    types: Vec<String>,
    backlog: Mutex<Backlog>,
    wake_reader: Notify,
    wake_watchdog: Notify,
    cut_off: CancellationToken,
}

#[derive(Default)]
struct Backlog {
    frames: VecDeque<Bytes>,
    bytes: usize,
    checks_without_progress: u32,
}

impl Bus {
    /// Starts a stream with `server.connected`. `cut_off` is cancelled if the subscriber stops reading. The caller
    /// must cancel it when the connection closes.
    pub fn subscribe(&self, types: Vec<String>, cut_off: CancellationToken) -> Arc<Subscriber> {
        let subscriber = Arc::new(Subscriber {
            types,
            backlog: Mutex::default(),
            wake_reader: Notify::new(),
            wake_watchdog: Notify::new(),
            cut_off: cut_off.clone(),
        });
        let connected = Frame { created: None, ..Frame::new("server.connected", None, Nothing {}) };
        subscriber.offer(encode(&connected));
        spawn(cut_off.run_until_cancelled_owned(subscriber.clone().watch_for_stall()));

        let mut subscribers = lock(&self.subscribers);
        subscribers.retain(|subscriber| subscriber.strong_count() > 0);
        subscribers.push(Arc::downgrade(&subscriber));
        subscriber
    }

    pub fn publish<T: Serialize>(&self, frame: &Frame<'_, T>) {
        self.send(frame.name, || encode(frame));
    }

    /// Passes on another server's frame, whose JSON is on one line.
    pub fn relay(&self, name: &str, json: &[u8]) {
        self.send(name, || [b"data: ", json, b"\n\n"].concat().into());
    }

    /// No lock is held while the frame is encoded, so a large one can be published from another thread.
    fn send(&self, name: &str, encode: impl Fn() -> Bytes) {
        let mut subscribers: Vec<_> = lock(&self.subscribers).iter().filter_map(Weak::upgrade).collect();
        subscribers.retain(|subscriber| subscriber.wants(name));
        let mut encoded = None;
        for subscriber in subscribers {
            subscriber.offer(encoded.get_or_insert_with(&encode).clone());
        }
    }
}

impl Subscriber {
    /// Waits for the next piece of its stream of server-sent events. Within a frame it never waits.
    pub async fn next(&self) -> Bytes {
        loop {
            if let Some(piece) = self.take() {
                return piece;
            }
            self.wake_reader.notified().await;
        }
    }

    fn wants(&self, name: &str) -> bool {
        !self.cut_off.is_cancelled()
            && (self.types.is_empty() || self.types.iter().any(|wanted| wanted == name))
    }

    fn take(&self) -> Option<Bytes> {
        let mut backlog = lock(&self.backlog);
        let mut piece = backlog.frames.pop_front()?;
        if piece.len() > MAX_PIECE_BYTES {
            backlog.frames.push_front(piece.split_off(MAX_PIECE_BYTES));
        }
        backlog.bytes -= piece.len();
        backlog.checks_without_progress = 0;
        Some(piece)
    }

    fn offer(&self, frame: Bytes) {
        let mut backlog = lock(&self.backlog);
        backlog.bytes += frame.len();
        backlog.frames.push_back(frame);
        self.enforce_limit(&mut backlog);
        self.wake_reader.notify_one();
        self.wake_watchdog.notify_one();
    }

    /// Checks the subscriber's progress for as long as frames wait for it.
    async fn watch_for_stall(self: Arc<Self>) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            if !self.check_progress() {
                self.wake_watchdog.notified().await;
            }
        }
    }

    /// Returns whether any frame is waiting.
    fn check_progress(&self) -> bool {
        let mut backlog = lock(&self.backlog);
        if backlog.frames.is_empty() {
            return false;
        }
        backlog.checks_without_progress = backlog.checks_without_progress.saturating_add(1);
        self.enforce_limit(&mut backlog);
        true
    }

    fn enforce_limit(&self, backlog: &mut Backlog) {
        let stalled = backlog.checks_without_progress > STALLED_AFTER_CHECKS;
        let limit = if stalled { MAX_STALLED_BYTES } else { MAX_UNSENT_BYTES };
        if backlog.bytes > limit {
            tracing::warn!("cut off an event subscriber that left more than {limit} bytes unread");
            *backlog = Backlog::default();
            self.cut_off.cancel();
        }
    }
}

fn encode<T: Serialize>(frame: &Frame<'_, T>) -> Bytes {
    format!("data: {}\n\n", json::encode(frame)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn subscribe(bus: &Bus) -> Arc<Subscriber> {
        let subscriber = bus.subscribe(Vec::new(), CancellationToken::new());
        assert!(subscriber.take().unwrap().ends_with(b"\"server.connected\",\"data\":{}}\n\n"));
        subscriber
    }

    fn drain(subscriber: &Subscriber) -> Vec<u8> {
        std::iter::from_fn(|| subscriber.take()).collect::<Vec<_>>().concat()
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_subscriber_that_stopped_reading_is_cut_off() {
        let bus = Bus::default();
        let stalled = subscribe(&bus);
        let slow = subscribe(&bus);
        let large = vec![b'1'; 10 * MIB];
        bus.relay("large", &large);
        bus.relay("large", &large);

        let mut read = Vec::new();
        for _ in 0..20 {
            tokio::time::sleep(3 * CHECK_INTERVAL).await;
            read.extend(slow.take().unwrap());
        }
        assert!(stalled.cut_off.is_cancelled() && stalled.take().is_none());
        assert!(!slow.cut_off.is_cancelled());
        read.extend(drain(&slow));
        assert!(read == [&b"data: "[..], &large, b"\n\n"].concat().repeat(2));
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_subscriber_stays_until_its_backlog_is_large() {
        let bus = Bus::default();
        let stalled = subscribe(&bus);
        bus.relay("first", &vec![b'1'; 7 * MIB]);
        tokio::time::sleep(Duration::from_secs(3600)).await;
        assert!(!stalled.cut_off.is_cancelled());
        bus.relay("second", &vec![b'1'; 2 * MIB]);
        assert!(stalled.cut_off.is_cancelled());
    }

    #[tokio::test(start_paused = true)]
    async fn a_subscriber_that_reads_too_slowly_cannot_hold_memory_without_end() {
        let bus = Bus::default();
        let slow = subscribe(&bus);
        let frame = Bytes::from(vec![b'1'; 10 * MIB]);
        for _ in 0..13 {
            assert!(!slow.cut_off.is_cancelled());
            slow.take();
            slow.offer(frame.clone());
        }
        assert!(slow.cut_off.is_cancelled());
    }

    #[tokio::test]
    async fn a_subscriber_gets_only_the_types_that_it_named() {
        let bus = Bus::default();
        let subscriber = bus.subscribe(vec!["wanted".into()], CancellationToken::new());
        subscriber.take();
        bus.relay("other", b"1");
        bus.relay("wanted", b"2");
        assert_eq!(drain(&subscriber), b"data: 2\n\n");
    }
}
