//! The `journal` table: for each session, what happened to its work, numbered from 1 with no holes.

use std::sync::Arc;

use serde::Serialize;
use serde_json::value::RawValue;

use super::sql::bodies;
use super::write::Write;
use super::{Database, Error};
use crate::json::{self, Object};
use crate::opencode::{SessionId, ShellId};
use crate::util::{Millis, now_millis};

const MAX_ENTRY_BYTES: usize = 64 << 10;
const MAX_KIND_BYTES: usize = 200;

#[derive(Serialize)]
pub struct JournalPage {
    pub events: Vec<Box<RawValue>>,
    /// The `after_seq` to send next.
    pub next: i64,
    /// How many entries after the cursor were dropped before they were read.
    pub dropped: i64,
}

#[derive(Clone)]
pub struct JournalTable(pub(super) Arc<Database>);

impl JournalTable {
    /// Adds an entry. One that is too large keeps its kind and id, and says that it was shortened.
    pub fn add(&self, session: &SessionId, kind: &str, work: &ShellId, mut fields: Object) {
        if json::encode(&fields).len() > MAX_ENTRY_BYTES {
            fields = Object::from_iter([("shortened".to_owned(), true.into())]);
        }
        let session = session.clone();
        let time = now_millis();
        let kind = &kind[..kind.floor_char_boundary(MAX_KIND_BYTES)];
        let ours = [("time", time.into()), ("kind", kind.into()), ("id", work.to_string().into())];
        fields.extend(ours.map(|(key, value)| (key.to_owned(), value)));
        self.0.queue([Write::Journal { session, time, body: json::encode(&fields) }]);
    }

    pub async fn page(&self, session: &SessionId, after: i64, limit: u32) -> Result<JournalPage, Error> {
        let sql = "SELECT json_array(seq, json_set(body, '$.seq', seq)) FROM journal
                   WHERE session = ? AND seq > ? ORDER BY seq LIMIT ?";
        let session = session.clone();
        let entries: Vec<(i64, _)> =
            self.0.read(move |db| bodies(db, sql, (&*session, after, limit))).await?;
        Ok(JournalPage {
            dropped: entries.first().map_or(0, |(first, _)| first - after - 1),
            next: entries.last().map_or(after, |(last, _)| *last),
            events: entries.into_iter().map(|(_, entry)| entry).collect(),
        })
    }

    /// Removes the journals of sessions that are not ours, once nothing has been added since `since`.
    pub fn prune(&self, since: Millis) {
        self.0.queue([Write::PruneJournals(since)]);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::store::{ServerName, StateDir, Store};

    #[tokio::test]
    async fn an_entry_of_64_kib_is_kept_and_a_larger_one_says_that_it_was_shortened() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(&StateDir::new(folder.path().into()), ServerName("test".into())).unwrap();
        let (session, work) = ("ses_a".parse().unwrap(), ShellId::mint());
        let most = "x".repeat((64 << 10) - r#"{"text":""}"#.len());
        for text in [most.clone(), format!("{most}x")] {
            store.journal.add(&session, "note", &work, json::object(&json!({"text": text})));
        }
        let page = store.journal.page(&session, 0, 9).await.unwrap();
        let read = |entry: &RawValue| {
            let entry: Value = json::decode(entry.get().as_bytes()).unwrap();
            json!([entry["kind"], entry["id"], entry["text"], entry["shortened"]])
        };
        assert_eq!(read(&page.events[0]), json!(["note", work, most, null]));
        assert_eq!(read(&page.events[1]), json!(["note", work, null, true]));
    }
}
