//! The fault run: clients start, read, note and stop work while servers, agents and keepers are killed, the disk
//! fills, subscribers stall and a second server comes and goes. Then each promise is checked.
//!
//! `FAULT_OPERATIONS`, `FAULT_EVERY` and `FAULT_SEED` set its length, the operations between faults, and its
//! choices. Timing still differs from run to run.

mod audit;
mod clients;
#[path = "../support/mod.rs"]
mod support;

use std::io::Write;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, RwLock};

use clients::Job;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use support::*;

const CLIENTS: u64 = 3;
const TEST: &str = "every_promise_holds_through_a_run_of_faults";

/// All that is known of the run.
pub struct World {
    home: Home,
    url: RwLock<String>,
    sessions: Vec<String>,
    jobs: Mutex<Vec<Job>>,
    done: AtomicU64,
    disk_full: AtomicBool,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Runs this test again with a small disk of its own as its temporary folder, where the system allows that.
fn run_on_small_disk() -> Option<bool> {
    let folder = tempfile::tempdir().unwrap();
    let inside = |program: &str| {
        let mut command = Command::new("unshare");
        let script = format!("mount -t tmpfs -o size=192m none \"$TMPDIR\" && exec {program}");
        command
            .args(["--user", "--map-root-user", "--mount", "sh", "-c", &script])
            .arg(std::env::current_exe().unwrap());
        command
            .env("TMPDIR", folder.path())
            .env("FAULT_SMALL_DISK", "1")
            .status()
            .is_ok_and(|status| status.success())
    };
    inside("true").then(|| inside(&format!("\"$0\" --exact {TEST} --nocapture")))
}

#[test]
fn every_promise_holds_through_a_run_of_faults() {
    let small_disk = setting("FAULT_SMALL_DISK", 0) == 1;
    if !small_disk {
        match run_on_small_disk() {
            Some(passed) => return assert!(passed),
            None => eprintln!("no user namespaces here, so the disk will not be filled"),
        }
    }
    let (operations, seed) = (setting("FAULT_OPERATIONS", 600), setting("FAULT_SEED", 1));
    let mut server = Home::new().with("BACKROOM_LOG", "error").with("BACKROOM_ORPHAN_SECONDS", "10").serve();
    let world = World {
        home: server.home.clone(),
        url: RwLock::new(server.url.clone()),
        sessions: (0..3).map(|_| server.session()).collect(),
        jobs: Mutex::default(),
        done: AtomicU64::new(0),
        disk_full: AtomicBool::new(false),
    };
    server.get("/api/session");
    let (mut frames, mut second, mut stalled, mut faults) = (Vec::new(), None, Vec::new(), [0; 6]);
    let server = std::thread::scope(|scope| {
        let world = &world;
        let clients: Vec<_> = (0..CLIENTS)
            .map(|client| scope.spawn(move || clients::work(world, seed * 10 + client, operations)))
            .collect();
        let mut random = StdRng::seed_from_u64(seed);
        let every = setting("FAULT_EVERY", 25);
        for due in (every..operations).step_by(every as usize) {
            until_true("the clients", || {
                world.done.load(Ordering::SeqCst) >= due || clients.iter().any(|it| it.is_finished())
            });
            // A full disk lasts until the next fault. A server needs room for its run record to start.
            world.empty_disk();
            let fault = random.random_range(0..faults.len());
            faults[fault] += 1;
            match fault {
                0 => {
                    let history = server.frames_handle();
                    server = server.end_by(Signal::KILL).serve();
                    frames.push(history);
                    *world.url.write().unwrap() = server.url.clone();
                }
                1 | 2 => world.kill_beneath(server.pid(), fault == 1, &mut random),
                3 if small_disk => world.fill_disk(),
                4 => stalled.push(stall(&server.url)),
                _ => {
                    second = second.take().map_or_else(
                        || Some(world.home.serve()),
                        |old: Server| {
                            old.end_by(if random.random() { Signal::KILL } else { Signal::TERM });
                            None
                        },
                    )
                }
            }
        }
        server
    });
    world.empty_disk();
    drop((second, stalled));
    frames.push(server.frames_handle());
    audit::check(&world, server, &frames);
    println!(
        "{operations} operations, {} pieces of work, faults of each kind: {faults:?}",
        world.jobs.lock().unwrap().len()
    );
}

impl World {
    fn fill_disk(&self) {
        self.disk_full.store(true, Ordering::SeqCst);
        self.jobs.lock().unwrap().iter_mut().for_each(|job| job.met_full_disk |= !job.over);
        let mut ballast = std::fs::File::create(self.home.path("ballast")).unwrap();
        while ballast.write_all(&[1; 1 << 16]).is_ok() {}
    }

    fn empty_disk(&self) {
        let _ = std::fs::remove_file(self.home.path("ballast"));
        self.disk_full.store(false, Ordering::SeqCst);
    }

    /// Kills one of the server's keepers, or one of its agents.
    fn kill_beneath(&self, server: i32, keeper: bool, random: &mut StdRng) {
        let keepers = audit::children(server);
        let agents = keepers.iter().flat_map(|&keeper| audit::children(keeper));
        let agents = agents.filter(|&pid| audit::command_line(pid).contains("__scripted-agent")).collect();
        let victims = if keeper { keepers } else { agents };
        if !victims.is_empty() {
            let victim = victims[random.random_range(0..victims.len())];
            // No job is added meanwhile, so a later one finds its keeper gone.
            let mut jobs = self.jobs.lock().unwrap();
            jobs.iter_mut().for_each(|job| job.keeper_killed |= job.keeper == Some(victim));
            kill(victim, Signal::KILL);
            until_true("it to die", || audit::command_line(victim).is_empty());
        }
    }
}

/// A subscriber that never reads.
fn stall(url: &str) -> std::net::TcpStream {
    let mut stream = std::net::TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    write!(stream, "GET /api/event HTTP/1.1\r\nhost: test\r\nauthorization: {BASIC}\r\n\r\n").unwrap();
    stream
}
