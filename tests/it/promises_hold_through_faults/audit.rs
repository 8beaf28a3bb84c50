//! The checks of work and of leaks at the end of the fault run. The numbers are those of the promises.

use std::collections::HashMap;
use std::fs;

use super::history::Recording;
use super::world::World;
use crate::support::*;

const MAX_PEAK_KIB: u64 = 100 << 10;
/// An idle server's own descriptors, those of its three agents, and the test's connections.
const MAX_DESCRIPTORS: usize = 40;

pub fn check(world: &World, server: Server, recordings: &[Recording]) {
    check_work(world, &server);
    check_shell_frames(recordings);
    check_leaks(server);
}

fn check_work(world: &World, server: &Server) {
    let notes: Vec<_> = world
        .sessions
        .iter()
        .flat_map(|session| server.heard(session))
        .filter(|(kind, _)| kind == "note")
        .collect();
    for job in world.jobs().iter() {
        let id = &job.id;
        let answer = server.ask(&format!("GET /api/shell/{id}"), Value::Null);
        // 1. It is listed. A record is lost only if the server is killed while the disk has no room for it.
        if answer.status == 404 && job.met_full_disk {
            continue;
        }
        let info = &answer.json["data"];
        // 5. Watching never harms the work.
        if job.must_be_running() {
            assert_eq!(info["status"], "running", "{info}");
        }
        // 4. The agent hears only of stops that were begun.
        let told = notes.iter().any(|(_, note)| note.contains("The user stopped") && note.contains(id));
        assert!(!told || job.stop_asked, "the agent was told that {id} was stopped");
        // 1 and 6. The cause is true.
        match info["metadata"]["backroom"]["cause"].as_str() {
            Some("exit") if job.own_keeper => assert_eq!(info["exit"].as_i64(), job.script.exit, "{info}"),
            Some("user") => assert!(job.stop_asked, "{info}"),
            Some("lost") => assert!(
                !job.own_keeper || job.keeper_killed || job.script.exit.is_some() || job.met_full_disk,
                "{info}"
            ),
            Some("agent-exit") => assert!(!job.own_keeper, "{info}"),
            other => assert!(other.is_none() && info["status"] == "running", "{answer:?}"),
        }
        // 2. The log is the real output, or says that it is not.
        let page = server.get(&format!("/api/shell/{id}/output"));
        let output = text(&page["output"]);
        let flagged = page["truncated"] == true || output.contains("[backroom: ");
        let whole = if info["exit"].is_null() {
            job.script.output.starts_with(&output)
        } else {
            job.script.output == output
        };
        assert!(output.starts_with(&job.served) && (whole || flagged || !job.own_keeper), "{id}: {page}");
    }
}

/// 1. One `shell.created`, and after it one `shell.exited`, over all the servers' lives.
fn check_shell_frames(recordings: &[Recording]) {
    let mut seen: HashMap<String, Vec<String>> = HashMap::new();
    for frame in recordings.iter().flat_map(Recording::frames) {
        let id = frame["data"]["info"]["id"].as_str().or(frame["data"]["id"].as_str());
        if let Some(id) = id.filter(|id| id.starts_with("sh_")) {
            seen.entry(id.to_owned()).or_default().push(text(&frame["type"]));
        }
    }
    for (id, types) in seen {
        // A server that is killed between a frame and its record leaves the next one to repeat the ending.
        let created = types.iter().rposition(|name| name == "shell.created");
        let exited = types.iter().filter(|name| *name == "shell.exited");
        assert!(created.is_none_or(|at| at == 0) && exited.count() <= 2, "{id}: {types:?}");
    }
}

/// 7 and 8. No descriptor, memory, process or file has leaked.
fn check_leaks(server: Server) {
    for info in server.get("/api/shell").as_array().unwrap() {
        assert_eq!(server.stop(&text(&info["id"])).status, 204);
    }
    let proc = |name: &str| format!("/proc/{}/{name}", server.pid());
    until_true("descriptors to close", || fs::read_dir(proc("fd")).unwrap().count() <= MAX_DESCRIPTORS);
    let status = fs::read_to_string(proc("status")).unwrap();
    let peak: u64 =
        status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak < MAX_PEAK_KIB, "the server peaked at {peak} KiB");
    let home = server.end_by(Signal::TERM);
    let ours = format!("HOME={}", home.path("").display());
    let is_ours = |pid: &i32| {
        fs::read(format!("/proc/{pid}/environ"))
            .is_ok_and(|all| String::from_utf8_lossy(&all).contains(&ours))
    };
    until_true("every process to end", || !pids().iter().any(is_ours));
    let home = home.serve().end_by(Signal::TERM);
    for folder in ["run", "keepers"] {
        let left: Vec<_> =
            fs::read_dir(home.state(folder)).unwrap().flatten().map(|entry| entry.file_name()).collect();
        assert!(left.is_empty(), "{folder} still has {left:?}");
    }
}
