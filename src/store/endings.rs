//! Lists the ended work of the `work` table.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Serialize;

use super::sql::{Body, bodies};
use super::{Database, Error};
use crate::json;
use crate::opencode::{SessionId, ShellId};
use crate::util::Millis;
use crate::work::{Outcome, Work};

/// What a filter is matched against. The page matches running work against the same fields.
const SEARCHED_TEXT: &str = "concat_ws(' ', body ->> 'command', body ->> '$.location.directory', \
    body ->> '$.origin.options.name', body ->> '$.details.description')";
const IS_REPLACED: &str = "body ->> '$.service.replacedBy' IS NOT NULL";
const IS_NAMED: &str = "body ->> '$.origin.options.name' IS NOT NULL";
/// A shorter word could be the end of an id by chance.
const MIN_ID_SUFFIX_CHARS: usize = 6;

#[derive(Clone, Default)]
pub struct EndingsQuery {
    /// Only the work of these sessions.
    pub sessions: Option<Vec<SessionId>>,
    /// Only the work of these directories.
    pub directories: Option<HashSet<String>>,
    /// Only work that contains each word of this in any case, or whose id the word stands for.
    pub filter: String,
    /// Leaves out the runs of a service that a later run has replaced.
    pub newest_runs_only: bool,
    pub limit: usize,
    /// If given, failures have this limit to themselves and do not count toward `limit`.
    pub failed_limit: Option<usize>,
}

/// How many endings match, whether or not they are listed.
#[derive(Clone, Copy, Default, Serialize)]
pub struct EndingCounts {
    pub failed: usize,
    pub other: usize,
}

impl EndingCounts {
    pub fn sum(by_directory: &BTreeMap<String, Self>) -> Self {
        let counts = || by_directory.values();
        Self { failed: counts().map(|one| one.failed).sum(), other: counts().map(|one| one.other).sum() }
    }

    fn add(&mut self, failed: bool) {
        *if failed { &mut self.failed } else { &mut self.other } += 1;
    }
}

/// An id is random, so only its start or its end means it. Both are in lower case.
fn stands_for_id(word: &str, id: &str) -> bool {
    (word.starts_with("sh_") && id.starts_with(word))
        || (word.len() >= MIN_ID_SUFFIX_CHARS && id.ends_with(word))
}

#[derive(Clone)]
pub struct Endings(pub(super) Arc<Database>);

impl Endings {
    /// The newest endings of background work: of these sessions, or of all work.
    pub async fn newest(&self, sessions: Option<&[SessionId]>, limit: u32) -> Result<Vec<Work>, Error> {
        self.before(sessions, None, limit).await
    }

    /// The same, from just before the ending with this time and id.
    pub async fn before(
        &self,
        sessions: Option<&[SessionId]>,
        before: Option<(Millis, ShellId)>,
        limit: u32,
    ) -> Result<Vec<Work>, Error> {
        if limit == 0 {
            return Ok(Vec::new());
        }
        let among =
            if sessions.is_some() { "session IN (SELECT value FROM json_each(?1))" } else { "?1 = 'null'" };
        let sql = format!(
            "SELECT body FROM work
             WHERE {among} AND ended_at <= ?2 AND (ended_at < ?2 OR id < ?3) AND NOT foreground
             ORDER BY ended_at DESC, id DESC LIMIT ?4"
        );
        let sessions = json::encode(&sessions);
        let (at, id) = before.map_or((Millis::MAX, String::new()), |(at, id)| (at, id.to_string()));
        self.0.read(move |db| bodies(db, &sql, (sessions, at, id, limit))).await
    }

    /// The newest endings of background work that match, newest first. Failures can be counted apart, so that newer
    /// successes cannot push a failure out of the list. The counts are by directory.
    pub async fn matching(
        &self,
        query: EndingsQuery,
    ) -> Result<(Vec<Work>, BTreeMap<String, EndingCounts>), Error> {
        let words: Vec<_> = query.filter.split_whitespace().map(str::to_lowercase).collect();
        let text = if words.is_empty() { "''" } else { SEARCHED_TEXT };
        let among = if query.sessions.is_some() {
            "session IN (SELECT value FROM json_each(?1))"
        } else {
            "?1 = 'null'"
        };
        let newest =
            if query.newest_runs_only { format!("NOT ({IS_REPLACED} AND {IS_NAMED})") } else { "1".into() };
        let scan = format!(
            "SELECT rowid, body -> '$.ending.outcome', {text}, id, body ->> '$.location.directory', {IS_REPLACED}
             FROM work
             WHERE {among} AND ended_at IS NOT NULL AND NOT foreground AND json_valid(body) AND {newest}
             ORDER BY ended_at DESC, id DESC"
        );
        self.0
            .read(move |db| {
                let mut statement = db.prepare_cached(&scan)?;
                let mut rows = statement.query([json::encode(&query.sessions)])?;
                let mut counts = EndingCounts::default();
                let mut by_directory = BTreeMap::<_, EndingCounts>::new();
                let mut listed: Vec<i64> = Vec::new();
                while let Some(row) = rows.next()? {
                    let text = row.get::<_, String>(2)?.to_lowercase();
                    let id = row.get::<_, String>(3)?.to_lowercase();
                    let directory: String = row.get(4).unwrap_or_default();
                    if !words.iter().all(|word| text.contains(word) || stands_for_id(word, &id))
                        || query.directories.as_ref().is_some_and(|wanted| !wanted.contains(&directory))
                    {
                        continue;
                    }
                    let is_replaced: bool = row.get(5)?;
                    let failed = !is_replaced
                        && row.get(1).ok().is_none_or(|Body(outcome)| Outcome::is_failure(&outcome));
                    let has_room = match query.failed_limit {
                        None => listed.len() < query.limit,
                        Some(failed_limit) if failed => counts.failed < failed_limit,
                        Some(_) => counts.other < query.limit,
                    };
                    if has_room {
                        listed.push(row.get(0)?);
                    }
                    counts.add(failed);
                    by_directory.entry(directory).or_default().add(failed);
                }
                let sql = "SELECT body FROM json_each(?) AS listed JOIN work ON work.rowid = listed.value
                       ORDER BY listed.key";
                Ok((bodies(db, sql, [json::encode(&listed)])?, by_directory))
            })
            .await
    }
}
