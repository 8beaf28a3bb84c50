//! What the board writes in a session's journal.

use serde::Serialize;
use serde_with::skip_serializing_none;

use crate::json::{self, Object};
use crate::store::Store;
use crate::work::{Effect, Kind, NotStopped, Outcome, Role, Work};

/// A longer command is cut here. The work itself has all of it.
const MAX_COMMAND_BYTES: usize = 2000;
/// The kinds of entry that the board writes, and that no source may.
pub const OWN_ENTRY_KINDS: [&str; 5] = ["started", "stopping", "stop-refused", "stop-failed", "ended"];

#[skip_serializing_none]
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Fields<'a> {
    work_kind: Option<Kind>,
    command: Option<&'a str>,
    cause: Option<&'static str>,
    exit: Option<i32>,
    signal: Option<String>,
    reason: Option<&'a str>,
}

/// Adds an entry for work that has a session and is not in the foreground.
pub fn add(store: &Store, work: &Work, kind: &str, fields: Object) {
    if let Some(session) = &work.session
        && work.role != Role::Foreground
    {
        store.journal.add(session, kind, &work.id, fields);
    }
}

pub fn add_start(store: &Store, work: &Work) {
    let command = &work.command[..work.command.floor_char_boundary(MAX_COMMAND_BYTES)];
    let fields = Fields { work_kind: Some(work.kind()), command: Some(command), ..Fields::default() };
    add(store, work, "started", json::object(&fields));
}

pub fn add_effect(store: &Store, effect: &Effect) {
    let (work, kind, fields) = match effect {
        Effect::Created(work) => return add_start(store, work),
        Effect::Tell(work) => (work, "stopping", Fields::default()),
        Effect::Refused(work) => {
            (work, "stop-refused", Fields { reason: work.unstoppable.as_deref(), ..Fields::default() })
        }
        Effect::Correct(work, NotStopped::Failed(reason)) => {
            (work, "stop-failed", Fields { reason: Some(reason), ..Fields::default() })
        }
        Effect::Exited(work) => {
            let cause = work.outcome().map(Outcome::cause);
            (work, "ended", Fields { cause, exit: work.exit(), signal: work.signal(), ..Fields::default() })
        }
        _ => return,
    };
    add(store, work, kind, json::object(&fields));
}
