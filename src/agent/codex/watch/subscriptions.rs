//! Subscribes to a thread only while it has something to show, and while an interface surely holds it too.
//!
//! The daemon ends a thread's commands 60 s after its last subscriber has left, and does not say who else subscribes.
//! So we count: a directory with no more loaded threads than interfaces has no abandoned thread. If it has more, one
//! was left by a quit or by `/new`, and we follow only those that the person has used since.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use super::NAME;
use super::commands::Commands;
use crate::agent::Error;
use crate::agent::codex::work::Terminals;
use crate::agent::shared::watch::mailbox::Mailbox;
use crate::process::Process;
use crate::store::StateDir;
use crate::util::{folder, lock};

/// A thread cannot be subscribed to before its first turn is on file.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// The daemon says nothing when a command ends that we do not follow.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, PartialEq)]
pub struct Interface {
    pub process: Process,
    pub directory: PathBuf,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Thread {
    id: String,
    cwd: PathBuf,
    /// It is a subagent's.
    parent_thread_id: Option<String>,
    #[serde(default)]
    thread_source: Value,
    #[serde(default)]
    status: Value,
}

impl Thread {
    fn is_active(&self) -> bool {
        self.status["type"] == "active"
    }
}

/// Which threads an interface surely holds. It has no I/O.
#[derive(Default)]
struct Holders {
    /// As they were last time. `None` before the first.
    last: Option<(Vec<Thread>, Vec<Interface>)>,
    /// The threads that have been loaded or have begun a turn since an interface left their directory, newest last.
    used: Vec<String>,
}

impl Holders {
    fn held(&mut self, threads: &[Thread], interfaces: &[Interface]) -> HashSet<String> {
        let roots = || threads.iter().filter(|thread| thread.parent_thread_id.is_none());
        if let Some((earlier_threads, earlier_interfaces)) =
            self.last.replace((threads.into(), interfaces.into()))
        {
            let has_left = |interface: &&Interface| !interfaces.contains(interface);
            let left: Vec<_> =
                earlier_interfaces.iter().filter(has_left).map(|left| &left.directory).collect();
            for thread in roots() {
                let earlier = earlier_threads.iter().find(|earlier| earlier.id == thread.id);
                if earlier.is_none_or(|earlier| thread.is_active() && !earlier.is_active()) {
                    self.used.retain(|id| *id != thread.id);
                    self.used.push(thread.id.clone());
                }
            }
            self.used.retain(|id| roots().any(|thread| thread.id == *id && !left.contains(&&thread.cwd)));
        }
        let is_held = |thread: &&Thread| {
            let places = interfaces.iter().filter(|interface| interface.directory == thread.cwd).count();
            let neighbours: Vec<_> =
                roots().filter(|other| other.cwd == thread.cwd).map(|other| &other.id).collect();
            let mut newest = self.used.iter().rev().filter(|id| neighbours.contains(id)).take(places);
            neighbours.len() <= places || newest.any(|id| *id == thread.id)
        };
        let mut held: HashSet<_> = roots().filter(is_held).map(|thread| thread.id.clone()).collect();
        while let Some(child) = threads.iter().find(|thread| {
            !held.contains(&thread.id)
                && thread.parent_thread_id.as_ref().is_some_and(|parent| held.contains(parent))
        }) {
            held.insert(child.id.clone());
        }
        held
    }
}

pub struct Subscriptions {
    terminals: Terminals,
    commands: Arc<Mutex<Commands>>,
    state: StateDir,
    holders: Holders,
    subscribed: HashSet<String>,
}

impl Subscriptions {
    pub fn new(terminals: Terminals, commands: Arc<Mutex<Commands>>, state: StateDir) -> Self {
        Self { terminals, commands, state, holders: Holders::default(), subscribed: HashSet::new() }
    }

