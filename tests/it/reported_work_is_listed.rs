//! Reported work, through `POST /backroom/report` and `backroom report`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use crate::support::*;

const SAMPLE: &str = include_str!("../../fixtures/report.ndjson");
const SAMPLE_LOG: &str = "Downloading 100%\nwarning: no font for “é”\n\
                          [backroom: the reporter dropped output here]\nSaved 2 files\n";

/// A running `backroom report`.
struct Reporter(Child);

impl Reporter {
    fn start(server: &Server, flags: &[&str]) -> Self {
        let mut command = server.home.command(&[&["report"], flags].concat());
        Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap())
    }

    fn write(&mut self, text: &str) -> &mut Self {
        self.0.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
        self
    }

    fn send(&mut self, kind: &str, fields: Value) -> &mut Self {
        self.write(&line(kind, fields))
    }

    /// Its exit code, and the lines of its complaints.
    fn end(self) -> (i32, Vec<String>) {
        let output = self.0.wait_with_output().unwrap();
        (output.status.code().unwrap(), output.stderr.lines().map(Result::unwrap).collect())
    }
}

fn line(kind: &str, mut fields: Value) -> String {
    fields["kind"] = kind.into();
    fields.as_object_mut().unwrap().entry("execution_id").or_insert("e1".into());
    format!("{fields}\n")
}

fn listed(server: &Server) -> Value {
    serde_json::from_str(&server.home.cli(&["ps", "--all", "--json"]).stdout).unwrap()
}

#[test]
fn every_kind_of_event_shows_in_the_log_the_snapshot_the_journal_and_ps() {
    let server = Home::new().serve();
    let session = server.session();
    server.raw(&format!("POST /backroom/report?session={session}"), &[], SAMPLE);
    let id = server.created(&"pip install");
    assert_eq!(
        (server.ended(&id)["cwd"].clone(), server.output(&id)),
        ("/workspace".into(), SAMPLE_LOG.into())
    );

    let item = &server.get(&format!("/backroom/work-status/{session}"))["work"][0];
    assert_eq!((&item["kind"], &item["exit"]), (&json!("reported"), &json!(0)));
    assert_eq!(item["packages"], json!(["rich", "pygments"]));
    let plot = json!({"path": "out/plot.png", "mimeType": "image/png", "sizeBytes": 20480});
    assert_eq!(item["artifacts"], json!([plot, {"path": "out/data.csv"}]));

    let journal = server.get(&format!("/backroom/work-status/{session}/events"))["events"].clone();
    let kinds: Vec<_> = journal.as_array().unwrap().iter().map(|entry| text(&entry["kind"])).collect();
    let expected =
        "started PackageInstalled ProcessTelemetry OutputTruncated ArtifactGenerated CacheRestored ended";
    assert_eq!((kinds.join(" "), &journal[5]["key"]), (expected.to_owned(), &json!("pip-3.13")));
    let table = server.home.cli(&["ps", "--all"]).stdout;
    assert!(
        table.ends_with("[packages: rich, pygments]  [artifacts: out/plot.png, out/data.csv]\n"),
        "{table}"
    );
    assert!(server.messages(&session).iter().any(|message| message["metadata"]["shellID"] == *id));
}

#[test]
fn a_feed_saved_on_windows_reads_like_a_clean_one() {
    let server = Home::new().serve();
    let mut reporter = Reporter::start(&server, &["--session", &server.session()]);
    reporter.write(&format!("\u{feff}\r\n{}", SAMPLE.trim_end().replace('\n', "\r\n \r\n")));
    assert_eq!(reporter.end(), (0, vec![]));
    let id = server.created(&"pip install");
    assert_eq!((server.cause(&id), server.output(&id)), ("exit".into(), SAMPLE_LOG.into()));
}

