//! The runs of services, which are the named rows of the `work` table.

use std::collections::BTreeMap;
use std::sync::Arc;

use rusqlite::Connection;

use super::sql::{bodies, execute};
use super::work::WorkTable;
use super::{Database, Error};
use crate::json;
use crate::work::{RunRefusal, SeriesEnd, Work};

/// A row's name, if it is in the newest run of that name. The index `work_by_service` has the same words.
const NEWEST_NAME: &str = "iif(json_valid(body), \
    iif(body ->> '$.service.replacedBy' IS NULL, body ->> '$.origin.options.name', NULL), NULL)";

#[derive(Clone)]
pub struct ServiceRuns(pub(super) Arc<Database>);

impl ServiceRuns {
    /// The newest run of each service, by directory and name.
    pub async fn all_newest(&self) -> Result<Vec<Vec<Work>>, Error> {
        let sql = format!("SELECT body FROM work WHERE {NEWEST_NAME} > ''");
        let mut runs: BTreeMap<_, Vec<Work>> = BTreeMap::new();
        for work in self.0.read(move |db| bodies::<Work>(db, &sql, [])).await? {
            runs.entry((work.real_directory.clone(), work.options().name.clone())).or_default().push(work);
        }
        Ok(runs.into_values().collect())
    }

    /// The newest run of the service that `work` belongs to.
    pub async fn newest(&self, work: &Work) -> Result<Vec<Work>, Error> {
        let work = work.clone();
        self.0.read(move |db| newest_run(db, &work)).await
    }

    /// The ended work that is to be started again.
    pub async fn waiting(&self) -> Result<Vec<Work>, Error> {
        let sql = format!(
            "SELECT body FROM work WHERE {NEWEST_NAME} > '' AND body -> '$.service.series' IS NOT NULL"
        );
        let mut works = self.0.read(move |db| bodies::<Work>(db, &sql, [])).await?;
        works.retain(|work| work.restart_at().is_some());
        Ok(works)
    }

    /// All the work of the service that `work` belongs to, oldest first.
    pub async fn history(&self, work: &Work) -> Result<Vec<Work>, Error> {
        // Looking for the text first spares parsing most bodies.
        let sql = "SELECT body FROM work WHERE instr(body, '\"name\":' || json_quote(?1))
                   AND body ->> '$.origin.options.name' = ?1 AND body ->> 'realDirectory' = ?2
                   ORDER BY body ->> 'startedAt', id";
        let key = key_of(work);
        self.0.read(move |db| bodies(db, sql, key)).await
    }

    /// Stores the record of a new run now, unless it may not start. Gives the work that it has replaced.
    pub async fn commit_run(&self, work: &Work) -> Result<Result<Vec<Work>, RunRefusal>, Error> {
        let row = Arc::new(WorkTable(self.0.clone()).work_row(work));
        let work = work.clone();
        let replace = "UPDATE work SET body = json_set(body, '$.service.replacedBy', ?1)
                       WHERE id IN (SELECT value FROM json_each(?2)) AND body ->> '$.service.replacedBy' IS NULL
                       RETURNING body";
        self.0
            .transact(move |db| {
                let newest = newest_run(db, &work)?;
                if let Err(refusal) = work.may_follow(&newest) {
                    return Ok(Err(refusal));
                }
                row.run(db)?;
                let earlier =
                    Vec::from_iter(newest.iter().map(|work| &work.id).chain(&work.service.replaces));
                bodies(db, replace, (&*work.id, json::encode(&earlier))).map(Ok)
            })
            .await
    }

    /// Makes a run the newest again, after the one that replaced it did not start. Gives its work as it is then.
    pub async fn reinstate(&self, replaced: &[Work]) -> Result<Vec<Work>, Error> {
        let sql = "UPDATE work SET body = json_remove(body, '$.service.replacedBy')
                   WHERE id IN (SELECT value FROM json_each(?)) RETURNING body";
        let ids = json::encode(&Vec::from_iter(replaced.iter().map(|work| &work.id)));
        self.0.transact(move |db| bodies(db, sql, [ids])).await
    }

    /// Calls off the restart that the series of `work` waits for. Gives the newest run as it is then.
    pub async fn end_series(&self, work: &Work, end: SeriesEnd) -> Result<Vec<Work>, Error> {
        let sql = "UPDATE work SET body = json_set(body, '$.service.series.end', json(?)) WHERE id = ?";
        let (work, end) = (work.clone(), json::encode(&end));
        self.0
            .transact(move |db| {
                for waiting in newest_run(db, &work)? {
                    if waiting.restart_at().is_some() && waiting.is_in_series_of(&work) {
                        execute(db, sql, (&end, &*waiting.id))?;
                    }
                }
                newest_run(db, &work)
            })
            .await
    }
}

fn key_of(work: &Work) -> (Option<String>, String) {
    (work.options().name.clone(), work.real_directory.clone())
}

/// Oldest first. Running work is read without the index, so that a damaged record is noticed and its name stays taken.
fn newest_run(db: &Connection, work: &Work) -> rusqlite::Result<Vec<Work>> {
    let sql = format!(
        "SELECT body FROM work WHERE rowid IN (
             SELECT rowid FROM work WHERE {NEWEST_NAME} = ?1
             UNION SELECT rowid FROM work WHERE ended_at IS NULL AND body ->> '$.origin.options.name' = ?1
         ) AND body ->> 'realDirectory' = ?2 ORDER BY body ->> 'startedAt', id"
    );
    bodies(db, &sql, key_of(work))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_index_is_on_the_expression_that_the_queries_use() {
        assert!(include_str!("schema-3.sql").contains(super::NEWEST_NAME));
    }
}