    pub async fn run(mut self, mut interfaces: watch::Receiver<Vec<Interface>>, news: Arc<Notify>) {
        loop {
            let running = interfaces.borrow_and_update().clone();
            let pause = match self.adjust(running).await {
                Ok(()) => CHECK_INTERVAL,
                Err(Error::Gone) => return,
                Err(error) => {
                    tracing::debug!("could not adjust the subscriptions to Codex's threads: {error}");
                    RETRY_INTERVAL
                }
            };
            tokio::select! {
                () = news.notified() => {}
                Ok(()) = interfaces.changed() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    async fn adjust(&mut self, mut interfaces: Vec<Interface>) -> Result<(), Error> {
        for interface in &mut interfaces {
            interface.directory = resolve(&interface.directory).await;
        }
        // What we do not understand must not leave us subscribed.
        let threads = self.loaded_threads().await;
        let held =
            threads.as_ref().map(|threads| self.holders.held(threads, &interfaces)).unwrap_or_default();
        for thread in &self.subscribed - &held {
            let why = "live output stops here, since following it could keep the command alive after Codex has quit";
            lock(&self.commands).pause(Some(&thread), why);
            self.unsubscribe(&thread).await?;
        }
        let mut result = Ok(());
        for thread in threads? {
            for note in Mailbox::of_conversation(&self.state, NAME, &thread.id).take_notes() {
                result = result.and(self.terminals.0.inject(&thread.id, &note).await);
            }
            if held.contains(&thread.id) {
                result = result.and(self.follow_while_busy(&thread).await);
            }
        }
        result
    }

    async fn follow_while_busy(&mut self, thread: &Thread) -> Result<(), Error> {
        let id = &thread.id;
        let is_awaited = lock(&self.commands).awaits(id);
        let is_busy = thread.is_active() || is_awaited || !self.terminals.list(id).await?.is_empty();
        if is_busy && !self.subscribed.contains(id) {
            let params = json!({"threadId": id, "excludeTurns": true});
            let resumed = self.terminals.0.ask("thread/resume", params).await;
            // A call that timed out may still have subscribed us.
            if !matches!(resumed, Err(Error::Refused(_))) {
                self.subscribed.insert(id.clone());
            }
            resumed?;
        } else if !is_busy && self.subscribed.contains(id) {
            self.unsubscribe(id).await?;
        }
        Ok(())
    }

    async fn unsubscribe(&mut self, thread: &str) -> Result<(), Error> {
        self.terminals.0.ask("thread/unsubscribe", json!({"threadId": thread})).await?;
        self.subscribed.remove(thread);
        Ok(())
    }

    async fn loaded_threads(&self) -> Result<Vec<Thread>, Error> {
        #[derive(Deserialize)]
        struct Answer {
            thread: Thread,
        }
        let mut threads = Vec::new();
        for id in self.terminals.0.loaded_threads().await? {
            match self.terminals.0.call("thread/read", json!({"threadId": id})).await {
                Ok(Answer { thread }) if thread.thread_source == "thread_title" => {}
                Ok(Answer { thread }) => threads.push(Thread { cwd: resolve(&thread.cwd).await, ..thread }),
                // It was closed in the meantime.
                Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(threads)
    }
}

async fn resolve(directory: &Path) -> PathBuf {
    let given = directory.to_owned();
    let real = folder::look(directory, move || given.canonicalize().ok()).await;
    real.ok().flatten().unwrap_or_else(|| directory.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::MadeUp;

    /// A thread is its id, with `!` while it is active and `<PARENT` for a subagent. All are in one directory.
    fn held(holders: &mut Holders, threads: &[&str], interfaces: &[i32]) -> String {
        let thread = |text: &&str| Thread {
            id: text[..1].to_owned(),
            cwd: "/shop".into(),
            parent_thread_id: text.split_once('<').map(|(_, parent)| parent.to_owned()),
            thread_source: Value::Null,
            status: json!({"type": if text.contains('!') { "active" } else { "idle" }}),
        };
        let interface = |&pid: &i32| Interface { process: MadeUp::process(pid), directory: "/shop".into() };
        let mut interfaces = Vec::from_iter(interfaces.iter().map(interface));
        interfaces.push(Interface { process: MadeUp::process(99), directory: "/blog".into() });
        let mut held = Vec::from_iter(holders.held(&Vec::from_iter(threads.iter().map(thread)), &interfaces));
        held.sort();
        held.concat()
    }

    #[test]
    fn a_thread_is_let_go_with_its_subagents_when_its_interface_quits() {
        let holders = &mut Holders::default();
        assert_eq!(held(holders, &["a!", "c<b", "b<a"], &[1]), "abc");
        assert_eq!(held(holders, &["a!", "c<b", "b<a"], &[]), "");
    }

    #[test]
    fn a_new_thread_takes_the_place_of_the_one_that_its_interface_left() {
        let holders = &mut Holders::default();
        assert_eq!(held(holders, &["a"], &[1]), "a");
        assert_eq!(held(holders, &["a", "b"], &[1]), "b");
        assert_eq!(held(holders, &["a!", "b"], &[1]), "a");
    }

    #[test]
    fn when_one_of_two_interfaces_quits_neither_thread_is_held_until_we_know_which() {
        let holders = &mut Holders::default();
        assert_eq!(held(holders, &["a"], &[1]), "a");
        assert_eq!(held(holders, &["a", "b!"], &[1, 2]), "ab");
        assert_eq!(held(holders, &["a", "b!"], &[1]), "");
        assert_eq!(held(holders, &["a!", "b"], &[1]), "a");
        assert_eq!(held(&mut Holders::default(), &["a", "b"], &[1]), "");
        assert_eq!(held(holders, &["a"], &[1]), "a");
    }
}
