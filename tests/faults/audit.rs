//! The checks at the end of the fault run.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex};

use crate::World;
use crate::support::*;

const MAX_PEAK_KIB: u64 = 100 << 10;
/// An idle server's own descriptors, those of its three agents, and the test's connections.
const MAX_DESCRIPTORS: usize = 40;

pub fn command_line(pid: i32) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default()).into_owned()
}

fn pids() -> impl Iterator<Item = i32> {
    fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn children(of: i32) -> Vec<i32> {
    pids().filter(|&pid| try_parent_of(pid) == Some(of)).collect()
}

pub fn keeper_of(pid: i32) -> Option<i32> {
    try_parent_of(pid).filter(|&parent| command_line(parent).contains("__keeper"))
}

pub fn check(world: &World, server: Server, frames: &[Arc<Mutex<Vec<Value>>>]) {
    let jobs = world.jobs.lock().unwrap();
    let notes: Vec<_> = world
        .sessions
        .iter()
        .flat_map(|session| server.heard(session))
        .filter(|(kind, _)| kind == "note")
        .collect();
    for job in jobs.iter() {
        let (id, answer) = (&job.id, server.ask(&format!("GET /api/shell/{}", job.id), Value::Null));
        // 1. It is listed. A record is lost only if the server is killed while the disk has no room for it.
        if answer.status == 404 && job.met_full_disk {
            continue;
        }
        let info = &answer.json["data"];
        // 5. Nothing but its own Stop, or the death of its keeper, ends a command.
        if job.own_keeper && job.exit.is_none() && !job.stop_asked && !job.keeper_killed {
            assert_eq!(info["status"], "running", "{info}");
        }
        // 4. The agent hears only of stops that were begun.
        let told = notes.iter().any(|(_, note)| note.contains("The user stopped") && note.contains(id));
        assert!(!told || job.stop_asked, "the agent was told that {id} was stopped");
        // 1 and 6. The cause is true.
        match info["metadata"]["backroom"]["cause"].as_str() {
            Some("exit") if job.own_keeper => assert_eq!(info["exit"].as_i64(), job.exit, "{info}"),
            Some("user") => assert!(job.stop_asked, "{info}"),
            Some("lost") => assert!(
                !job.own_keeper || job.keeper_killed || job.exit.is_some() || job.met_full_disk,
                "{info}"
            ),
            Some("agent-exit") => assert!(!job.own_keeper, "{info}"),
            other => assert!(other.is_none() && info["status"] == "running", "{answer:?}"),
        }
        // 2. The log is the real output, or says that it is not.
        let page = server.get(&format!("/api/shell/{id}/output"));
        let output = text(&page["output"]);
        let flagged = page["truncated"] == true || output.contains("[backroom: ");
        let whole = if info["exit"].is_null() { job.text.starts_with(&output) } else { job.text == output };
        assert!(output.starts_with(&job.served) && (whole || flagged || !job.own_keeper), "{id}: {page}");
    }

    // 1. One `shell.created`, and after it one `shell.exited`, over all the servers' lives.
    let mut seen: HashMap<String, Vec<String>> = HashMap::new();
    for frame in frames.iter().flat_map(|frames| frames.lock().unwrap().clone()) {
        let id = frame["data"]["info"]["id"].as_str().or(frame["data"]["id"].as_str());
        if let Some(id) = id.filter(|id| id.starts_with("sh_")) {
            seen.entry(id.to_owned()).or_default().push(text(&frame["type"]));
        }
    }
    for (id, types) in seen {
        // A server that is killed between a frame and its record leaves the next one to repeat the ending.
        let (created, exited) = (
            types.iter().rposition(|it| it == "shell.created"),
            types.iter().filter(|it| *it == "shell.exited"),
        );
        assert!(created.is_none_or(|at| at == 0) && exited.count() <= 2, "{id}: {types:?}");
    }

    // 7 and 8. No descriptor, memory, process or file has leaked.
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
    until_true("every process to end", || !pids().any(|pid| is_ours(&pid)));
    let home = home.serve().end_by(Signal::TERM);
    for folder in ["run", "keepers"] {
        let left: Vec<_> =
            fs::read_dir(home.state(folder)).unwrap().flatten().map(|entry| entry.file_name()).collect();
        assert!(left.is_empty(), "{folder} still has {left:?}");
    }
}
