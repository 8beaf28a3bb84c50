//! `up` and `down`.

use std::net::TcpListener;

use crate::support::*;

/// The running work of one folder, by name.
fn running(home: &Home, folder: &str) -> Vec<Value> {
    let mut items: Vec<Value> =
        serde_json::from_str(&home.cli_in(folder, &["ps", "--here", "--json"]).stdout).unwrap();
    items.sort_by_key(|item| text(&item["name"]));
    items
}

fn fields(items: &[Value], field: &str) -> Value {
    items.iter().map(|item| item[field].clone()).collect()
}

#[test]
fn a_person_and_an_agent_get_one_set_of_services_and_a_nested_worktree_gets_its_own() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let home = &server.home;
    let procfile =
        format!("web: {}\nworker: '{BINARY}' wait web --port && test -t 1 && {nap}\n", listener("$PORT"));
    for folder in ["project", "project/trees/fix"] {
        home.put(&format!("{folder}/.git"), "");
        home.put(&format!("{folder}/Procfile"), "production: false\n");
        home.put(&format!("{folder}/Procfile.dev"), &procfile);
        home.put(&format!("{folder}/src/main.js"), "");
    }
    let agent = home.clone().with("BACKROOM_SESSION", &server.session());
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(agent.cli_in("project/src", &["up"]).code, 0));
        home.ok(&["up"]);
    });
    assert_eq!(home.cli_in("project/trees/fix", &["up", "web"]).code, 0);
    home.run(&["--name", "own", &Sleeper::new().to_string()]);

    nap.started();
    let (ours, theirs) = (running(home, "project"), running(home, "project/trees/fix"));
    assert_eq!(
        [fields(&ours, "name"), fields(&theirs, "name")],
        [json!(["own", "web", "worker"]), json!(["web"])]
    );
    assert_eq!(
        [fields(&ours, "sessionID"), fields(&ours, "keep")],
        [json!([null, null, null]), json!([true, true, true])]
    );
    let (web, worker) = (&ours[1]["assignedPort"], &ours[2]["assignedPort"]);
    assert!(web != worker && *web != theirs[0]["assignedPort"]);
    assert_eq!(
        home.ok(&["up"]),
        format!(
            "web     listening on port {web} (already up)\nworker  running with PORT={worker} (already up)\n"
        )
    );
    assert_eq!(home.ok(&["logs", "worker"]), format!("{web}\n"));

    home.ok(&["down"]);
    assert!(!nap.is_alive());
    assert_eq!(fields(&running(home, "project"), "name"), json!(["own"]));
    home.ok(&["stop", "--here"]);
    assert_eq!((running(home, "project").len(), running(home, "project/trees/fix").len()), (0, 1));
    home.ok(&["down", "-f", "trees/fix/Procfile.dev"]);
    assert_eq!(home.ok(&["ps", "--json"]), "[]\n");
}

#[test]
fn a_service_keeps_its_port_until_another_program_takes_it() {
    let server = Home::new().serve();
    let home = &server.home;
    home.put("project/Procfile", &format!("web: {}\n", Sleeper::new()));
    let port_after = |arguments: &[&str]| {
        home.ok(arguments);
        let port = running(home, "project")[0]["assignedPort"].as_u64().unwrap() as u16;
        home.ok(&["down"]);
        port
    };
    let first = port_after(&["up"]);
    assert_eq!(port_after(&["restart", "web"]), first);
    let intruder = TcpListener::bind(("127.0.0.1", first)).unwrap();
    let second = port_after(&["up"]);
    drop(intruder);
    assert!(second != first && port_after(&["up"]) == second);
}

#[test]
fn a_restart_reads_both_files_again_and_stops_nothing_if_they_are_bad() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let home = server.home.clone().with("OUTER", "outer").with("GONE", "was outer");
    let procfile = |words| format!("first: true\nweb: echo {words} \"$A, $GONE, $PORT\"; {nap}\n");
    home.put("project/Procfile", &procfile("old"));
    home.put("project/.env", "A=1\nGONE=inner\nPORT=5000\n");
    assert!(home.ok(&["up"]).starts_with("first  exit 0\n"));
    assert_eq!(home.ok(&["wait", "web", "--match", "old"]), "old 1, inner, 5100\n");

    let pid = nap.started();
    home.put("project/.env", "A=2\nsecret words\n");
    let refused = server.home.cli(&["restart", "web"]);
    assert!(
        refused.code == 1 && refused.stderr.ends_with("/.env: line 2: expected NAME=value\n"),
        "{refused:?}"
    );
    assert_eq!(nap.pid(), Some(pid));

    home.put("project/Procfile", &procfile("new"));
    home.put("project/.env", "A=$OUTER\nPORT=6000\n");
    assert_eq!(server.home.ok(&["restart", "first", "web"]).lines().count(), 2);
    assert_eq!(home.ok(&["wait", "web", "--match", "new|old"]), "new outer, was outer, 6100\n");
}

#[test]
fn a_bad_line_or_name_is_refused_before_anything_starts() {
    let server = Home::new().serve();
    let home = &server.home;
    let refusal = |arguments: &[&str]| Some(home.cli(arguments)).filter(|ran| ran.code == 1).unwrap().stderr;
    assert!(refusal(&["up"]).contains("there is no Procfile.dev or Procfile in"));
    home.put("project/Procfile", "web: true\nnpm start\n");
    assert!(refusal(&["up"]).contains("project/Procfile: line 2: expected a name"));
    home.put("project/stack", "web: true\n");
    assert!(refusal(&["up", "-f", "stack", "web", "wbe"]).contains("no service named wbe. It has web"));
    assert_eq!(home.ok(&["ps", "--all", "--json"]), "[]\n");

    home.put("project/.env/bin/python", "");
    assert_eq!(home.ok(&["up", "-f", "stack"]), "web  exit 0\n");
}

#[test]
fn a_service_that_dies_is_explained_and_the_rest_run_on() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let home = &server.home;
    home.put("project/Procfile", &format!("api: echo no database; exit 3\nworker: {nap}\n"));
    let ran = home.cli(&["up", "--restart", "on-failure"]);
    assert!(ran.code == 1 && ran.stdout.starts_with("api     exit 3\n"), "{ran:?}");
    assert!(ran.stderr.ends_with("until you stop it\napi | no database\n") && nap.is_alive(), "{ran:?}");

    home.put("project/Procfile", "worker: true\n");
    let noted =
        until("the end of the series", || Some(home.cli(&["ps"]).stderr).filter(|noted| !noted.is_empty()));
    assert!(noted.contains("was not started again: ") && noted.contains("no service named api"), "{noted}");
}
