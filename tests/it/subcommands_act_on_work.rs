//! The subcommands for work, the signs of life that they show, and the demo.

use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use crate::support::*;

#[test]
fn run_takes_the_callers_words_place_and_environment_and_gives_the_exit_code() {
    let server = Home::new().serve();
    let caller = server.home.clone().with("GREETING", "hello");
    let ran = caller.cli(&[
        "run",
        "--wait",
        "--",
        "sh",
        "-c",
        "echo \"$GREETING $1 ${PWD##*/}$OPENCODE_PASSWORD\"; exit 5",
        "-",
        "a  $b",
    ]);
    assert_eq!((ran.code, &*ran.stdout), (5, "hello a  $b project\n"));
    assert_eq!(caller.cli(&["run", "--wait", "echo one | tr a-z A-Z"]).stdout, "ONE\n");
    assert_eq!(caller.cli(&["wait", &caller.run(&["sh", "-c", "kill -9 $$"])]).code, 137);
    let missing = caller.cli(&["run", "no-such-program"]);
    assert!(missing.code == 1 && missing.stderr.contains("cannot run no-such-program"), "{missing:?}");
}

#[test]
fn a_prompt_is_marked_and_can_be_answered_but_a_sleep_is_not() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let home = &server.home;
    let id = home.run(&["bash", "-c", &format!("printf 'Name? '; read name; echo \"hi $name\"; cat; {nap}")]);
    until_true("the mark", || home.item(&id)["waitingForInput"] == true);
    assert!(home.cli(&["ps"]).stdout.contains("needs input"));
    assert_eq!(home.cli(&["send", &id, "--eof", "-n there"]).code, 0);
    nap.started();
    assert_eq!(home.item(&id)["waitingForInput"], false);
    assert_eq!(home.cli(&["logs", &id]).stdout, "Name? hi -n there\n");
    assert!(home.cli(&["send", &id, "more"]).stderr.contains("its input is closed"));
    assert!(home.cli(&["send", &server.shell(&nap.to_string()), "x"]).stderr.contains("it has no input"));
}

#[test]
fn unread_input_has_a_limit() {
    let server = Home::new().serve();
    let input = format!("POST /backroom/work/{}/input", server.home.run(&["sleep", "120"]));
    server.ok(&input, json!({"text": "x".repeat(1 << 20)}));
    server
        .ask(&input, json!({"text": "x".repeat(1 << 19)}))
        .assert_refused(400, "1048576 bytes of unread input");
}

#[test]
fn signs_of_life_cover_the_whole_tree() {
    let server = Home::new().serve();
    let inner = format!("OPENCODE_PASSWORD=x '{BINARY}' serve --port 0 --no-agent --state-dir inner");
    let id = server.shell(&format!("({SETSID} env {inner} &); while :; do :; done"));
    server.shows(&id, "\n");
    let port: u64 = server.output(&id).trim().rsplit(':').next().unwrap().parse().unwrap();
    let item = until("CPU use", || {
        Some(server.home.item(&id)).filter(|item| item["cpuPercent"].as_f64() > Some(1.0))
    });
    assert!(
        item["ports"] == json!([port])
            && item["memoryBytes"].as_u64() > Some(1 << 20)
            && item["lastOutputAt"].is_i64(),
        "{item}"
    );
}

#[test]
fn ids_may_be_shortened_and_rm_takes_only_ended_work() {
    let server = Home::new().serve();
    let (home, first, second) = (&server.home, server.shell("sleep 120"), server.shell("sleep 120"));
    assert!(home.cli(&["stop", "sh_"]).stderr.contains("fits more than one id"));
    assert!(home.cli(&["rm", &first]).stderr.contains("is still running"));
    let stopped = home.cli(&["stop", &first[first.len() - 6..], "missing", &second[..20]]);
    assert_eq!(
        (stopped.code, &*stopped.stderr),
        (1, "backroom: No work has this name, or an id that starts or ends with it: missing\n")
    );
    assert_eq!((server.cause(&first), server.cause(&second)), ("user".into(), "user".into()));
    assert_eq!((home.cli(&["wait", &first]).code, home.cli(&["rm", &first]).code), (143, 0));
    server.frame("shell.deleted", |data| data["id"] == first);
    assert!(
        server.ask(&format!("GET /api/shell/{first}"), Value::Null).status == 404
            && !home.state(&format!("logs/{first}")).exists()
    );
}

#[test]
fn a_stop_from_the_works_own_session_is_the_agents_and_sends_no_note() {
    let server = Home::new().serve();
    let session = server.session();
    server.turn(&session, "hello");
    let agent = server.home.clone().with("BACKROOM_SESSION", &session);
    let id = agent.run(&["sleep", "120"]);
    assert_eq!(server.info(&id)["metadata"]["sessionID"], session);
    assert_eq!((agent.cli(&["stop", &id]).code, server.cause(&id)), (0, "agent".into()));
    server.turn(&session, "again");
    assert!(server.heard(&session).iter().all(|(kind, _)| kind == "prompt"));
}

