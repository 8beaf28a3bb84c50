//! A command belongs to whoever ran it, whichever server is up: its name stays in its project, it outlives the server,
//! and it has the caller's umask, niceness and limits.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use crate::support::*;

fn print_attributes() -> String {
    format!("echo $(umask) $(ulimit -Sn) $(ulimit -Hn) $(ulimit -t) $({PRINT_NICENESS})")
}

fn in_folder(home: &Home, folder: &str) -> Home {
    fs::create_dir_all(home.path(folder)).unwrap();
    home.clone().after(&format!("cd '{}'", home.path(folder).display()))
}

#[test]
fn a_name_changes_no_work_of_another_project_and_the_refusal_says_where_it_is() {
    let (server, nap) = (Home::new().serve(), Sleeper::new());
    let home = &server.home;
    home.put("outer/.git/HEAD", "");
    // An empty `.git` makes no repository.
    in_folder(home, ".git");
    let worktree = in_folder(home, "outer/worktree");
    fs::write(home.path("outer/worktree/.git"), "gitdir: ../.git/worktrees/worktree").unwrap();
    let id = worktree.run(&["--name", "worker", &format!("echo up; exec {nap}")]);
    let place = format!("{id} in {}", home.path("outer/worktree").display());
    nap.started();

    for folder in ["project", "outer", ""] {
        for verb in ["stop", "restart", "rm", "attach", "send"] {
            let arguments = [verb, "worker", "--eof"];
            let ran = in_folder(home, folder).cli(&arguments[..if verb == "send" { 3 } else { 2 }]);
            assert!(ran.code == 1 && ran.stderr.contains(&place), "{verb} in {folder}: {ran:?}");
        }
    }
    for route in [
        "POST /backroom/work/worker/stop",
        "POST /backroom/work/worker/restart",
        "DELETE /backroom/work/worker",
    ] {
        let answer = server.ask(route, if route.starts_with("POST") { json!({}) } else { Value::Null });
        answer.assert_refused(400, &place);
        assert_eq!(answer.json["code"], "other-project");
    }
    for arguments in [&["wait", "worker", "--match", "up"][..], &["logs", "worker"]] {
        let ran = home.cli(arguments);
        assert!(ran.stdout == "up\n" && ran.stderr.contains(&place), "{ran:?}");
        assert_eq!(worktree.cli(arguments).stderr, "");
    }
    assert!(nap.is_alive());
    assert_eq!(
        (in_folder(home, "outer/worktree/src").cli(&["stop", "worker"]).code, nap.is_alive()),
        (0, false)
    );
    assert_eq!(home.cli(&["rm", &id]).code, 0);
}

#[test]
fn a_name_is_not_looked_up_in_the_servers_directory_when_the_callers_is_gone() {
    let server = Home::new().serve();
    let id = server.home.run(&["--name", "web", "sleep", "120"]);
    let lost = server.home.clone().after("mkdir ../gone; cd ../gone; rmdir ../gone");
    assert!(lost.cli(&["stop", "web"]).stderr.contains(&id));
    assert_eq!(lost.cli(&["stop", &id]).code, 0);
}

#[test]
fn a_sessions_work_has_its_name_where_it_runs_too() {
    let server = Home::new().serve();
    let agent = in_folder(&server.home, "scratch").with("BACKROOM_SESSION", &server.session());
    let id = agent.run(&["--name", "web", "sleep", "120"]);
    assert_eq!((agent.cli(&["stop", "web"]).code, server.cause(&id)), (0, "agent".into()));
}

