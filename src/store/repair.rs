//! Finds damage in the database, and replaces its content with all that can still be read.
//!
//! The file itself stays in place, because other servers have it open. Only SQLite opens it: closing a descriptor of
//! our own would drop the locks that SQLite holds on it.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use rusqlite::backup::{Backup, StepResult};
use rusqlite::{Connection, ErrorCode, OpenFlags, params_from_iter};

use super::StateDir;
use super::migrations::MIGRATIONS;
use crate::util::{now_millis, private_file};

/// The first copy has the most that was lost, so it stays, with the newest.
const MAX_COPIES: usize = 3;
/// How often one table is searched for rows beyond its damaged pages.
const MAX_SEARCHES: usize = 100_000;

/// Whether the same call may succeed later: the cause is a lock, the disk or the system, not the data.
pub fn can_pass(error: &rusqlite::Error) -> bool {
    use ErrorCode::*;
    matches!(
        error.sqlite_error_code(),
        Some(
            DatabaseBusy
                | DatabaseLocked
                | FileLockingProtocolFailed
                | DiskFull
                | SystemIoFailure
                | CannotOpen
                | PermissionDenied
                | ReadOnly
                | OutOfMemory
        )
    )
}

/// Damage can cause other errors too, such as a failed constraint. Only these prove it.
pub fn shows_damage(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt))
}

/// Reads the whole database, and says what is wrong with it.
pub fn find_damage(db: &Connection) -> rusqlite::Result<Option<String>> {
    let check = || {
        let verdict: String = db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Ok(Some(verdict.replace('\n', " ")));
        }
        for table in tables_with_bodies(db)? {
            if db.prepare(&format!("SELECT 1 FROM {table} WHERE NOT json_valid(body)"))?.exists([])? {
                return Ok(Some(format!("a row of {table} is not JSON")));
            }
        }
        Ok(None)
    };
    check().or_else(|error| if can_pass(&error) { Err(error) } else { Ok(Some(error.to_string())) })
}

/// Repairs the database that `live` has open, if it is damaged, and says whether it was.
pub fn repair(live: &mut Connection, state: &StateDir) -> anyhow::Result<bool> {
    // A new connection has no pages in memory that would hide what is on the disk.
    let damaged = open_damaged(&state.database())?;
    let Some(damage) = find_damage(&damaged)? else { return Ok(false) };
    let copy = next_copy(state);
    let keep_copy = || {
        private_file().open(&copy)?;
        finish(&Backup::new(&damaged, &mut Connection::open(&copy)?)?)
    };
    let rows =
        replace_content(live, &damaged, keep_copy).inspect_err(|_| drop(std::fs::remove_file(&copy)))?;
    report(&damage, rows, &copy, state);
    Ok(true)
}

/// For a database that cannot be opened: moves it aside, and puts what can be read of it in a new one.
pub fn start_over(state: &StateDir, damage: &str) -> anyhow::Result<()> {
    let (path, copy) = (state.database(), next_copy(state));
    std::fs::rename(&path, &copy)?;
    for side in ["-wal", "-shm"] {
        let _ = std::fs::rename(with_ending(&path, side), with_ending(&copy, side));
    }
    private_file().open(&path)?;
    let saved = open_damaged(&copy)
        .map_err(anyhow::Error::from)
        .and_then(|damaged| replace_content(&mut Connection::open(&path)?, &damaged, || Ok(())));
    report(damage, saved.unwrap_or(0), &copy, state);
    Ok(())
}

fn open_damaged(path: &Path) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    // With this, SQLite accepts a file that is shorter than its header says.
    db.pragma_update(None, "writable_schema", true)?;
    Ok(db)
}

