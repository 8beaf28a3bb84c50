//! An agent's models, commands and skills, as OpenCode's.

use std::path::Path;

use super::client::Agent;
use super::commands::Command;
use super::history::files;
use super::wire::{self, Offers, SlashCommand, State};
use crate::agent::{Catalog, Catalogs, Error};
use crate::opencode::catalog::{self, Capabilities, Limit, Model, Price, Released, Skill, Variant};
use crate::opencode::{Cache, ModelRef};
use crate::util::read_limited;

/// The thinking levels of a reasoning model whose agent does not list them.
const USUAL_LEVELS: [&str; 5] = ["off", "minimal", "low", "medium", "high"];
const MAX_SKILL_BYTES: usize = 256 << 10;
const SKILL_PREFIX: &str = "skill:";

/// `agent` runs in `directory`.
pub async fn ask(agent: &Agent, directory: &str) -> Result<Catalogs, Error> {
    let mut models = agent.call::<Offers>(Command::GetAvailableModels).await?.models;
    if let Some(default) = current_model(&agent.state) {
        models.sort_by_key(|model| (&model.provider, &model.id) != (&default.provider, &default.id));
    }
    let models: Vec<_> = models.into_iter().map(describe_model).collect();
    let session_file = agent.state.session_file.as_ref().map(|file| Path::new(directory).join(file));
    let catalog_of = |commands: Vec<&SlashCommand>| {
        let (skills, commands): (Vec<_>, Vec<_>) =
            commands.into_iter().partition(|command| command.name.starts_with(SKILL_PREFIX));
        Catalog {
            models: models.clone(),
            commands: commands.into_iter().map(describe_command).collect(),
            skills: skills.into_iter().filter_map(read_skill).collect(),
            modes: Vec::new(),
            sessions_root: session_file.as_deref().and_then(files::sessions_root),
        }
    };
    let is_global = |command: &&SlashCommand| command.source_info.scope != "project";
    Ok(Catalogs {
        in_directory: catalog_of(agent.commands.iter().collect()),
        anywhere: catalog_of(agent.commands.iter().filter(is_global).collect()),
    })
}

/// The model that the agent is set to. With none configured, pi names one "unknown".
pub fn current_model(state: &State) -> Option<ModelRef> {
    let model = state.model.as_ref().filter(|model| model.id != "unknown")?;
    let variant = if model.reasoning { state.thinking_level.clone() } else { None };
    Some(ModelRef { id: model.id.clone(), provider: model.provider.clone(), variant })
}

fn describe_command(command: &SlashCommand) -> catalog::Command {
    catalog::Command { name: command.name.clone(), description: command.description.clone() }
}

fn read_skill(command: &SlashCommand) -> Option<Skill> {
    let name = command.name.strip_prefix(SKILL_PREFIX)?;
    let path = &command.source_info.path;
    let content = read_limited(Path::new(path), MAX_SKILL_BYTES).ok()?;
    Some(Skill {
        id: name.to_owned(),
        name: name.to_owned(),
        description: command.description.clone(),
        path: path.clone(),
        content: String::from_utf8_lossy(&content).into_owned(),
    })
}

fn describe_model(model: wire::Model) -> Model {
    let levels = match model.supported_thinking_levels {
        _ if !model.reasoning => Vec::new(),
        Some(levels) => levels,
        None => USUAL_LEVELS.map(str::to_owned).into(),
    };
    let cache = Cache { read: model.cost.cache_read, write: model.cost.cache_write };
    Model {
        name: model.name.unwrap_or_else(|| model.id.clone()),
        model_id: model.id.clone(),
        id: model.id,
        provider: model.provider,
        capabilities: Capabilities { tools: true, input: model.input, output: vec!["text".to_owned()] },
        variants: levels.into_iter().map(|id| Variant { id }).collect(),
        time: Released { released: 0 },
        cost: vec![Price { input: model.cost.input, output: model.cost.output, cache }],
        status: "active".to_owned(),
        enabled: true,
        limit: Limit { context: model.context_window, output: model.max_tokens },
    }
}
