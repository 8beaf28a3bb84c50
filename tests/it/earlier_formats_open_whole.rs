//! State that earlier releases stored opens whole. Each `fixtures/format-N` was made by the binary of its time, and
//! `answers.json` is what that binary answered for it. Neither is ever changed.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::*;

/// Whether `now` has all that `then` had. Later releases may add fields.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, value)| now.get(key).is_some_and(|it| holds(it, value)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(a, b)| holds(a, b))
        }
        (Value::Number(now), Value::Number(then)) => now.as_f64() == then.as_f64(),
        _ => now == then,
    }
}

fn fixture(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("fixtures/format-{format}"))
}

/// Serves a copy of the fixture, checks every answer, and then checks that what was waiting for the agent reaches it.
fn assert_opens_whole(format: u32) {
    let home = Home::new();
    std::fs::create_dir_all(home.path(".local/share")).unwrap();
    let copied = Command::new("cp").arg("-R").arg(fixture(format).join("state")).arg(home.state("")).status();
    assert!(copied.unwrap().success());
    let server = home.with("BACKROOM_KEEP_DAYS", "100000").serve();
    let answers: Vec<(String, Value)> =
        serde_json::from_slice(&std::fs::read(fixture(format).join("answers.json")).unwrap()).unwrap();
    assert!(answers.len() > 15);
    for (path, then) in &answers {
        let now = server.get(path);
        assert!(holds(&now, then), "{path}\nthen: {then}\nnow: {now}");
    }

    let session = text(&answers[0].1[0]["id"]);
    server.turn(&session, "go on");
    let heard = server.heard(&session).into_iter().map(|(_, text)| text).collect::<String>();
    for words in ["Be brief.", "ended with the server", "Context that waits."] {
        assert!(heard.contains(words), "{words} in {heard}");
    }
}

#[test]
fn a_state_directory_of_format_1_opens_whole() {
    assert_opens_whole(1);
}

#[test]
fn a_state_directory_of_format_2_opens_whole() {
    assert_opens_whole(2);
}

#[test]
fn a_state_directory_of_format_3_opens_whole() {
    assert_opens_whole(3);
}

#[test]
fn a_database_is_not_migrated_under_a_server_that_uses_its_old_format() {
    let older = Home::new().serve();
    let database = rusqlite::Connection::open(older.home.state("backroom.db")).unwrap();
    database.pragma_update(None, "user_version", 1).unwrap();
    let newer = older.home.cli(&["serve", "--port", "0"]);
    assert!(newer.code == 1 && newer.stderr.contains(&format!("pid {}", older.pid())), "{newer:?}");
    assert_eq!(database.pragma_query_value(None, "user_version", |row| row.get(0)), Ok(1));
}
