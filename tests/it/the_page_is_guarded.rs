//! The ways into the status page, its stream, and the `open` and `extension` subcommands.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::support::*;
use ureq::http::Response;

/// A GET with just these headers.
fn visit(url: &str, headers: &[(&str, &str)]) -> Response<ureq::Body> {
    let http = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    headers.iter().fold(http.get(url), |request, (name, value)| request.header(*name, *value)).call().unwrap()
}

fn link(server: &Server) -> String {
    server.home.cli(&["open", "--print"]).stdout.trim().to_owned()
}

/// Spends a link, and gives the values of the headers `cookie` and `authorization` that it grants.
fn enter(link: &str) -> (String, String) {
    let mut page = visit(link, &[]);
    let cookie = page.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned();
    let document = page.body_mut().read_to_string().unwrap();
    let key = document.split_once("data-key=\"").unwrap().1.split('"').next().unwrap();
    (cookie, format!("Bearer {key}"))
}

/// The files beneath a folder, by their names within it.
fn files(folder: &Path) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().flatten() {
        let name = entry.file_name().into_string().unwrap();
        match fs::read_to_string(entry.path()) {
            Ok(text) => found.extend([(name, text)]),
            Err(_) => found.extend(
                files(&entry.path()).into_iter().map(|(file, text)| (format!("{name}/{file}"), text)),
            ),
        }
    }
    found
}

#[test]
fn a_link_works_once_and_what_it_grants_opens_only_the_page() {
    let server = Home::new().serve();
    let (link, page) = (link(&server), format!("{}/backroom/", server.url));
    assert_eq!(visit(&link.replace("/backroom/", "/backroom/page/overview"), &[]).status(), 401);
    let (cookie, key) = enter(&link);
    for closed in [&link, &page, &format!("{page}page.js")] {
        let refusal = visit(closed, &[("cookie", "backroom-1=guess")]);
        assert_eq!(refusal.status(), 401);
        assert_eq!(refusal.headers()["www-authenticate"], "Basic realm=\"backroom\"");
    }
    let again =
        visit(&page, &[("cookie", &format!("other=1; {cookie}"))]).body_mut().read_to_string().unwrap();
    assert!(again.contains("data-key=\"\""), "{again}");

    let with_cookie = |route| server.raw(route, &[("authorization", ""), ("cookie", &cookie)], "").status;
    assert_eq!(["GET /backroom/page.js", "GET /backroom/page/overview"].map(with_cookie), [200, 401]);
    let with_key = |route| server.raw(route, &[("authorization", &key)], "").status;
    assert_eq!(with_key("GET /backroom/page/overview"), 200);
    let closed =
        ["GET /api/shell", "POST /backroom/work", "POST /backroom/link", "DELETE /backroom/work/sh_a"];
    assert_eq!(closed.map(with_key), [401; 4]);
}

#[test]
fn a_page_outlasts_the_idle_time_and_a_handover_but_its_key_is_not_stored() {
    let home = Home::new().with("BACKROOM_IDLE_SECONDS", "1");
    let new_link = || home.cli(&["open", "--print"]).stdout.trim().to_owned();
    let origin = |link: &str| link.split_once("/backroom/").unwrap().0.to_owned();
    let unused = new_link();
    until_true("the idle server to exit", || home.run_records().is_empty());
    let link = new_link();
    assert_eq!(origin(&link), origin(&unused));
    let (_, key) = enter(&link);
    let overview = format!("{}/backroom/page/overview", origin(&link));

    // A server with no page, which was started later, shows that the idle time has passed.
    let other = Home::new().with("BACKROOM_IDLE_SECONDS", "3");
    other.cli(&["open", "--print"]);
    until_true("the other server to exit", || other.run_records().is_empty());
    assert_eq!(visit(&overview, &[("authorization", &key)]).status(), 200);

    let server = home.serve();
    until_true("the port", || std::net::TcpStream::connect(&origin(&link)["http://".len()..]).is_ok());
    assert_eq!(home.run_records(), [server.run_record()]);
    assert_eq!(visit(&overview, &[("authorization", &key)]).status(), 200);
    assert_eq!(visit(&format!("{}/backroom/handover", origin(&link)), &[]).status(), 401);

    server.end_by(Signal::TERM);
    assert_eq!(origin(&new_link()), origin(&link));
    assert_eq!(visit(&overview, &[("authorization", &key)]).status(), 401);
    until_true("the last server to exit", || home.run_records().is_empty());
}

