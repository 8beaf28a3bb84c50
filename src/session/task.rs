//! The task that owns one open session. It feeds the conversation its inputs, and carries out what comes back.
//!
//! What an input changes is stored before its frames are sent, unless the database cannot be written. Slow calls
//! to the agent run beside the loop, so that Stop and interrupt never wait behind them.

use std::collections::{HashMap, HashSet};
use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc, oneshot};
use tokio::task::JoinSet;

use super::agents::Agents;
use super::changes::Changes;
use super::error::{Error, StartError};
use super::handle::{AgentPhase, Control, Mailbox, Reply, SessionHandle, Status};
use super::launch::{Launched, Launcher};
use super::machine::{
    Action, AgentInput, AgentState, CallId, Conversation, Effect, Input, Now, Output, WorkUpdate,
    user_command_message,
};
use super::relay::{self, Relay};
use super::transcript::SessionFrame;
use super::unconfirmed;
use crate::agent::shared::connection::Call;
use crate::agent::{self, AgentEvent, Batch, Request, ResumeToken};
use crate::board::{Board, WorkEvent};
use crate::events::Bus;
use crate::opencode::{Durable, Frame, SessionData, SessionEvent, SessionId, ShellId};
use crate::store::{SessionWrite, Store};
use crate::util::{MAX_INLINE_BYTES, blocking, blocking_if_large, now_millis, sleep_until, spawn};
use crate::work::{Outcome, Role, Work};

/// How much of a log's end a completion message holds.
pub const COMPLETION_BYTES: u64 = 64 << 10;
/// How many of the board's events are stored together, so that the session keeps up with the board.
const MAX_WORK_BATCH: usize = 64;
/// How long a session with a large inbox stays open after a change, since opening it again would read all of that.
const LARGE_INBOX_OPEN_TIME: Duration = Duration::from_secs(5);

/// What every session's task works with.
pub struct Context {
    pub store: Store,
    pub bus: Bus,
    pub board: Board,
    pub agents: Agents,
    pub launcher: Launcher,
    pub changes: Changes,
}

pub fn now() -> Now {
    Now { millis: now_millis(), instant: Instant::now() }
}

pub fn status_of(conversation: &Conversation) -> Status {
    let agent = match conversation.agent_state() {
        AgentState::Dormant => AgentPhase::Dormant,
        AgentState::Importing => AgentPhase::Importing,
        AgentState::Starting => AgentPhase::Starting,
        AgentState::Live(_) => AgentPhase::Live { idle_since: conversation.idle_since() },
        AgentState::Stopping => AgentPhase::Stopping,
    };
    let info = &conversation.record().info;
    Status {
        location: info.location.clone(),
        real_directory: conversation.record().real_directory.clone(),
        busy: conversation.is_busy(),
        last_idle: info.time.idle,
        agent,
        wake_sources: conversation.live_agent().map(|live| live.wake_sources.clone()),
        subagents: conversation.subagents().clone(),
        is_reverting: conversation.is_reverting(),
        is_taking_snapshot: conversation.is_taking_snapshot(),
    }
}

pub struct SessionTask {
    id: SessionId,
    context: Arc<Context>,
    conversation: Conversation,
    mailbox: Mailbox,
    /// The task's own handle, for as long as it has a run, an agent or a deadline.
    keep_open: Option<SessionHandle>,
    keep_open_until: Option<Instant>,
    agent: Option<RunningAgent>,
    import: Option<mpsc::Receiver<Batch>>,
    launch: JoinSet<Result<Launched, StartError>>,
    /// Each of these ends with an input.
    pending: FuturesUnordered<Pin<Box<dyn Future<Output = Input> + Send + Sync>>>,
    waiting_for_agent: Vec<Reply>,
    /// The board kills each of these when its sender is dropped.
    stops: HashMap<ShellId, oneshot::Sender<()>>,
    relay: Relay,
    /// The running work of the session's subagents, forgotten ones included.
    subagent_work: HashSet<ShellId>,
}

