//! Commands on a terminal, through the command line and the routes.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::support::*;

fn run(server: &Server, flags: &[&str], script: &str) -> String {
    let ran = server.home.cli(&[&["run"], flags, &["--", "bash", "-c", script]].concat());
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.stdout.trim().to_owned()
}

fn run_on_terminal(server: &Server, script: &str) -> String {
    run(server, &["--tty"], script)
}

#[track_caller]
fn send(server: &Server, id: &str, arguments: &[&str]) {
    let ran = server.home.cli(&[&["send", id], arguments].concat());
    assert_eq!(ran.code, 0, "{ran:?}");
}

#[track_caller]
fn screen_with(server: &Server, id: &str, words: &str) -> Value {
    until(words, || {
        let screen = server.get(&format!("/backroom/work/{id}/screen"));
        text(&screen["text"]).contains(words).then_some(screen)
    })
}

fn is_waiting(server: &Server, id: &str) -> bool {
    let items = server.get("/backroom/work");
    items.as_array().unwrap().iter().find(|item| item["id"] == id).unwrap()["waitingForInput"] == true
}

/// Attaches with a window of 24 rows and 80 columns, as `backroom attach` does.
fn attach(server: &Server, id: &str) -> UnixStream {
    let mut stream = UnixStream::connect(server.home.state(&format!("keepers/{id}/terminal"))).unwrap();
    stream.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let request = br#"{"attach":{"rows":24,"columns":80}}"#;
    stream.write_all(&[&[1, request.len() as u8, 0, 0, 0][..], request].concat()).unwrap();
    stream
}

/// Reads frames until one has these words, and gives the number of bytes that came.
fn read_until(stream: &mut UnixStream, words: &str) -> usize {
    let mut total = 0;
    loop {
        let mut header = [0; 5];
        stream.read_exact(&mut header).unwrap();
        let mut payload = vec![0; u32::from_le_bytes(header[1..].try_into().unwrap()) as usize];
        stream.read_exact(&mut payload).unwrap();
        total += payload.len();
        if String::from_utf8_lossy(&payload).contains(words) {
            return total;
        }
    }
}

#[test]
fn a_command_has_a_controlling_terminal_and_takes_lines_keys_and_the_end_of_input() {
    let server = Home::new().with("TERM", "dumb").serve();
    let script = r#"read -p "$TERM $(stty size)? " name </dev/tty; echo "hi $name"; echo "rest: $(cat)"
        trap 'exit 9' INT; echo ready; while :; do sleep 0.1; done"#;
    let id = run_on_terminal(&server, script);
    server.shows(&id, "xterm-256color 24 80? ");
    send(&server, &id, &["thé", "--key", "backspace", "--key", "e", "--key", "enter"]);
    server.shows(&id, "hi the\n");
    server.ok(&format!("POST /backroom/work/{id}/input"), json!({"text": "unfinished", "close": true}));
    server.shows(&id, "rest: unfinished\nready\n");
    send(&server, &id, &["--key", "ctrl-c"]);
    assert_eq!(server.ended(&id)["exit"], 9);
    server.ask(&format!("GET /backroom/work/{id}/screen"), Value::Null).assert_refused(400, "has ended");
}

