//! Stages, clears and commits a revert.
//!
//! Staging checks that the agent can go back, stops what the undone turns started, and restores the files. The agent's
//! context is cut only by the commit, so until then a revert can be cleared.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use super::agents::Agents;
use super::branches::Branches;
use super::error::Error;
use super::handle::{AgentPhase, SessionHandle, Status};
use super::import::Importer;
use super::machine::{
    Action, Change, CommittedRevert, MAX_INTERRUPT_TIME, RevertChange, user_command_message,
};
use super::registry::Sessions;
use super::revert_files::FileReverter;
use super::subagents::Subagents;
use super::task::COMPLETION_BYTES;
use crate::agent::{self, Checkpoint, Content, Request, ResumeToken, Rewind};
use crate::board::Board;
use crate::opencode::{MessageId, OutputPage, Revert, SessionId};
use crate::store::{RevertedFiles, SessionRecord, Store, SubagentLink, Tail};
use crate::util::{Millis, blocking};
use crate::work::todo::Phase;
use crate::work::{Origin, Role, Stopper, Work};

/// How long a step waits for another step, for an interrupted turn, or for an agent to end.
const WAIT_TIMEOUT: Duration = MAX_INTERRUPT_TIME.saturating_add(Duration::from_secs(15));
/// Of this many of a session's newest endings, those that a revert takes out of history are told again.
const MAX_RETOLD_ENDINGS: u32 = 100;
/// An agent refuses to go back while it starts a turn of its own, which its work can make it do at any moment.
const MAX_REWIND_ATTEMPTS: usize = 20;
const REWIND_PAUSE: Duration = Duration::from_millis(250);
const UPKEEP_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Clone)]
pub struct Reverts {
    pub(super) sessions: Sessions,
    pub(super) branches: Branches,
    pub(super) subagents: Subagents,
    pub(super) importer: Importer,
    pub(super) files: FileReverter,
    pub(super) agents: Agents,
    pub(super) board: Board,
    pub(super) store: Store,
}

impl Reverts {
    /// Marks where history will be cut. It replaces a revert that is staged already.
    pub async fn stage(
        &self,
        session: &SessionHandle,
        message: MessageId,
        restores_files: bool,
    ) -> Result<Revert, Error> {
        self.step(session, async |record| {
            if record.subagent.is_some() {
                return Err(Error::Unsupported(
                    "revert a subagent's conversation. Revert the one that started it",
                ));
            }
            let began_at = self.tail(session, &message).await?.began_at;
            self.ensure_agent_can_go_back(session, &record, &message, began_at).await?;
            self.stop_what_began(session, began_at).await?;

            let plan = match restores_files {
                false => None,
                true => {
                    let tail = self.tail(session, &message).await?;
                    let had_subagents = !undone_subagents(session, began_at).is_empty();
                    let file = self.agents.files_of(&record).zip(record.resume.as_ref());
                    let file =
                        file.and_then(|(files, resume)| files.identify(resume)).map(|file| file.path.into());
                    Some(self.files.plan(session, tail, had_subagents, file).await?)
                }
            };
            self.files.bring_back(session, &record.reverted_files).await?;
            let (files, changed) = match plan {
                Some(plan) => self.files.restore(session, plan).await?,
                None => (RevertedFiles::default(), Vec::new()),
            };
            let revert = Revert { message, files: changed };
            session.change(Change::Revert(RevertChange::Stage { revert: revert.clone(), files })).await?;
            self.files.discard(&record.reverted_files).await;
            Ok(revert)
        })
        .await
    }

    /// Takes a staged revert back, if there is one. The work that it stopped is not started again.
    pub async fn clear(&self, session: &SessionHandle) -> Result<(), Error> {
        self.step_if_staged(session, async |record, _| {
            self.files.bring_back(session, &record.reverted_files).await?;
            session.change(Change::Revert(RevertChange::Clear)).await?;
            self.files.discard(&record.reverted_files).await;
            Ok(())
        })
        .await
    }

    /// Does nothing if no revert is staged.
    pub async fn commit(&self, session: &SessionHandle) -> Result<(), Error> {
        self.step_if_staged(session, async |record, message| {
            // The agent cannot take its step back again, so the revert starts only if it can be stored.
            self.store.database.ensure_writable().await?;
            let Tail { began_at, has_first_prompt, .. } = self.tail(session, &message).await?;
            // The agent's new file must not be taken for one that the person made in its own terminal.
            let _no_scan = self.importer.pause_scans().await;
            let (copy, todo) = match self.branches.checkpoint_before(session, &message).await? {
                None => (None, None),
                Some(checkpoint) => {
                    let copy = self.cut_context(session, checkpoint).await?;
                    let mut cut = record_of(session).await?;
                    cut.resume = copy.clone().unwrap_or(cut.resume);
                    (copy, self.todo_in_file(&cut).await)
                }
            };
            let ended_work = self.ended_across(session.id(), began_at).await?;
            let committed =
                CommittedRevert { message, copy, todo, withdraws_title: has_first_prompt, ended_work };
            session.act(Action::CommitRevert(Box::new(committed))).await?;
            self.files.retain(&record.reverted_files);
            for (child, _) in undone_subagents(session, began_at) {
                match self.sessions.delete(&child).await {
                    Ok(()) | Err(Error::UnknownSession(_)) => {}
                    Err(error) => {
                        tracing::warn!("could not delete the session of an undone subagent: {error}")
                    }
                }
            }
            Ok(())
        })
        .await
    }