#[test]
fn a_request_from_another_site_changes_nothing_even_with_the_password() {
    let server = Home::new().serve();
    let nap = Sleeper::new();
    let stop = format!("POST /backroom/work/{}/stop", server.shell(&nap.to_string()));
    nap.started();
    for header in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ] {
        for route in [&stop, "POST /backroom/link", "POST /antechamber/work-status/ses_a/goal/fire"] {
            server.raw(route, &[header], "{}").assert_refused(403, "another site");
        }
    }
    assert!(nap.is_alive());
    assert_eq!(server.raw(&stop, &[("origin", &server.url)], "{}").status, 200);
    assert!(!nap.is_alive());
}

#[test]
fn the_stream_says_hello_and_its_heartbeat_carries_the_revision() {
    let server = Home::new().serve();
    let stream = visit(&format!("{}/backroom/page/changes", server.url), &[("authorization", BASIC)]);
    let mut signals = BufReader::new(stream.into_body().into_reader())
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line.unwrap().strip_prefix("data: ")?).ok());
    let hello = signals.next().unwrap();
    assert!(hello["type"] == "hello" && hello["revision"] == 0 && hello["run"].is_string(), "{hello}");
    server.ended(&server.shell("true"));
    assert_eq!(signals.next().unwrap()["type"], "changed");
    let heartbeat = signals.find(|signal| signal["type"] == "heartbeat").unwrap();
    assert!(heartbeat["revision"].as_u64() >= Some(2));
    assert_eq!(heartbeat["revision"], server.get("/backroom/page/overview")["revision"]);
}

#[test]
fn the_overview_filters_and_counts_all_endings_and_names_their_projects() {
    let server = Home::new().serve();
    let project = server.home.path("project");
    fs::create_dir_all(project.join(".git")).unwrap();
    fs::write(project.join(".git/HEAD"), "").unwrap();
    fs::create_dir_all(project.join("web")).unwrap();
    let run = |command: &str| {
        let run = json!({"argv": ["/bin/sh", "-c", command], "command": command, "cwd": project.join("web")});
        text(&server.ok("POST /backroom/work", run)["id"])
    };
    let [exited, signalled, _, _] =
        ["exit 3 # Überprüfung", "kill -9 $$", "true # überprüfung", "true"].map(|command| {
            let id = run(command);
            server.ended(&id);
            id
        });
    let stopped = run(&Sleeper::new().to_string());
    assert_eq!(
        server.ok("POST /backroom/page/stop", json!({"ids": [stopped, "sh_gone"]}))[0]["id"],
        "sh_gone"
    );

    let listed = |query: &str| {
        let overview = server.get(&format!("/backroom/page/overview?{query}"));
        let ids: Value = overview["work"].as_array().unwrap().iter().map(|item| item["id"].clone()).collect();
        assert_eq!(overview["projects"][text(&json!(project.join("web")))], json!(project));
        json!([ids, overview["endings"]])
    };
    assert_eq!(listed("ended=1&failed=9"), json!([[stopped, signalled, exited], {"failed": 2, "other": 3}]));
    assert_eq!(listed("ended=0&failed=9&filter=WEB+%C3%BCber"), json!([[exited], {"failed": 1, "other": 1}]));

    // An id is matched by its start or its end, and a project by its whole root.
    for part in [&exited[..], &exited[exited.len() - 6..]] {
        assert_eq!(listed(&format!("ended=9&filter={part}"))[0], json!([exited]));
    }
    let overview = |query: &str| server.get(&format!("/backroom/page/overview?ended=9&{query}"));
    let root = project.display();
    for query in
        [format!("filter={}", &exited[16..24]), format!("project={root}/web"), format!("project={root}s")]
    {
        let overview = overview(&query);
        assert_eq!((&overview["work"], &overview["failures"]), (&json!([]), &json!(2)), "{query}");
    }
    let counts = json!({format!("{root}/web"): {"failed": 2, "other": 3}});
    assert_eq!(overview(&format!("project={root}"))["endingsByDirectory"], counts);
}

