//! The life of a session's agent: started on demand, listened to, and mourned.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::OwnedSemaphorePermit;

use super::Session;
use super::agenda::Agenda;
use crate::agent::pi::wire::{Event, State};
use crate::agent::pi::{Agent, Command, Feed, Host, Purpose};
use crate::opencode::{ApiError, Failure, ModelRef};
use crate::process::{Process, children};
use crate::source::omo::Watcher;
use crate::util::lock;
use crate::work::{Outcome, Role};

/// How long after a prompt we ask an agent that has started no run whether it means to.
const RUN_TIMEOUT: Duration = Duration::from_secs(2);

/// A running agent, and the model that it is set to.
pub struct Live {
    pub agent: Arc<Agent>,
    pub model: Option<ModelRef>,
    pub agenda: Agenda,
    pub tasks: super::subagents::Tasks,
    pub active_at: Instant,
}

impl Session {
    pub fn agent(&self) -> Option<Arc<Agent>> {
        lock(&self.live).as_ref().map(|live| live.agent.clone())
    }

    /// The running agent, started or resumed if need be. Callers get it in the order in which they asked.
    pub(super) async fn ensure_agent(self: &Arc<Self>) -> Result<Arc<Agent>, ApiError> {
        let _in_order = self.starting.lock().await;
        if let Some(live) = lock(&self.live).as_mut() {
            live.active_at = Instant::now();
            return Ok(live.agent.clone());
        }
        let launcher = self.sessions().launcher()?.clone();
        if self.read(|transcript| transcript.record().task.is_some()) {
            return Err(ApiError::refused("A subagent has no agent of its own to do that"));
        }
        self.import(false).await;
        let seat = self.sessions().take_seat().await?;
        let resume = self.read(|transcript| transcript.record().agent_file.clone());
        let start = launcher.start(
            &self.location.directory,
            Purpose::Converse { session: &self.id, resume: resume.as_deref() },
        );
        let started = self.shared.closing.run_until_cancelled(start).await;
        let (agent, feed) = started
            .ok_or_else(|| ApiError::refused("The server is shutting down"))?
            .map_err(ApiError::refused)?;
        if self.deleted.load(std::sync::atomic::Ordering::Relaxed) {
            return Err(ApiError::no_session(&self.id));
        }
        agent.state.session_file.iter().for_each(|file| self.shared.store.register_file(file, &self.id));
        let model = super::catalog::current_model(&agent.state);
        self.edit(|transcript| {
            let record = transcript.record_mut();
            record.agent_file = agent.state.session_file.clone().or(resume);
            record.agent_process = agent.process().map(Process::identity);
            record.file_bytes = None;
            record.info.model = record.info.model.take().or(model.clone());
        });
        *lock(&self.live) = Some(Live {
            agent: agent.clone(),
            model,
            agenda: Agenda::default(),
            tasks: Default::default(),
            active_at: Instant::now(),
        });
        self.shared.tasks.spawn(self.clone().listen(agent.clone(), feed, seat));
        Ok(agent)
    }

    async fn listen(self: Arc<Self>, agent: Arc<Agent>, mut feed: Feed, _seat: OwnedSemaphorePermit) {
        let board = self.shared.board.clone();
        let mut watcher =
            Watcher::new(agent.clone(), board.clone(), self.id.clone(), self.location.clone(), self.clone());
        let (mut closing, mut review) = (false, self.shared.limits.reviews());
        loop {
            tokio::select! {
                event = feed.next() => match event {
                    Some(event) => self.hear(&event, &agent, &mut watcher),
                    None => break,
                },
                () = watcher.step() => {}
                _ = review.tick() => self.evict_if_idle(),
                () = self.shared.closing.cancelled(), if !closing => {
                    closing = true;
                    agent.terminate();
                }
            }
        }
        if self.agent().is_none_or(|current| !Arc::ptr_eq(&current, &agent)) {
            // It was evicted, so it had no work and no turn, and the session may have a new agent by now.
            feed.death().await;
            if self.starting.try_lock().is_ok() && self.agent().is_none() {
                self.mark_file_read();
            }
            return watcher.finish(&Outcome::AgentExit);
        }
        // A prompt that comes now waits, and gets a new agent.
        let _no_successor_yet = self.starting.lock().await;
        let death = feed.death().await;
        self.cancel_dialogs();
        *lock(&self.live) = None;
        self.mark_file_read();
        watcher.finish(match (death.unseen, closing) {
            (true, _) => &Outcome::Lost,
            (_, true) => &Outcome::Shutdown,
            _ => &Outcome::AgentExit,
        });
        self.move_to_background();
        let account = if closing { "was shut down with the server" } else { &death.account };
        tracing::info!(session = %self.id, "the agent {account}");
        self.edit(|transcript| transcript.cut(Failure::new("agent-exit", format!("The agent {account}"))));
    }

