//! Subagents as child sessions. The session whose agent runs them is their root, and passes on what it learns.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Serialize;
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;

use super::error::Error;
use super::handle::SessionHandle;
use super::import::Importer;
use super::machine::{Action, AgentInput, ChildInput, Input, KnownSubagent, SubagentUpdate};
use super::registry::{Sessions, created};
use super::task::SubagentMessage;
use crate::agent::{self, Request, Subagent, SubagentState};
use crate::board::{Board, WorkEvent};
use crate::json;
use crate::opencode::{Payload, SessionId, SessionInfo};
use crate::store::{SessionRecord, Store, SubagentLink};
use crate::util::{now_millis, spawn};
use crate::work::{Note, Stopper};

/// How often the transcript file of an active subagent is read.
const READ_INTERVAL: Duration = Duration::from_millis(500);
/// How long a stop waits for the subagent to end.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Subagents {
    sessions: Sessions,
    board: Board,
    store: Store,
}

impl Subagents {
    pub(super) fn start(
        sessions: Sessions,
        importer: Importer,
        board: Board,
        store: Store,
        messages: mpsc::Receiver<SubagentMessage>,
    ) -> Self {
        let follower =
            Follower { sessions: sessions.clone(), importer, store: store.clone(), active: HashMap::new() };
        spawn(follower.run(messages));
        Self { sessions, board, store }
    }

    /// The subagents of the agents that are running in this server.
    pub async fn list(&self) -> Vec<KnownSubagent> {
        let mut all = Vec::new();
        for session in self.sessions.all_open() {
            let known = session.query(|conversation| Vec::from_iter(conversation.subagents().cloned()));
            all.extend(known.await.unwrap_or_default());
        }
        all
    }

    /// Keeps a client's note, which was sent to `parent`, until the subagent has really stopped.
    pub async fn hold_note(&self, parent: &SessionId, child: SessionId, note: Note) -> Result<(), Error> {
        let record = self
            .store
            .sessions
            .get(&child)
            .await?
            .filter(|record| record.info.parent.as_ref() == Some(parent));
        let root = record.and_then(|record| self.sessions.get_open(&record.subagent?.root));
        let root = root.ok_or_else(|| Error::NoSuchSubagent(child.clone()))?;
        root.act(Action::HoldSubagentNote { child, note }).await
    }

    pub(super) async fn send(&self, link: &SubagentLink, text: String) -> Result<(), Error> {
        self.ask_root(link, Request::SendToSubagent { id: link.id.clone(), text }).await?;
        Ok(())
    }

    /// Returns when the subagent and its work are gone. Only then is the stop put in history and told to the model.
    pub(super) async fn stop(&self, child: &SessionHandle, link: SubagentLink) -> Result<(), Error> {
        // The work goes first. An agent that ends it along with the subagent may leave its descendants running.
        if let Err(error) = self.stop_work(child).await {
            tracing::debug!("some of a subagent's work was not stopped before the subagent: {error}");
        }
        let root = self.ask_root(&link, Request::StopSubagent(link.id.clone())).await?;
        let ended = tokio::time::timeout(STOP_TIMEOUT, child.wait_until(|status| !status.busy)).await;
        ended.map_err(|_| Error::SubagentStillRunning(child.id().clone()))?;
        let remaining_work = self.stop_work(child).await;
        root.act(Action::SubagentStopped(child.id().clone())).await?;
        remaining_work
    }

    /// Stops the work of a subagent and of those beneath it.
    async fn stop_work(&self, child: &SessionHandle) -> Result<(), Error> {
        let lineage = self.store.sessions.lineage(child.id()).await?;
        let works = self.board.running(|work| work.session.as_ref().is_some_and(|id| lineage.contains(id)));
        let stops = join_all(works.iter().map(|work| self.board.stop(&work.id, Stopper::User))).await;
        Ok(stops.into_iter().collect::<Result<(), _>>()?)
    }

    async fn ask_root(&self, link: &SubagentLink, request: Request) -> Result<SessionHandle, Error> {
        let root = self.sessions.get_open(&link.root).ok_or(Error::ParentNotRunning)?;
        match root.call_agent(request).await {
            Ok(()) => Ok(root),
            Err(agent::Error::Gone) => Err(Error::ParentNotRunning),
            Err(error) => Err(error.into()),
        }
    }
}

/// Passes the root sessions' messages on to the child sessions, in order, and creates those that are new.
struct Follower {
    sessions: Sessions,
    importer: Importer,
    store: Store,
    /// The sessions of active subagents stay open. Each comes with whether it has a transcript file to follow.
    active: HashMap<SessionId, (SessionHandle, bool)>,
}

