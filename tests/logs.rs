//! Reading, searching and waiting on logs, by route and from the command line.

mod support;

use support::*;

/// Runs a command to its end, and gives its id.
fn finished(server: &Server, command: &str) -> String {
    let id = server.shell(command);
    server.ended(&id);
    id
}

#[test]
fn a_search_steps_through_matches_with_their_place_count_and_context() {
    let server = Home::new().serve();
    let id = finished(&server, r"printf 'é\nError: a.b\nfine\nan error: aXb\nlast error'");
    let search = |query: &str| server.get(&format!("/backroom/work/{id}/search?{query}"));

    let second = search("pattern=error&ignoreCase=true&cursor=4&limit=1&context=1&count=true");
    let expected = json!({
        "matches": [{
            "offset": 22,
            "length": 5,
            "line": {"offset": 19, "text": "an error: aXb"},
            "before": [{"offset": 14, "text": "fine"}],
            "after": [{"offset": 33, "text": "last error"}],
        }],
        "cursor": 23,
        "done": false,
        "size": 43,
        "keptFrom": 0,
        "total": {"count": 3, "before": 1, "exact": true},
    });
    assert_eq!(second, expected);

    let offsets = |query: &str| -> Vec<u64> {
        let page = search(query);
        page["matches"].as_array().unwrap().iter().map(|found| found["offset"].as_u64().unwrap()).collect()
    };
    assert_eq!(offsets("pattern=error"), [22, 38]);
    assert_eq!(offsets("pattern=error&ignoreCase=true&direction=backward"), [38, 22, 3]);
    assert_eq!(offsets("pattern=error&ignoreCase=true&direction=backward&cursor=22"), [3]);
    assert_eq!(offsets("pattern=a.b"), [10, 29]);
    assert_eq!(offsets("pattern=a.b&literal=true"), [10]);
}

#[test]
fn a_bad_search_or_wait_is_refused_with_its_fault() {
    let server = Home::new().serve();
    let id = finished(&server, "true");
    let ask = |rest: &str| server.ask(&format!("GET /backroom/work/{id}/{rest}"), Value::Null);
    for (rest, words) in [
        ("search", "pattern: it is missing"),
        ("search?pattern=(a", "`(a` is not a valid regular expression"),
        ("search?pattern=(.%7B99%7D)%7B99%7D", "too costly"),
        ("search?pattern=a&direction=up", "direction"),
        ("search?pattern=a&literal=maybe", "literal"),
        ("tail?before=-1", "before"),
        ("until?port=70000", "port"),
        ("until?port=1&match=a", "not both"),
    ] {
        ask(rest).assert_refused(400, words);
    }
    assert_eq!(ask("until?match=(a").json["code"], "bad-pattern");
}

#[test]
fn the_run_token_searches_only_the_work_of_the_session_that_it_names() {
    let server = Home::new().serve();
    let session = server.session();
    let body = json!({"command": "echo found", "metadata": {"sessionID": session}});
    let own = text(&server.ok("POST /api/shell", body)["id"]);
    server.ended(&own);
    let sessionless = finished(&server, "echo found");
    let bearer = format!("Bearer {}", text(&server.run_record()["token"]));
    let get = |path: String| server.raw(&format!("GET /backroom/{path}"), &[("authorization", &bearer)], "");
    for route in ["search?pattern=found", "tail"] {
        assert_eq!(get(format!("work-status/{session}/work/{own}/{route}")).json["size"], 6);
        assert_eq!(get(format!("work-status/{session}/work/{sessionless}/{route}")).status, 404);
        assert_eq!(get(format!("work-status/{}/work/{own}/{route}", server.session())).status, 404);
        assert_eq!(get(format!("work/{own}/{route}")).status, 401);
    }
}

#[test]
fn tail_pages_go_back_by_whole_lines_to_the_oldest_byte_that_is_kept() {
    let server = Home::new().with("BACKROOM_LOG_BYTES", "65536").serve();
    let id = finished(&server, "seq 50000");
    let tail = |query: &str| server.get(&format!("/backroom/work/{id}/tail?{query}"));
    assert_eq!(tail("lines=2")["output"], "49999\n50000\n");

    let mut page = tail("limit=10000");
    let mut joined = text(&page["output"]);
    while page["start"] != page["keptFrom"] {
        assert_eq!(joined.find('\n'), Some(5));
        page = tail(&format!("limit=10000&before={}", page["start"]));
        joined.insert_str(0, &text(&page["output"]));
    }
    assert_ne!(page["keptFrom"], 0);
    assert_eq!(joined, server.output(&id));
}
