//! The agent's models, modes, commands and skills, as OpenCode's.

use std::path::Path;

use serde::Deserialize;

use super::PROVIDER;
use super::client::{Agent, Control};
use super::history::files;
use super::wire::{self, SlashCommand};
use crate::agent::shared::catalog::{self, Offer};
use crate::agent::{Catalog, Catalogs, Error, Mode};
use crate::opencode::ModelRef;
use crate::opencode::catalog::{Limit, Model};

/// The id, name and description of each permission mode that a person may choose.
const MODES: [(&str, &str, &str); 2] = [
    ("plan", "Plan", "Explores and proposes a plan, and changes nothing until you approve it"),
    ("acceptEdits", "Accept edits", "Edits files in the project without asking"),
];
/// The commands that choose the model. They are not listed, since clients have their own pickers.
pub const MODEL_COMMANDS: [&str; 2] = ["model", "effort"];

/// `agent` runs in `directory`.
pub async fn describe(agent: &Agent, directory: &str) -> Result<Catalogs, Error> {
    let settings = agent.settings_folder();
    let common = Catalog {
        models: models(agent).await,
        modes: MODES.into_iter().map(|(id, name, description)| Mode::new(id, name, description)).collect(),
        sessions_root: Some(files::sessions_root(&settings)),
        ..Catalog::default()
    };
    // The agent lists skills among its commands, so a skill is told by its file.
    let offer = |command: &SlashCommand| {
        let in_project = command.source == "project";
        let folder = if in_project {
            Some(Path::new(directory).join(".claude"))
        } else {
            (command.source == "user").then(|| settings.clone())
        };
        let skill_file = folder.map(|folder| folder.join("skills").join(&command.name).join("SKILL.md"));
        let (name, description) = (command.name.clone(), command.description.clone());
        Offer { name, description, skill_file, is_command: true, in_project }
    };
    let offers = commands(agent).map(offer).collect();
    catalog::with_offers(common, offers, directory).await
}

/// The slash commands that are meant for people.
pub fn commands(agent: &Agent) -> impl Iterator<Item = &SlashCommand> {
    let is_offered = |command: &&SlashCommand| {
        !command.name.starts_with('_') && !MODEL_COMMANDS.contains(&command.name.as_str())
    };
    agent.greeting.commands.iter().filter(is_offered)
}

pub fn is_mode(id: &str) -> bool {
    MODES.iter().any(|(mode, ..)| *mode == id)
}

/// The model that the agent started with, under its alias if it has one.
pub fn first_model(agent: &Agent) -> Option<ModelRef> {
    let name = agent.first_model.as_ref()?;
    let listed = agent.greeting.models.iter().find(|model| model.resolved_model.as_ref() == Some(name));
    let id = listed.map_or(name, |model| &model.value).clone();
    Some(ModelRef { id, provider: PROVIDER.to_owned(), variant: None })
}

/// The model that the agent has after one of the `MODEL_COMMANDS`. `earlier` is the one that it had.
pub async fn model_after(
    command: &str,
    agent: &Agent,
    earlier: Option<&ModelRef>,
) -> Result<ModelRef, Error> {
    #[derive(Deserialize)]
    struct Settings {
        applied: Applied,
    }
    #[derive(Deserialize)]
    struct Applied {
        model: String,
        effort: Option<String>,
    }
    let Settings { applied } = agent.call(Control::GetSettings).await?;
    let aliases =
        agent.greeting.models.iter().filter(|model| model.resolved_model.as_ref() == Some(&applied.model));
    let is_earlier = |alias: &String| earlier.is_some_and(|earlier| earlier.id == *alias);
    let alias =
        aliases.map(|model| &model.value).max_by_key(|alias| (is_earlier(alias), *alias != "default"));
    let has_own_effort = command == "effort" || earlier.is_some_and(|earlier| earlier.effort().is_some());
    Ok(ModelRef {
        id: alias.unwrap_or(&applied.model).clone(),
        provider: PROVIDER.to_owned(),
        variant: applied.effort.filter(|_| has_own_effort),
    })
}

/// The agent gives the size of the context only for the model that it is set to. It tries any name but an alias with
/// a call to the model, so it is set only to aliases.
async fn context_size(agent: &Agent, model: &str, is_current: bool) -> Option<u64> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Usage {
        raw_max_tokens: u64,
    }
    if !is_current {
        let listed = agent.greeting.models.iter().find(|listed| listed.value == model)?;
        if listed.resolved_model.as_ref()? == model {
            return None;
        }
        agent.ask(Control::SetModel { model }).await.ok()?;
    }
    Some(agent.call::<Usage>(Control::GetContextUsage { detail: "summary" }).await.ok()?.raw_max_tokens)
}

async fn models(agent: &Agent) -> Vec<Model> {
    let mut models: Vec<_> = agent.greeting.models.iter().map(describe_model).collect();
    if let Some(ModelRef { id, .. }) = first_model(agent) {
        if !models.iter().any(|model| model.id == id) {
            models.push(describe_model(&wire::Model { value: id.clone(), ..wire::Model::default() }));
        }
        models.sort_by_key(|model| model.id != id);
    }
    for (place, model) in models.iter_mut().enumerate() {
        let is_current = place == 0 && agent.first_model.is_some();
        model.limit =
            Limit { context: context_size(agent, &model.id, is_current).await.unwrap_or(0), output: 0 };
    }
    models
}

fn describe_model(model: &wire::Model) -> Model {
    let efforts = model.supported_effort_levels.clone();
    catalog::model(PROVIDER, model.value.clone(), model.display_name.clone(), None, efforts)
}
