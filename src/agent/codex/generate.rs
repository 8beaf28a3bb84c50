//! Generates a text in a thread that Codex does not store.
//!
//! Codex cannot be told to offer no tools. So the thread has no shell, no MCP servers and a read-only sandbox, and
//! we give up as soon as the model calls a tool that is left.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::cards::Card;
use super::client::{Client, OpenThread};
use super::history::resume::Resume;
use super::item::{Body, Item};
use super::steps::failure_of;
use super::wire::{Event, Frame, TurnStatus};
use crate::agent::shared::process::Output;
use crate::agent::{Error, Generate, Generated};
use crate::opencode::Tokens;

pub async fn generate(
    client: &Client,
    output: &mut Output<Frame>,
    generate: Generate,
) -> Result<Generated, Error> {
    let ((), answer) = tokio::try_join!(prompt(client, generate), read_answer(output))?;
    Ok(answer)
}

async fn prompt(
    client: &Client,
    Generate { directory, prompt, model, context }: Generate,
) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Configuration {
        config: Configured,
    }
    #[derive(Deserialize)]
    struct Configured {
        mcp_servers: Option<BTreeMap<String, IgnoredAny>>,
    }
    let Configuration { config } = client.call("config/read", json!({"cwd": directory})).await?;
    let servers = config.mcp_servers.unwrap_or_default().into_keys();
    let disabled: BTreeMap<_, _> = servers.map(|name| (name, json!({"enabled": false}))).collect();
    let mut params = json!({
        "cwd": directory,
        "model": model.map(|model| model.id),
        "ephemeral": true,
        "sandbox": "read-only",
        "approvalPolicy": "never",
        "config": {
            "features.apps": false,
            "features.multi_agent": false,
            "features.plugins": false,
            "features.shell_tool": false,
            "mcp_servers": disabled,
            "web_search": "disabled",
        },
    });
    let opened: OpenThread = match context.as_ref().and_then(Resume::decode) {
        Some(resume) if resume.written => {
            params["threadId"] = resume.thread.into();
            params["excludeTurns"] = true.into();
            client.call("thread/fork", params).await?
        }
        _ => client.call("thread/start", params).await?,
    };
    client
        .ask("turn/start", json!({"threadId": opened.thread.id, "input": [{"type": "text", "text": prompt}]}))
        .await
}

async fn read_answer(output: &mut Output<Frame>) -> Result<Generated, Error> {
    let mut answer = None;
    let mut tokens = Tokens::default();
    loop {
        let Frame::Event { event, .. } = output.next().await.ok_or(Error::Gone)? else { continue };
        match event {
            Event::ItemCompleted(Item { body: Body::AgentMessage { text }, .. }) => answer = Some(text),
            Event::ItemStarted(item) if Card::of(&item.body).is_some() => {
                return Err(Error::Refused("the model called a tool instead of answering".to_owned()));
            }
            Event::Usage(usage) => tokens = usage.last.tokens(),
            Event::TurnCompleted(turn) => {
                return match (turn.status, answer, turn.error) {
                    (TurnStatus::Completed, Some(text), _) => Ok(Generated { text, tokens, cost: 0.0 }),
                    (_, _, Some(problem)) => Err(Error::Refused(failure_of(problem).message)),
                    _ => Err(Error::Refused("the model gave no answer".to_owned())),
                };
            }
            _ => {}
        }
    }
}
