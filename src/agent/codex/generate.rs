//! Generates a text in a thread that Codex does not store.
//!
//! Codex cannot be told to offer no tools. So the thread has no shell, no MCP servers and a read-only sandbox, and
//! we give up as soon as the model calls a tool that is left.

use serde_json::json;

use super::cards::Card;
use super::client::{Client, OpenThread};
use super::history::resume::Resume;
use super::item::{Body, Item};
use super::steps::failure_of;
use super::wire::{CodexFrame, Event, TurnStatus};
use crate::agent::{Error, Generate, Generated};
use crate::opencode::Tokens;

pub async fn prompt(
    client: &Client,
    Generate { directory, prompt, model, context }: Generate,
) -> Result<(), Error> {
    let mut config = client.hidden_config(&directory).await?;
    config["features.multi_agent"] = false.into();
    config["features.shell_tool"] = false.into();
    config["web_search"] = "disabled".into();
    let mut params = json!({
        "cwd": directory,
        "model": model.map(|model| model.id),
        "ephemeral": true,
        "sandbox": "read-only",
        "approvalPolicy": "never",
        "config": config,
    });
    let opened: OpenThread = match context.as_ref().and_then(Resume::decode) {
        Some(resume) if resume.written => {
            params["threadId"] = resume.extra.thread.into();
            params["excludeTurns"] = true.into();
            client.call("thread/fork", params).await?
        }
        _ => client.call("thread/start", params).await?,
    };
    client
        .ask("turn/start", json!({"threadId": opened.thread.id, "input": [{"type": "text", "text": prompt}]}))
        .await
}

/// What the model has said so far.
#[derive(Default)]
pub struct Answer {
    text: Option<String>,
    tokens: Tokens,
}

impl Answer {
    /// Returns the whole answer once the turn is over.
    pub fn read(&mut self, frame: CodexFrame) -> Option<Result<Generated, Error>> {
        let CodexFrame::Event { event, .. } = frame else { return None };
        match event {
            Event::ItemCompleted(Item { body: Body::AgentMessage { text }, .. }) => self.text = Some(text),
            Event::ItemStarted(item) if Card::of(&item.body).is_some() => {
                return Some(Err(Error::Refused("the model called a tool instead of answering".to_owned())));
            }
            Event::Usage(usage) => self.tokens = usage.last.tokens(),
            Event::TurnCompleted(turn) => {
                let Self { text, tokens } = std::mem::take(self);
                return Some(match (turn.status, text, turn.error) {
                    (TurnStatus::Completed, Some(text), _) => Ok(Generated { text, tokens, cost: 0.0 }),
                    (_, _, Some(problem)) => Err(Error::Refused(failure_of(problem).message)),
                    _ => Err(Error::Refused("the model gave no answer".to_owned())),
                });
            }
            _ => {}
        }
        None
    }
}
