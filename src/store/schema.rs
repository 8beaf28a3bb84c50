//! Opens the database, and migrates it to the newest format.

use std::time::Duration;

use anyhow::{Context, bail};
use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use super::migrations::MIGRATIONS;
use super::{StateDir, repair, space};
use crate::util::private_file;

/// How long opening waits for another process that holds the write lock.
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);

/// Opens and migrates the database. One that is too damaged for that is moved aside. Call it under the start-up lock.
pub fn open(state: &StateDir) -> anyhow::Result<Connection> {
    let path = state.database();
    let connection = match connect(state) {
        Err(error) if error.downcast_ref().is_some_and(repair::shows_damage) => {
            repair::start_over(state, &error.to_string()).and_then(|()| connect(state))
        }
        other => other,
    };
    connection.with_context(|| format!("cannot open {}", path.display()))
}

pub fn open_for_reading(state: &StateDir) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(state.database(), OpenFlags::SQLITE_OPEN_READ_ONLY)
}

/// Checks the database, if there is one, and changes nothing.
pub fn inspect(state: &StateDir) -> anyhow::Result<()> {
    if state.database().exists() {
        let db = open_for_reading(state)?;
        known_format(&db)?;
        if let Some(damage) = repair::find_damage(&db)? {
            bail!("the database is damaged ({damage}). A server repairs it when it meets the damage");
        }
    }
    Ok(())
}

fn known_format(db: &Connection) -> anyhow::Result<u32> {
    let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version as usize > MIGRATIONS.len() {
        bail!(
            "it has format {version}, and this backroom knows up to {}. Upgrade backroom",
            MIGRATIONS.len()
        );
    }
    Ok(version)
}

fn connect(state: &StateDir) -> anyhow::Result<Connection> {
    let path = &state.database();
    // SQLite gives its side files the mode of this one.
    private_file().open(path)?;
    let mut db = Connection::open(path)?;
    db.busy_timeout(OPEN_TIMEOUT)?;
    let version = known_format(&db)?;
    // A server that is running has opened this database, so it writes the format that the database has now.
    if (1..MIGRATIONS.len()).contains(&(version as usize))
        && let Some(older) = state.run().servers().first()
    {
        bail!(
            "it needs an upgrade, and an older backroom is using it (pid {}, at {}). End it with `backroom shutdown`",
            older.pid,
            older.url
        );
    }
    // A new database has nothing to lose, and syncing it would be most of the start-up time.
    db.pragma_update(None, "synchronous", if version == 0 { "OFF" } else { "NORMAL" })?;
    if version == 0 {
        db.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
    }
    db.pragma_update(None, "journal_mode", "WAL")?;
    for (done, migration) in (version + 1..).zip(&MIGRATIONS[version as usize..]) {
        let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        migration(&transaction)?;
        transaction.pragma_update(None, "user_version", done)?;
        transaction.commit()?;
    }
    db.pragma_update(None, "synchronous", "NORMAL")?;
    db.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))?;
    if let Err(error) = space::allow_shrinking(&db) {
        tracing::warn!("the database cannot shrink until a later start has rewritten it: {error}");
    }
    Ok(db)
}
