//! The writes that wait to be committed.

use std::collections::HashMap;

use super::write::{Key, Write};

/// Writes in the order in which they were first queued.
#[derive(Default)]
pub struct WriteQueue {
    pub writes: Vec<Write>,
    /// Where the write of each row is, among those that no later write depends on.
    replaceable: HashMap<Key, usize>,
    pub bytes: usize,
}

impl WriteQueue {
    pub fn push(&mut self, write: Write) {
        self.bytes += write.bytes();
        if let Some(key) = write.key() {
            let place = *self.replaceable.entry(key).or_insert(self.writes.len());
            if let Some(older) = self.writes.get_mut(place) {
                self.bytes -= std::mem::replace(older, write).bytes();
                return;
            }
        } else if write.depends_on_order() {
            self.replaceable.clear();
        }
        self.writes.push(write);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_write_of_a_row_replaces_the_waiting_one() {
        let mut queue = WriteQueue::default();
        for (key, body) in [("a", "first and long"), ("b", "other"), ("a", "second")] {
            queue.push(Write::Cache { key: key.to_owned(), body: body.to_owned() });
        }
        assert!(matches!(&queue.writes[..], [Write::Cache { body, .. }, _] if body == "second"));
        assert_eq!(queue.bytes, queue.writes.iter().map(Write::bytes).sum::<usize>());
    }
}
