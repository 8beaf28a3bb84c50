//! The steps from each stored format to the next.

use std::sync::mpsc;
use std::time::Duration;

use rusqlite::Connection;

use super::sql::{bodies, execute};
use crate::opencode::{Location, Project};

/// How long a migration waits for a project's folder, which may be on a mount that hangs.
const FOLDER_TIMEOUT: Duration = Duration::from_secs(2);

/// Applied in order. `PRAGMA user_version` counts how many a database has had.
pub const MIGRATIONS: [fn(&Connection) -> rusqlite::Result<()>; 3] = [
    |db| db.execute_batch(include_str!("schema-1.sql")),
    |db| db.execute_batch(include_str!("schema-2.sql")),
    |db| repair_project_ids(db).and_then(|()| db.execute_batch(include_str!("schema-3.sql"))),
];

/// Sessions from format 1 in a repository's subfolders and worktrees have their own folder's project id. This gives
/// them the repository's, unless a server of format 2 has done so.
fn repair_project_ids(db: &Connection) -> rusqlite::Result<()> {
    let directories = "SELECT DISTINCT json_quote(directory) FROM sessions
                       WHERE NOT EXISTS (SELECT 1 FROM cache WHERE key = 'project ids updated')";
    let repair = "UPDATE sessions SET body = json_set(body, '$.info.projectID', ?1)
                  WHERE directory = ?2 AND json_valid(body)";
    for directory in bodies::<String>(db, directories, [])? {
        let (location, (sender, answer)) = (Location { directory: directory.clone() }, mpsc::channel());
        std::thread::spawn(move || sender.send(Project::of(&location).id));
        match answer.recv_timeout(FOLDER_TIMEOUT) {
            Ok(project) => execute(db, repair, (project, directory))?,
            Err(_) => tracing::warn!("{directory} does not answer, so its sessions keep their project id"),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::json;
    use crate::store::{SubagentState, subagents};
    use crate::work::Work;

    fn of_format_2() -> Connection {
        let db = Connection::open_in_memory().unwrap();
        MIGRATIONS[..2].iter().for_each(|migration| migration(&db).unwrap());
        db
    }

    #[test]
    fn each_earlier_run_of_a_name_is_replaced_by_the_newest() {
        let db = of_format_2();
        let rows = [
            ("sh_old", "sh_old", "/a"),
            ("sh_elsewhere", "sh_elsewhere", "/b"),
            ("sh_new", "sh_new", "/a"),
            ("sh_leftover", "sh_new", "/a"),
        ];
        for (started_at, (id, keeper, directory)) in rows.into_iter().enumerate() {
            let body = json!({
                "kind": "command", "keeper": keeper, "realDirectory": directory, "startedAt": started_at,
                "details": {"name": "web"},
            });
            db.execute("INSERT INTO work VALUES (?, NULL, NULL, 9, 0, 0, ?)", (id, body.to_string()))
                .unwrap();
        }
        MIGRATIONS[2](&db).unwrap();
        let sql = "SELECT json_array(id, body ->> '$.service.replacedBy') FROM work WHERE body -> 'service' NOT NULL";
        assert_eq!(bodies::<[String; 2]>(&db, sql, []).unwrap(), [["sh_old", "sh_new"]]);
    }

    #[test]
    fn work_of_each_origin_keeps_all_that_format_2_knew() {
        let options =
            json!({"name": "web", "tty": true, "keep": true, "restartable": true, "graceMillis": 7});
        let command = |options| json!({"type": "command", "keeper": "sh_k", "options": options});
        let artifacts = json!([{"path": "/plot.png", "sizeBytes": 3}]);
        let cases = [
            (
                json!({"kind": "command", "keeper": "sh_k", "details": options}),
                json!({"origin": command(options), "details": {"kind": "command"}}),
            ),
            (
                json!({"kind": "monitor", "keeper": "sh_k", "matchedTo": 9, "details": {"filter": "x", "matchCount": 2}}),
                json!({"origin": command(json!({})), "details": {"kind": "monitor", "filter": "x", "matchCount": 2, "matchedTo": 9}}),
            ),
            (
                json!({"kind": "terminal", "identity": "b/1/2", "details": {"takesInput": true, "description": "d"}}),
                json!({"origin": {"type": "agent", "identity": "b/1/2"}, "details": {"kind": "terminal", "takesInput": true, "description": "d"}}),
            ),
            (
                json!({"kind": "eval", "details": {"language": "js", "queued": false}}),
                json!({"origin": {"type": "agent"}, "details": {"kind": "eval", "language": "js", "queued": false}}),
            ),
            (
                json!({"kind": "reported", "details": {"packages": ["numpy"], "artifacts": artifacts}}),
                json!({"origin": {"type": "reported"}, "details": {"kind": "reported", "packages": ["numpy"], "artifacts": artifacts}}),
            ),
            (
                json!({"kind": "command", "mirrored": true}),
                json!({"origin": {"type": "upstream"}, "details": {"kind": "command"}}),
            ),
        ];
        for (before, after) in cases {
            let body = |fields: &Value| {
                let mut body = json::object(&json!({
                    "id": "sh_a", "command": "make", "cwd": "/a", "shell": "sh", "location": {"directory": "/a"},
                    "realDirectory": "/b", "metadata": {"k": [1], "none": null}, "startedAt": 5, "role": "background",
                }));
                body.extend(json::object(fields));
                body
            };
            let db = of_format_2();
            let insert = "INSERT INTO work VALUES (?, NULL, NULL, NULL, 0, 0, ?)";
            execute(&db, insert, ("sh_a", json::encode(&body(&before)))).unwrap();
            execute(&db, insert, ("sh_b", "{ not JSON")).unwrap();
            MIGRATIONS[2](&db).unwrap();
            let works: Vec<Work> = bodies(&db, "SELECT body FROM work", []).unwrap();
            assert_eq!(Vec::from_iter(works.iter().map(json::object)), [body(&after)]);
        }
    }

    #[test]
    fn each_subagent_enters_the_tree_of_its_root_in_the_state_that_its_session_had() {
        let cases = [
            (true, false, Value::Null, SubagentState::Running, false),
            (false, false, json!("succeeded"), SubagentState::Paused, false),
            (false, false, json!("failed"), SubagentState::Failed, true),
            (false, true, json!("failed"), SubagentState::Failed, false),
            (false, true, json!("interrupted"), SubagentState::Cancelled, false),
            (false, true, json!("succeeded"), SubagentState::Completed, false),
        ];
        for (running, ended, outcome, state, is_lost) in cases {
            let db = of_format_2();
            let info =
                json!({"title": "Look", "agent": "explore", "outcome": outcome, "time": {"created": 3}});
            let body = json!({"info": info, "running": running, "task": {"parent": "ses_r", "id": "t", "ended": ended}});
            let insert = "INSERT INTO sessions VALUES (?, 'ses_p', '/nowhere', 9, NULL, ?)";
            for row in [("ses_a", &*body.to_string()), ("ses_fork", "{}"), ("ses_damaged", "{ not JSON")] {
                execute(&db, insert, row).unwrap();
            }
            MIGRATIONS[2](&db).unwrap();
            let [known] = &subagents::of_root(&db, "ses_r").unwrap()[..] else { panic!("{body}") };
            assert_eq!(
                (known.state, known.is_lost, known.ended_at),
                (state, is_lost, state.has_ended().then_some(9))
            );
            assert_eq!(
                [&*known.session, &known.id, &known.parent, &known.title],
                ["ses_a", "t", "ses_p", "Look"]
            );
        }
    }

    #[test]
    fn a_session_in_a_subfolder_gets_the_project_id_of_its_repository() {
        let repository = tempfile::tempdir().unwrap();
        for folder in [".git", "docs"] {
            std::fs::create_dir(repository.path().join(folder)).unwrap();
        }
        std::fs::write(repository.path().join(".git/HEAD"), "").unwrap();
        let directory = repository.path().to_str().unwrap().to_owned();
        let db = of_format_2();
        let insert =
            r#"INSERT INTO sessions VALUES ('ses_a', NULL, ?, 0, NULL, '{"info":{"projectID":"own"}}')"#;
        execute(&db, insert, [format!("{directory}/docs")]).unwrap();
        MIGRATIONS[2](&db).unwrap();
        let ids: Vec<String> = bodies(&db, "SELECT body -> '$.info.projectID' FROM sessions", []).unwrap();
        assert_eq!(ids, [Project::of(&Location { directory }).id]);
    }
}