impl Follower {
    async fn run(mut self, mut messages: mpsc::Receiver<SubagentMessage>) {
        let mut reads = tokio::time::interval(READ_INTERVAL);
        reads.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(message) = messages.recv() => match self.pass_on(message).await {
                    // The person has deleted the child session.
                    Ok(()) | Err(Error::UnknownSession(_)) => {}
                    Err(error) => tracing::warn!("could not update a subagent's session: {error}"),
                },
                _ = reads.tick(), if self.active.values().any(|(_, has_file)| *has_file) => {
                    for (child, _) in self.active.values().filter(|(_, has_file)| *has_file) {
                        let _ = self.importer.catch_up(child).await;
                    }
                }
                else => return,
            }
        }
    }

    async fn pass_on(&mut self, message: SubagentMessage) -> Result<(), Error> {
        match message {
            SubagentMessage::Work { child, work, event } => {
                // The call that started the work belongs before it, and may be in the file by now.
                if let (WorkEvent::Listed, Some((session, true))) = (&event, self.active.get(&child)) {
                    let _ = self.importer.catch_up(session).await;
                }
                self.sessions.open(&child).await?.send_work(work, event)
            }
            SubagentMessage::Update { root, update: SubagentUpdate { child, input } } => match input {
                ChildInput::State(subagent) => self.update(&root, child, subagent).await?,
                input => {
                    let session = self.sessions.open(&child).await;
                    if matches!(input, ChildInput::Lost) {
                        self.active.remove(&child);
                    }
                    session?.apply(Input::Child(input)).await?;
                }
            },
        }
        Ok(())
    }

    async fn update(&mut self, root: &SessionHandle, id: SessionId, subagent: Subagent) -> Result<(), Error> {
        let was_active = self.active.remove(&id).map(|(child, _)| child);
        let child = match (self.sessions.find(&id).await?, was_active) {
            (Some(child), _) => child,
            // The person has deleted it, which is why it has stopped.
            (None, Some(deleted)) => {
                if subagent.state.is_active() {
                    self.active.insert(id, (deleted, false));
                }
                return Ok(());
            }
            (None, None) => self.create(root, id, &subagent).await?,
        };
        let record = child.query(|conversation| conversation.record().clone()).await?;
        let had_ended = record.subagent.as_ref().is_some_and(|link| link.ended);
        if let (None, Some(resume)) = (&record.resume, subagent.transcript.clone()) {
            child.apply(Input::Agent(AgentInput::ResumeChanged(resume))).await?;
        }
        let has_file = subagent.transcript.is_some();
        let has_ended = subagent.state.has_ended();
        // The transcript belongs inside the run, so it is read after the run has started and before it ends.
        if has_file && !had_ended && has_ended {
            let running = Subagent { state: SubagentState::Running, ..subagent.clone() };
            child.apply(Input::Child(ChildInput::State(running))).await?;
            self.importer.catch_up(&child).await?;
        }
        child.apply(Input::Child(ChildInput::State(subagent.clone()))).await?;
        if subagent.state.is_active() {
            self.active.insert(child.id().clone(), (child, has_file));
        } else if let (true, false, Some(parent)) = (has_ended, had_ended, &record.info.parent) {
            self.sessions.open(parent).await?.act(Action::Post(completion(child.id(), subagent))).await?;
        }
        Ok(())
    }

    async fn create(
        &self,
        root: &SessionHandle,
        id: SessionId,
        subagent: &Subagent,
    ) -> Result<SessionHandle, Error> {
        let of_root = self
            .store
            .sessions
            .get(root.id())
            .await?
            .ok_or_else(|| Error::UnknownSession(root.id().clone()))?;
        let parent = subagent.parent.as_ref().map(|parent| SessionId::of_subagent(root.id(), parent));
        let info = SessionInfo {
            parent: Some(parent.unwrap_or_else(|| root.id().clone())),
            title: Some(subagent.title.clone()),
            agent: Some(subagent.kind.clone()),
            ..SessionInfo::new(id.clone(), of_root.info.location, now_millis())
        };
        let first_frame = created(&info);
        let link = SubagentLink { root: root.id().clone(), id: subagent.id.clone(), ended: false };
        let record = SessionRecord { agent: of_root.agent, subagent: Some(link), ..SessionRecord::new(info) };
        self.sessions.add(record, Vec::new(), Some(first_frame)).await?;
        self.sessions.open(&id).await
    }
}

/// The message that tells clients how a subagent ended.
fn completion(child: &SessionId, subagent: Subagent) -> Payload {
    #[derive(Serialize)]
    struct Metadata<'a> {
        source: &'static str,
        #[serde(rename = "childID")]
        child: &'a SessionId,
        agent: &'a str,
        state: &'static str,
    }
    let state = match subagent.state {
        SubagentState::Failed => "error",
        SubagentState::Cancelled => "cancelled",
        _ => "completed",
    };
    let metadata = json::object(&Metadata { source: "subagent", child, agent: &subagent.kind, state });
    Payload {
        text: format!(
            "<subagent sessionID=\"{child}\">\n{}\n</subagent>",
            subagent.result.as_deref().unwrap_or(state)
        ),
        description: Some(subagent.title),
        metadata: Some(metadata.into()),
        ..Payload::default()
    }
}
