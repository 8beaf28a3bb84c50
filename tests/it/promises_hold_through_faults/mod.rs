//! The fault run: clients start, read, note and stop work and subagents, and run turns with large results.
//! Meanwhile servers, agents and keepers are killed or suspended, the disk fills and subscribers stall. Then each
//! promise is checked.
//!
//! `FAULT_OPERATIONS`, `FAULT_EVERY` and `FAULT_SEED` set its length, the operations between faults, and its
//! choices. Timing still differs from run to run.

mod audit;
mod clients;
mod faults;
mod history;
mod processes;
mod subagents;
mod world;

use std::process::Command;
use std::sync::atomic::Ordering;

use faults::Faults;
use world::World;

use crate::support::*;

const CLIENTS: u64 = 3;
const TEST: &str = "promises_hold_through_faults::every_promise_holds_through_a_run_of_faults";

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Runs this test again with a small disk of its own as its temporary folder, and returns whether it passed. `None`
/// where the system does not allow that.
fn run_on_small_disk() -> Option<bool> {
    let folder = tempfile::tempdir().unwrap();
    let succeeds = |program: &str| {
        let mut command = Command::new("unshare");
        let script = format!("mount -t tmpfs -o size=256m none \"$TMPDIR\" && exec {program}");
        command
            .args(["--user", "--map-root-user", "--mount", "sh", "-c", &script])
            .arg(std::env::current_exe().unwrap());
        command
            .env("TMPDIR", folder.path())
            .env("FAULT_SMALL_DISK", "1")
            .status()
            .is_ok_and(|status| status.success())
    };
    if succeeds("true") { Some(succeeds(&format!("\"$0\" --exact {TEST} --nocapture"))) } else { None }
}

/// Lets the clients return when the faults are over, also after a failed check.
struct EndOfRun<'a>(&'a World);

impl Drop for EndOfRun<'_> {
    fn drop(&mut self) {
        self.0.over.store(true, Ordering::SeqCst);
    }
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it looks for leaks in /proc")]
fn every_promise_holds_through_a_run_of_faults() {
    let small_disk = setting("FAULT_SMALL_DISK", 0) == 1;
    if !small_disk {
        match run_on_small_disk() {
            Some(passed) => return assert!(passed),
            None => eprintln!("no user namespaces here, so the disk will not be filled"),
        }
    }
    let operations = setting("FAULT_OPERATIONS", 300);
    let every = setting("FAULT_EVERY", 25);
    let seed = setting("FAULT_SEED", 1);
    let server = Home::new().with("BACKROOM_LOG", "error").with("BACKROOM_ORPHAN_SECONDS", "10").serve();
    let world = &World::new(&server);

    let (server, recordings) = std::thread::scope(|scope| {
        let _end = EndOfRun(world);
        let clients: Vec<_> =
            (0..CLIENTS).map(|client| scope.spawn(move || clients::run(world, seed * 10 + client))).collect();
        let mut faults = Faults::new(world, server, seed, small_disk);
        while world.allowed.load(Ordering::SeqCst) < operations {
            // The clients run while the fault happens, and then wait for the next.
            let allowed = world.allowed.fetch_add(every, Ordering::SeqCst) + every;
            faults.inject_next();
            until_true("the clients", || {
                assert!(!clients.iter().any(|client| client.is_finished()), "a client failed");
                world.done.load(Ordering::SeqCst) >= allowed
            });
        }
        faults.finish()
    });
    subagents::check(world, &server);
    let recordings = history::check(world, &server, recordings);
    audit::check(world, server, &recordings);
    println!("{operations} operations, {} pieces of work", world.jobs().len());
}
