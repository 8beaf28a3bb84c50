//! The bus of frames. A frame is encoded once, and a subscriber that falls behind is cut off alone.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use serde::Serialize;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::json;
use crate::opencode::{Frame, Nothing};
use crate::util::lock;

/// How many bytes one subscriber may leave unread.
const MAX_UNSENT_BYTES: usize = 8 << 20;

#[derive(Clone, Default)]
pub struct Bus {
    subscribers: Arc<Mutex<Vec<Weak<Subscriber>>>>,
}

pub struct Subscriber {
    /// The frame types that it wants. Empty means all.
    types: Vec<String>,
    backlog: Mutex<Backlog>,
    arrived: Notify,
    cut_off: CancellationToken,
}

#[derive(Default)]
struct Backlog {
    frames: VecDeque<Bytes>,
    bytes: usize,
}

impl Bus {
    /// Starts a stream with `server.connected`. `cut_off` is cancelled if the subscriber falls behind.
    pub fn subscribe(&self, types: Vec<String>, cut_off: CancellationToken) -> Arc<Subscriber> {
        let subscriber =
            Arc::new(Subscriber { types, backlog: Mutex::default(), arrived: Notify::new(), cut_off });
        subscriber
            .offer(encode(&Frame { created: None, ..Frame::new("server.connected", None, Nothing {}) }));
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

    fn send(&self, name: &str, encode: impl Fn() -> Bytes) {
        let mut encoded = None;
        lock(&self.subscribers).retain(|subscriber| {
            subscriber.upgrade().is_some_and(|subscriber| {
                let wanted =
                    subscriber.types.is_empty() || subscriber.types.iter().any(|wanted| wanted == name);
                !wanted || subscriber.offer(encoded.get_or_insert_with(&encode).clone())
            })
        });
    }
}

impl Subscriber {
    /// Waits for the next frame, as the bytes of a server-sent event.
    pub async fn next(&self) -> Bytes {
        loop {
            if let Some(frame) = self.take() {
                return frame;
            }
            self.arrived.notified().await;
        }
    }

    fn take(&self) -> Option<Bytes> {
        let mut backlog = lock(&self.backlog);
        let frame = backlog.frames.pop_front()?;
        backlog.bytes -= frame.len();
        Some(frame)
    }

    /// Queues a frame, and says whether the subscriber is still with us.
    fn offer(&self, frame: Bytes) -> bool {
        let mut backlog = lock(&self.backlog);
        if backlog.bytes > MAX_UNSENT_BYTES {
            tracing::warn!("cut off an event subscriber that left more than {MAX_UNSENT_BYTES} bytes unread");
            *backlog = Backlog::default();
            self.cut_off.cancel();
            return false;
        }
        backlog.bytes += frame.len();
        backlog.frames.push_back(frame);
        self.arrived.notify_one();
        true
    }
}

fn encode<T: Serialize>(frame: &Frame<'_, T>) -> Bytes {
    format!("data: {}\n\n", json::encode(frame)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stalled_subscriber_is_cut_off_and_the_others_lose_nothing() {
        let bus = Bus::default();
        let [stalled, reader] = [(); 2].map(|()| bus.subscribe(Vec::new(), CancellationToken::new()));
        assert!(reader.take().unwrap().ends_with(b"\"server.connected\",\"data\":{}}\n\n"));
        for _ in 0..9 {
            assert!(!stalled.cut_off.is_cancelled());
            bus.publish(&Frame::new("big", None, "x".repeat(1 << 20)));
            assert!(reader.take().unwrap().len() > 1 << 20);
        }
        assert!(stalled.cut_off.is_cancelled() && stalled.take().is_none());
        assert!(!reader.cut_off.is_cancelled());
    }

    #[test]
    fn a_subscriber_gets_only_the_types_that_it_named() {
        let bus = Bus::default();
        let subscriber = bus.subscribe(vec!["wanted".into()], CancellationToken::new());
        bus.publish(&Frame::new("other", None, 1));
        bus.publish(&Frame::new("wanted", None, 2));
        let frames: Vec<_> = std::iter::from_fn(|| subscriber.take()).collect();
        assert!(frames.len() == 2 && frames[1].ends_with(b"\"data\":2}\n\n"));
    }
}
