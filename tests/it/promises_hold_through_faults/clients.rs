//! What the clients of the fault run do, and what they can check at once.

use std::sync::atomic::Ordering;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::world::{Job, Script, World};
use crate::support::*;

/// Past this much running work, clients only stop it.
const MAX_RUNNING: usize = 40;

struct Client<'a> {
    world: &'a World,
    http: ureq::Agent,
    random: StdRng,
}

pub fn run(world: &World, seed: u64) {
    let http = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let mut client = Client { world, http, random: StdRng::seed_from_u64(seed) };
    while !world.over.load(Ordering::SeqCst) {
        let may_go_on = world.done.load(Ordering::SeqCst) < world.allowed.load(Ordering::SeqCst);
        // An operation that found no server does not count.
        if may_go_on && client.operate().is_some() {
            world.done.fetch_add(1, Ordering::SeqCst);
        } else {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
    }
}

impl Client<'_> {
    fn operate(&mut self) -> Option<()> {
        let has_room = self.world.jobs().iter().filter(|job| !job.stopped).count() < MAX_RUNNING;
        match self.random.random_range(0..100) {
            0..20 if has_room => self.start_command(),
            20..30 if has_room => self.start_in_agent(),
            30..32 => self.large_turn(),
            32..34 => self.start_subagents(),
            34..38 => self.stop_subagent(),
            38..70 => self.read(),
            70..80 => self.pick(|_| true).and_then(|(_, job)| self.note(&job)),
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
        assert!(answer.status != 500, "{method} {path}: {answer:?}");
        Some(answer)
    }

    fn pick(&mut self, wanted: impl Fn(&Job) -> bool) -> Option<(usize, Job)> {
        let jobs = self.world.jobs();
        let fitting: Vec<_> =
            jobs.iter().enumerate().rev().filter(|(_, job)| wanted(job)).take(MAX_RUNNING * 2).collect();
        let (index, job) = fitting.get(self.random.random_range(0..fitting.len().max(1)))?;
        Some((*index, Job::clone(job)))
    }

    fn pick_session(&mut self) -> String {
        self.world.sessions.choose(&mut self.random).unwrap().clone()
    }

    fn start_command(&mut self) -> Option<()> {
        let session = self.pick_session();
        let exit = *[Some(0), Some(1), Some(2), None, None].choose(&mut self.random).unwrap();
        let script = Script::new(self.random.random_range(1..400), exit, true);
        let disk_was_full = self.world.disk_full.load(Ordering::SeqCst);
        let body = json!({"command": script.command, "metadata": {"sessionID": session}});
        if let Some(info) = self.ask("POST", "/api/shell", body)?.json.get("data") {
            self.add_job(|| Job::new(info, &session, script, true), disk_was_full);
        }
        Some(())
    }

    fn start_in_agent(&mut self) -> Option<()> {
        let session = self.pick_session();
        let script = Script::new(self.random.random_range(1..400), None, false);
        let disk_was_full = self.world.disk_full.load(Ordering::SeqCst);
        let order = ["terminal", "monitor", "cell"].choose(&mut self.random).unwrap();
        self.turn(&session, &format!("{order} {}", script.command))?;
        let listed = self.ask("GET", "/api/shell", Value::Null)?.json;
        if let Some(info) = listed["data"].as_array()?.iter().find(|info| info["command"] == script.command) {
            // A read of the database shows that the record is in it.
            self.ask("GET", "/api/session", Value::Null)?;
            self.add_job(|| Job::new(info, &session, script, false), disk_was_full);
        }
        Some(())
    }

    /// The job is made under the lock, so that its keeper cannot be killed between the two.
    fn add_job(&self, make: impl FnOnce() -> Job, disk_was_full: bool) {
        let mut jobs = self.world.jobs();
        let met_full_disk = disk_was_full || self.world.disk_full.load(Ordering::SeqCst);
        jobs.push(Job { met_full_disk, ..make() });
    }

    /// One step with many large tool results.
    fn large_turn(&mut self) -> Option<()> {
        let session = self.pick_session();
        let results = self.random.random_range(1..20);
        let bytes = self.random.random_range(10_000..60_000);
        self.turn(&session, &format!("results {results} {bytes}"))
    }

    /// Many subagents that report as fast as the agent can write. All but one finish.
    fn start_subagents(&mut self) -> Option<()> {
        let session = self.pick_session();
        let count = self.random.random_range(2..30);
        self.turn(&session, &format!("subagents {count}"))
    }

    /// Promise 3, for a subagent. The page answers whatever the subagents are doing.
    fn stop_subagent(&mut self) -> Option<()> {
        let overview = self.ask("GET", "/backroom/page/overview", Value::Null)?.json;
        let subagents = overview["sessions"][self.pick_session()]["subagents"].as_array();
        let Some(running) = subagents.into_iter().flatten().find(|subagent| subagent["stoppable"] == true)
        else {
            return Some(());
        };
        let child = text(&running["sessionID"]);
        if self.ask("POST", &format!("/api/session/{child}/interrupt"), Value::Null)?.status == 200 {
            let active = self.ask("GET", "/api/session/active", Value::Null)?.json;
            assert!(active["data"].get(&child).is_none(), "{child} outlived its Stop");
        }
        Some(())
    }

    fn turn(&self, session: &str, prompt: &str) -> Option<()> {
        let answer = self.ask("POST", &format!("/api/session/{session}/prompt"), json!({"text": prompt}))?;
        if answer.status == 200 {
            self.world.prompts.lock().unwrap().push((session.to_owned(), text(&answer.json["data"]["id"])));
            self.ask("POST", &format!("/api/experimental/session/{session}/wait"), json!({}))?;
        }
        Some(())
    }

    /// Promise 2: a byte served at a cursor never changes.
    fn read(&mut self) -> Option<()> {
        let (index, job) = self.pick(|_| true)?;
        let limit = self.random.random_range(1..4000);
        let answer = self.ask("GET", &format!("/api/shell/{}/output?limit={limit}", job.id), Value::Null)?;
        assert!(answer.status == 200 || job.met_full_disk, "{}: {answer:?}", job.id);
        let page = answer.json["data"]["output"].as_str().unwrap_or_default();
        let served = &mut self.world.jobs()[index].served;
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
        let (index, job) = self.pick(|job| !job.stopped)?;
        if self.random.random() {
            self.note(&job)?;
        }
        self.world.jobs()[index].stop_asked = true;
        if self.ask("DELETE", &format!("/api/shell/{}", job.id), Value::Null)?.status == 204 {
            // A command's keeper answers for all. Inside an agent, the agent's death or its word may come first.
            if job.own_keeper && !job.met_full_disk {
                assert!(!job.script.is_alive(), "{} outlived its Stop", job.id);
            } else if !job.met_full_disk {
                let info = self.ask("GET", &format!("/api/shell/{}", job.id), Value::Null);
                until_true(&format!("{info:?} to be gone"), || !job.script.is_alive());
            }
            self.world.jobs()[index].stopped = true;
        }
        Some(())
    }
}
