//! What clients ask of a conversation that takes more than one step: prompts, commands, interrupts and choices.

use std::sync::Arc;
use std::time::Duration;

use super::attachments;
use super::catalog::Catalogs;
use super::error::Error;
use super::handle::SessionHandle;
use super::machine::{Action, Change, Edit, MAX_INTERRUPT_TIME};
use super::reverts::Reverts;
use super::subagents::Subagents;
use crate::agent::{self, Request};
use crate::json;
use crate::opencode::catalog::AGENT_ID;
use crate::opencode::{Author, Created, InboxItem, InboxMessage, Message, MessageId, ModelRef};
use crate::store::Store;
use crate::util::now_millis;

/// How long an interrupt waits for the run to end. That includes ending an agent which does not obey.
const INTERRUPT_TIMEOUT: Duration = MAX_INTERRUPT_TIME.saturating_add(Duration::from_secs(15));

#[derive(Clone)]
pub struct Prompting {
    reverts: Reverts,
    subagents: Subagents,
    catalogs: Catalogs,
    store: Store,
}

impl Prompting {
    pub(super) fn new(reverts: Reverts, subagents: Subagents, catalogs: Catalogs, store: Store) -> Self {
        Self { reverts, subagents, catalogs, store }
    }

    /// Accepts a message. With `starts_run` it fails if the agent cannot start.
    pub async fn submit(
        &self,
        session: &SessionHandle,
        id: MessageId,
        message: InboxMessage,
        starts_run: bool,
    ) -> Result<Arc<InboxItem>, Error> {
        if let Some(earlier) = self.already_accepted(session, &id, &message).await? {
            return Ok(earlier);
        }
        let link = session.query(|conversation| conversation.record().subagent.clone()).await?;
        self.reverts.commit(session).await?;
        match link {
            Some(link) => self.subagents.send(&link, attachments::for_agent(&message.payload).0).await?,
            None if starts_run => session.start_agent().await?,
            None => {}
        }
        let item = Arc::new(InboxItem {
            id,
            session: session.id().clone(),
            time: Created { created: now_millis() },
            message,
        });
        session.change(Change::Submit { item: item.clone(), starts_run }).await?;
        Ok(item)
    }

    /// Checks that the agent has a slash command of this name. It would send an unknown one to the model.
    pub async fn ensure_command(&self, session: &SessionHandle, name: String) -> Result<(), Error> {
        session.start_agent().await?;
        session
            .query(|conversation| match conversation.live_agent() {
                Some(live) if live.commands.contains(&name) => Ok(()),
                _ => Err(Error::UnknownCommand(name)),
            })
            .await?
    }

    /// Compacts the agent's context, after any run that is open.
    pub async fn compact(&self, session: &SessionHandle, id: MessageId) -> Result<(), Error> {
        self.reverts.commit(session).await?;
        session.start_agent().await?;
        session.change(Change::Compact(id)).await
    }

    /// Ends the run, and says whether there was one. Background work runs on. With `resume`, waiting messages then
    /// start a new run. In a subagent's session it stops the subagent and its work.
    pub async fn interrupt(&self, session: &SessionHandle, resume: bool) -> Result<bool, Error> {
        let was_busy = session.status().busy;
        let (link, last_idle) = session
            .query(|conversation| {
                (conversation.record().subagent.clone(), conversation.record().info.time.idle)
            })
            .await?;
        match link {
            Some(link) => self.subagents.stop(session.id(), &link).await?,
            None => {
                session.act(Action::Interrupt { resume }).await?;
                let ended = session.wait_until(|status| !status.busy || status.last_idle != last_idle);
                let ended = tokio::time::timeout(INTERRUPT_TIMEOUT, ended).await;
                ended.map_err(|_| Error::TurnStillRunning(session.id().clone()))?;
            }
        }
        Ok(was_busy)
    }

    /// Asks the agent to let go of the commands that its turn is waiting for.
    pub async fn move_to_background(&self, session: &SessionHandle) -> Result<(), Error> {
        let capabilities = session
            .query(|conversation| {
                conversation.transcript().open_cards().next()?;
                Some(conversation.live_agent()?.capabilities)
            })
            .await?;
        match capabilities {
            None => Ok(()),
            Some(capabilities) if capabilities.background => {
                Ok(session.call_agent(Request::MoveToBackground).await?)
            }
            Some(_) => Err(Error::Unsupported(
                "move a command to the background when asked. It moves its own, in time",
            )),
        }
    }

    /// Has the agent continue its goal now.
    pub async fn fire_goal(&self, session: &SessionHandle) -> Result<(), Error> {
        match session.call_agent(Request::FireGoal).await {
            Err(agent::Error::Gone) => Err(Error::NoGoalTimer),
            result => Ok(result?),
        }
    }

    /// The agent is switched to the model before its next prompt.
    pub async fn select_model(&self, session: &SessionHandle, model: ModelRef) -> Result<(), Error> {
        let agent = match session.query(|conversation| conversation.record().agent.clone()).await? {
            Some(ours) => self.catalogs.other_agent_offering(&session.location(), &ours, &model).await,
            None => None,
        };
        session.change(Change::Edit(Edit::SelectModel { model, agent })).await
    }

    /// Clients call a mode an agent.
    pub async fn select_mode(&self, session: &SessionHandle, mode: String) -> Result<(), Error> {
        let record = session.query(|conversation| conversation.record().clone()).await?;
        if mode != AGENT_ID && record.info.agent.as_ref() != Some(&mode) {
            let mut known = vec![AGENT_ID.to_owned()];
            known.extend(self.catalogs.of_session(&record).await.modes.into_iter().map(|mode| mode.id));
            if !known.contains(&mode) {
                return Err(Error::UnknownMode { given: mode, known });
            }
        }
        session.change(Change::Edit(Edit::SelectMode(mode))).await
    }

    /// A client may send an id again. It gets the first item, and nothing happens twice.
    async fn already_accepted(
        &self,
        session: &SessionHandle,
        id: &MessageId,
        message: &InboxMessage,
    ) -> Result<Option<Arc<InboxItem>>, Error> {
        let wanted = id.clone();
        if let Some(waiting) =
            session.query(move |conversation| conversation.waiting_message(&wanted).cloned()).await?
        {
            return Ok(Some(waiting));
        }
        let Some(stored) = self.store.messages.get(session.id(), id).await? else { return Ok(None) };
        match (json::decode_record(stored.get().as_bytes()), message.author) {
            (Ok(Message::User(first)), Author::User) | (Ok(Message::Synthetic(first)), Author::Synthetic) => {
                let message = InboxMessage { payload: first.payload, ..*message };
                Ok(Some(Arc::new(InboxItem {
                    id: first.id,
                    session: session.id().clone(),
                    time: first.time,
                    message,
                })))
            }
            _ => Err(Error::IdInUse(id.clone())),
        }
    }
}
