//! Stops a subagent, or sends it a message.

use serde::Deserialize;

use crate::agent::Error;
use crate::agent::pi::{Agent, Command, CompanionHost, Extension};

/// The answers that mean that a request was carried out. Any other is a refusal.
const SEND_SUCCESSES: [&str; 3] = ["steered", "revived", "queued"];
const CANCEL_SUCCESSES: [&str; 2] = ["cancelled", "released"];

pub async fn cancel(agent: &Agent, task_id: &str) -> Result<(), Error> {
    let requests = [Extension::CancelTask { task_id }, Extension::CancelTaskByTool { task_id }];
    request(agent, requests, &CANCEL_SUCCESSES).await
}

pub async fn send(agent: &Agent, to: &str, message: &str) -> Result<(), Error> {
    let requests = [Extension::SendToTask { to, message }, Extension::SendToTaskByTool { to, message }];
    request(agent, requests, &SEND_SUCCESSES).await
}

/// An OmO that has the request always accepts it as a command, and the answer's `kind` gives the result. In an older
/// one the companion runs the model's tool, which answers in the same way.
async fn request(
    agent: &Agent,
    [native, by_tool]: [Extension<'_>; 2],
    successes: &[&str],
) -> Result<(), Error> {
    #[derive(Deserialize)]
    struct Answer {
        kind: String,
        reason: Option<String>,
    }
    let Answer { kind, reason } = match agent.call(Command::ExtensionRequest(native)).await {
        Err(Error::Refused(_)) if agent.companion == Some(CompanionHost::Omo) => {
            agent.call(Command::ExtensionRequest(by_tool)).await?
        }
        answer => answer?,
    };
    match reason {
        _ if successes.contains(&&*kind) => Ok(()),
        Some(reason) => Err(Error::Refused(format!("The agent refused: {kind} ({reason})"))),
        None => Err(Error::Refused(format!("The agent refused: {kind}"))),
    }
}