    pub(super) async fn keep_tidy(self) {
        loop {
            self.tidy(self.board.keep_time()).await;
            tokio::time::sleep(UPKEEP_INTERVAL).await;
        }
    }

    /// Puts back the files of reverts that a crash cut short, and removes copies that are older than `max_age`.
    async fn tidy(&self, max_age: Duration) {
        if !self.files.may_have_copies() {
            return;
        }
        let Ok(records) = self.store.sessions.with_reverted_files().await else { return };
        for record in records.iter().filter(|record| !record.reverted_files.unfinished.is_empty()) {
            if let Ok(session) = self.sessions.open(&record.info.id).await {
                let _ = self.step(&session, async |_| Ok(())).await;
            }
        }
        self.files.prune(max_age, records.into_iter().map(|record| record.reverted_files).collect()).await;
    }

    /// Runs `step` while the agent is held and no other step runs. If it fails, the files are as they were before it.
    /// The caller must not give up half-way.
    async fn step<T>(
        &self,
        session: &SessionHandle,
        step: impl AsyncFnOnce(SessionRecord) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            wait_for(session, |status| !status.is_reverting).await?;
            match session.act(Action::BeginRevertStep).await {
                Err(Error::RevertUnderWay) => {}
                begun => break begun?,
            }
        }
        let result = async {
            wait_for(session, |status| !status.busy).await?;
            self.files.put_back_unfinished(session, true).await?;
            step(record_of(session).await?).await
        }
        .await;
        if result.is_err() {
            let _ = self.files.put_back_unfinished(session, false).await;
        }
        session.act(Action::EndRevertStep).await?;
        result
    }

    async fn step_if_staged(
        &self,
        session: &SessionHandle,
        step: impl AsyncFnOnce(SessionRecord, MessageId) -> Result<(), Error>,
    ) -> Result<(), Error> {
        wait_for(session, |status| !status.is_reverting).await?;
        if session.query(|conversation| conversation.record().info.revert.is_none()).await? {
            return Ok(());
        }
        let staged = self.step(session, async |record| match record.info.revert.clone() {
            Some(revert) => step(record, revert.message).await,
            None => Ok(()),
        });
        match staged.await {
            // Another request has committed the revert meanwhile, and has started a run.
            Err(Error::Busy(_)) if record_of(session).await?.info.revert.is_none() => Ok(()),
            result => result,
        }
    }

    async fn tail(&self, session: &SessionHandle, message: &MessageId) -> Result<Tail, Error> {
        let tail = self.store.messages.tail(session.id(), message).await?;
        tail.ok_or_else(|| Error::UnknownMessage(session.id().clone(), message.clone()))
    }

    /// A revert is accepted only if its commit can be carried out, and would end no work of the turns that stay.
    async fn ensure_agent_can_go_back(
        &self,
        session: &SessionHandle,
        record: &SessionRecord,
        message: &MessageId,
        began_at: Millis,
    ) -> Result<(), Error> {
        let Some(checkpoint) = self.branches.checkpoint_before(session, message).await? else {
            return Ok(());
        };
        if let Some(name) = &record.agent {
            self.agents.named(name)?;
        }
        let rewind = self.check_cut(record, checkpoint).await;
        let needs_restart =
            rewind.map_err(|source| Error::Failed { action: "go back", source })? == Rewind::ByRestart;
        if needs_restart && self.agent_holds_work(session, began_at).await? {
            return Err(Error::RevertWouldEndWork);
        }
        Ok(())
    }

    async fn check_cut(
        &self,
        record: &SessionRecord,
        checkpoint: Checkpoint,
    ) -> Result<Rewind, agent::Error> {
        let Some((files, resume)) = self.agents.files_of(record).zip(record.resume.clone()) else {
            return Ok(Rewind::InPlace);
        };
        blocking(move || files.check_cut(&resume, &checkpoint)).await
    }

    /// Whether ending the agent would end work or subagents that began before `time`.
    async fn agent_holds_work(&self, session: &SessionHandle, time: Millis) -> Result<bool, Error> {
        let lineage = self.store.sessions.lineage(session.id()).await?;
        let is_held = |work: &Work| {
            let is_inside_agent = matches!(work.origin, Origin::Agent { .. } | Origin::Leftover { .. });
            is_inside_agent
                && work.started_at < time
                && work.session.as_ref().is_some_and(|id| lineage.contains(id))
        };
        let subagents = session.status().subagents;
        let mut active = subagents.iter().filter(|subagent| subagent.state.is_active());
        Ok(!self.board.running(is_held).is_empty() || active.any(|subagent| subagent.started_at < time))
    }

    /// Stops the subagents and the work that the agent has started since `began_at`.
    async fn stop_what_began(&self, session: &SessionHandle, began_at: Millis) -> Result<(), Error> {
        for (child, link) in undone_subagents(session, began_at) {
            self.subagents.stop(&child, &link).await?;
        }
        let mut undone = Vec::new();
        let is_new = |work: &Work| work.session.as_ref() == Some(session.id()) && work.started_at >= began_at;
        for work in self.board.running(|work| is_new(work) && work.unstoppable.is_none()) {
            if self.is_agents(&work).await {
                undone.push(work.id.clone());
            }
        }
        let stops = join_all(undone.iter().map(|id| self.board.stop(id, Stopper::User))).await;
        stops.into_iter().collect::<Result<(), _>>()?;
        session.drain().await;
        wait_for(session, |status| !status.busy && !status.is_taking_snapshot).await
    }

    /// A session also has the work that a person or a client started in it.
    async fn is_agents(&self, work: &Work) -> bool {
        match &work.origin {
            Origin::Agent { .. } | Origin::Leftover { .. } => true,
            Origin::Command { keeper, .. } => self.board.get(keeper).await.is_ok_and(|command| {
                command.role != Role::Background && user_command_message(&command).is_none()
            }),
            _ => false,
        }
    }

    /// The agent is asked first, which spares its work. If it will not, it is ended, and the session goes on in a copy
    /// of the conversation up to the cut. Returns the token of that copy, which has none if nothing comes before.
    async fn cut_context(
        &self,
        session: &SessionHandle,
        checkpoint: Checkpoint,
    ) -> Result<Option<Option<ResumeToken>>, Error> {
        // An earlier try may have cut it, just before a crash.
        if self.check_cut(&record_of(session).await?, checkpoint.clone()).await
            == Err(agent::Error::NotInContext)
        {
            return Ok(None);
        }
        for attempt in 1.. {
            let rewind = async {
                session.start_agent().await?;
                wait_for(session, |status| !status.busy).await?;
                Ok::<_, Error>(session.call_agent(Request::Rewind(checkpoint.clone())).await?)
            };
            let Err(error) = rewind.await else { return Ok(None) };
            if attempt == MAX_REWIND_ATTEMPTS || !self.agent_holds_work(session, Millis::MAX).await? {
                tracing::info!("the agent did not go back, so the session continues in a copy: {error}");
                break;
            }
            tokio::time::sleep(REWIND_PAUSE).await;
        }
        let record = record_of(session).await?;
        let copy = self.branches.copy_conversation(&record, Some(checkpoint), &record.info.location).await?;
        session.act(Action::EndAgent).await?;
        wait_for(session, |status| status.agent == AgentPhase::Dormant).await?;
        Ok(Some(copy))
    }

    /// The todo list as the agent's session file has it. `None` if that cannot be read.
    async fn todo_in_file(&self, record: &SessionRecord) -> Option<Vec<Phase>> {
        let files = self.agents.files_of(record)?;
        let Some(resume) = record.resume.clone() else { return Some(Vec::new()) };
        blocking(move || {
            let mut todo = Vec::new();
            let read = files.read(&files.mark_unread(&resume), &mut |batch| {
                for entry in batch.entries {
                    if let Content::Todos(phases) = entry.content {
                        todo = phases;
                    }
                }
                true
            });
            read.ok().map(|()| todo)
        })
        .await
    }

    /// The work that began before `time` and has ended since, oldest first, each with the end of its log.
    async fn ended_across(
        &self,
        session: &SessionId,
        time: Millis,
    ) -> Result<Vec<(Work, OutputPage)>, Error> {
        self.board.wait_for_store().await;
        let mut ended =
            self.store.endings.newest(Some(std::slice::from_ref(session)), MAX_RETOLD_ENDINGS).await?;
        ended.retain(|work| {
            work.started_at < time && work.ending.as_ref().is_some_and(|ending| ending.at >= time)
        });
        let board = self.board.clone();
        let with_output = move |work: Work| {
            let output = board.log(&work.id).tail(COMPLETION_BYTES).unwrap_or_default();
            (work, output)
        };
        Ok(blocking(move || ended.into_iter().rev().map(with_output).collect()).await)
    }
}

/// The subagents that the main agent has started since `time`.
fn undone_subagents(session: &SessionHandle, time: Millis) -> Vec<(SessionId, SubagentLink)> {
    let subagents = session.status().subagents;
    let undone =
        subagents.iter().filter(|subagent| subagent.parent == *session.id() && subagent.started_at >= time);
    undone
        .map(|subagent| {
            (subagent.session.clone(), SubagentLink { root: session.id().clone(), id: subagent.id.clone() })
        })
        .collect()
}

async fn record_of(session: &SessionHandle) -> Result<SessionRecord, Error> {
    session.query(|conversation| conversation.record().clone()).await
}

async fn wait_for(session: &SessionHandle, wanted: impl FnMut(&Status) -> bool) -> Result<(), Error> {
    timeout(WAIT_TIMEOUT, session.wait_until(wanted)).await.map_err(|_| Error::Busy(session.id().clone()))
}
