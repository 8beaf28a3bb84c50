//! An agent's models, commands and skills, as OpenCode's.

use std::path::Path;

use super::client::Agent;
use super::commands::Command;
use super::history::files;
use super::wire::{self, Offers, SlashCommand, State};
use crate::agent::shared::catalog::{self, Offer};
use crate::agent::{Catalog, Catalogs, Error};
use crate::opencode::catalog::{Limit, Model, Price};
use crate::opencode::{Cache, ModelRef};

/// The thinking levels of a reasoning model whose agent does not list them.
const USUAL_LEVELS: [&str; 5] = ["off", "minimal", "low", "medium", "high"];
const SKILL_PREFIX: &str = "skill:";

/// `agent` runs in `directory`.
pub async fn ask(agent: &Agent, directory: &str) -> Result<Catalogs, Error> {
    let mut models = agent.call::<Offers>(Command::GetAvailableModels).await?.models;
    if let Some(default) = current_model(&agent.state) {
        models.sort_by_key(|model| (&model.provider, &model.id) != (&default.provider, &default.id));
    }
    let models = models.into_iter().map(describe_model).collect();
    let sessions_root =
        agent.state.session_file.as_ref().and_then(|file| files::sessions_root(Path::new(file)));
    let offers = agent.commands.iter().map(offer).collect();
    catalog::with_offers(Catalog { models, sessions_root, ..Catalog::default() }, offers, directory).await
}

/// The model that the agent is set to. With none configured, pi names one "unknown".
pub fn current_model(state: &State) -> Option<ModelRef> {
    let model = state.model.as_ref().filter(|model| model.id != "unknown")?;
    let variant = if model.reasoning { state.thinking_level.clone() } else { None };
    Some(ModelRef { id: model.id.clone(), provider: model.provider.clone(), variant })
}

fn offer(command: &SlashCommand) -> Offer {
    let skill = command.name.strip_prefix(SKILL_PREFIX);
    Offer {
        name: skill.unwrap_or(&command.name).to_owned(),
        description: command.description.clone(),
        skill_file: skill.map(|_| command.source_info.path.clone().into()),
        is_command: skill.is_none(),
        in_project: command.source_info.scope == "project",
    }
}

fn describe_model(model: wire::Model) -> Model {
    let levels = match model.supported_thinking_levels {
        _ if !model.reasoning => Vec::new(),
        Some(levels) => levels,
        None => USUAL_LEVELS.map(str::to_owned).into(),
    };
    let cache = Cache { read: model.cost.cache_read, write: model.cost.cache_write };
    Model {
        cost: vec![Price { input: model.cost.input, output: model.cost.output, cache }],
        limit: Limit { context: model.context_window, output: model.max_tokens },
        ..catalog::model(&model.provider, model.id, model.name, Some(model.input), levels)
    }
}