#[test]
fn a_persons_command_outlives_either_server_unless_they_say_otherwise_and_an_agents_does_not() {
    let server = Home::new().serve();
    let (home, session) = (server.home.clone(), server.session());
    let [kept, for_session, declined, agents] = [(); 4].map(|()| Sleeper::new());
    home.run(&[&kept.to_string()]);
    home.run(&["--session", &session, &for_session.to_string()]);
    home.run(&["--keep=false", &declined.to_string()]);
    home.clone().with("BACKROOM_SESSION", &session).run(&[&agents.to_string()]);
    for nap in [&kept, &for_session, &declined, &agents] {
        nap.started();
    }
    server.end_by(Signal::TERM);
    until_true("the work to end", || !declined.is_alive() && !agents.is_alive());

    home.run(&["--keep=false", &declined.to_string()]);
    declined.started();
    kill(home.run_records()[0]["pid"].as_i64().unwrap() as i32, Signal::TERM);
    until_true("the background server to exit", || home.run_records().is_empty() && !declined.is_alive());
    assert!(kept.is_alive() && for_session.is_alive());

    // With no record and no server, nobody could ever list them.
    until_true("the deletion", || fs::remove_dir_all(home.state("")).is_ok());
    until_true("the kept work to end", || !kept.is_alive() && !for_session.is_alive());
}

#[test]
fn a_command_and_its_restart_have_the_callers_umask_limits_and_niceness() {
    let server = Home::new().after("umask 022; ulimit -Sn 100").serve();
    let prelude = "umask 027; ulimit -n 300; ulimit -Sn 200; ulimit -t 900; set -- nice -n 19 \"$@\"";
    let caller = server.home.clone().after(prelude);
    for terminal in [&[][..], &["--tty"]] {
        let first = caller.run(&[terminal, &[&print_attributes()]].concat());
        server.ended(&first);
        let second = server.home.cli(&["restart", &first]).stdout.trim().to_owned();
        server.ended(&second);
        assert_eq!([server.output(&first), server.output(&second)], ["0027 200 300 900 19\n"; 2]);
    }
}

#[test]
fn the_call_that_starts_the_background_server_gives_its_own_limit_on_descriptors() {
    let home = Home::new().with("BACKROOM_IDLE_SECONDS", "0").after("ulimit -Sn 200");
    assert_eq!(home.cli(&["run", "--wait", "ulimit -Sn"]).stdout, "200\n");
}

#[test]
fn what_a_command_cannot_be_given_is_said() {
    let server = Home::new().after("ulimit -n 300; set -- nice -n 19 \"$@\"").serve();
    let caller = server.home.clone().after("umask 077; ulimit -n 400");
    let mut run = caller.command(&["run", "--name", "web", "--wait", &print_attributes()]);
    let output = run.env("LATIN", OsStr::from_bytes(b"caf\xe9")).output().unwrap();
    let [printed, said] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(said.contains("the variable LATIN is not UTF-8"), "{said}");

    // A privileged server may raise both, and then has nothing to say.
    for said in [said, caller.cli(&["restart", "web"]).stderr] {
        let is_cut = said.contains("its limit `nofile` is 300, not 400");
        assert!(
            printed.starts_with(if is_cut { "0077 300 300 " } else { "0077 400 400 " }),
            "{printed}{said}"
        );
        let is_nicer = printed.ends_with(" 19\n") && rustix::process::getpriority_process(None) != Ok(19);
        assert_eq!(said.contains("its niceness is 19"), is_nicer, "{printed}{said}");
    }
}

#[test]
fn a_command_that_was_stored_without_attributes_restarts_with_the_servers() {
    let server = Home::new().after("umask 002").serve();
    let first = server.home.clone().after("umask 077").run(&["sh", "-c", "umask"]);
    server.ended(&first);
    let file = server.home.state(&format!("logs/{first}/invocation.json"));
    let mut stored: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    stored.as_object_mut().unwrap().remove("attributes").unwrap();
    fs::write(file, stored.to_string()).unwrap();
    server.shows(server.home.cli(&["restart", &first]).stdout.trim(), "0002\n");
}

#[test]
fn a_script_with_no_first_line_for_the_kernel_runs_as_in_a_shell() {
    let home = Home::new();
    home.sh(r#"mkdir ../bin; echo 'printf "<%s>" "$@"; exit 3' >../bin/plain; chmod +x ../bin/plain"#);
    let home = home.clone().with("PATH", &format!("{}:/usr/bin:/bin", home.path("bin").display()));
    for program in ["plain", "../bin/plain"] {
        let ran = home.cli(&["run", "--wait", "--", program, "$HOME", "a b"]);
        assert_eq!((ran.code, ran.stdout.trim_end()), (3, "<$HOME><a b>"));
    }
}
