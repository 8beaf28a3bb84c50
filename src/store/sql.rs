//! Runs statements, and decodes the JSON that their rows hold.

use rusqlite::Connection;
use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ValueRef};
use serde::de::DeserializeOwned;

use crate::json;

pub fn execute(db: &Connection, sql: &str, params: impl rusqlite::Params) -> rusqlite::Result<()> {
    db.prepare_cached(sql)?.execute(params)?;
    Ok(())
}

/// A column that holds JSON.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned> FromSql for Body<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        json::decode_record(value.as_bytes()?).map(Self).map_err(|error| FromSqlError::Other(error.into()))
    }
}

/// The JSON in the first column of each row. A row that cannot be decoded costs only itself.
pub fn bodies<T: DeserializeOwned>(
    db: &Connection,
    sql: &str,
    params: impl rusqlite::Params,
) -> rusqlite::Result<Vec<T>> {
    let mut statement = db.prepare_cached(sql)?;
    let (mut rows, mut found) = (statement.query(params)?, Vec::new());
    while let Some(row) = rows.next()? {
        match row.get(0) {
            Ok(Body(body)) => found.push(body),
            Err(error) => tracing::warn!("skipped an unreadable row: {error}"),
        }
    }
    Ok(found)
}
