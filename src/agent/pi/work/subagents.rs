//! Watches the background work of an agent's subagents, each in a task of its own.

use std::collections::HashMap;
use std::path::Path;

use tokio::sync::watch;

use super::manifest::{Manifest, Role};
use super::requests::Peer;
use super::watcher::{Context, Watcher};
use crate::agent::pi::{Channel, SessionFile, WorkAccess};
use crate::util::{Jobs, Millis};
use crate::work::Outcome;

/// How many subagents' processes are listened to at once. A further one finds its channel closed.
const MAX_CHANNELS: usize = 256;

/// It holds the outcome of all running work once the agent is gone.
type AgentEnding = watch::Receiver<Option<Outcome>>;

pub struct SubagentWatchers {
    context: Context,
    agent_started_at: Millis,
    by_channel: Jobs<()>,
    by_manifest: Jobs<()>,
    /// Whether each subagent that is watched by its manifest can start more work.
    loaded: HashMap<String, watch::Sender<bool>>,
    ending: watch::Sender<Option<Outcome>>,
}

impl SubagentWatchers {
    pub fn new(context: Context, agent_started_at: Millis) -> Self {
        Self {
            context,
            agent_started_at,
            by_channel: Jobs::default(),
            by_manifest: Jobs::default(),
            loaded: HashMap::new(),
            ending: watch::Sender::new(None),
        }
    }

    pub fn watch(&mut self, id: &str, access: WorkAccess) {
        match access {
            WorkAccess::Channel(channel) => self.watch_channel(id, channel),
            WorkAccess::Manifest(file) => self.watch_manifest(id, &file),
        }
    }

    /// The agent is gone, and so is all that it started.
    pub async fn finish(self, outcome: &Outcome) {
        self.ending.send_replace(Some(outcome.clone()));
        self.by_channel.finish().await;
        self.by_manifest.finish().await;
    }

    fn watch_channel(&mut self, id: &str, channel: Channel) {
        self.by_channel.reap();
        if self.by_channel.count() >= MAX_CHANNELS {
            return tracing::warn!(
                "the work of the subagent {id} is not listed: {MAX_CHANNELS} are being watched"
            );
        }
        let watcher = self.watcher(id, Peer::Companion(channel.caller()), None);
        self.by_channel.spawn(follow_channel(watcher, channel, self.ending.subscribe()));
    }

    fn watch_manifest(&mut self, id: &str, file: &SessionFile) {
        if let Some(loaded) = self.loaded.get(id) {
            loaded.send_replace(file.is_loaded);
        } else if file.is_loaded {
            let manifest = Manifest::beside(
                Path::new(&file.path),
                &file.session_id,
                self.agent_started_at,
                Role::OnlySource,
            );
            let watcher = self.watcher(id, Peer::OutOfReach, manifest);
            let (sender, loaded) = watch::channel(true);
            self.loaded.insert(id.to_owned(), sender);
            self.by_manifest.spawn(follow_manifest(watcher, loaded, self.ending.subscribe()));
        }
    }

    fn watcher(&self, id: &str, peer: Peer, manifest: Option<Manifest>) -> Watcher {
        Watcher::new(self.context.clone(), Some(id.to_owned()), peer, manifest)
    }
}

async fn follow_channel(mut watcher: Watcher, mut channel: Channel, mut ending: AgentEnding) {
    loop {
        tokio::select! {
            event = channel.next() => match event {
                Some(event) => watcher.hear(&event).await,
                None => break,
            },
            () = watcher.step() => {}
            outcome = outcome_of(&mut ending) => return watcher.finish(&outcome),
        }
    }
    drop(channel);
    // Work that outlives the subagent's process stays listed, and can still be stopped by signals.
    watcher.lose_peer();
    while watcher.has_work() {
        tokio::select! {
            () = watcher.step() => {}
            outcome = outcome_of(&mut ending) => return watcher.finish(&outcome),
        }
    }
}

async fn follow_manifest(mut watcher: Watcher, mut loaded: watch::Receiver<bool>, mut ending: AgentEnding) {
    loop {
        let is_needed = *loaded.borrow_and_update() || watcher.has_work();
        tokio::select! {
            () = watcher.step(), if is_needed => {}
            Ok(()) = loaded.changed() => {}
            outcome = outcome_of(&mut ending) => return watcher.finish(&outcome),
        }
    }
}

async fn outcome_of(ending: &mut AgentEnding) -> Outcome {
    let outcome = ending.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
    outcome.unwrap_or(Outcome::Lost)
}