/// Returns how many rows were saved. `first` runs once no other process can write.
fn replace_content(
    live: &mut Connection,
    damaged: &Connection,
    first: impl FnOnce() -> anyhow::Result<()>,
) -> anyhow::Result<usize> {
    let format: u32 = damaged.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let (had, to_come) = MIGRATIONS.split_at(MIGRATIONS.len().min(format as usize));
    // An empty name gives a temporary file, which SQLite deletes.
    let saved = Connection::open("")?;
    saved.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    had.iter().try_for_each(|migration| migration(&saved))?;

    let restore = Backup::new(&saved, live)?;
    ensure!(restore.step(0)? == StepResult::More, "another process holds the write lock");
    first()?;
    let transaction = saved.unchecked_transaction()?;
    let mut rows = 0;
    for table in names(&saved, "SELECT name FROM sqlite_schema WHERE type = 'table'")? {
        rows += copy_table(damaged, &saved, &table)?;
    }
    for table in tables_with_bodies(&saved)? {
        rows -= saved.execute(&format!("DELETE FROM {table} WHERE NOT json_valid(body)"), [])?;
    }
    to_come.iter().try_for_each(|migration| migration(&saved))?;
    // A new message could get the position of a lost one, and with it that one's parts.
    for table in ["parts", "checkpoints"] {
        saved.execute(
            &format!("DELETE FROM {table} WHERE position NOT IN (SELECT position FROM messages)"),
            [],
        )?;
    }
    saved.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    transaction.commit()?;
    finish(&restore)?;
    Ok(rows)
}

fn finish(backup: &Backup) -> anyhow::Result<()> {
    ensure!(backup.step(-1)? == StepResult::Done, "another process holds a lock");
    Ok(())
}

/// Reads in the order of the rowids. What is left of a range after an error is searched in two halves, so the rows on
/// both sides of a damaged page are found. Returns how many were copied.
fn copy_table(damaged: &Connection, saved: &Connection, table: &str) -> rusqlite::Result<usize> {
    let select = format!("SELECT rowid, * FROM {table} WHERE rowid BETWEEN ? AND ?");
    let mut select = match damaged.prepare(&select) {
        Err(error) if !can_pass(&error) => return Ok(0),
        select => select?,
    };
    let columns = select.column_count();
    let insert = format!("INSERT OR IGNORE INTO {table} VALUES ({})", vec!["?"; columns - 1].join(","));
    let mut insert = saved.prepare(&insert)?;
    let (mut ranges, mut copied) = (VecDeque::from([(0, i64::MAX)]), 0);
    for _ in 0..MAX_SEARCHES {
        let Some((mut first, last)) = ranges.pop_front() else { break };
        let mut rows = select.query((first, last))?;
        let error = loop {
            let row = match rows.next() {
                Ok(Some(row)) => row,
                ended => break ended.err(),
            };
            first = first.max(row.get::<_, i64>(0)?.saturating_add(1));
            let values = (1..columns).map(|column| row.get_ref_unwrap(column));
            copied += insert
                .execute(params_from_iter(values))
                .or_else(|error| if can_pass(&error) { Err(error) } else { Ok(0) })?;
        };
        match error {
            Some(error) if can_pass(&error) => return Err(error),
            Some(_) if first < last => {
                // Rowids are small numbers, so an open range is split near its start.
                let middle = first.midpoint(last).min(first.saturating_mul(2));
                ranges.extend([(first, middle), (middle + 1, last)]);
            }
            _ => {}
        }
    }
    Ok(copied)
}

fn tables_with_bodies(db: &Connection) -> rusqlite::Result<Vec<String>> {
    let sql = "SELECT tables.name FROM sqlite_schema AS tables, pragma_table_info(tables.name) AS columns
               WHERE tables.type = 'table' AND columns.name = 'body'";
    names(db, sql)
}

fn names(db: &Connection, sql: &str) -> rusqlite::Result<Vec<String>> {
    db.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
}

fn next_copy(state: &StateDir) -> PathBuf {
    with_ending(&state.database(), &format!(".damaged-{}", now_millis()))
}

fn with_ending(path: &Path, ending: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(ending);
    name.into()
}

fn report(damage: &str, rows: usize, copy: &Path, state: &StateDir) {
    tracing::error!(
        "the database was damaged ({damage}). The {rows} rows that could be read are in use again, and any others \
         are lost. The damaged file is kept as {}",
        copy.display()
    );
    for surplus in state.damaged_databases().iter().skip(1).rev().skip(MAX_COPIES - 1) {
        for side in ["", "-wal", "-shm"] {
            let _ = std::fs::remove_file(with_ending(surplus, side));
        }
    }
}
