//! The faults, and what must hold while each one lasts.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpStream;
use std::process::Stdio;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::history::{Checkpoint, Recording};
use super::processes::{Suspended, agents_of, children};
use super::world::{Job, Script, World};
use crate::support::*;

/// A suspension ends when the clients have done their operations, or after this long if they are waiting for it.
const MAX_SUSPENSION: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    RestartServer,
    KillMainOfTwo,
    KillOtherOfTwo,
    KillKeeper,
    KillAgent,
    SuspendServer,
    SuspendOtherOfTwo,
    SuspendKeeper,
    SuspendAgent,
    FillDisk,
    StallSubscriber,
}

/// Each round has every fault once, in a new order.
const ROUND: [Fault; 11] = [
    Fault::RestartServer,
    Fault::KillMainOfTwo,
    Fault::KillOtherOfTwo,
    Fault::KillKeeper,
    Fault::KillAgent,
    Fault::SuspendServer,
    Fault::SuspendOtherOfTwo,
    Fault::SuspendKeeper,
    Fault::SuspendAgent,
    Fault::FillDisk,
    Fault::StallSubscriber,
];

pub struct Faults<'a> {
    world: &'a World,
    /// The server that the clients use. It is `None` only during a restart.
    server: Option<Server>,
    /// The frames of the servers that have been killed, in that order.
    recordings: Vec<Recording>,
    stalled: Vec<TcpStream>,
    small_disk: bool,
    random: StdRng,
    rest_of_round: Vec<Fault>,
    counts: BTreeMap<Fault, u32>,
}

impl<'a> Faults<'a> {
    pub fn new(world: &'a World, server: Server, seed: u64, small_disk: bool) -> Self {
        Self {
            world,
            server: Some(server),
            recordings: Vec::new(),
            stalled: Vec::new(),
            small_disk,
            random: StdRng::seed_from_u64(seed),
            rest_of_round: Vec::new(),
            counts: BTreeMap::new(),
        }
    }

    pub fn inject_next(&mut self) {
        // A full disk lasts until the next fault. A server needs room for its run record to start.
        self.empty_disk();
        if self.rest_of_round.is_empty() {
            self.rest_of_round =
                ROUND.into_iter().filter(|fault| self.small_disk || *fault != Fault::FillDisk).collect();
            self.rest_of_round.shuffle(&mut self.random);
        }
        let fault = self.rest_of_round.pop().unwrap();
        *self.counts.entry(fault).or_default() += 1;
        let pid = self.server().pid();
        match fault {
            Fault::RestartServer => self.restart_server(),
            Fault::KillMainOfTwo => self.kill_main_of_two(),
            Fault::KillOtherOfTwo => self.kill_other_of_two(),
            Fault::KillKeeper => self.kill_one_of(&children(pid)),
            Fault::KillAgent => self.kill_one_of(&agents_of(pid)),
            Fault::SuspendServer => self.suspend_one_of(&[pid]),
            Fault::SuspendOtherOfTwo => self.suspend_other_of_two(),
            Fault::SuspendKeeper => self.suspend_keeper(),
            Fault::SuspendAgent => self.suspend_one_of(&agents_of(pid)),
            Fault::FillDisk => self.fill_disk(),
            Fault::StallSubscriber => self.stall_subscriber(),
        }
    }

    pub fn finish(mut self) -> (Server, Vec<Recording>) {
        self.empty_disk();
        println!("faults: {:?}", self.counts);
        (self.server.take().unwrap(), self.recordings)
    }

    fn server(&self) -> &Server {
        self.server.as_ref().unwrap()
    }

    /// Kills the clients' server, and sends them to the one that `successor` gives.
    fn replace_server(&mut self, successor: impl FnOnce() -> Server) {
        let old = self.server.take().unwrap();
        let checkpoint = Checkpoint::new(&old);
        old.end_by(Signal::KILL);
        let new = successor();
        self.recordings.push(checkpoint.into_recording());
        *self.world.url.write().unwrap() = new.url.clone();
        self.server = Some(new);
    }

    fn restart_server(&mut self) {
        let home = self.world.home.clone();
        self.replace_server(|| home.serve());
    }

    fn kill_main_of_two(&mut self) {
        let other = self.world.home.serve();
        self.replace_server(|| other);
        self.check_takeover();
    }

