//! Switches an agent's model and thinking level for its session only.
//!
//! senpi and OmO save both as the person's defaults, unless they are asked in just the right way.

use super::catalog::current_model;
use super::client::{Agent, CompanionHost};
use super::commands::{Command, Extension};
use crate::agent::Error;
use crate::opencode::ModelRef;

/// The level of an agent whose settings name none.
const BUILT_IN_LEVEL: &str = "medium";

/// Switches from the `current` model, sending only what differs. `usual` is what the agent started with, if that
/// came from the person's settings or command and not from a resumed session.
pub async fn switch(
    agent: &Agent,
    current: Option<&ModelRef>,
    wanted: &ModelRef,
    usual: Option<&ModelRef>,
) -> Result<(), Error> {
    let same = current.filter(|current| current.is_same_model(wanted));
    let level =
        wanted.effort().or(usual.filter(|usual| usual.is_same_model(wanted)).and_then(ModelRef::effort));
    if same.is_some_and(|current| current.effort() == level) {
        return Ok(());
    }
    let set_level = |level| agent.ask(Command::SetThinkingLevel { level, scope: "turn" });
    if level.is_none() {
        // Choosing a model gives it the level in the person's settings. Without one it keeps the level before it.
        let _ = set_level(BUILT_IN_LEVEL).await;
    }
    if same.is_none() || level.is_none() {
        set_model(agent, wanted).await?;
    }
    match level {
        Some(level) => set_level(level).await,
        None => Ok(()),
    }
}

/// The arguments that start an agent on a model, which no agent saves.
pub fn arguments(model: &ModelRef) -> [&str; 4] {
    ["--provider", &model.provider, "--model", &model.id]
}

async fn set_model(agent: &Agent, model: &ModelRef) -> Result<(), Error> {
    let (provider, model_id) = (&*model.provider, &*model.id);
    if !agent.ignores_scope {
        return agent.ask(Command::SetModel { provider, model_id, scope: "session" }).await;
    }
    if agent.companion == Some(CompanionHost::Omo) {
        return agent.ask(Command::ExtensionRequest(Extension::SetModel { provider, id: model_id })).await;
    }
    match current_model(&agent.call(Command::GetState).await?) {
        Some(current) if current.is_same_model(model) => Ok(()),
        _ => Err(Error::Refused(format!(
            "Without the companion, this agent would save {model_id} as your default model. \
             Turn the companion on, or choose the model in a new session"
        ))),
    }
}
