//! Each limit of the design, just under and just over, and clients that take their time.
//!
//! The ledger's times are tested beside it, where the clock is an input. A keeper's are tested here, for never
//! coming early, since a busy machine can make anything late.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use crate::support::*;

const MIB: usize = 1 << 20;

/// Checks the most memory that the process has had, apart from the program's own code. Only Linux records it.
#[track_caller]
fn assert_peak_under(pid: i32, mebibytes: usize) {
    if !cfg!(target_os = "linux") {
        return;
    }
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kibibytes = |field| {
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")).unwrap();
        value.trim().parse::<usize>().unwrap()
    };
    let peak = (kibibytes("VmHWM:") - kibibytes("RssFile:")) >> 10;
    assert!(peak < mebibytes, "its peak was {peak} MiB");
}

/// A command that prints so many bytes, in lines.
fn printing(bytes: usize) -> String {
    format!("yes {} | head -c {bytes}", "x".repeat(99))
}

fn page(server: &Server, id: &str, query: &str) -> Value {
    server.get(&format!("/api/shell/{id}/output?{query}"))
}

/// The offset of the oldest byte kept.
fn oldest(server: &Server, id: &str) -> usize {
    let page = page(server, id, "limit=0");
    assert_eq!(page["truncated"], page["cursor"] != 0);
    page["cursor"].as_u64().unwrap() as usize
}

fn is_kept(server: &Server, id: &str) -> bool {
    server.ask(&format!("GET /api/shell/{id}"), Value::Null).status == 200
}

/// Sends the start of a request, and no more.
fn connect(server: &Server, start: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(start.as_bytes()).unwrap();
    stream
}

fn head(route: &str, body_bytes: usize) -> String {
    format!(
        "{route} HTTP/1.1\r\nhost: localhost\r\nauthorization: {BASIC}\r\n\
         content-type: application/json\r\ncontent-length: {body_bytes}\r\n\r\n"
    )
}

#[track_caller]
fn assert_answered(stream: &mut TcpStream) {
    let mut status = [0; 12];
    stream.read_exact(&mut status).unwrap();
    assert_eq!(String::from_utf8_lossy(&status), "HTTP/1.1 200");
}

/// An agent's line that announces a terminal session, which has no process.
fn announcement(id: &str) -> String {
    let data = json!({"id": id, "kind": "terminal", "tapped": true, "command": id});
    json!({"type": "extension_event", "name": "backroom.terminal.started", "data": data}).to_string()
}

#[test]
fn a_log_keeps_64_mib_and_past_that_its_newest_part() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let id = server.shell(&format!("{}; {nap}; printf y; sleep 120", printing(64 * MIB)));
    let grown = |size: usize| until_true("the output", || page(&server, &id, "limit=0")["size"] == size);
    grown(64 * MIB);
    assert_eq!(oldest(&server, &id), 0);
    kill(nap.started(), Signal::PIPE);
    grown(64 * MIB + 1);
    assert_eq!(oldest(&server, &id), 8 * MIB);
    let info = server.info(&id);
    assert_eq!(info["status"], "running");
    assert_peak_under(parent_of(info["pid"].as_i64().unwrap() as i32), 32);
    assert_peak_under(server.pid(), 48);
}

#[test]
fn ended_logs_stay_until_all_logs_pass_their_limit() {
    let server = Home::new().with("BACKROOM_TOTAL_LOG_BYTES", "100KiB").serve();
    let print = |bytes: usize| text(&server.ended(&server.shell(&printing(bytes)))["id"]);
    let [first, second, third] = [1, 50 << 10, 50 << 10].map(print);
    until_true("the byte too many to go", || !is_kept(&server, &first));
    assert!(is_kept(&server, &second) && is_kept(&server, &third));
    assert_peak_under(server.pid(), 48);
}

/// Puts copies of one ending in the database, which ended so many minutes ago, and starts a server on it.
fn serve_endings(ages: impl IntoIterator<Item = i64>) -> Server {
    let server = Home::new().serve();
    let id = text(&server.ended(&server.shell("true"))["id"]);
    let home = server.end_by(Signal::TERM);
    let mut db = rusqlite::Connection::open(home.state("backroom.db")).unwrap();
    let db = db.transaction().unwrap();
    let copy = "INSERT INTO work SELECT ?2, session, owner, ended_at - ?3 * 60000, foreground, log_bytes,
                replace(body, ?1, ?2) FROM work WHERE id = ?1";
    for age in ages {
        assert_eq!(db.execute(copy, (&id, format!("sh_{age}"), age)).unwrap(), 1);
    }
    db.commit().unwrap();
    home.serve()
}

