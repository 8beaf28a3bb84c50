//! Finds the turns that an older Codex has rolled back. It leaves them in the file, and adds a record that says how
//! many of the last ones are gone. These calls block.

use std::io::{self, BufRead};
use std::ops::Range;

use super::rollout::{Line, Record, StoredItem};
use crate::agent::codex::item::{Body, Item};
use crate::agent::shared::jsonl::{mentions, next_line};
use crate::json;

/// A line without one of these is not decoded.
const WORDS: [&str; 4] = ["task_started", "user_message", "UserMessage", "thread_rolled_back"];

#[derive(Default)]
pub struct Rollbacks {
    /// The bytes of the turns that are gone, in order.
    dropped: Vec<Range<u64>>,
    /// How many turns from before the part that was searched are gone too.
    pub earlier_turns: usize,
}

impl Rollbacks {
    /// `reader` is at the offset `from`.
    pub fn find(mut reader: impl BufRead, from: u64) -> io::Result<Self> {
        let mut found = Self::default();
        // Where each turn with a prompt begins. The oldest files mark no turns, so there each prompt begins one.
        let mut turns = Vec::new();
        let (mut marks_turns, mut turn_without_prompt) = (false, None);
        let (mut line, mut offset) = (Vec::new(), from);
        while let Some(length) = next_line(&mut reader, &mut line)? {
            let is_wanted = WORDS.iter().any(|word| mentions(&line, word));
            match is_wanted.then(|| json::decode::<Line>(&line).ok()?.into_record()).flatten() {
                Some(Record::TaskStarted { .. }) => (marks_turns, turn_without_prompt) = (true, Some(offset)),
                Some(
                    Record::UserMessage { .. }
                    | Record::ItemCompleted {
                        item: StoredItem::Same(Item { body: Body::UserMessage { .. }, .. }),
                        ..
                    },
                ) => turns.extend(turn_without_prompt.take().or((!marks_turns).then_some(offset))),
                Some(Record::ThreadRolledBack { num_turns }) => {
                    found.earlier_turns =
                        found.earlier_turns.saturating_add(num_turns.saturating_sub(turns.len()));
                    if let Some(start) = turns.drain(turns.len().saturating_sub(num_turns)..).next() {
                        found.dropped.truncate(found.dropped.partition_point(|range| range.start < start));
                        found.dropped.push(start..offset);
                    }
                }
                _ => {}
            }
            offset += length;
        }
        Ok(found)
    }

    pub fn drops(&self, offset: u64) -> bool {
        let next = self.dropped.partition_point(|range| range.end <= offset);
        self.dropped.get(next).is_some_and(|range| range.contains(&offset))
    }
}
