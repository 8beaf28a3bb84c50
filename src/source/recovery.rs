//! Takes over from dead servers: settles their sessions, adopts their commands, and ends the rest of their work.
//!
//! That happens when this server starts, at once when someone asks about a dead server's work, and otherwise a few
//! seconds after the death, so that a restarted server gets the first chance. The database decides which server gets
//! each piece of work.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;
use tracing::Instrument;

use super::command::Commands;
use super::leftover;
use super::upstream::Mirror;
use crate::board::{Board, TakeoverRequest, WorkObserver};
use crate::opencode::{SessionId, ShellId};
use crate::process::{Process, children};
use crate::store::{self, ServerName, Store};
use crate::util::spawn;
use crate::work::{Origin, Outcome, Role, Work};

/// How often to look for dead servers.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// How long a dead server's work is left for a restarted one, if nobody asks about it.
const TAKEOVER_DELAY: Duration = Duration::from_secs(3);

/// What a takeover needs from the sessions. None of these may ask the board about stored work.
pub trait SessionRecovery: Send + Sync + 'static {
    /// Closes the turns that dead servers left open.
    fn settle_abandoned(&self) -> impl Future<Output = ()> + Send;

    /// `None` if the session is unknown, or live in another server.
    fn observer(&self, session: &SessionId) -> impl Future<Output = Option<Arc<dyn WorkObserver>>> + Send;

    /// Lets the session's foreground commands run on, since the tool calls that waited for them are gone.
    fn move_to_background(&self, session: &SessionId) -> impl Future<Output = ()> + Send;
}

pub struct Recovery<S> {
    pub board: Board,
    pub store: Store,
    pub commands: Commands,
    pub mirror: Option<Mirror>,
    pub sessions: S,
    /// Leaves the shells of an upstream to a server that may front it.
    pub leaves_upstream_work: bool,
}

impl<S: SessionRecovery> Recovery<S> {
    /// Watches for dead servers, and serves the board's requests.
    pub async fn run(self: Arc<Self>, mut requests: mpsc::Receiver<TakeoverRequest>) {
        let mut checks = tokio::time::interval(CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut dead_since = HashMap::new();
        let mut waiting = Vec::new();
        loop {
            let is_due = tokio::select! {
                1.. = requests.recv_many(&mut waiting, usize::MAX) => true,
                _ = checks.tick() => self.note_dead_servers(&mut dead_since).await,
            };
            if is_due {
                self.take_over().await;
                self.store.state.remove_dead_servers();
                dead_since.clear();
                waiting.clear();
            }
        }
    }

    pub async fn take_over(&self) {
        self.sessions.settle_abandoned().await;
        if let Err(error) = self.take_over_work().await {
            tracing::error!("cannot take over the work of dead servers, and will try again: {error}");
        }
    }

    /// Updates when each dead server was first seen dead, and says whether one has been so for long enough.
    async fn note_dead_servers(&self, dead_since: &mut HashMap<ServerName, Instant>) -> bool {
        let state = &self.store.state;
        // A server that was killed leaves its lock file. One that shut down may leave kept work.
        let mut dead = state.run().server_names();
        dead.extend(self.store.work.owners(self.leaves_upstream_work).await.unwrap_or_default());
        dead.retain(|server| server != self.store.server() && !state.run().is_alive(server));
        dead_since.retain(|server, _| dead.contains(server));
        for server in dead {
            dead_since.entry(server).or_insert_with(Instant::now);
        }
        dead_since.values().any(|since| since.elapsed() >= TAKEOVER_DELAY)
    }

    async fn take_over_work(&self) -> Result<(), store::Error> {
        self.commands.sweep().await?;
        let mut by_keeper: BTreeMap<ShellId, Vec<Work>> = BTreeMap::new();
        for work in self.store.work.claim_abandoned(self.leaves_upstream_work).await? {
            match (&work.origin, &self.mirror) {
                (Origin::Command { keeper, .. }, _) => {
                    by_keeper.entry(keeper.clone()).or_default().push(work)
                }
                (Origin::Upstream, Some(mirror)) => mirror.adopt(work),
                (Origin::Leftover { identity }, _) if let Some(first) = Process::from_identity(identity) => {
                    let observer = self.observer(work.session.as_ref()).await;
                    leftover::adopt(&self.board, work, first, observer);
                }
                _ => self.end_as_lost(work).await,
            }
        }
        for (keeper, works) in by_keeper {
            let session = works.iter().find_map(|work| work.session.clone());
            let was_foreground = works.iter().any(|work| work.role == Role::Foreground);
            let observer = self.observer(session.as_ref()).await;
            self.commands.adopt(keeper, works, observer).await;
            if was_foreground && let Some(session) = &session {
                self.sessions.move_to_background(session).await;
            }
        }
        Ok(())
    }

    pub(super) async fn observer(&self, session: Option<&SessionId>) -> Option<Arc<dyn WorkObserver>> {
        let own = self.sessions.observer(session?).await;
        own.or_else(|| Some(self.mirror.as_ref()?.observer.clone()))
    }

    /// Ends work that had no keeper of its own. How it ended was not seen.
    async fn end_as_lost(&self, work: Work) {
        let root = match &work.origin {
            Origin::Agent { identity: Some(identity) } => Process::from_identity(identity),
            _ => None,
        };
        let session = work.session.clone();
        let observer = self.observer(session.as_ref()).await;
        let work = self.board.adopt(work, observer);
        work.mark_over();
        let (Some(root), Some(session)) = (root, session) else { return work.end(Outcome::Lost) };
        // The agent's keeper should have ended it, but may still be doing so, or may have been killed too.
        let span = work.span();
        let end = async move {
            children::end_agent_remains(root, &session).await;
            work.end(Outcome::Lost);
        };
        spawn(end.instrument(span));
    }
}