    fn hear(self: &Arc<Self>, event: &Event, agent: &Arc<Agent>, watcher: &mut Watcher) {
        match lock(&self.live).as_mut().filter(|live| Arc::ptr_eq(&live.agent, agent)) {
            Some(live) => {
                live.agenda.hear(event);
                if matches!(event, Event::AgentSettled | Event::MessageEnd { .. }) {
                    live.active_at = Instant::now();
                }
            }
            None => return,
        }
        // Work is listed first, so that the card of the call which started it can carry its marker.
        if !self.read(|transcript| transcript.is_echo(event)) {
            watcher.hear(event);
        }
        self.edit(|transcript| transcript.hear(event));
        match event {
            Event::ExtensionUiRequest(dialog) => self.hear_dialog(dialog),
            Event::QuestionResolved { id } => self.withdraw_dialog(id),
            Event::Extension { name, data } if name == "omo.task.updated" => self.hear_tasks(data),
            // The interrupt came before the run that it was meant for.
            Event::AgentStart if self.read(|transcript| transcript.is_interrupted()) => abort(agent.clone()),
            Event::AgentSettled => self.dispatch(),
            _ => {}
        }
    }

    /// The session's server has died. Settles its turn, and ends its agent in case the keeper died too.
    pub(super) fn take_over(&self) {
        let agent = self.edit(|transcript| {
            transcript
                .cut(Failure::new("agent-exit", "The server ended during this turn, and the agent with it"));
            transcript.record_mut().agent_process.take()
        });
        self.mark_file_read();
        if let Some(agent) = agent.as_deref().and_then(Process::from_identity) {
            let id = self.id.clone();
            self.shared.tasks.spawn(async move { children::end_agent_remains(agent, &id).await });
        }
    }

    /// Moves the running commands to the background, if they are ours to move.
    pub fn release_foreground(&self) -> Result<(), ApiError> {
        let running_tool = self.read(|transcript| transcript.open_cards().next().is_some());
        if running_tool && self.agent().is_some_and(|agent| agent.companion != Some(Host::Pi)) {
            return Err(ApiError::refused(
                "Only pi's commands can be moved to the background. OmO moves its own, in time",
            ));
        }
        self.move_to_background();
        Ok(())
    }

    /// Lets the commands that tool calls are waiting for run on without them.
    pub fn move_to_background(&self) {
        let board = &self.shared.board;
        for work in
            board.running(|work| work.session.as_ref() == Some(&self.id) && work.role == Role::Foreground)
        {
            if super::chores::typed_message(&work).is_none() {
                board.release(&work.id);
            }
        }
    }

    /// An agent can accept a prompt and run nothing. Without this the session would be busy for ever.
    pub(super) async fn watch_for_run(&self, agent: &Agent) {
        loop {
            tokio::time::sleep(RUN_TIMEOUT).await;
            if !self.read(|transcript| transcript.has_unechoed()) {
                return;
            }
            let seq = self.read(|transcript| transcript.record().seq);
            match agent.call::<State>(Command::GetState).await {
                Ok(State { is_streaming: false, is_compacting: false, .. }) => self.edit(|transcript| {
                    if transcript.record().seq == seq {
                        transcript.give_up_waiting();
                    }
                }),
                Ok(_) => {}
                Err(_) => return,
            }
        }
    }
}

pub fn abort(agent: Arc<Agent>) {
    tokio::spawn(async move { agent.ask(Command::Abort).await });
}