#[test]
fn ended_work_is_kept_for_seven_days() {
    let week = 7 * 24 * 60;
    let server = serve_endings([week - 5, week + 1]);
    until_true("the older to go", || !is_kept(&server, &format!("sh_{}", week + 1)));
    assert!(is_kept(&server, &format!("sh_{}", week - 5)));
}

#[test]
fn the_newest_ten_thousand_endings_are_kept() {
    let server = serve_endings(1..=10_000);
    until_true("the oldest to go", || !is_kept(&server, "sh_10000"));
    assert!(is_kept(&server, "sh_9999"));
    assert_peak_under(server.pid(), 48);
}

#[test]
fn a_line_with_no_end_is_served_whole_in_pages_of_one_mib() {
    let server = Home::new().serve();
    let id = server.shell(&format!("head -c {} /dev/zero | tr '\\0' x", MIB + 1));
    server.ended(&id);
    for (limit, bytes) in [(MIB - 1, MIB - 1), (MIB, MIB), (MIB + 1, MIB), ((1 << 53) - 1, MIB)] {
        let page = page(&server, &id, &format!("limit={limit}"));
        assert!(page["output"] == "x".repeat(bytes) && page["cursor"] == bytes, "limit={limit}");
    }
    assert_eq!(page(&server, &id, &format!("cursor={MIB}"))["output"], "x");
    assert_peak_under(server.pid(), 48);
}

#[test]
fn input_may_have_one_mib_unread() {
    let server = Home::new().serve();
    let id = server.home.cli(&["run", "--", "sleep", "120"]).stdout;
    let send = |bytes: usize| {
        server.ask(&format!("POST /backroom/work/{}/input", id.trim()), json!({"text": "x".repeat(bytes)}))
    };
    send(MIB + 1).assert_refused(400, "1048576 bytes");
    assert!(send(MIB).status < 300);
    assert_peak_under(server.pid(), 48);
}

#[test]
fn a_request_body_may_have_32_mib() {
    let server = Home::new().serve();
    let post = |bytes: usize| {
        let body = r#"{"command":"true"}"#;
        server.raw("POST /api/shell", &[], &(body.to_owned() + &" ".repeat(bytes - body.len())))
    };
    post(32 * MIB + 1).assert_refused(400, "33554432 bytes");
    assert_eq!(post(32 * MIB).status, 200);
    assert_peak_under(server.pid(), 144);
}