struct RunningAgent {
    requests: mpsc::Sender<Call>,
    events: mpsc::Receiver<Vec<AgentEvent>>,
    stop: Option<oneshot::Sender<Outcome>>,
    _permit: OwnedSemaphorePermit,
}

impl SessionTask {
    pub fn new(context: Arc<Context>, conversation: Conversation, mailbox: Mailbox, relay: Relay) -> Self {
        Self {
            id: conversation.record().info.id.clone(),
            context,
            conversation,
            mailbox,
            keep_open: None,
            keep_open_until: None,
            agent: None,
            import: None,
            launch: JoinSet::new(),
            pending: FuturesUnordered::new(),
            waiting_for_agent: Vec::new(),
            stops: HashMap::new(),
            relay,
            subagent_work: HashSet::new(),
        }
    }

    /// Returns when the last handle is gone.
    pub async fn run(mut self) {
        let store = self.context.store.clone();
        let mut work_events = Vec::new();
        loop {
            // While the queue of writes or the relay is full, the agent's events and its file are left unread.
            let has_room = store.database.has_room() && self.relay.has_room();
            tokio::select! {
                // Work comes first: a card must be linked to its shell before the agent's next event ends that card.
                biased;
                1.. = self.mailbox.work.recv_many(&mut work_events, MAX_WORK_BATCH) => {
                    self.on_work(std::mem::take(&mut work_events)).await;
                }
                control = self.mailbox.controls.recv() => match control {
                    Some((own, control)) => self.on_control(own, control).await,
                    None => return,
                },
                () = sleep_until(self.conversation.deadline()) => {
                    self.feed(vec![Input::Tick { has_work: self.has_work(), is_paused: !has_room }]).await;
                }
                () = sleep_until(self.keep_open_until) => {
                    self.keep_open_until = None;
                    self.carry_out(Vec::new()).await;
                }
                Some(input) = self.pending.next() => self.feed(vec![input]).await,
                Some(launched) = self.launch.join_next() => {
                    self.on_launched(launched.unwrap_or_else(|error| Err(StartError::Abandoned(error.to_string())))).await;
                }
                events = receive(self.agent.as_mut().map(|agent| &mut agent.events)), if has_room => {
                    self.on_events(events).await;
                }
                batch = receive(self.import.as_mut()), if has_room => self.on_imported(batch).await,
                () = store.database.room().then(|()| self.relay.room()), if !has_room => {}
            }
        }
    }

    async fn on_control(&mut self, own: SessionHandle, control: Control) {
        match control {
            Control::Input(input, reply) => {
                let _ = reply.send(self.apply(input).await);
            }
            Control::StartAgent(reply) => {
                match self.conversation.apply(Input::Action(Action::StartAgent), now()) {
                    Ok(output) => {
                        self.waiting_for_agent.push(reply);
                        self.store_and_carry_out(output).await;
                    }
                    Err(error) => {
                        let _ = reply.send(Err(error));
                    }
                }
            }
            Control::Call(request, reply) => {
                let call = self.call(request);
                spawn(async move { reply.send(call.await) });
            }
            Control::Query(look) => look(&self.conversation),
            Control::Drain(done) => self.relay.send(own, relay::Message::Drain(done)),
        }
    }

    /// A client's change is tried on a copy, which becomes the conversation once the change is stored.
    async fn apply(&mut self, input: Input) -> Result<(), Error> {
        match input {
            Input::Change(change) => {
                let mut changed = self.conversation.clone();
                let bytes = changed.inbox_bytes() + change.bytes();
                if bytes > MAX_INLINE_BYTES {
                    self.keep_open_until = Some(Instant::now() + LARGE_INBOX_OPEN_TIME);
                }
                let apply = move || (changed.apply(Input::Change(change), now()), changed);
                let (output, changed) = blocking_if_large(bytes, apply).await;
                let Output { writes, effects } = output?;
                if !writes.is_empty() {
                    self.context.store.sessions.commit(&self.id, writes).await?;
                }
                self.conversation = changed;
                self.carry_out(effects).await;
            }
            Input::Action(Action::Evict) if self.has_work() => {}
            input => {
                let output = self.conversation.apply(input, now())?;
                self.store_and_carry_out(output).await;
            }
        }
        Ok(())
    }

