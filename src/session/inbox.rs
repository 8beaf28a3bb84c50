//! What clients do to a conversation, and the delivery of its inbox to the agent.

use std::sync::Arc;
use std::time::Duration;

use super::transcript::Due;
use super::{Session, attachments, life};
use crate::agent::pi::{Agent, Command, Error, Extension};
use crate::opencode::{
    ApiError, Author, Delivery, Failure, InboxItem, InboxMessage, Message, MessageId, ModelRef, SessionEvent,
};
use crate::util::lock;

/// How many messages may wait in one inbox, and how much text.
const MAX_INBOX_ITEMS: usize = 256;
const MAX_INBOX_BYTES: usize = 64 << 20;
/// How long an interrupt waits for the run to end before it answers anyway.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(10);

impl Session {
    /// Accepts a message. With `resume` it starts a turn, and fails if the agent cannot start.
    pub async fn submit(
        self: &Arc<Self>,
        id: MessageId,
        letter: InboxMessage,
        resume: bool,
    ) -> Result<InboxItem, ApiError> {
        if let Some(earlier) = self.already_delivered(&id, &letter).await? {
            return Ok(earlier);
        }
        let task = self.read(|transcript| transcript.record().task.clone());
        match &task {
            Some(link) => {
                let (message, _) = attachments::for_agent(&letter.payload);
                self.ask_parent(link, Extension::SendToTask { to: &link.id, message: &message }).await?;
            }
            None if resume => drop(self.ensure_agent().await?),
            None => {}
        }
        self.commit_revert().await?;
        let item = self.edit(|transcript| {
            let inbox = &transcript.record().inbox;
            if let Some(earlier) = inbox.iter().find(|item| item.id == id) {
                return Ok(earlier.clone());
            }
            let bytes: usize = inbox.iter().map(|item| item.letter.payload.bytes()).sum();
            if inbox.len() >= MAX_INBOX_ITEMS || bytes > MAX_INBOX_BYTES {
                return Err(ApiError::refused(format!(
                    "An inbox holds {MAX_INBOX_ITEMS} messages or {MAX_INBOX_BYTES} bytes"
                )));
            }
            let item = transcript.enqueue(id, letter);
            if task.is_some() {
                // The subagent's file will repeat it.
                transcript.remember_note(&item.letter.payload.text);
                transcript.deliver(item.id.clone(), None);
            } else if resume {
                transcript.begin_run();
            }
            if item.letter.author == Author::User && transcript.record().info.title.is_none() {
                transcript.suggest_title(&item.letter.payload.text);
            }
            Ok(item)
        })?;
        self.dispatch();
        Ok(item)
    }

    /// Takes back a message that has not gone to the agent, or changes when it will go.
    pub fn amend(self: &Arc<Self>, id: MessageId, delivery: Option<Delivery>) -> Result<(), ApiError> {
        self.edit(|transcript| {
            if transcript.is_sent(&id) || transcript.record().inbox.iter().all(|item| item.id != id) {
                return Err(ApiError::refused(format!(
                    "{id} is no longer waiting: the agent has it, or it was taken back"
                )));
            }
            transcript.emit(match delivery {
                Some(delivery) => SessionEvent::DeliveryChanged { id, delivery },
                None => SessionEvent::Cancelled { id },
            });
            Ok(())
        })?;
        self.dispatch();
        Ok(())
    }

    /// Checks that the agent has a slash command of this name. It would send an unknown one to the model.
    pub async fn ensure_command(self: &Arc<Self>, name: &str) -> Result<(), ApiError> {
        let agent = self.ensure_agent().await?;
        let known =
            agent.commands.iter().any(|command| command.name == name && !name.starts_with("backroom-"));
        known.then_some(()).ok_or_else(|| ApiError::no_command(name))
    }

