//! What the server accepted is kept, at a cost that grows only as the content does.

use crate::support::*;

/// How many bytes the server has written to files and sockets.
fn bytes_written(server: &Server) -> usize {
    let counters = std::fs::read_to_string(format!("/proc/{}/io", server.pid())).unwrap();
    counters.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse().unwrap()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it counts written bytes in /proc")]
fn a_step_with_many_results_and_a_long_inbox_cost_at_most_five_bytes_for_each() {
    let server = Home::new().serve();
    let session = server.session();
    let before = bytes_written(&server);
    server.turn(&session, "results 70 49000");
    let written = bytes_written(&server) - before;
    assert!((70 * 49_000..5 * 70 * 49_000).contains(&written), "{written}");

    // This session has no agent to keep it open between the requests.
    let dormant = server.session();
    let before = bytes_written(&server);
    let note = json!({"text": "n".repeat(100_000), "resume": false});
    for _ in 0..60 {
        server.ok(&format!("POST /api/session/{dormant}/synthetic"), note.clone());
    }
    let written = bytes_written(&server) - before;
    assert!((60 * 100_000..5 * 60 * 100_000).contains(&written), "{written}");

    let server = server.end_by(Signal::KILL).serve();
    assert_eq!(server.get(&format!("/api/session/{dormant}/inbox")).as_array().unwrap().len(), 60);
    assert_eq!(server.messages(&session)[1]["content"].as_array().unwrap().len(), 70);
}

#[test]
fn while_the_database_is_locked_changes_are_refused_and_reads_and_stop_go_on() {
    let server = Home::new().serve();
    let session = server.session();
    let nap = Sleeper::new();
    let shell = server.shell(&nap.to_string());
    nap.started();
    let other = rusqlite::Connection::open(server.home.state("backroom.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();

    let rename = || server.ask(&format!("PATCH /api/session/{session}"), json!({"title": "Renamed"}));
    rename().assert_refused(400, "database");
    assert_eq!(server.get(&format!("/api/session/{session}"))["title"], "Test");
    assert_eq!((server.stop(&shell).status, nap.is_alive()), (204, false));
    assert!(server.seen("session.renamed").is_empty());

    other.execute_batch("COMMIT").unwrap();
    assert!(rename().status < 300);
    let server = server.end_by(Signal::KILL).serve();
    assert_eq!(server.get(&format!("/api/session/{session}"))["title"], "Renamed");
    assert_eq!(server.cause(&shell), "user");
}