    /// For inputs that nobody waits for. They are stored together.
    async fn feed(&mut self, inputs: Vec<Input>) {
        // Any input may move a waiting message on, which copies and encodes it.
        let output = if self.conversation.inbox_bytes() > MAX_INLINE_BYTES {
            let mut changed = self.conversation.clone();
            let (output, changed) = blocking(move || (apply_all(&mut changed, inputs), changed)).await;
            self.conversation = changed;
            output
        } else {
            apply_all(&mut self.conversation, inputs)
        };
        self.store_and_carry_out(output).await;
    }

    async fn store_and_carry_out(&mut self, Output { writes, effects }: Output) {
        if !writes.is_empty() {
            self.context.store.sessions.save(&self.id, writes);
            self.context.store.database.flush().await;
        }
        self.carry_out(effects).await;
    }

    async fn on_work(&mut self, events: Vec<(SessionHandle, Arc<Work>, WorkEvent)>) {
        let mut inputs = Vec::new();
        // The handles keep the session open. The board sends `shell.exited` when a note's sender is dropped.
        let mut handles = Vec::new();
        let mut notes_recorded = Vec::new();
        for (handle, work, event) in events {
            handles.push(handle.clone());
            let child = work.session.clone().filter(|session| *session != self.id);
            match (&child, &event) {
                (Some(_), WorkEvent::Listed) => drop(self.subagent_work.insert(work.id.clone())),
                (Some(_), WorkEvent::Ended) => drop(self.subagent_work.remove(&work.id)),
                _ => {}
            }
            // A subagent's session shows its work, and only this one can tell a model of it.
            match child.filter(|_| !event.is_only_for_model()) {
                Some(child) => self.relay.send(handle, relay::Message::Work(child, work, event)),
                None => {
                    let update = self.describe(&work, event, &mut notes_recorded).await;
                    inputs.push(Input::Work(work, update));
                }
            }
        }
        self.feed(inputs).await;
    }

    async fn describe(
        &mut self,
        work: &Work,
        event: WorkEvent,
        notes_recorded: &mut Vec<oneshot::Sender<()>>,
    ) -> WorkUpdate {
        let board = &self.context.board;
        match event {
            WorkEvent::Listed => WorkUpdate::Listed(Box::new(board.info(work))),
            WorkEvent::Unlisted => WorkUpdate::Unlisted,
            WorkEvent::Unstoppable => WorkUpdate::Unstoppable,
            WorkEvent::Stopping(told) => {
                self.stops.insert(work.id.clone(), told);
                WorkUpdate::Stopping
            }
            WorkEvent::NotStopped(why) => WorkUpdate::NotStopped(why),
            WorkEvent::EndedAfterFailedStop => WorkUpdate::EndedAfterFailedStop,
            WorkEvent::Restarted(previous) => WorkUpdate::Restarted(previous),
            WorkEvent::Stopped(note, recorded) => {
                notes_recorded.push(recorded);
                WorkUpdate::Stopped(note)
            }
            WorkEvent::Ended => {
                self.stops.remove(&work.id);
                let log = board.log(&work.id);
                let output = blocking(move || log.tail(COMPLETION_BYTES)).await.unwrap_or_default();
                WorkUpdate::Ended { info: Box::new(board.info(work)), output }
            }
            WorkEvent::Matched(lines) => WorkUpdate::Matched(lines),
        }
    }

