//! Checks the subagents at the end of the fault run.

use std::collections::HashMap;

use super::history::{Checkpoint, read_history};
use super::world::World;
use crate::support::*;

/// Each subagent can be stopped or has ended, its session agrees, and its parent has one row for its ending.
pub fn check(world: &World, server: &Server) {
    // The disk may have been full until now.
    Checkpoint::new(server);
    let mut checked = 0;
    for session in &world.sessions {
        let jobs = || server.get(&format!("/api/experimental/job?kind=subagent&sessionID={session}"));
        for job in jobs().as_array().unwrap().iter().filter(|job| job["status"] == "running") {
            server.ok(&format!("POST /api/experimental/job/{}/cancel", text(&job["id"])), Value::Null);
        }
        until_true("every subagent to end", || {
            jobs().as_array().unwrap().iter().all(|job| job["status"] != "running")
        });
        let mut rows = HashMap::<String, Vec<Value>>::new();
        for metadata in read_history(server, session).values().map(|message| &message["metadata"]) {
            if metadata["source"] == "subagent" {
                rows.entry(text(&metadata["childID"])).or_default().push(metadata["state"].clone());
            }
        }
        for job in jobs().as_array().unwrap() {
            assert_eq!(rows.get(&text(&job["id"])), Some(&vec![job["status"].clone()]), "{job}");
        }
        assert!(rows.values().all(|states| states.len() == 1), "a subagent ended twice: {rows:?}");
        checked += rows.len();
    }
    until_true("every session to be idle", || server.get("/api/session/active") == json!({}));
    assert!(checked > 0);
    println!("{checked} subagents ended once each");
}