    fn kill_other_of_two(&mut self) {
        let other = self.world.home.serve();
        let job = self.start_command(&other);
        let checkpoint = Checkpoint::new(&other);
        other.end_by(Signal::KILL);
        self.recordings.push(checkpoint.into_recording());
        self.world.jobs().push(job);
        self.check_takeover();
    }

    /// Asking about a dead server's work makes the living one take it over, and from then on it is listed.
    fn check_takeover(&self) {
        let unstopped = |job: &&Job| !job.stopped;
        let ids: Vec<_> = self.world.jobs().iter().filter(unstopped).map(|job| job.id.clone()).collect();
        // Work that nobody asked about would go to the next server that starts, and end when that one shuts down.
        for id in &ids {
            self.server().ask(&format!("GET /api/shell/{id}"), Value::Null);
        }
        let running = |job: &&Job| job.must_be_running() && !job.met_full_disk;
        let listed = self.server().get("/api/shell");
        for job in self.world.jobs().iter().filter(running).filter(|job| ids.contains(&job.id)) {
            let is_listed = listed.as_array().unwrap().iter().any(|info| info["id"] == job.id);
            assert!(is_listed, "{} was not taken over", job.id);
        }
    }

    /// Starts a command that sleeps, and that the clients do not know of.
    fn start_command(&mut self, server: &Server) -> Job {
        let script = Script::new(self.random.random_range(1..400), None, true);
        let info = until("a launch", || {
            let answer = server.ask("POST /api/shell", json!({"command": script.command}));
            answer.json.get("data").cloned()
        });
        Job::new(&info, &self.world.sessions[0], script, true)
    }

    fn kill_one_of(&mut self, candidates: &[i32]) {
        let Some(&victim) = candidates.choose(&mut self.random) else { return };
        // No job is added meanwhile, so a later one finds its keeper gone.
        let mut jobs = self.world.jobs();
        for job in jobs.iter_mut() {
            job.keeper_killed |= job.keeper == Some(victim);
        }
        kill(victim, Signal::KILL);
        until_true("it to die", || command_line(victim).is_empty());
    }

    fn suspend_one_of(&mut self, candidates: &[i32]) {
        let _suspended = candidates.choose(&mut self.random).map(|pid| Suspended::new(*pid));
        let start = Instant::now();
        until_true("the suspension to end", || {
            let World { done, allowed, .. } = self.world;
            done.load(Ordering::SeqCst) >= allowed.load(Ordering::SeqCst) || start.elapsed() > MAX_SUSPENSION
        });
    }

    /// A suspended keeper holds up no launch, and cannot defeat a Stop.
    fn suspend_keeper(&mut self) {
        let server = self.server.take().unwrap();
        let mut job = self.start_command(&server);
        let suspended = Suspended::new(job.keeper.unwrap());
        let bystander = self.start_command(&server);
        let answer = server.stop(&job.id);
        assert!(answer.status == 204 && !job.script.is_alive(), "{}: {answer:?}", job.id);
        drop(suspended);
        job.stop_asked = true;
        job.stopped = true;
        self.world.jobs().extend([job, bystander]);
        self.server = Some(server);
    }

    /// A suspended server holds up neither `ps` nor the other server.
    fn suspend_other_of_two(&mut self) {
        let other = self.world.home.serve();
        let suspended = Suspended::new(other.pid());
        let mut ps =
            self.world.home.command(&["ps"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        assert!(until("ps", || ps.try_wait().unwrap()).success());
        drop(suspended);
        other.end_by(Signal::TERM);
    }

    fn fill_disk(&self) {
        self.world.disk_full.store(true, Ordering::SeqCst);
        for job in self.world.jobs().iter_mut() {
            job.met_full_disk |= !job.stopped;
        }
        let mut ballast = std::fs::File::create(self.world.home.path("ballast")).unwrap();
        while ballast.write_all(&[1; 1 << 16]).is_ok() {}
    }

    fn empty_disk(&self) {
        let _ = std::fs::remove_file(self.world.home.path("ballast"));
        self.world.disk_full.store(false, Ordering::SeqCst);
    }

    fn stall_subscriber(&mut self) {
        let mut stream = TcpStream::connect(self.server().url.trim_start_matches("http://")).unwrap();
        write!(stream, "GET /api/event HTTP/1.1\r\nhost: test\r\nauthorization: {BASIC}\r\n\r\n").unwrap();
        self.stalled.push(stream);
    }
}