#[test]
fn a_bad_line_costs_only_itself_and_is_answered_with_its_number() {
    let server = Home::new().serve();
    let mut reporter = Reporter::start(&server, &[]);
    let many: Vec<_> = (0..501).map(|number| format!("p{number}")).collect();
    reporter
        .send("Stdout", json!({"chunk": "early"}))
        .send("ExecutionStarted", json!({"code_preview": "é".repeat(2001)}))
        .send("ExecutionStarted", json!({"code_preview": "again"}))
        .write("\n[1]\n")
        .send("Stdout", json!({"chunk": 7}))
        .send("Stdout", json!({"chunk": "x".repeat(1 << 20)}))
        .send(
            "ExecutionStarted",
            json!({"execution_id": "e2", "code_preview": "", "owner_session_id": "ses_no"}),
        )
        .send("ended", json!({}))
        .send("PackageInstalled", json!({"packages": many}))
        .send("Stdout", json!({"chunk": "kept\n"}))
        .send("Teleported", json!({}))
        .send("ExecutionFinished", json!({"exit_code": 3.0}))
        .send("Stdout", json!({"chunk": "late"}))
        .send("std_out", json!({"chunk": "misspelled"}));
    let (code, complaints) = reporter.end();
    let expected = [
        "1: execution_id: \"e1\" has not started",
        "3: execution_id: \"e1\" has already started",
        "5: expected one JSON object",
        "6: chunk: invalid type",
        "7: a line may have 1048576 bytes",
        "8: owner_session_id: Session not found",
        "9: kind: \"ended\"",
        "10: packages: only the first 500",
        "14: execution_id: \"e1\" has not started, or has finished",
        "15: kind: \"std_out\" is spelled \"Stdout\"",
    ];
    assert_eq!((code, complaints.len()), (1, expected.len()), "{complaints:#?}");
    for (complaint, start) in complaints.iter().zip(expected) {
        assert!(complaint.starts_with(&format!("backroom: line {start}")), "{complaint}");
    }
    let item = &listed(&server)[0];
    assert_eq!((&item["command"], &item["exit"]), (&json!("é".repeat(2000)), &json!(3)));
    assert_eq!(item["directory"], json!(server.home.path("project")));
    let log = server.output(&text(&item["id"]));
    assert!(log.starts_with("kept\n[backroom: events of unknown kinds") && log.ends_with(": 1]\n"), "{log}");
}

#[test]
fn a_client_that_reads_only_after_sending_is_never_stalled_by_its_rejections() {
    let server = Home::new().serve();
    let body = "not json\n".repeat(200_000) + SAMPLE;
    let mut stream = TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap();
    let head = format!("authorization: {BASIC}\r\nexpect: 100-continue\r\nconnection: close");
    write!(stream, "POST /backroom/report HTTP/1.1\r\n{head}\r\ncontent-length: {}\r\n\r\n", body.len())
        .unwrap();
    let mut go_on = [0; 25];
    stream.read_exact(&mut go_on).unwrap();
    assert!(go_on.starts_with(b"HTTP/1.1 100 Continue"));
    stream.write_all(body.as_bytes()).unwrap();
    assert_eq!(server.cause(&server.created(&"pip install")), "exit");

    let lines =
        BufReader::new(stream).lines().filter_map(|line| serde_json::from_str::<Value>(&line.unwrap()).ok());
    let counted = |reply: Value| Some(reply["message"].as_str()?.split(' ').next()?.parse().unwrap_or(1));
    assert_eq!(lines.filter_map(counted).sum::<u64>(), 200_000);
}

#[test]
fn live_work_shows_its_telemetry_and_goes_to_the_session_that_it_names() {
    let server = Home::new().serve();
    let (asked, named) = (server.session(), server.session());
    let mut reporter = Reporter::start(&server, &["--session", &asked]);
    reporter
        .send("ExecutionStarted", json!({"code_preview": "train", "owner_session_id": named}))
        .send("ProcessTelemetry", json!({"cpu_percent": 87.5, "memory_bytes": 4096}))
        .send("Stdout", json!({"chunk": "Epoch? "}));
    let id = server.created(&"train");
    server.shows(&id, "Epoch? ");
    let item = &listed(&server)[0];
    assert_eq!(
        [&item["sessionID"], &item["cpuPercent"], &item["memoryBytes"]],
        [&json!(named), &json!(87.5), &json!(4096)]
    );
    server.stop(&id).assert_refused(400, "its reporter takes no stops");
    assert_eq!(reporter.end(), (0, vec![]));
    assert_eq!(server.cause(&id), "lost");
}

