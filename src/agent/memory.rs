//! An agent that lives in memory, so that `cargo test` can cover whole conversations with no process.
//!
//! It answers each prompt with all that is in its context, joined by `|`. The prompt `hang` runs until an interrupt.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use super::shared::connection::Call;
use super::shared::process::Program;
use super::*;
use crate::json::Raw;
use crate::opencode::Finish;
use crate::store::StateDir;

/// The contexts of all conversations, by the number in their resume token.
type Contexts = Arc<Mutex<HashMap<usize, Vec<String>>>>;

pub struct MemoryDriver {
    program: Program,
    contexts: Contexts,
    /// How often it was started, or asked for its catalog.
    pub starts: AtomicUsize,
    pub is_broken: bool,
}

impl MemoryDriver {
    pub fn new(state: StateDir) -> Self {
        let name = AgentName { protocol: "memory".into(), program: "memory".into() };
        let program = Program { name, words: vec!["memory".into()], state, companion_socket: None };
        Self { program, contexts: Contexts::default(), starts: AtomicUsize::new(0), is_broken: false }
    }

    /// As if the agent's files had been deleted.
    pub fn forget_everything(&self) {
        self.contexts.lock().unwrap().clear();
    }

    fn begin(&self) -> Result<usize, Error> {
        let number = self.starts.fetch_add(1, Ordering::Relaxed);
        if self.is_broken { Err(self.program.start_error("it is broken")) } else { Ok(number) }
    }
}

#[async_trait]
impl Driver for MemoryDriver {
    fn program(&self) -> &Program {
        &self.program
    }

    async fn start(&self, start: Start) -> Result<Connection, Error> {
        let fresh = self.begin()?;
        let earlier = start.resume.map(|resume| resume.0.decode::<usize>().unwrap());
        let is_lost = earlier.is_some_and(|number| !self.contexts.lock().unwrap().contains_key(&number));
        let number = earlier.unwrap_or(fresh);
        let (requests, calls) = mpsc::channel(16);
        let (batches, events) = mpsc::channel(1);
        let (stop, stopped) = oneshot::channel();
        let agent =
            MemoryAgent { number, contexts: self.contexts.clone(), is_hanging: false, steers: Vec::new() };
        tokio::spawn(agent.serve(calls, batches, stopped));
        let started = Started {
            resume: Some(ResumeToken(Raw::new(&number))),
            lost_context: is_lost.then(|| "it was forgotten".to_owned()),
            ..Started::default()
        };
        Ok(Connection { requests, events, stop, started })
    }

    async fn catalog(&self, _: &str) -> Result<Catalogs, Error> {
        self.begin()?;
        Ok(Catalogs { in_directory: Catalog::default(), anywhere: Catalog::default() })
    }

    async fn fork(&self, fork: Fork) -> Result<Option<ResumeToken>, Error> {
        let number = self.begin()?;
        let mut contexts = self.contexts.lock().unwrap();
        let mut context = contexts[&fork.resume.0.decode::<usize>().unwrap()].clone();
        context.truncate(fork.before.map_or(usize::MAX, |checkpoint| checkpoint.0.decode().unwrap()));
        contexts.insert(number, context);
        Ok(Some(ResumeToken(Raw::new(&number))))
    }

    async fn generate(&self, generate: Generate) -> Result<Generated, Error> {
        Ok(Generated { text: generate.prompt.to_uppercase(), cost: 0.25, ..Generated::default() })
    }
}

struct MemoryAgent {
    number: usize,
    contexts: Contexts,
    is_hanging: bool,
    /// The prompts that came while it hung. An interrupt returns them.
    steers: Vec<Prompt>,
}

impl MemoryAgent {
    async fn serve(
        mut self,
        mut calls: mpsc::Receiver<Call>,
        batches: mpsc::Sender<Vec<AgentEvent>>,
        mut stopped: oneshot::Receiver<crate::work::Outcome>,
    ) {
        loop {
            let Call { request, reply } = tokio::select! {
                Some(call) = calls.recv() => call,
                _ = &mut stopped => break,
            };
            if request == Request::Rename("crash".to_owned()) {
                break;
            }
            let _ = batches.send(self.handle(request)).await;
            // The reply must follow the events, so it waits until the session has taken them.
            drop(batches.reserve().await);
            let _ = reply.send(Ok(()));
        }
        let _ = batches.send(vec![AgentEvent::Exited("has ended".to_owned())]).await;
    }

    fn handle(&mut self, request: Request) -> Vec<AgentEvent> {
        let mut contexts = self.contexts.lock().unwrap();
        let context = contexts.entry(self.number).or_default();
        match request {
            Request::Prompt(prompt) if self.is_hanging => self.steers.push(prompt),
            Request::Prompt(Prompt { id, text, .. }) => {
                let checkpoint = Some(Checkpoint(Raw::new(&context.len())));
                let mut events = vec![AgentEvent::TurnStarted, AgentEvent::Accepted { id, checkpoint }];
                self.is_hanging = text == "hang";
                context.push(text);
                if !self.is_hanging {
                    let answer =
                        StepUpdate::TextEnded { index: 0, kind: TextKind::Answer, text: context.join("|") };
                    let usage =
                        StepUpdate::Usage { finish: Finish::Stop, cost: 0.0, tokens: Default::default() };
                    events.extend([answer, usage].map(|update| AgentEvent::Content(Content::Step(update))));
                    events.push(AgentEvent::TurnEnded(TurnEnding::Completed));
                }
                return events;
            }
            Request::Interrupt if std::mem::take(&mut self.is_hanging) => {
                let returned = self.steers.drain(..).map(|prompt| AgentEvent::Returned(prompt.id));
                return returned.chain([AgentEvent::TurnEnded(TurnEnding::Interrupted)]).collect();
            }
            Request::Compact => {
                let summary = format!("summary of {}", context.len());
                *context = vec![summary.clone()];
                let contents =
                    [Content::CompactionStarted { manual: true }, Content::CompactionEnded(Ok(summary))];
                return contents.map(AgentEvent::Content).into();
            }
            Request::Rewind(checkpoint) => context.truncate(checkpoint.0.decode().unwrap()),
            Request::Note(text) => context.push(text),
            _ => {}
        }
        Vec::new()
    }
}