#[test]
fn json_may_be_128_deep_and_what_was_accepted_can_be_read_back() {
    let server = Home::new().serve();
    // The body and its metadata are two levels.
    let nested = |depth: usize| format!("{}{}", "[".repeat(depth - 2), "]".repeat(depth - 2));
    let post =
        |value: &str| server.raw("POST /api/session", &[], &format!(r#"{{"metadata":{{"a":{value}}}}}"#));
    for depth in [129, 400_000] {
        post(&nested(depth)).assert_refused(400, "more than 128 deep");
    }
    assert_eq!(post(&nested(128)).status, 200);
    assert_peak_under(server.pid(), 48);
    // The harness cannot decode this depth, so the answer is read as text.
    let server = server.end_by(Signal::TERM).serve();
    let request = head("GET /api/session", 0).replace("host:", "connection: close\r\nhost:");
    let listed = std::io::read_to_string(connect(&server, &request)).unwrap();
    assert!(listed.contains(&nested(128)), "{listed}");
}

#[test]
fn dense_json_is_refused_before_it_is_decoded() {
    let server = Home::new().serve();
    let post = |objects: usize| {
        let body = format!(r#"{{"command":"true","metadata":{{"a":[{}0]}}}}"#, r#"{"a":0},"#.repeat(objects));
        server.raw("POST /api/shell", &[], &body)
    };
    post(4 * MIB - 10).assert_refused(400, "more than 500000 values");
    assert_peak_under(server.pid(), 144);
    post(249_990).assert_refused(400, "metadata");
    assert_peak_under(server.pid(), 320);
}

#[test]
fn a_shells_metadata_may_have_one_mib() {
    let server = Home::new().serve();
    let post = |bytes: usize| {
        let metadata = json!({"a": "x".repeat(bytes - r#"{"a":""}"#.len())});
        server.ask("POST /api/shell", json!({"command": "true", "metadata": metadata}))
    };
    post(MIB + 1).assert_refused(400, "metadata: it may have 1048576 bytes");
    assert_eq!(post(MIB).status, 200);
}

#[test]
fn work_that_ignores_sigterm_has_its_whole_grace_before_sigkill() {
    let lives_for = |end: fn(Server, &str)| {
        let (server, nap) = (Home::new().with("BACKROOM_ORPHAN_SECONDS", "2").serve(), Sleeper::new());
        let _home = server.home.clone();
        let id = server.shell(&format!("trap '' TERM; {nap}"));
        nap.started();
        let began = Instant::now();
        end(server, &id);
        until_true("its end", || !nap.is_alive());
        began.elapsed().as_secs()
    };
    assert!(lives_for(|server, id| assert_eq!(server.stop(id).status, 204)) >= 3);
    assert!(lives_for(|server, _| drop(server.end_by(Signal::TERM))) >= 1);
    let orphan_time_and_grace = 2 + 1;
    assert!(lives_for(|server, _| drop(server.end_by(Signal::KILL))) >= orphan_time_and_grace);
}

#[test]
fn an_agents_frame_may_have_64_mib_and_a_longer_one_costs_only_itself() {
    let home = Home::new();
    let padded = |id: &str, bytes: usize| {
        let line = announcement(id);
        format!("printf %s '{line}'; head -c {} /dev/zero | tr '\\0' ' '; echo\n", bytes - line.len())
    };
    let frames = [padded("over", 64 * MIB + 1), padded("far-over", 256 * MIB), padded("under", 64 * MIB)];
    let script = home.path("agent.sh");
    fs::write(&script, format!("{}exec '{BINARY}' __scripted-agent", frames.concat())).unwrap();
    let server = home.with("BACKROOM_AGENT", &format!("sh '{}'", script.display())).serve();
    server.turn(&server.session(), "hello");
    server.created(&"under");
    assert_eq!(server.seen("shell.created").len(), 1);
    assert_peak_under(server.pid(), 176);
}

#[test]
fn at_most_1024_pieces_of_work_run_and_one_note_may_name_them_all() {
    let server = Home::new().serve();
    let session = server.session();
    let controls = (0..1023).map(|number| format!("raw {}\n", announcement(&number.to_string())));
    server.turn(&session, &controls.collect::<String>());
    let running = || server.get("/api/shell").as_array().unwrap().clone();
    until_true("the terminals", || running().len() == 1023);
    let command = json!({"command": "sleep 120", "metadata": {"sessionID": session}});
    let start = || server.ask("POST /api/shell", command.clone());
    let mut answers =
        std::thread::scope(|all| [(); 6].map(|()| all.spawn(start)).map(|it| it.join().unwrap()));
    answers.sort_by_key(|answer| answer.status);
    answers[1..].iter().for_each(|answer| answer.assert_refused(400, "At most 1024"));
    let last = text(&answers[0].json["data"]["id"]);

    server.turn(&session, &format!("raw {}\nraw {}", announcement("unseen"), announcement("also unseen")));
    let notices = || {
        let titles = server.seen("session.inbox.enqueued").into_iter().map(|data| data.to_string());
        titles.filter(|title| title.contains("Not listed: ")).count()
    };
    until_true("the notice", || notices() == 1);

    let running = running();
    let ids: Vec<_> = running.iter().map(|info| info["id"].as_str().unwrap()).collect();
    server.stop_note(&session, &[&ids[..], &["sh_more"]].concat()).assert_refused(400, "1 to 1024 ids");
    assert_eq!((ids.len(), server.stop_note(&session, &ids).status), (1024, 200));

    assert_eq!(server.stop(&last).status, 204);
    let next = text(&server.ok("POST /api/shell", command)["id"]);
    assert_eq!(server.stop_note(&session, &[&next]).status, 200);
    assert_peak_under(server.pid(), 80);
}

#[test]
fn subscribers_that_never_read_are_cut_off_past_8_mib_and_the_others_lose_nothing() {
    let server = Home::new().serve();
    let session = server.session();
    let subscribe = || {
        let mut stream = connect(&server, &head("GET /api/event", 0));
        assert_answered(&mut stream);
        stream
    };
    let (mut late, stalled) = (subscribe(), [(); 20].map(|()| subscribe()));
    let publish = |mebibytes: usize| {
        for _ in 0..mebibytes {
            let metadata = json!({"filler": "x".repeat(MIB - 1024), "sessionID": session});
            let id =
                text(&server.ok("POST /api/shell", json!({"command": "true", "metadata": metadata}))["id"]);
            until_true("its ending", || server.info(&id)["status"] == "exited");
        }
    };
    publish(7);
    late.read_exact(&mut vec![0; 7 * (MIB - 1024)]).unwrap();
    drop(late);
    // The kernel's buffers hold a few MiB more.
    publish(13);
    for mut stream in stalled {
        // Reading would count as progress, but a write fails once the server has hung up.
        until_true("the server to hang up", || stream.write_all(b"\r\n").is_err());
    }
    until_true("every ending", || server.seen("shell.exited").len() == 20);
    assert_peak_under(server.pid(), 128);
}

#[test]
fn silent_connections_cannot_use_up_the_descriptors() {
    let server = Home::new().after("ulimit -n 200").serve();
    let silent: Vec<_> = (0..300).map(|_| connect(&server, "")).collect();
    assert_eq!(server.ended(&server.shell("true"))["exit"], 0);
    // The newest is still waiting, so it was not their timeouts that let us in.
    silent[299].set_nonblocking(true).unwrap();
    assert_eq!(silent[299].peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[test]
fn clients_that_send_slowly_or_never_hold_up_nobody() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let body = r#"{"command":"echo slow"}"#;
    let request = head("POST /api/shell", body.len()) + body;
    let starts = ["", &request[..20], &request[..request.len() - 1], &head("POST /api/shell", 32 * MIB)];
    let idle: Vec<_> = starts.iter().cycle().take(600).map(|start| connect(&server, start)).collect();
    let mut slow = connect(&server, "");
    for bytes in request.as_bytes().chunks(10) {
        assert_eq!(server.ask("GET /api/shell", Value::Null).status, 200);
        slow.write_all(bytes).unwrap();
    }
    assert_answered(&mut slow);
    let id = server.shell(&nap.to_string());
    nap.started();
    assert!(server.stop(&id).status == 204 && !nap.is_alive());
    // They are still waiting, so it was not their timeouts that let us in.
    for stream in &idle {
        stream.set_nonblocking(true).unwrap();
        assert_eq!(stream.peek(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }
    assert_peak_under(server.pid(), 80);
}

#[test]
fn the_space_of_a_deleted_session_is_given_back_also_by_a_database_that_could_not_shrink() {
    let server = Home::new().serve();
    let sessions = [server.session(), server.session()];
    for session in [&sessions; 20].into_iter().flatten() {
        let note = json!({"text": "n".repeat(500_000), "resume": false});
        server.ok(&format!("POST /api/session/{session}/synthetic"), note);
    }
    let home = server.home.clone();
    let size = |file| std::fs::metadata(home.state(file)).map_or(0, |file| file.len());
    let stored = || size("backroom.db") + size("backroom.db-wal");
    assert!(stored() > 20_000_000);
    server.ok(&format!("DELETE /api/session/{}", sessions[0]), Value::Null);
    until_true("the first session's space", || size("backroom.db") < 15_000_000 && stored() < 20_000_000);

    server.end_by(Signal::TERM);
    let database = rusqlite::Connection::open(home.state("backroom.db")).unwrap();
    database.execute_batch("PRAGMA auto_vacuum = NONE; VACUUM").unwrap();
    drop(database);
    let server = home.serve();
    assert_eq!(server.get(&format!("/api/session/{}/inbox", sessions[1])).as_array().unwrap().len(), 20);
    server.ok(&format!("DELETE /api/session/{}", sessions[1]), Value::Null);
    until_true("the second session's space", || size("backroom.db") < 5_000_000 && stored() < 10_000_000);
}
