//! Generated text, such as a commit message: one model call through an agent, with no tools and no session.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::agents::Agents;
use super::catalog::Catalogs;
use super::error::Error;
use super::handle::SessionHandle;
use super::machine::{Action, Change, Edit};
use super::wording::fenced;
use crate::agent::{Driver, Generate, Generated};
use crate::json;
use crate::opencode::{Location, Message, ModelRef};
use crate::store::{Direction, MessageQuery, SessionRecord, Store};

/// Each text takes an agent's process.
const MAX_RUNNING: usize = 2;
const MAX_WAITING: usize = 16;
/// How much of a session's first prompt its title is made from.
const MAX_TITLE_SOURCE_BYTES: usize = 4000;
const TITLE_REQUEST: &str = "Give a title of at most eight words to a conversation that starts with the request \
    below. Answer with the title alone, in the language of the request.";

#[derive(Clone)]
pub struct Generator {
    agents: Agents,
    catalogs: Catalogs,
    store: Store,
    admitted: Arc<Semaphore>,
    running: Arc<Semaphore>,
}

impl Generator {
    pub(super) fn new(agents: Agents, catalogs: Catalogs, store: Store) -> Self {
        let admitted = Arc::new(Semaphore::new(MAX_RUNNING + MAX_WAITING));
        Self { agents, catalogs, store, admitted, running: Arc::new(Semaphore::new(MAX_RUNNING)) }
    }

    pub async fn text(
        &self,
        location: &Location,
        prompt: String,
        model: Option<ModelRef>,
    ) -> Result<Generated, Error> {
        let driver = self.catalogs.agent_for(location, model.as_ref()).await?;
        self.run(&*driver, Generate { directory: location.directory.clone(), prompt, model, context: None })
            .await
    }

    /// The model sees the session's conversation first. What the call used is added to the session's totals.
    pub async fn text_in_session(&self, session: &SessionHandle, prompt: String) -> Result<Generated, Error> {
        let record = session.query(|conversation| conversation.record().clone()).await?;
        let generated = self.text_after(record, prompt).await?;
        session.act(Action::AddUsage { cost: generated.cost, tokens: generated.tokens }).await?;
        Ok(generated)
    }

    async fn text_after(&self, record: SessionRecord, prompt: String) -> Result<Generated, Error> {
        let Some(name) = &record.agent else {
            return self.text(&record.info.location, prompt, record.info.model).await;
        };
        let generate = Generate {
            directory: record.info.location.directory,
            prompt,
            model: record.info.model,
            context: record.resume,
        };
        self.run(&**self.agents.named(name)?, generate).await
    }

    /// Gives a title to a session whose title was emptied. If the model gives none, the first prompt serves.
    pub async fn regenerate_title(&self, session: &SessionHandle) -> Result<(), Error> {
        let query = MessageQuery {
            session: session.id().clone(),
            kind: Some("user".to_owned()),
            order: Direction::Asc,
            after: None,
            limit: 1,
        };
        let first = self.store.messages.page(query).await?.unwrap_or_default().pop();
        let Some(Ok(Message::User(first))) =
            first.map(|(_, body)| json::decode_record(body.get().as_bytes()))
        else {
            return Ok(());
        };
        let words = &first.payload.text[..first.payload.text.floor_char_boundary(MAX_TITLE_SOURCE_BYTES)];
        let prompt = format!("{TITLE_REQUEST}\n{}", fenced(words));
        let record = session.query(|conversation| conversation.record().clone()).await?;
        let title = match self.text_after(SessionRecord { resume: None, ..record }, prompt).await {
            Ok(generated) if !generated.text.trim().is_empty() => generated.text,
            _ => words.to_owned(),
        };
        session.change(Change::Edit(Edit::SuggestTitle(title))).await
    }

    async fn run(&self, driver: &dyn Driver, generate: Generate) -> Result<Generated, Error> {
        let _admitted = self.admitted.try_acquire().map_err(|_| Error::TooManyGenerations(MAX_WAITING))?;
        let _running = self.running.acquire().await;
        driver
            .generate(generate)
            .await
            .map_err(|source| Error::Failed { action: "generate the text", source })
    }
}
