//! What the clients of the fault run do, and what they can check at once.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::World;
use crate::support::*;

/// Past this much running work, clients only stop it.
const MAX_RUNNING: usize = 40;

/// One piece of work that a server acknowledged.
#[derive(Clone)]
pub struct Job {
    pub id: String,
    pub session: String,
    /// A command, and not work inside an agent.
    pub own_keeper: bool,
    /// The keeper's pid. The command's own would not do: a Stop ends it before the keeper has finished.
    pub keeper: Option<i32>,
    /// It prints this, and then exits with `exit` or sleeps.
    pub text: String,
    pub exit: Option<i64>,
    pub naps: Arc<[Sleeper; 2]>,
    /// What was served from cursor 0, at its longest.
    pub served: String,
    pub stop_asked: bool,
    pub over: bool,
    pub keeper_killed: bool,
    pub met_full_disk: bool,
}

struct Client<'a> {
    world: &'a World,
    http: ureq::Agent,
    random: StdRng,
}

pub fn work(world: &World, seed: u64, operations: u64) {
    let http = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let mut client = Client { world, http, random: StdRng::seed_from_u64(seed) };
    while world.done.load(Ordering::SeqCst) < operations {
        // An operation that found no server does not count.
        if client.operate().is_some() {
            world.done.fetch_add(1, Ordering::SeqCst);
        }
    }
}

impl Client<'_> {
    fn operate(&mut self) -> Option<()> {
        let running = self.world.jobs.lock().unwrap().iter().filter(|job| !job.over).count();
        match self.random.random_range(0..10) {
            0..2 if running < MAX_RUNNING => self.start(true),
            2 if running < MAX_RUNNING => self.start(false),
            3..7 => self.read(),
            7 => self.pick(|_| true).and_then(|(_, job)| self.note(&job)),
            _ => self.stop(),
        }
    }

    /// `None` if the server died. A living one never answers 500.
    fn ask(&self, method: &str, path: &str, body: Value) -> Option<Answer> {
        let request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.world.url.read().unwrap()));
        let request = request.header("authorization", BASIC).header("content-type", "application/json");
        let sent = if body.is_null() {
            self.http.run(request.body(()).unwrap())
        } else {
            self.http.run(request.body(body.to_string()).unwrap())
        };
        let (parts, mut body) = sent.ok()?.into_parts();
        let answer = Answer {
            status: parts.status.as_u16(),
            json: serde_json::from_slice(&body.read_to_vec().ok()?).unwrap_or_default(),
        };
        assert!(answer.status < 500, "{method} {path}: {answer:?}");
        Some(answer)
    }

    fn pick(&mut self, wanted: impl Fn(&Job) -> bool) -> Option<(usize, Job)> {
        let jobs = self.world.jobs.lock().unwrap();
        let fitting: Vec<_> =
            jobs.iter().enumerate().rev().filter(|(_, job)| wanted(job)).take(MAX_RUNNING * 2).collect();
        let (index, job) = fitting.get(self.random.random_range(0..fitting.len().max(1)))?;
        Some((*index, Job::clone(job)))
    }

    fn start(&mut self, own_keeper: bool) -> Option<()> {
        let session = self.world.sessions[self.random.random_range(0..self.world.sessions.len())].clone();
        let (lines, naps) =
            (self.random.random_range(1..400), Arc::new([Sleeper::lasting(), Sleeper::lasting()]));
        let exit = Some(self.random.random_range(0..5)).filter(|code| own_keeper && *code < 3);
        let ending = exit.map_or(format!("setsid {} & {}", naps[0], naps[1]), |code| format!("exit {code}"));
        // Only a keeper is sure to catch a process that leaves its session at once.
        let ending = if own_keeper { ending } else { format!("{} & {}", naps[0], naps[1]) };
        let (command, was_full) =
            (format!("seq -f '€%g' {lines}; {ending}"), self.world.disk_full.load(Ordering::SeqCst));
        let info = if own_keeper {
            self.ask("POST", "/api/shell", json!({"command": command, "metadata": {"sessionID": session}}))?
                .json["data"]
                .take()
        } else {
            let order = ["terminal", "monitor", "cell"][self.random.random_range(0..3)];
            self.ask(
                "POST",
                &format!("/api/session/{session}/prompt"),
                json!({"text": format!("{order} {command}")}),
            )?;
            self.ask("POST", &format!("/api/experimental/session/{session}/wait"), json!({}))?;
            let listed = self.ask("GET", "/api/shell", Value::Null)?.json;
            listed["data"]
                .as_array()?
                .iter()
                .find(|info| info["command"] == command)
                .cloned()
                .unwrap_or_default()
        };
        let Some(id) = info["id"].as_str() else { return Some(()) };
        // A read of the database shows that the record is in it.
        self.ask("GET", "/api/session", Value::Null)?;
        let mut jobs = self.world.jobs.lock().unwrap();
        let keeper = info["pid"].as_i64().and_then(|pid| crate::audit::keeper_of(pid as i32));
        jobs.push(Job {
            id: id.to_owned(),
            session,
            own_keeper,
            keeper,
            text: (1..=lines).map(|line| format!("€{line}\n")).collect(),
            exit,
            naps,
            served: String::new(),
            stop_asked: false,
            over: false,
            // Its keeper may have been killed before it was on our list.
            keeper_killed: keeper.is_none(),
            met_full_disk: was_full || self.world.disk_full.load(Ordering::SeqCst),
        });
        Some(())
    }

    /// Promise 2: a byte served at a cursor never changes.
    fn read(&mut self) -> Option<()> {
        let (index, job) = self.pick(|_| true)?;
        let limit = self.random.random_range(1..4000);
        let answer = self.ask("GET", &format!("/api/shell/{}/output?limit={limit}", job.id), Value::Null)?;
        assert!(answer.status == 200 || job.met_full_disk, "{}: {answer:?}", job.id);
        let page = answer.json["data"]["output"].as_str().unwrap_or_default();
        let served = &mut self.world.jobs.lock().unwrap()[index].served;
        assert!(
            page.starts_with(&**served) || served.starts_with(page),
            "{}: {served:?} became {page:?}",
            job.id
        );
        if page.len() > served.len() {
            *served = page.to_owned();
        }
        Some(())
    }

    fn note(&self, job: &Job) -> Option<()> {
        let metadata = json!({"openchamberShellCancellation": {"shellIDs": [job.id]}});
        self.ask(
            "POST",
            &format!("/api/session/{}/synthetic", job.session),
            json!({"text": "Stopped.", "metadata": metadata}),
        )
        .map(drop)
    }

    /// Promise 3: once Stop has answered, nothing is left.
    fn stop(&mut self) -> Option<()> {
        let (index, job) = self.pick(|job| !job.over)?;
        if self.random.random() {
            self.note(&job)?;
        }
        self.world.jobs.lock().unwrap()[index].stop_asked = true;
        if self.ask("DELETE", &format!("/api/shell/{}", job.id), Value::Null)?.status == 204 {
            // A command's keeper answers for all. Inside an agent, the agent's death or its word may come first.
            if job.own_keeper && !job.met_full_disk {
                assert!(!job.naps.iter().any(Sleeper::is_alive), "{} outlived its Stop", job.id);
            } else if !job.met_full_disk {
                let info = self.ask("GET", &format!("/api/shell/{}", job.id), Value::Null);
                until_true(&format!("{info:?} to be gone"), || !job.naps.iter().any(Sleeper::is_alive));
            }
            self.world.jobs.lock().unwrap()[index].over = true;
        }
        Some(())
    }
}
