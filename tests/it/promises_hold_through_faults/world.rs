//! What the clients and the faults know about the run.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

use super::processes::keeper_of;
use crate::support::*;

pub struct World {
    pub home: Home,
    /// That of the server that the clients use.
    pub url: RwLock<String>,
    pub sessions: Vec<String>,
    jobs: Mutex<Vec<Job>>,
    /// The session and the id of each prompt that a server accepted.
    pub prompts: Mutex<Vec<(String, String)>>,
    /// How many operations the clients have done, and how many they may do before the next fault.
    pub done: AtomicU64,
    pub allowed: AtomicU64,
    pub over: AtomicBool,
    pub disk_full: AtomicBool,
}

/// One piece of work that a server acknowledged.
#[derive(Clone)]
pub struct Job {
    pub id: String,
    pub session: String,
    /// A command, and not work inside an agent.
    pub own_keeper: bool,
    /// The keeper's pid. The command's own would not do: a Stop ends it before the keeper has finished.
    pub keeper: Option<i32>,
    pub script: Script,
    /// What was served from cursor 0, at its longest.
    pub served: String,
    pub stop_asked: bool,
    pub stopped: bool,
    pub keeper_killed: bool,
    pub met_full_disk: bool,
}

/// A command that prints numbered lines, and then exits or sleeps.
#[derive(Clone)]
pub struct Script {
    pub command: String,
    pub output: String,
    pub exit: Option<i64>,
    naps: Arc<[Sleeper; 2]>,
}

impl World {
    pub fn new(server: &Server) -> Self {
        Self {
            home: server.home.clone(),
            url: RwLock::new(server.url.clone()),
            sessions: (0..3).map(|_| server.session()).collect(),
            jobs: Mutex::default(),
            prompts: Mutex::default(),
            done: AtomicU64::new(0),
            allowed: AtomicU64::new(0),
            over: AtomicBool::new(false),
            disk_full: AtomicBool::new(false),
        }
    }

    pub fn jobs(&self) -> MutexGuard<'_, Vec<Job>> {
        self.jobs.lock().unwrap()
    }
}

impl Job {
    /// `info` is its `Shell.Info`.
    pub fn new(info: &Value, session: &str, script: Script, own_keeper: bool) -> Self {
        let keeper = info["pid"].as_i64().and_then(|pid| keeper_of(pid as i32));
        Self {
            id: text(&info["id"]),
            session: session.to_owned(),
            own_keeper,
            keeper,
            script,
            served: String::new(),
            stop_asked: false,
            stopped: false,
            // Its keeper may have been killed before it was on our list.
            keeper_killed: keeper.is_none(),
            met_full_disk: false,
        }
    }

    /// Nothing but its own Stop, or the death of its keeper, ends a command that sleeps.
    pub fn must_be_running(&self) -> bool {
        self.own_keeper && self.script.exit.is_none() && !self.stop_asked && !self.keeper_killed
    }
}

impl Script {
    /// With `detach`, a child leaves its session at once. Only a keeper is sure to catch that.
    pub fn new(lines: u32, exit: Option<i64>, detach: bool) -> Self {
        let naps = Arc::new([Sleeper::lasting(), Sleeper::lasting()]);
        let ending = match exit {
            Some(code) => format!("exit {code}"),
            None if detach => format!("setsid {} & {}", naps[0], naps[1]),
            None => format!("{} & {}", naps[0], naps[1]),
        };
        let output = (1..=lines).map(|line| format!("€{line}\n")).collect();
        Self { command: format!("seq -f '€%g' {lines}; {ending}"), output, exit, naps }
    }

    pub fn is_alive(&self) -> bool {
        self.naps.iter().any(Sleeper::is_alive)
    }
}