#[test]
fn no_escape_sequence_reaches_the_terminal_and_a_closed_pipe_is_quiet() {
    let server = Home::new().serve();
    let id = server.shell("printf '\x1b]0;title\x07\u{9b}2J\x1b[31m'; seq 300000");
    server.ended(&id);
    for arguments in [&["ps", "--all"][..], &["ps", "--all", "--json"], &["logs", &id], &["logs", "-f", &id]]
    {
        let printed = server.home.cli(arguments).stdout;
        assert!(
            printed.contains("300000") && !printed.contains(|c: char| c.is_control() && c != '\n'),
            "{arguments:?}"
        );
    }
    let mut logs =
        server.home.command(&["logs", &id]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    logs.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    assert_eq!(logs.wait_with_output().unwrap().stderr, b"");
}

#[test]
fn a_server_of_another_version_is_refused_before_it_is_asked_anything() {
    let server = Home::new().serve();
    let mut record = server.run_record();
    record["version"] = json!("0.0.1");
    std::fs::write(server.home.state(&format!("run/{}.json", server.pid())), record.to_string()).unwrap();
    for arguments in [&["run", "true"][..], &["ps"], &["wait", "web"], &["open", "--print"]] {
        let Ran { code, stderr, .. } = server.home.cli(arguments);
        let advice = format!("backroom shutdown {}", server.pid());
        assert!(code == 1 && stderr.contains("is backroom 0.0.1") && stderr.contains(&advice), "{stderr}");
    }
    assert_eq!(server.get("/backroom/work?ended=1"), json!([]));
}

#[test]
fn bash_completes_subcommands_and_the_names_of_this_project() {
    let (server, nap) = (Home::new().serve(), Sleeper::new().to_string());
    let home = &server.home;
    home.put("project/Procfile", "web: true\nworker: true\napi: true\n");
    home.run(&["--name", "watcher", &nap]);
    assert_eq!(home.cli_in("", &["run", "--name", "wrong", &nap]).code, 0);
    let complete = |words: &str| {
        let script = format!(
            r#"backroom() {{ '{BINARY}' "$@"; }}; eval "$(backroom completions bash)"
            COMP_WORDS=(backroom {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            set -- $(complete -p backroom); "${{@: -2:1}}" backroom "${{COMP_WORDS[COMP_CWORD]}}"; echo "${{COMPREPLY[*]}}""#
        );
        home.ok(&["run", "--wait", "bash", "-c", &script])
    };
    assert_eq!(
        ["lo", "logs w", "send w", "up w"].map(complete),
        ["logs\n", "watcher\n", "watcher\n", "web worker\n"]
    );
}

#[test]
fn the_demo_shows_a_real_stop_and_a_refusal_and_prints_lines_that_work() {
    let home = Home::new();
    let mut demo = home.command(&["demo"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines().map(Result::unwrap);
    let said: Vec<_> = lines.by_ref().take_while(|line| !line.contains("opencode --server")).collect();
    for words in [
        "scripted",
        "GET /page/2 200",
        "queue depth 6",
        "row 2 crunched",
        "is gone.",
        "cannot be stopped",
        "Deploying to staging",
        "runs on:",
    ] {
        assert!(said.iter().any(|line| line.contains(words)), "{words} in {said:#?}");
    }
    assert_eq!(said.iter().filter(|line| line.ends_with(" is ready")).count(), 2, "{said:#?}");
    for (verb, words) in [(" ps ", "queue depth"), (" logs ", "row 1 crunched")] {
        let line = said.iter().find(|line| line.contains(verb)).unwrap();
        let printed =
            Command::new("sh").args(["-c", line]).env("HOME", home.path("")).output().unwrap().stdout;
        assert!(String::from_utf8(printed).unwrap().contains(words), "{line}");
    }
    kill(demo.id() as i32, Signal::INT);
    assert!(demo.wait().unwrap().success());
}

#[test]
fn the_manual_page_has_each_subcommand_of_the_help_with_its_flags() {
    let home = Home::new();
    let page = home.cli(&["man"]).stdout;
    let help = home.cli(&["--help"]).stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let mut names: Vec<_> = listed.map_while(|line| line.split_whitespace().next()).collect();
    names.retain(|name| *name != "help");
    assert_eq!(Vec::from_iter(page.lines().filter_map(|line| line.strip_prefix(".SS "))), names);
    assert!(page.contains(".TH backroom 1") && page.contains(r"\-\-tty"), "{page}");
}