#[test]
fn a_stop_goes_to_the_reporter_and_ends_when_the_reporter_says_so() {
    let server = Home::new().serve();
    let mut reporter = Reporter::start(&server, &["--stoppable"]);
    reporter.send("ExecutionStarted", json!({"code_preview": "deploy"}));
    let id = server.created(&"deploy");
    std::thread::scope(|scope| {
        let stop = scope.spawn(|| server.stop(&id).status);
        let asked = BufReader::new(reporter.0.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        assert_eq!(asked, r#"{"kind":"Stop","execution_id":"e1"}"#);
        assert_eq!(server.info(&id)["status"], "running");
        reporter.send("ExecutionFinished", json!({"exit_code": 143}));
        assert_eq!(stop.join().unwrap(), 204);
    });
    assert_eq!((server.cause(&id), reporter.end().0), ("user".into(), 0));
}

#[test]
fn a_stop_that_the_reporter_ignores_fails_and_leaves_the_true_ending() {
    let server = Home::new().serve();
    let mut reporter = Reporter::start(&server, &["--stoppable"]);
    reporter.send("ExecutionStarted", json!({"code_preview": "deploy"}));
    let id = server.created(&"deploy");
    server.stop(&id).assert_refused(400, "still running");
    reporter.send("ExecutionFinished", json!({"exit_code": 0}));
    assert_eq!((server.cause(&id), reporter.end().0), ("exit".into(), 0));
}

#[test]
fn a_shutdown_loses_sight_of_the_work_and_fails_the_reporter() {
    let server = Home::new().serve();
    let mut reporter = Reporter::start(&server, &[]);
    reporter.send("ExecutionStarted", json!({"code_preview": "deploy"}));
    let id = server.created(&"deploy");
    let home = server.end_by(Signal::TERM);
    assert_eq!(
        reporter.end(),
        (1, vec!["backroom: the server went away before the report ended".to_owned()])
    );
    assert_eq!(home.serve().cause(&id), "lost");
}

#[test]
fn a_report_with_a_bad_query_or_from_a_foreign_page_is_refused_whole() {
    let server = Home::new().serve();
    let report =
        |query: &str, headers| server.raw(&format!("POST /backroom/report?{query}"), headers, SAMPLE);
    report("session=ses_unknown", &[]).assert_refused(404, "ses_unknown");
    report("stoppable=perhaps", &[]).assert_refused(400, "stoppable");
    report("", &[("origin", "http://localhost:1"), ("content-type", "text/plain")])
        .assert_refused(403, "another site");
    assert_eq!(listed(&server), json!([]));
}

#[test]
fn deleting_a_session_asks_its_reported_work_to_stop_and_does_not_wait_for_what_takes_no_stops() {
    let server = Home::new().serve();
    let session = server.session();
    let mut stoppable = Reporter::start(&server, &["--stoppable", "--session", &session]);
    let mut unstoppable = Reporter::start(&server, &["--session", &session]);
    stoppable.send("ExecutionStarted", json!({"code_preview": "build"}));
    unstoppable.send("ExecutionStarted", json!({"code_preview": "deploy"}));
    let (build, deploy) = (server.created(&"build"), server.created(&"deploy"));
    std::thread::scope(|both| {
        both.spawn(|| server.ok(&format!("DELETE /api/session/{session}"), Value::Null));
        BufReader::new(stoppable.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
        stoppable.send("ExecutionFinished", json!({"exit_code": 143}));
    });
    assert_eq!(
        (server.cause(&build), text(&server.info(&deploy)["status"])),
        ("user".into(), "running".into())
    );
}

#[test]
fn an_agent_that_was_told_of_a_failed_stop_hears_when_the_work_ends_after_all() {
    let server = Home::new().serve();
    let session = server.session();
    server.turn(&session, "hello");
    let mut reporter = Reporter::start(&server, &["--stoppable", "--session", &session]);
    reporter.send("ExecutionStarted", json!({"code_preview": "slow"}));
    server.stop(&server.created(&"slow")).assert_refused(400, "still running after 10 s");
    reporter.send("ExecutionFinished", json!({"exit_code": 143}));
    let note = until("a third note", || {
        server.heard(&session).into_iter().filter(|(kind, _)| kind == "note").nth(2)
    });
    assert!(note.1.contains("has ended after all"), "{note:?}");
}

#[test]
fn a_report_in_utf_16_with_its_byte_order_mark_reads_like_any_other() {
    let server = Home::new().serve();
    let mut reporter = Reporter::start(&server, &["--session", &server.session()]);
    let bytes: Vec<u8> = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    reporter.0.stdin.as_mut().unwrap().write_all(&bytes).unwrap();
    assert_eq!(reporter.end(), (0, Vec::new()));
    assert_eq!(server.output(&server.created(&"pip install")), SAMPLE_LOG);
}
