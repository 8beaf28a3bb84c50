//! A damaged database costs only the rows that cannot be read.

use std::os::unix::fs::FileExt;

use rusqlite::Connection;

use crate::support::*;

const PAGE_BYTES: u64 = 4096;

/// Overwrites the pages that a query gives.
fn overwrite(home: &Home, pages: &str) {
    let database = Connection::open(home.state("backroom.db")).unwrap();
    database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    let pages: Vec<u32> = database
        .prepare(pages)
        .unwrap()
        .query_map([], |row| row.get(0))
        .unwrap()
        .map(Result::unwrap)
        .collect();
    drop(database);
    assert!(!pages.is_empty());
    let file = std::fs::File::options().write(true).open(home.state("backroom.db")).unwrap();
    for page in pages {
        file.write_all_at(&[0xff; PAGE_BYTES as usize], u64::from(page - 1) * PAGE_BYTES).unwrap();
    }
}

fn overwrite_root(home: &Home, name: &str) {
    overwrite(home, &format!("SELECT rootpage FROM sqlite_schema WHERE name = '{name}'"));
}

fn sessions(server: &Server) -> usize {
    server.get("/api/session?limit=1000").as_array().unwrap().len()
}

/// `doctor` finds the database sound, and names a copy that exists.
#[track_caller]
fn assert_repaired(home: &Home) {
    let report = home.cli(&["doctor"]).stdout;
    let line = report.lines().next().unwrap();
    let (_, copy) = line.split_once("the damaged file is ").expect(line);
    assert!(line.starts_with("ok ") && std::fs::metadata(copy).unwrap().len() > 0, "{report}");
}

#[test]
fn a_write_that_meets_a_damaged_page_is_kept_and_so_is_all_else() {
    let server = Home::new().serve();
    let session = server.session();
    server.turn(&session, "hello");
    let history = server.messages(&session);
    let home = server.end_by(Signal::TERM);
    overwrite_root(&home, "journal");

    let (server, other) = (home.serve(), home.serve());
    let shell = json!({"command": "true", "metadata": {"sessionID": session}});
    let shell = text(&server.ok("POST /api/shell", shell)["id"]);
    server.ended(&shell);
    let token = format!("Bearer {}", text(&server.run_record()["token"]));
    let journal =
        server.raw(&format!("GET /backroom/work-status/{session}/events"), &[("authorization", &token)], "");
    assert_eq!(journal.json["events"][0]["id"], shell);
    assert!(history.len() >= 2 && other.messages(&session).starts_with(&history));
    other.session();
    assert_eq!(sessions(&server), 2);
    assert_repaired(&home);
}

#[test]
fn a_read_that_meets_damage_gets_the_rows_on_both_sides_of_it() {
    let server = Home::new().serve();
    for _ in 0..100 {
        server.session();
    }
    let home = server.end_by(Signal::TERM);
    let leaves = "(SELECT *, row_number() OVER (ORDER BY path) AS place, count(*) OVER () AS leaves
                   FROM dbstat WHERE name = 'sessions' AND pagetype = 'leaf') WHERE place IN (2, 4, leaves)";
    let database = Connection::open(home.state("backroom.db")).unwrap();
    let lost: u32 =
        database.query_row(&format!("SELECT sum(ncell) FROM {leaves}"), [], |row| row.get(0)).unwrap();
    drop(database);
    overwrite(&home, &format!("SELECT pageno FROM {leaves}"));

    assert!((3..60).contains(&lost), "{lost}");
    assert_eq!(sessions(&home.serve()), 100 - lost as usize);
    assert_repaired(&home);
}

#[test]
fn a_damaged_index_loses_nothing() {
    let server = Home::new().serve();
    server.session();
    let home = server.end_by(Signal::TERM);
    overwrite_root(&home, "sessions_by_update");
    assert_eq!(sessions(&home.serve()), 1);
    assert_repaired(&home);
}

#[test]
fn running_work_whose_record_is_garbled_is_stored_again() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let web = server.home.run(&["--name", "web", "--", "sh", "-c", &nap.to_string()]);
    let database = Connection::open(server.home.state("backroom.db")).unwrap();
    let garble = "UPDATE work SET body = '{ garbled' WHERE body ->> 'pid' IS NOT NULL";
    until_true("its record", || database.execute(garble, []).unwrap() == 1);

    server.home.run(&["--name", "other", "--", "true"]);
    assert_repaired(&server.home);
    assert_eq!(server.home.cli(&["stop", "web"]).code, 0);
    assert_eq!((server.cause(&web), nap.is_alive()), ("user".to_owned(), false));
}

#[test]
fn a_database_that_was_cut_short_opens_with_what_is_left() {
    let server = Home::new().serve();
    let session = server.session();
    server.turn(&session, "results 4 49000");
    let home = server.end_by(Signal::TERM);
    Connection::open(home.state("backroom.db"))
        .unwrap()
        .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        .unwrap();
    let file = std::fs::File::options().write(true).open(home.state("backroom.db")).unwrap();
    file.set_len(file.metadata().unwrap().len() - 10 * PAGE_BYTES).unwrap();

    let server = home.serve();
    assert_eq!(server.messages(&session)[0]["text"], "results 4 49000");
    server.session();
    assert_repaired(&home);
}