    async fn on_launched(&mut self, launched: Result<Launched, StartError>) {
        let started = launched.map(|Launched { name, connection, permit }| {
            let agent::Connection { requests, events, stop, started } = connection;
            self.agent = Some(RunningAgent { requests, events, stop: Some(stop), _permit: permit });
            (name, started)
        });
        self.feed(vec![Input::Agent(AgentInput::Started(started))]).await;
    }

    async fn on_events(&mut self, events: Option<Vec<AgentEvent>>) {
        let events = events.unwrap_or_else(|| vec![AgentEvent::Exited("was lost".to_owned())]);
        let mut inputs = Vec::new();
        for event in events {
            if let AgentEvent::Exited(account) = &event {
                tracing::info!("the agent {account}");
                self.agent = None;
                inputs.extend(self.find_unconfirmed().await.into_iter().map(AgentInput::Event));
                inputs.extend(self.mark_file_read().await.map(AgentInput::ResumeChanged));
            }
            inputs.push(AgentInput::Event(event));
        }
        self.feed(inputs.into_iter().map(Input::Agent).collect()).await;
    }

    async fn on_imported(&mut self, batch: Option<Batch>) {
        if batch.is_none() {
            self.import = None;
        }
        self.feed(vec![Input::Agent(batch.map_or(AgentInput::ImportEnded, AgentInput::Imported))]).await;
    }

    async fn carry_out(&mut self, effects: Vec<Effect>) {
        let status = status_of(&self.conversation);
        let is_active = status.busy
            || status.is_taking_snapshot
            || status.agent != AgentPhase::Dormant
            || self.conversation.deadline().is_some()
            || self.keep_open_until.is_some();
        // The handle that is let go here may be the last, so it is dropped only when the effects are done.
        let own = self.keep_open.take().or_else(|| self.mailbox.own.upgrade());
        self.mailbox.status.send_if_modified(|old| std::mem::replace(old, status) != *old);
        for effect in effects {
            match effect {
                Effect::Frame(frame) => self.publish(*frame).await,
                Effect::DialogFrame(event) => {
                    self.context.bus.publish(&event.frame(&self.conversation.record().info.location));
                }
                Effect::Import(resume) => self.start_import(resume),
                Effect::StartAgent => {
                    let launch = self.context.launcher.clone().launch(self.conversation.record().clone());
                    self.launch.spawn(tracing::Instrument::in_current_span(launch));
                }
                Effect::Call(id, request) => self.start_call(id, request),
                Effect::StopAgent(outcome) => {
                    self.launch.abort_all();
                    if let Some(stop) = self.agent.as_mut().and_then(|agent| agent.stop.take()) {
                        let _ = stop.send(outcome);
                    }
                }
                Effect::AgentGone => release_foreground_work(&self.context.board, &self.id),
                Effect::RegisterFile(resume) => self.register_file(&resume),
                Effect::AgentReady(result) => {
                    for reply in self.waiting_for_agent.drain(..) {
                        let _ = reply.send(result.clone().map_err(Error::from));
                    }
                }
                Effect::TakeSnapshot => self.start_snapshot(),
                Effect::StopAnnounced(work) => {
                    self.stops.remove(&work);
                }
                Effect::Child(update) => {
                    if let Some(root) = own.clone() {
                        self.relay.send(root, relay::Message::Update(update));
                    }
                }
            }
        }
        if is_active {
            self.keep_open = own;
        }
    }

    async fn publish(&self, SessionFrame { id, created, seq, event }: SessionFrame) {
        let bytes = match &event {
            SessionEvent::Enqueued { item, .. } => item.payload.bytes(),
            _ => 0,
        };
        let (bus, session) = (self.context.bus.clone(), self.id.clone());
        let location = self.conversation.record().info.location.clone();
        let publish = move || {
            let (name, version) = event.signature();
            bus.publish(&Frame {
                id,
                created: Some(created),
                name,
                location: Some(&location),
                data: SessionData { session: &session, event: &event },
                durable: version.map(|version| Durable { session: &session, seq, version }),
            });
        };
        blocking_if_large(bytes, publish).await;
    }

