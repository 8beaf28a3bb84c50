//! State that earlier releases stored opens whole. Each `fixtures/format-N` was made by the binary of its time, and
//! `answers.json` is what that binary answered for it. Neither is ever changed.

mod support;

use std::path::Path;
use std::process::Command;

use support::*;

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

#[test]
fn a_state_directory_of_format_1_opens_whole() {
    let (home, fixture) = (Home::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/format-1"));
    std::fs::create_dir_all(home.path(".local/share")).unwrap();
    assert!(
        Command::new("cp")
            .arg("-R")
            .arg(fixture.join("state"))
            .arg(home.state(""))
            .status()
            .unwrap()
            .success()
    );
    let server = home.with("BACKROOM_KEEP_DAYS", "100000").serve();
    let answers: Vec<(String, Value)> =
        serde_json::from_slice(&std::fs::read(fixture.join("answers.json")).unwrap()).unwrap();
    assert!(answers.len() > 15);
    for (path, then) in &answers {
        let now = server.get(path);
        assert!(holds(&now, then), "{path}\nthen: {then}\nnow: {now}");
    }

    // What was waiting for the agent still reaches it.
    let session = text(&answers[0].1[0]["id"]);
    server.turn(&session, "go on");
    let heard = server.heard(&session).into_iter().map(|(_, text)| text).collect::<String>();
    for words in ["Be brief.", "ended with the server", "Context that waits."] {
        assert!(heard.contains(words), "{words} in {heard}");
    }
}
