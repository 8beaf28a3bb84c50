//! Finds the messages that entered a turn although Codex did not report them. These calls block.
//!
//! Codex first puts a message in the context and in the session file, and then reports it. An interrupt can come
//! between the two. Such a message looks dropped, and sending it again would give it to the model twice.

use std::path::Path;

use super::rollout::{Line, Record, StoredItem};
use crate::agent::codex::item::{Body, Item};
use crate::agent::shared::jsonl;
use crate::json;

/// How much of the end of a session file is searched. That has room for a message with its images.
const SEARCH_BYTES: u64 = 32 << 20;

/// Takes the id and the text of each message that seems to wait, and returns the ids of those that entered `turn`.
pub fn find(file: &Path, turn: &str, waiting: &[(String, String)]) -> Vec<String> {
    let end = jsonl::read_end(file, SEARCH_BYTES).unwrap_or_default();
    let lines = end.rsplit(|&byte| byte == b'\n');
    let records = lines.filter_map(|line| json::decode::<Line>(line).ok()?.into_record());
    let mut entered = Vec::new();
    // Newest first. A message's record is followed by one with its id, unless the turn was cut between them.
    let mut has_seen_id = false;
    for record in records {
        let found = match record {
            Record::UserMessage { client_id, .. }
            | Record::ItemCompleted {
                item: StoredItem::Same(Item { body: Body::UserMessage { client_id, .. }, .. }),
                ..
            } => {
                has_seen_id = true;
                waiting.iter().find(|(id, _)| Some(id) == client_id.as_ref())
            }
            Record::Message { role, content } if role == "user" && !has_seen_id => {
                waiting.iter().find(|(_, text)| content.iter().any(|part| part.text.as_ref() == Some(text)))
            }
            Record::TaskStarted { turn_id: Some(id) } if id == turn => break,
            // A later turn has begun since, and what was found belongs to that.
            Record::TaskStarted { .. } => {
                (entered, has_seen_id) = (Vec::new(), false);
                None
            }
            _ => None,
        };
        entered.extend(found.map(|(id, _)| id.clone()));
    }
    entered.reverse();
    entered
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_message_counts_by_its_id_or_as_the_last_words_of_its_own_turn() {
        let start = |turn| json!({"type": "task_started", "turn_id": turn});
        let words = |text| json!({"type": "message", "role": "user", "content": [{"text": text}]});
        let id = |id| json!({"type": "item_completed", "item": {"type": "UserMessage", "id": "i", "client_id": id}});
        let waiting = [("b", "go on"), ("c", "later")].map(|(id, text)| (id.to_owned(), text.to_owned()));
        for (records, expected) in [
            (vec![start("one"), words("go on"), start("two")], vec![]),
            (vec![start("two"), words("go on"), id("a"), words("<turn_aborted>")], vec![]),
            (vec![start("two"), words("go on"), id("a"), words("go on"), words("<turn_aborted>")], vec!["b"]),
            (vec![start("two"), words("go on"), id("b"), words("later")], vec!["b", "c"]),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let line = |payload| json::line(&json!({"type": "event_msg", "payload": payload}));
            std::fs::write(&file, String::from_iter(records.iter().map(line))).unwrap();
            assert_eq!(find(file.path(), "two", &waiting), expected, "{records:?}");
        }
    }
}
