//! Gives the space of deleted rows back to the file system.

use std::time::Duration;

use rusqlite::Connection;

use super::StateDir;

/// So many free pages are left for new rows. A page has 4 KiB.
const MAX_FREE_PAGES: u32 = 1024;
/// One step holds the write lock only briefly.
const PAGES_PER_STEP: u32 = 2048;
/// Other servers can write between two steps.
const STEP_PAUSE: Duration = Duration::from_millis(50);
/// SQLite's write-ahead log stays below this unless one transaction is large.
const MAX_LOG_BYTES: u64 = 8 << 20;
/// The pause after another process was in the way.
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// Rewrites a database from before format 3, so that it can shrink. That takes as much space again for a moment.
pub fn allow_shrinking(db: &Connection) -> rusqlite::Result<()> {
    if db.pragma_query_value(None, "auto_vacuum", |row| row.get::<_, u8>(0))? == 0 {
        db.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")?;
    }
    Ok(())
}

/// Takes one step, and says how soon to take the next, if one is needed.
pub fn give_back(db: &Connection, state: &StateDir) -> Option<Duration> {
    step(db, state).unwrap_or_else(|error| {
        tracing::debug!("could not shrink the database: {error}");
        Some(RETRY_DELAY)
    })
}

fn step(db: &Connection, state: &StateDir) -> rusqlite::Result<Option<Duration>> {
    let number = |pragma| db.pragma_query_value(None, pragma, |row| row.get::<_, u32>(0));
    let free_pages = number("freelist_count")?;
    if free_pages > MAX_FREE_PAGES {
        db.pragma(None, "incremental_vacuum", PAGES_PER_STEP, |_| Ok(()))?;
        if number("freelist_count")? < free_pages {
            return Ok(Some(STEP_PAUSE));
        }
    }
    // The file itself shrinks only when the log is written back to it.
    let bytes =
        |ending| std::fs::metadata(state.database().with_extension(ending)).map_or(0, |file| file.len());
    let needed = u64::from(number("page_count")?) * u64::from(number("page_size")?);
    if bytes("db-wal") <= MAX_LOG_BYTES && bytes("db") <= needed {
        return Ok(None);
    }
    let was_busy = db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0))?;
    Ok(was_busy.then_some(RETRY_DELAY))
}
