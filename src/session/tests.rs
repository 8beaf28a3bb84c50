//! Whole conversations through the real tasks and the real store, with the agent that lives in memory.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};

use super::handle::AgentPhase;
use super::*;
use crate::agent::memory::MemoryDriver;
use crate::board::Retention;
use crate::json::{self, Raw};
use crate::opencode::{Author, Delivery, InboxMessage, Location, MessageId, Payload};
use crate::store::{Direction, MessageQuery, Run, StateDir};

struct Server {
    services: SessionServices,
    store: Store,
    driver: Arc<MemoryDriver>,
    location: Location,
    _run: Run,
    _folder: tempfile::TempDir,
}

impl Server {
    fn start() -> Self {
        Self::with(|driver| driver)
    }

    fn with(configure: impl FnOnce(MemoryDriver) -> MemoryDriver) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let state = StateDir::new(folder.path().into());
        state.create().unwrap();
        let run = Run::begin(&state).unwrap();
        let store = Store::open(&state, run.name.clone()).unwrap();
        let bus = Bus::default();
        let retention = Retention { log_bytes: 1 << 20, total_log_bytes: 1 << 20, keep_days: 1 };
        let board = Board::start(store.clone(), bus.clone(), retention);
        let driver = Arc::new(configure(MemoryDriver::new(state)));
        let agents = Agents::new(vec![driver.clone()]);
        let limits = AgentLimits { idle: Duration::from_secs(900), count: 8 };
        let services = SessionServices::start(store.clone(), bus, board, agents, limits);
        let location = Location { directory: folder.path().to_str().unwrap().to_owned() };
        Self { services, store, driver, location, _run: run, _folder: folder }
    }

    async fn session(&self) -> SessionHandle {
        let registry = &self.services.registry;
        let info =
            registry.create(NewSession::default(), self.location.resolve().await.unwrap()).await.unwrap();
        registry.open(&info.id).await.unwrap()
    }

    async fn prompt(&self, session: &SessionHandle, text: &str) -> MessageId {
        let payload = Payload { text: text.to_owned(), ..Payload::default() };
        let message = InboxMessage { author: Author::User, payload, delivery: Delivery::Steer };
        self.services.prompting.submit(session, MessageId::mint(), message, true).await.unwrap().id.clone()
    }

    async fn turn(&self, session: &SessionHandle, text: &str) -> MessageId {
        let id = self.prompt(session, text).await;
        idle(session).await;
        id
    }

    /// Prompts with `hang`, and waits until the agent's turn is running.
    async fn hang(&self, session: &SessionHandle) {
        let id = self.prompt(session, "hang").await;
        while self.store.messages.get(session.id(), &id).await.unwrap().is_none() {
            tokio::task::yield_now().await;
        }
    }

    /// Each message as its type and its text or outcome, oldest first.
    async fn history(&self, session: &SessionHandle) -> Vec<String> {
        let query = MessageQuery {
            session: session.id().clone(),
            kind: None,
            order: Direction::Asc,
            after: None,
            limit: 99,
        };
        let describe = |message: Value| {
            let details = [
                &message["description"],
                &message["text"],
                &message["content"][0]["text"],
                &message["outcome"],
                &message["status"],
            ];
            format!(
                "{} {}",
                message["type"].as_str().unwrap(),
                details.iter().find_map(|it| it.as_str()).unwrap()
            )
        };
        let page = self.store.messages.page(query).await.unwrap().unwrap();
        page.iter().map(|(_, body)| describe(json::decode(body.get().as_bytes()).unwrap())).collect()
    }

    /// What the model had in its context at its last answer.
    async fn last_context(&self, session: &SessionHandle) -> String {
        let history = self.history(session).await;
        history.iter().rev().find_map(|line| line.strip_prefix("assistant ")).unwrap().to_owned()
    }
}

async fn idle(session: &SessionHandle) {
    session.wait_until(|status| !status.busy).await;
}

async fn evict(session: &SessionHandle) {
    while session.status().agent != AgentPhase::Dormant {
        session.act(Action::Evict).await.unwrap();
    }
}

fn update(title: Option<&str>, metadata: Option<Value>) -> Change {
    let metadata = metadata.map(|metadata| json::object(&metadata).into());
    Change::Edit(Edit::Update { title: title.map(str::to_owned), metadata, archived: None })
}