#[test]
fn a_request_for_the_next_screen_is_held_until_the_screen_changes() {
    let server = Home::new().serve();
    let id =
        run_on_terminal(&server, r#"stty -echo; printf '\033[1;31m日\033[m'; read; printf '\033[7mx'; read"#);
    let first = screen_with(&server, &id, "日");
    let wide = json!({"text": "日", "foreground": 1, "bold": true, "wide": true});
    let cursor = json!({"text": " ", "cursor": true});
    assert_eq!(first["lines"], json!([[wide, cursor]]));
    std::thread::scope(|scope| {
        let next =
            scope.spawn(|| server.get(&format!("/backroom/work/{id}/screen?after={}", first["revision"])));
        send(&server, &id, &["--key", "enter"]);
        assert_eq!(next.join().unwrap()["lines"], json!([[wide, {"text": "x", "inverse": true}, cursor]]));
    });
}

#[test]
fn a_password_is_announced_and_stored_nowhere() {
    let server = Home::new().serve();
    let id = run_on_terminal(&server, r#"read -s -p "Password: " word; echo "${#word} letters"; read"#);
    let screen = screen_with(&server, &id, "Password:");
    assert_eq!((&screen["secret"], &screen["echo"]), (&json!(true), &json!(false)));
    assert_eq!(screen["cursor"], json!({"row": 0, "column": 10, "visible": true}));
    send(&server, &id, &["swordfish"]);
    assert_eq!(screen_with(&server, &id, "9 letters")["secret"], false);
    let mut search = std::process::Command::new("grep");
    search.args(["-r", "-l", "-D", "skip", "swordfish"]).arg(server.home.state(""));
    assert_eq!(String::from_utf8(search.output().unwrap().stdout).unwrap(), "");
}

#[test]
fn queries_are_answered_and_cursor_keys_follow_the_programs_mode() {
    let server = Home::new().serve();
    let script = r#"stty -echo -icanon
        printf '\033[5;7H\033[6n'; read -r -d R position
        printf '\033]11;?\033\\\033[c'; read -r -d '?' colour; read -r -d c
        printf '\033[?1hready\n'; read -r -n 3 key
        echo "${position:2} ${colour:5:18} ${key:1}""#;
    let id = run_on_terminal(&server, script);
    server.shows(&id, "ready");
    send(&server, &id, &["--key", "up"]);
    server.shows(&id, "5;7 rgb:0000/0000/0000 OA\n");
}

#[test]
fn a_client_that_does_not_read_holds_up_nothing_and_then_gets_the_present_screen() {
    let server = Home::new().serve();
    let id = run_on_terminal(&server, "echo ready; read; seq 400000; echo finished; read; exit 3");
    let mut slow = attach(&server, &id);
    read_until(&mut slow, "ready");
    send(&server, &id, &[""]);
    assert!(text(&screen_with(&server, &id, "finished")["text"]).ends_with("399999\n400000\nfinished"));
    assert!(read_until(&mut slow, "finished") < 2 << 20);
    send(&server, &id, &[""]);
    read_until(&mut slow, r#"{"ended":{"exit":3}}"#);
}

#[test]
fn a_terminal_survives_a_killed_server() {
    let server = Home::new().serve();
    let id = run_on_terminal(&server, r#"read -p "Name? " name; echo "hi $name""#);
    server.shows(&id, "Name? ");
    let server = server.end_by(Signal::KILL).serve();
    screen_with(&server, &id, "Name?");
    send(&server, &id, &["again"]);
    server.shows(&id, "hi again\n");
}

#[test]
fn bad_input_is_refused_by_name_and_nothing_of_it_is_sent() {
    let server = Home::new().serve();
    let echo = r#"read line; echo "got $line""#;
    let (terminal, piped) = (run_on_terminal(&server, echo), run(&server, &[], echo));
    let input = |id: &str, body| server.ask(&format!("POST /backroom/work/{id}/input"), body);
    input(&terminal, json!({"text": "x", "keys": ["enter", "hyper-x"]})).assert_refused(400, "hyper-x");
    input(&terminal, json!({"keys": vec!["a"; 1001]})).assert_refused(400, "At most 1000 keys");
    input(&terminal, json!({"text": "x".repeat(5000) + "\n"})).assert_refused(400, "lines of at most");
    input(&terminal, json!({"txet": "x"})).assert_refused(400, "text");
    input(&piped, json!({"text": "x", "keys": ["enter"]})).assert_refused(400, "has no terminal");
    let screen = server.ask(&format!("GET /backroom/work/{piped}/screen"), Value::Null);
    assert_eq!(screen.json["code"], "no-terminal");
    for id in [terminal, piped] {
        send(&server, &id, &["this"]);
        server.shows(&id, "got this\n");
    }
}

#[test]
fn a_suspended_keeper_gets_an_error_and_not_a_hang() {
    let server = Home::new().serve();
    let nap = Sleeper::new();
    let id = run_on_terminal(&server, &nap.to_string());
    let keeper = parent_of(nap.started());
    kill(keeper, Signal::STOP);
    let answer = server.ask(&format!("GET /backroom/work/{id}/screen"), Value::Null);
    kill(keeper, Signal::CONT);
    answer.assert_refused(503, "does not answer");
}

#[test]
fn a_program_that_polls_for_keys_is_waiting_only_once_it_has_asked_something() {
    let server = Home::new().serve();
    let id = run_on_terminal(&server, r#"echo "press q to quit"; read -t 600; read -t 600 -p "Sure? ""#);
    until_true("a quiet screen", || {
        screen_with(&server, &id, "press q")["quietMillis"].as_u64() > Some(1000)
    });
    assert!(!is_waiting(&server, &id));
    send(&server, &id, &["q"]);
    until_true("the question", || is_waiting(&server, &id));
}

#[test]
fn attach_without_a_terminal_sends_lines_and_follows_the_log_to_the_end() {
    let server = Home::new().serve();
    let id = run(&server, &[], r#"echo first; read a; read b; echo "$b $a"; exit 4"#);
    let ran = server.home.clone().after("exec <<E\none\ntwo\nE").cli(&["attach", &id]);
    assert_eq!((ran.code, ran.stdout.as_str()), (4, "first\ntwo one\n"));
}