    fn start_call(&mut self, id: CallId, request: Request) {
        let call = self.call(request);
        self.pending.push(Box::pin(call.map(move |result| Input::Agent(AgentInput::Replied(id, result)))));
    }

    fn start_snapshot(&mut self) {
        let (changes, directory) =
            (self.context.changes.clone(), self.conversation.record().info.location.directory.clone());
        let taking = spawn(async move { changes.take(&directory).await });
        self.pending.push(Box::pin(taking.map(|taken| Input::Snapshot(taken.unwrap_or_default()))));
    }

    /// The request is queued now, so requests reach the agent in order. The future waits for its reply.
    fn call(&self, request: Request) -> impl Future<Output = Result<(), agent::Error>> + use<> {
        let (reply, answer) = oneshot::channel();
        let mut queued = Ok(());
        if let Some(agent) = &self.agent
            && let Err(mpsc::error::TrySendError::Full(_)) = agent.requests.try_send(Call { request, reply })
        {
            queued = Err(agent::Error::Overloaded);
        }
        async move {
            queued?;
            answer.await.unwrap_or(Err(agent::Error::Gone))
        }
    }

    fn start_import(&mut self, resume: ResumeToken) {
        let (sender, batches) = mpsc::channel(1);
        self.import = Some(batches);
        let Some(files) = self.context.agents.files_of(self.conversation.record()) else { return };
        let span = tracing::Span::current();
        tokio::task::spawn_blocking(move || {
            if files.has_unread(&resume)
                && let Err(error) = files.read(&resume, &mut |batch| sender.blocking_send(batch).is_ok())
            {
                tracing::warn!(parent: span, "could not read the agent's session file: {error}");
            }
        });
    }

    async fn mark_file_read(&self) -> Option<ResumeToken> {
        let record = self.conversation.record();
        let (files, resume) = (self.context.agents.files_of(record)?, record.resume.clone()?);
        Some(blocking(move || files.mark_read(&resume)).await)
    }

    async fn find_unconfirmed(&self) -> Vec<AgentEvent> {
        let record = self.conversation.record();
        let Some((files, resume)) = self.context.agents.files_of(record).zip(record.resume.clone()) else {
            return Vec::new();
        };
        unconfirmed::find(files, resume, self.conversation.unconfirmed_messages()).await
    }

    fn register_file(&self, resume: &ResumeToken) {
        let files = self.context.agents.files_of(self.conversation.record());
        if let Some(file) = files.and_then(|files| files.identify(resume)) {
            let write = SessionWrite::AgentFile { path: file.path, agent_id: file.id };
            self.context.store.sessions.save(&self.id, vec![write]);
        }
    }

    fn has_work(&self) -> bool {
        let is_ours =
            |work: &Work| work.session.as_ref() == Some(&self.id) || self.subagent_work.contains(&work.id);
        !self.context.board.running(is_ours).is_empty()
    }
}

fn apply_all(conversation: &mut Conversation, inputs: Vec<Input>) -> Output {
    let mut all = Output::default();
    for input in inputs {
        if let Ok(Output { writes, effects }) = conversation.apply(input, now()) {
            all.writes.extend(writes);
            all.effects.extend(effects);
        }
    }
    all
}

/// Lets the commands that we run for a session's tool calls go on without those calls.
pub fn release_foreground_work(board: &Board, session: &SessionId) {
    let is_awaited = |work: &Work| {
        work.session.as_ref() == Some(session)
            && work.role == Role::Foreground
            && work.keeper().is_some()
            && user_command_message(work).is_none()
    };
    for work in board.running(is_awaited) {
        board.release(&work.id);
    }
}

/// With no channel, waits for ever.
async fn receive<T>(channel: Option<&mut mpsc::Receiver<T>>) -> Option<T> {
    match channel {
        Some(channel) => channel.recv().await,
        None => std::future::pending().await,
    }
}