    /// Ends the turn, and says whether there was one. Background work runs on.
    pub async fn interrupt(&self) -> Result<bool, ApiError> {
        self.cancel_dialogs();
        match self.read(|transcript| transcript.record().task.clone()) {
            _ if !*self.running.borrow() => return Ok(false),
            Some(link) => self.ask_parent(&link, Extension::CancelTask { task_id: &link.id }).await?,
            None => {
                self.edit(|transcript| transcript.interrupt());
                self.agent().into_iter().for_each(life::abort);
            }
        }
        let _ = tokio::time::timeout(INTERRUPT_TIMEOUT, self.idle()).await;
        Ok(true)
    }

    pub async fn idle(&self) {
        let _ = self.running.subscribe().wait_for(|running| !running).await;
    }

    /// The agent is switched before its next prompt.
    pub fn select_model(&self, model: ModelRef) {
        self.edit(|transcript| {
            let previous = transcript.record().info.model.clone();
            if previous.as_ref() != Some(&model) {
                transcript.emit(SessionEvent::ModelSelected { model, previous });
            }
        });
    }

    /// Sends the agent whatever is due, in order.
    pub(super) fn dispatch(self: &Arc<Self>) {
        let session = self.clone();
        tokio::spawn(async move {
            let Some(agent) = session.agent() else { return };
            loop {
                let in_order = session.dispatching.lock().await;
                let mut sent = false;
                while let Some(due) = session.edit(|transcript| transcript.take_due()) {
                    sent = true;
                    session.send(&agent, due).await;
                }
                session.edit(|transcript| transcript.conclude());
                drop(in_order);
                if !sent {
                    return;
                }
                session.watch_for_run(&agent).await;
            }
        });
    }

    pub(super) async fn tell_untold(&self) {
        let untold = self.edit(|transcript| transcript.take_untold());
        if !untold.is_empty() {
            self.tell(untold.join("\n\n")).await;
        }
    }

    async fn send(&self, agent: &Agent, Due { id, text, images, as_note }: Due) {
        self.tell_untold().await;
        if as_note {
            self.tell(text).await;
            return self.edit(|transcript| transcript.deliver(id, None));
        }
        let prompted = async {
            self.apply_model(agent).await?;
            agent.prompt(&text, &images).await
        };
        match prompted.await {
            Ok(true) => self.edit(|transcript| transcript.deliver(id, None)),
            // The agent's death ends the turn, with a better account than this.
            Ok(false) | Err(Error::Gone) => {}
            Err(error) => self.edit(|transcript| transcript.reject(id, Failure::new("agent", error))),
        }
    }

    async fn apply_model(&self, agent: &Agent) -> Result<(), Error> {
        let Some(wanted) = self.read(|transcript| transcript.record().info.model.clone()) else {
            return Ok(());
        };
        let current = lock(&self.live).as_ref().and_then(|live| live.model.clone());
        if current.as_ref() == Some(&wanted) {
            return Ok(());
        }
        if current.is_none_or(|current| (&current.provider, &current.id) != (&wanted.provider, &wanted.id)) {
            agent.ask(Command::SetModel { provider: &wanted.provider, model_id: &wanted.id }).await?;
        }
        if let Some(level) = wanted.variant.as_deref().filter(|variant| *variant != "default") {
            agent.ask(Command::SetThinkingLevel { level }).await?;
        }
        lock(&self.live).iter_mut().for_each(|live| live.model = Some(wanted.clone()));
        Ok(())
    }

    /// A client may send an id again. It gets the first item, and nothing happens twice.
    async fn already_delivered(
        &self,
        id: &MessageId,
        letter: &InboxMessage,
    ) -> Result<Option<InboxItem>, ApiError> {
        match (self.shared.store.message(&self.id, id).await?, letter.author) {
            (None, _) => Ok(None),
            (Some(Message::User(first)), Author::User)
            | (Some(Message::Synthetic(first)), Author::Synthetic) => {
                let letter = InboxMessage { payload: first.payload, ..*letter };
                Ok(Some(InboxItem { id: first.id, session: self.id.clone(), time: first.time, letter }))
            }
            (Some(_), _) => {
                Err(ApiError::conflict(format!("The id {id} belongs to another kind of message")))
            }
        }
    }
}
