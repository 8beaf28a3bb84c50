//! The requests of Codex's that wait for a person. The session limits how many do.

use std::collections::HashMap;

use serde_json::Value;

use super::cards::question_card;
use super::client::Client;
use super::dialogs;
use super::threads::Threads;
use super::wire::{CommandApproval, RequestId, ServerRequest};
use super::work::{CommandEvent, CommandId, CommandNews};
use crate::agent::{AgentEvent, Answer, Ask, Content, Error};
use crate::opencode::Decision;

#[derive(Default)]
pub struct Asked(HashMap<String, (RequestId, ServerRequest)>);

/// A person's answer, as Codex takes it.
pub struct Response {
    id: RequestId,
    thread: String,
    result: Value,
    /// Why the person refused.
    reason: Option<String>,
}

impl Asked {
    pub fn open(
        &mut self,
        id: RequestId,
        request: ServerRequest,
        threads: &mut Threads,
        events: &mut Vec<AgentEvent>,
    ) {
        let thread = request.thread().unwrap_or_default();
        let mut steps = threads.get(thread).map(|thread| &mut thread.steps);
        if let (ServerRequest::Questions(asked), Some(steps)) = (&request, &mut steps) {
            steps.start_card(&asked.item_id, question_card(&asked.questions, None));
        }
        // OpenCode's TUI shows nothing of such a request but its command.
        if let (ServerRequest::Command(CommandApproval { reason: Some(reason), .. }), Some(steps)) =
            (&request, &mut steps)
        {
            steps.show(Content::notice(reason));
        }
        let change = steps.zip(request.item()).and_then(|(steps, item)| steps.metadata(item));
        let ask = dialogs::ask(id.key(), &request, change);
        threads.flush(thread, events);
        let subagent = threads.subagents.state(thread).map(|_| thread.to_owned());
        if let Some(ask) = ask {
            self.0.insert(ask.id.clone(), (id, request));
            events.push(AgentEvent::Ask(Ask { subagent, ..ask }));
        }
    }

    pub fn withdraw(&mut self, id: &RequestId, events: &mut Vec<AgentEvent>) {
        if self.0.remove(&id.key()).is_some() {
            events.push(AgentEvent::AskWithdrawn(id.key()));
        }
    }

    /// Returns `None` if Codex no longer waits for the answer.
    pub fn answer(
        &mut self,
        key: &str,
        answer: Answer,
        threads: &mut Threads,
        commands: &mut Vec<CommandNews>,
        events: &mut Vec<AgentEvent>,
    ) -> Option<Response> {
        let (id, request) = self.0.remove(key)?;
        let thread = request.thread()?.to_owned();
        let mut response = Response { id, thread, result: dialogs::result(&request, &answer), reason: None };
        match (request, answer) {
            (_, Answer::Permission { decision: Decision::Reject, message }) => response.reason = message,
            (ServerRequest::Command(approval), Answer::Permission { .. }) => {
                let id = CommandId { thread: approval.thread_id, item: approval.item_id };
                commands.push(CommandNews::Of(id, CommandEvent::Approved));
            }
            (ServerRequest::Questions(asked), answer) => {
                let answers = if let Answer::Form(answers) = &answer { Some(answers) } else { None };
                if let Some(thread) = threads.get(&asked.thread_id) {
                    thread.steps.end_card(
                        &asked.item_id,
                        question_card(&asked.questions, answers).result,
                        None,
                    );
                }
                threads.flush(&asked.thread_id, events);
            }
            _ => {}
        }
        Some(response)
    }
}

impl Response {
    /// Codex takes no reason with a refusal. One that is sent first is in the model's next request.
    pub async fn send(self, client: &Client) -> Result<(), Error> {
        if let Some(reason) = self.reason
            && let Err(error) = client.inject(&self.thread, &format!("I did not allow that. {reason}")).await
        {
            tracing::warn!("Codex did not take the reason for a refusal: {error}");
        }
        client.answer(&self.id, self.result).await
    }
}
