//! Starting, settings, access, locations and stored data.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn the_version_has_the_form_that_openchamber_accepts() {
    let (home, ours) = (Home::new(), env!("CARGO_PKG_VERSION"));
    assert_eq!(home.cli(&["--version"]).stdout, format!("opencode v2.999.0+backroom.{ours}\n"));
    assert_eq!(home.cli(&["version"]).stdout, format!("backroom {ours}\n"));
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let home = Home::new();
    fs::create_dir_all(home.path(".config/backroom")).unwrap();
    fs::write(home.path(".config/backroom/config.toml"), "state_dir = '~/from-file'\r\n").unwrap();
    let with_variable = home.clone().with("BACKROOM_STATE_DIR", "~/from-variable");
    let with_flag = with_variable.clone().after(r#"set -- "$@" --state-dir ~/from-flag"#);
    for (home, folder) in [(&home, "from-file"), (&with_variable, "from-variable"), (&with_flag, "from-flag")]
    {
        assert!(!home.path(folder).exists());
        let _server = home.serve();
        assert!(home.path(folder).join("backroom.db").exists(), "{folder}");
    }
    assert!(
        home.clone()
            .with("BACKROOM_PORT", "many")
            .cli(&["serve"])
            .stderr
            .starts_with("backroom: BACKROOM_PORT: \"many\"")
    );
    fs::write(home.path(".config/backroom/config.toml"), "\nprot = 1\n").unwrap();
    assert!(home.cli(&["serve"]).stderr.contains("config.toml: line 2: unknown key `prot`"));
}

#[test]
fn a_port_that_is_taken_is_an_error() {
    let server = Home::new().serve();
    let ran = server.home.cli(&["serve", "--port", server.url.rsplit(':').next().unwrap()]);
    assert!(ran.code == 1 && ran.stderr.contains("cannot listen on 127.0.0.1"), "{ran:?}");
}

/// Every path in the source's route tables, with an id in the place of each parameter.
fn routed_paths(folder: &std::path::Path) -> Vec<String> {
    let route = regex::Regex::new(r#"\.route\(\s*"([^"]+)""#).unwrap();
    let of_file = |path: std::path::PathBuf| match fs::read_to_string(&path) {
        Ok(source) => {
            route.captures_iter(&source).map(|found| found[1].replace(['{', '}', '*'], "")).collect()
        }
        Err(_) => routed_paths(&path),
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| of_file(entry.unwrap().path())).collect()
}

#[test]
fn no_route_is_open_and_the_token_opens_only_work_status() {
    let server = Home::new().serve();
    let token = format!("Bearer {}", text(&server.run_record()["token"]));
    let mut paths = routed_paths(&std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src/http"));
    assert!(paths.len() > 30);
    paths.extend(["/", "/api/unknown", "/backroom/work-status-other"].map(str::to_owned));
    for (path, method) in
        paths.iter().flat_map(|path| ["GET", "POST", "PUT", "PATCH", "DELETE"].map(|method| (path, method)))
    {
        let status = |credential: &str| {
            server.raw(&format!("{method} {path}"), &[("authorization", credential)], "").status
        };
        // Nothing, a wrong password, the password for another user, a wrong token, and the password as a token.
        for wrong in
            ["", "Basic b3BlbmNvZGU6eA==", "Basic eDp0ZXN0LXBhc3N3b3Jk", "Bearer x", "Bearer test-password"]
        {
            assert_eq!(status(wrong), 401, "{method} {path} with {wrong:?}");
        }
        assert_eq!(status(&token) != 401, path.contains("/work-status/"), "{method} {path} with the token");
    }
    let by_query = format!("GET /api/info?auth_token={}", &BASIC["Basic ".len()..]);
    assert_eq!(server.raw(&by_query, &[("authorization", "")], "").status, 200);
}

#[test]
fn what_is_stored_is_private() {
    let server = Home::new().serve();
    server.turn(&server.session(), "terminal echo secret");
    server.ended(&server.created(&"secret"));
    server.shell(&Sleeper::new().to_string());
    let mut pending = vec![server.home.state("")];
    while let Some(path) = pending.pop() {
        let Ok(file) = fs::metadata(&path) else { continue };
        // A keeper's socket is guarded by its folder.
        assert!(file.permissions().mode() & 0o077 == 0 || path.ends_with("socket"), "{}", path.display());
        pending.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()));
    }
}