#[test]
fn the_page_relays_only_its_four_actions_and_bounds_a_batch_of_stops() {
    let home = Home::new();
    let (ours, other) = (home.clone().serve(), home.serve());
    let nap = Sleeper::new();
    let id = other.shell(&nap.to_string());
    nap.started();
    ours.raw(&format!("POST /backroom/page/relay/{id}/wait"), &[], "{}").assert_refused(400, "wait");
    ours.raw(&format!("GET /backroom/page/relay/{id}/screen"), &[], "").assert_refused(400, "terminal");
    let too_many = json!({"ids": vec![&id; 101]}).to_string();
    ours.raw("POST /backroom/page/stop", &[], &too_many).assert_refused(400, "at most 100");
    assert!(nap.is_alive());
    assert_eq!(ours.ok(&format!("POST /backroom/page/relay/{id}/stop"), json!({}))["cause"], "user");
    assert!(!nap.is_alive());
}

#[test]
fn open_hands_the_link_to_the_browser_or_says_why_not() {
    let home = Home::new();
    let (server, browser) = (home.serve(), home.path("browser"));
    let missing = home.clone().with("BROWSER", browser.to_str().unwrap());
    let ran = missing.cli(&["open"]);
    assert!(ran.code == 0 && ran.stderr.contains("open the link yourself: cannot start"), "{ran:?}");
    assert!(ran.stdout.starts_with(&format!("{}/backroom/?ticket=", server.url)));

    fs::write(&browser, "#!/bin/sh\necho \"$1\" >opened\n").unwrap();
    fs::set_permissions(&browser, fs::Permissions::from_mode(0o755)).unwrap();
    // A test that forks meanwhile holds the script open for a moment, and it cannot be run until that ends.
    let ran =
        until("the browser to start", || Some(missing.cli(&["open"])).filter(|ran| ran.stderr.is_empty()));
    until_true("the link", || {
        fs::read_to_string(home.path("project/opened")).is_ok_and(|link| link == ran.stdout)
    });
}

#[test]
fn the_extension_is_written_whole_and_over_nothing_but_itself() {
    let home = Home::new();
    let repository = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut source = files(&repository.join("extensions"));
    source.retain(|name, _| name.starts_with("work-status/") || name.starts_with("view/"));
    source.retain(|name, _| !name.ends_with(".d.ts") && !name.ends_with("tsconfig.json"));
    source = source.into_iter().map(|(name, text)| (format!("extensions/{name}"), text)).collect();
    source.insert("package.json".into(), fs::read_to_string(repository.join("package.json")).unwrap());
    for _ in 0..2 {
        let ran = home.cli(&["extension", "--out", "new/folder"]);
        assert_eq!(Path::new(ran.stdout.trim()), home.path("project/new/folder"));
        assert!(files(&home.path("project/new/folder")) == source);
    }
    let manifest: Value = serde_json::from_str(&source["package.json"]).unwrap();
    assert_eq!(manifest["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(manifest["openchamber"]["contributes"]["panel"]["icon"], "terminal-box");

    fs::write(home.path("project/package.json"), r#"{"name": "mine"}"#).unwrap();
    let ran = home.cli(&["extension", "--out", "."]);
    assert!(ran.code == 1 && ran.stderr.contains("holds something else"), "{ran:?}");
    assert_eq!(fs::read_to_string(home.path("project/package.json")).unwrap(), r#"{"name": "mine"}"#);
}

#[test]
fn the_zip_has_the_same_files_and_keeps_to_openchambers_rules() {
    const ENCRYPTED_OR_DATA_DESCRIPTOR: u8 = 0b1001;
    let home = Home::new();
    for out in ["folder", "extension.zip"] {
        assert_eq!(home.cli(&["extension", "--out", out]).code, 0);
    }
    let bytes = fs::read(home.path("project/extension.zip")).unwrap();
    let mut archive = zip::ZipArchive::new(std::io::Cursor::new(&bytes)).unwrap();
    let expected = files(&home.path("project/folder"));
    assert_eq!(archive.len(), expected.len());
    for (name, source) in expected {
        let entry = archive.by_name(&name).unwrap();
        let header = &bytes[entry.header_start() as usize..];
        // ZIP64 needs version 4.5. Method 0 stores an entry as it is.
        assert!(header[4] <= 20 && header[6] & ENCRYPTED_OR_DATA_DESCRIPTOR == 0 && header[8] == 0, "{name}");
        assert!(std::io::read_to_string(entry).unwrap() == source, "{name}");
    }
}