#[tokio::test]
async fn a_fork_has_the_history_the_context_and_the_metadata_up_to_its_cut() {
    let server = Server::start();
    let session = server.session().await;
    session.change(update(None, Some(json!({"pinned": true})))).await.unwrap();
    server.turn(&session, "one").await;
    let second = server.turn(&session, "two").await;

    let info = server.services.branches.fork(&session, Some(second)).await.unwrap();
    let fork = server.services.registry.open(&info.id).await.unwrap();
    assert_eq!(server.history(&fork).await, ["user one", "assistant one", "idle succeeded"]);
    let stored = server.services.registry.record(&info.id).await.unwrap();
    assert_eq!(stored.info.metadata.unwrap().text(), r#"{"pinned":true}"#);
    server.turn(&fork, "other").await;
    server.turn(&session, "three").await;
    assert_eq!(server.last_context(&fork).await, "one|other");
    assert_eq!(server.last_context(&session).await, "one|two|three");
}

#[tokio::test]
async fn a_staged_revert_is_committed_by_the_next_prompt_also_after_an_eviction() {
    let server = Server::start();
    let session = server.session().await;
    server.turn(&session, "one").await;
    let second = server.turn(&session, "two").await;
    server.services.reverts.stage(&session, second, true).await.unwrap();
    assert_eq!(server.history(&session).await.len(), 6);
    evict(&session).await;
    server.turn(&session, "again").await;
    let expected = [
        "user one",
        "assistant one",
        "idle succeeded",
        "user again",
        "assistant one|again",
        "idle succeeded",
    ];
    assert_eq!(server.history(&session).await, expected);
}

#[tokio::test]
async fn a_compaction_waits_for_the_run_and_instructions_are_repeated_after_it() {
    let server = Server::start();
    let session = server.session().await;
    session
        .change(Change::Instruct { key: "style".into(), value: Some(Raw::new(&"Be brief.")) })
        .await
        .unwrap();
    server.hang(&session).await;
    server.services.prompting.compact(&session, MessageId::mint()).await.unwrap();
    server.services.prompting.interrupt(&session, false).await.unwrap();
    idle(&session).await;
    let expected = ["user hang", "idle interrupted", "compaction completed", "idle succeeded"];
    assert_eq!(server.history(&session).await, expected);
    server.turn(&session, "next").await;
    let context = server.last_context(&session).await;
    assert!(context.starts_with("summary of 2|") && context.ends_with("Be brief.|next"), "{context}");
}

#[tokio::test]
async fn a_waiting_compaction_survives_the_agents_death_and_the_session_takes_prompts_again() {
    let server = Server::start();
    let session = server.session().await;
    server.hang(&session).await;
    server.services.prompting.compact(&session, MessageId::mint()).await.unwrap();
    session.change(update(Some("crash"), None)).await.unwrap();
    idle(&session).await;
    server.turn(&session, "next").await;
    let history = server.history(&session).await;
    assert_eq!(history[1..4], ["idle failed", "compaction completed", "idle succeeded"]);
    assert_eq!(server.last_context(&session).await, "summary of 1|next");
}

#[tokio::test]
async fn deleting_a_session_with_a_waiting_compaction_ends_its_task() {
    let server = Server::start();
    let session = server.session().await;
    server.hang(&session).await;
    server.services.prompting.compact(&session, MessageId::mint()).await.unwrap();
    server.services.registry.delete(session.id()).await.unwrap();
    session.wait_until(|status| !status.busy && status.agent == AgentPhase::Dormant).await;
    assert!(matches!(server.services.registry.record(session.id()).await, Err(Error::UnknownSession(_))));
    assert_eq!(server.driver.starts.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_message_sent_before_an_interrupt_runs_next_or_waits_ahead_of_a_newer_one() {
    let server = Server::start();
    for resume in [true, false] {
        let session = server.session().await;
        server.hang(&session).await;
        server.prompt(&session, "earlier").await;
        server.services.prompting.interrupt(&session, resume).await.unwrap();
        idle(&session).await;
        assert_eq!(server.history(&session).await.contains(&"user earlier".to_owned()), resume);
        server.turn(&session, "newer").await;
        assert_eq!(server.last_context(&session).await, "hang|earlier|newer");
    }
}

#[tokio::test]
async fn the_person_is_told_when_the_agent_has_lost_the_conversation() {
    let server = Server::start();
    let session = server.session().await;
    server.turn(&session, "one").await;
    evict(&session).await;
    server.driver.forget_everything();
    server.turn(&session, "two").await;
    let history = server.history(&session).await;
    assert_eq!(
        history[3..6],
        ["synthetic The agent has lost this conversation", "user two", "assistant two"]
    );
}

#[tokio::test]
async fn a_broken_agent_is_not_started_again_for_each_catalog_request() {
    let server = Server::with(|mut driver| {
        driver.is_broken = true;
        driver
    });
    for scope in [Scope::Anywhere, Scope::Project, Scope::Anywhere] {
        assert!(server.services.catalogs.merged(&server.location, scope).await.models.is_empty());
    }
    assert_eq!(server.driver.starts.load(Ordering::Relaxed), 1);
    let error = server.session().await.start_agent().await.unwrap_err();
    assert_eq!(error.to_string(), "The agent `memory` did not start: it is broken");
}

#[tokio::test]
async fn a_change_that_cannot_be_stored_is_refused_and_has_no_effect() {
    let server = Server::start();
    let session = server.session().await;
    let other_process = rusqlite::Connection::open(server.store.state.path().join("backroom.db")).unwrap();
    assert!(server.store.database.flush().await);
    other_process.execute_batch("BEGIN IMMEDIATE").unwrap();
    let error = session.change(update(Some("Lost"), None)).await.unwrap_err();
    assert!(matches!(error, Error::Store(crate::store::Error::Locked)), "{error}");
    other_process.execute_batch("COMMIT").unwrap();
    server.turn(&session, "First words").await;
    let record = server.services.registry.record(session.id()).await.unwrap();
    assert_eq!(record.info.title.as_deref(), Some("First words"));
}