#[test]
fn a_directory_of_any_name_works_by_header_and_by_query() {
    let server = Home::new().serve();
    for name in ["with space", "100%", "a%41b", "проект 日本", "plus+and&"] {
        let directory = server.home.path(name).to_str().unwrap().to_owned();
        fs::create_dir(&directory).unwrap();
        let encoded: String = directory.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let created =
            server.raw("POST /api/shell", &[("x-opencode-directory", &encoded)], r#"{"command":"pwd"}"#).json;
        server.shows(&text(&created["data"]["id"]), &directory);
        assert_eq!(
            server.get(&format!("/api/location?location%5Bdirectory%5D={encoded}/sub/.."))["directory"],
            directory
        );
        if name.is_ascii() {
            assert_eq!(
                server.raw("GET /api/location", &[("x-opencode-directory", &directory)], "").json["directory"],
                directory
            );
        }
    }
    server
        .ask("GET /api/shell?location[directory]=/no/such", Value::Null)
        .assert_refused(404, "Location not found: /no/such");
}

#[test]
fn a_symlink_to_a_directory_is_that_directory() {
    let server = Home::new().serve();
    let (id, link) = (server.shell(&Sleeper::new().to_string()), server.home.path("link"));
    std::os::unix::fs::symlink("project", &link).unwrap();
    assert_eq!(server.get(&format!("/api/shell?location[directory]={}", link.display()))[0]["id"], id);
    assert_eq!(server.get("/api/shell?location[directory]=/"), json!([]));
}

#[test]
fn a_malformed_request_or_an_unknown_route_gets_an_error() {
    let server = Home::new().serve();
    let prompt = format!("POST /api/session/{}/prompt", server.session());
    server.raw(&prompt, &[], "{").assert_refused(400, "EOF");
    server
        .raw(&prompt, &[], &format!(r#"{{"text":"","metadata":{{"a":{}"#, "[".repeat(200)))
        .assert_refused(400, "more than 128 deep");
    server
        .raw(&prompt, &[("content-type", "text/plain")], r#"{"text":"hi"}"#)
        .assert_refused(400, "content-type");
    server.ask(&prompt, json!({"text": "hi", "delivery": "post"})).assert_refused(400, "delivery");
    server.ask(&prompt, json!({"text": "hi", "id": "7"})).assert_refused(400, "id: expected an id");
    server.ask("POST /api/session", json!({"title": 7})).assert_refused(400, "title");
    server
        .ask("POST /api/session/ses_unknown/prompt", json!({"text": "hi"}))
        .assert_refused(404, "Session not found");
    server.ask("POST /api/pty", json!({})).assert_refused(400, "does not support POST /api/pty");
    server.ask("GET /api/nothing", Value::Null).assert_refused(404, "does not support");
}

#[test]
fn an_agent_that_cannot_start_is_quoted_and_the_rest_still_serves() {
    for (variable, value, words) in [
        ("BACKROOM_AGENT", "no-such-agent", "cannot run no-such-agent: No such file"),
        (
            "BACKROOM_AGENT",
            "sh -c 'echo \"no API key\" >&2; exit 2'",
            "exited with code 2. Its error output ends with: no API key",
        ),
        ("BACKROOM_AGENT", "", "Install omo, senpi, pi"),
    ] {
        let server = Home::new().with(variable, value).serve();
        let session = server.session();
        server
            .ask(&format!("POST /api/session/{session}/prompt"), json!({"text": "hi"}))
            .assert_refused(400, words);
        assert_eq!((server.get("/api/model"), server.get("/api/session/active")), (json!([]), json!({})));
        assert_eq!(server.ended(&server.shell("true"))["exit"], 0);
    }
}

#[test]
fn servers_that_start_at_once_share_a_new_state_directory() {
    let home = Home::new();
    let servers =
        std::thread::scope(|all| [(); 6].map(|()| all.spawn(|| home.serve())).map(|it| it.join().unwrap()));
    for server in &servers {
        server.get(&format!("/api/session/{}", server.session()));
        server.get("/api/session");
    }
    assert_eq!(servers[0].get("/api/session").as_array().unwrap().len(), 6);
}

#[test]
fn a_newer_database_is_refused_untouched_and_a_damaged_one_is_set_aside() {
    let home = Home::new().serve().end_by(Signal::TERM);
    let database = home.state("backroom.db");
    rusqlite::Connection::open(&database).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = fs::read(&database).unwrap();
    let ran = home.cli(&["serve", "--port", "0"]);
    assert!(
        ran.code == 1 && ran.stderr.contains("it has format 99") && fs::read(&database).unwrap() == before,
        "{ran:?}"
    );

    fs::write(&database, "not a database ".repeat(100)).unwrap();
    home.serve().session();
    let aside = fs::read_dir(home.state(""))
        .unwrap()
        .flatten()
        .find(|file| file.file_name().to_str().unwrap().contains("damaged"));
    assert_eq!(fs::read_to_string(aside.unwrap().path()).unwrap(), "not a database ".repeat(100));
}

#[test]
fn the_plugin_list_is_not_empty_and_the_small_catalogues_answer() {
    let server = Home::new().serve();
    let plugins = server.get("/api/plugin");
    assert_eq!((&plugins[0]["id"], &plugins[0]["state"]["status"]), (&json!("backroom"), &json!("active")));
    assert_eq!(server.ok("POST /api/plugin/check", json!({})), plugins);
    assert_eq!(server.get("/api/agent/build"), server.get("/api/agent")[0]);
    server.ask("GET /api/agent/title", Value::Null).assert_refused(404, "Agent not found");

    let models = server.get("/api/model");
    assert_ne!(models, json!([]));
    assert_eq!(server.get("/api/model?types=chat&types=image"), models);
    assert_eq!(server.get("/api/model?types=image"), json!([]));
}

#[test]
fn cancelling_a_shells_job_is_the_persons_stop() {
    let server = Home::new().serve();
    let session = server.session();
    let nap = Sleeper::new();
    server.turn(&session, &format!("terminal {nap}"));
    let id = server.created(&nap);
    nap.started();
    assert_eq!(server.get("/api/experimental/job?status=running")[0]["id"], id);
    let cancel = |job: &str| server.ask(&format!("POST /api/experimental/job/{job}/cancel"), Value::Null);

    assert_eq!(server.stop_note(&session, &[&id]).status, 200);
    assert_eq!((cancel(&id).status, cancel(&id).status), (204, 204));
    assert_eq!((nap.is_alive(), &*server.cause(&id)), (false, "user"));
    cancel("sh_unknown").assert_refused(404, "not found");
    cancel(&session).assert_refused(400, "not a subagent");
}

#[test]
fn a_reload_ends_no_work() {
    let server = Home::new().serve();
    let nap = Sleeper::new();
    let session = server.session();
    server.turn(&session, &format!("terminal {nap}"));
    let pid = nap.started();
    assert_eq!(server.get("/api/debug/location"), json!([{"directory": server.home.path("project")}]));

    server.ok("POST /api/location/reload", Value::Null);
    server.frame("location.shutdown", |_| true);
    server.turn(&session, "hello");
    assert_eq!((nap.pid(), server.seen("shell.exited")), (Some(pid), Vec::new()));
}
