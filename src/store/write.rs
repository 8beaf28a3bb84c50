//! Every kind of write, with the row that it concerns and its SQL.

use rusqlite::Connection;

use super::ServerName;
use super::session_write::{SessionRow, SessionWrite};
use super::sql::execute;
use crate::log::LogDir;
use crate::opencode::{SessionId, ShellId};
use crate::util::Millis;

/// What a queued write is counted as, besides its body.
const OVERHEAD_BYTES: usize = 256;
const MAX_JOURNAL_ENTRIES: i64 = 10_000;

pub enum Write {
    Work(WorkRow),
    DeleteWork(ShellId),
    Journal {
        session: SessionId,
        time: Millis,
        body: String,
    },
    /// Removes the journals of sessions that are not ours, if nothing was added since this time.
    PruneJournals(Millis),
    Cache {
        key: String,
        body: String,
    },
    Session {
        id: SessionId,
        server: ServerName,
        write: SessionWrite,
    },
}

pub struct WorkRow {
    pub id: ShellId,
    pub session: Option<SessionId>,
    /// The server that holds it, while it runs.
    pub owner: Option<ServerName>,
    pub ended_at: Option<Millis>,
    pub foreground: bool,
    /// It is measured when the row of ended work is written.
    pub log: LogDir,
    pub body: String,
}

/// Names a row. Of two writes with one key, only the newer matters.
#[derive(PartialEq, Eq, Hash)]
pub enum Key {
    Work(ShellId),
    Cache(String),
    Session(SessionId, SessionRow),
}

impl Write {
    pub fn key(&self) -> Option<Key> {
        match self {
            Self::Work(WorkRow { id, .. }) | Self::DeleteWork(id) => Some(Key::Work(id.clone())),
            Self::Cache { key, .. } => Some(Key::Cache(key.clone())),
            Self::Session { id, write, .. } => Some(Key::Session(id.clone(), write.row()?)),
            Self::Journal { .. } | Self::PruneJournals(_) => None,
        }
    }

    /// Whether it reads or removes rows that other writes make, so that no later write may move ahead of it.
    pub fn depends_on_order(&self) -> bool {
        matches!(self, Self::Session { write, .. } if write.row().is_none())
    }

    pub fn bytes(&self) -> usize {
        let body = match self {
            Self::Work(WorkRow { body, .. }) | Self::Journal { body, .. } | Self::Cache { body, .. } => {
                body.len()
            }
            Self::DeleteWork(_) | Self::PruneJournals(_) => 0,
            Self::Session { write, .. } => write.body_bytes(),
        };
        body + OVERHEAD_BYTES
    }

    pub fn run(&self, db: &Connection) -> rusqlite::Result<()> {
        match self {
            Self::Work(WorkRow { id, session, owner, ended_at, foreground, log, body }) => {
                let log_bytes = if ended_at.is_some() { log.kept() as i64 } else { 0 };
                let owner = owner.as_ref().map(|owner| &owner.0);
                let row = (&**id, session.as_deref(), owner, ended_at, foreground, log_bytes, body);
                execute(db, "REPLACE INTO work VALUES (?, ?, ?, ?, ?, ?, ?)", row)
            }
            Self::DeleteWork(id) => execute(db, "DELETE FROM work WHERE id = ?", [&**id]),
            Self::Journal { session, time, body } => {
                let add = "INSERT INTO journal SELECT ?1, coalesce(max(seq), 0) + 1, ?2, ?3 FROM journal
                           WHERE session = ?1 RETURNING seq";
                let seq: i64 =
                    db.prepare_cached(add)?.query_row((&**session, time, body), |row| row.get(0))?;
                let trim = "DELETE FROM journal WHERE session = ? AND seq <= ?";
                execute(db, trim, (&**session, seq - MAX_JOURNAL_ENTRIES))
            }
            Self::PruneJournals(since) => {
                let prune = "DELETE FROM journal WHERE session IN (
                                 SELECT session FROM journal WHERE session NOT IN (SELECT id FROM sessions)
                                 GROUP BY session HAVING max(time) < ?)";
                execute(db, prune, [since])
            }
            Self::Cache { key, body } => execute(db, "REPLACE INTO cache VALUES (?, ?)", (key, body)),
            Self::Session { id, server, write } => write.run(db, id, server),
        }
    }
}
