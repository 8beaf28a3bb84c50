//! The agent's models, modes, commands and skills, as OpenCode's.

use std::path::Path;

use super::PROVIDER;
use super::client::Agent;
use super::history::files;
use super::wire::{self, SlashCommand};
use crate::agent::{Catalog, Catalogs, Mode};
use crate::opencode::ModelRef;
use crate::opencode::catalog::{Capabilities, Command, Limit, Model, Released, Skill, Variant};
use crate::util::read_limited;

const MAX_SKILL_BYTES: usize = 256 << 10;
/// The id, name and description of each permission mode that a person may choose.
const MODES: [(&str, &str, &str); 2] = [
    ("plan", "Plan", "Explores and proposes a plan, and changes nothing until you approve it"),
    ("acceptEdits", "Accept edits", "Edits files in the project without asking"),
];
/// The client's model picker stands in for these commands.
pub const MODEL_COMMANDS: [&str; 2] = ["model", "effort"];

/// `agent` runs in `directory`. This blocks.
pub fn describe(agent: &Agent, directory: &Path) -> Catalogs {
    let settings = agent.settings_folder();
    let catalog_of = |with_project: bool| {
        let mut catalog = Catalog {
            models: models(agent),
            modes: MODES.into_iter().map(describe_mode).collect(),
            sessions_root: Some(files::sessions_root(&settings)),
            ..Catalog::default()
        };
        for command in commands(agent) {
            let skill = match command.source.as_str() {
                "project" if !with_project => continue,
                "project" => read_skill(command, &directory.join(".claude")),
                "user" => read_skill(command, &settings),
                _ => None,
            };
            match skill {
                Some(skill) => catalog.skills.push(skill),
                None => {
                    let description = command.description.clone();
                    catalog.commands.push(Command { name: command.name.clone(), description });
                }
            }
        }
        catalog
    };
    Catalogs { in_directory: catalog_of(true), anywhere: catalog_of(false) }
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

fn models(agent: &Agent) -> Vec<Model> {
    let mut models: Vec<_> = agent.greeting.models.iter().map(describe_model).collect();
    if let Some(ModelRef { id, .. }) = first_model(agent) {
        if !models.iter().any(|model| model.id == id) {
            models.push(describe_model(&wire::Model { value: id.clone(), ..wire::Model::default() }));
        }
        models.sort_by_key(|model| model.id != id);
    }
    models
}

/// The agent's list has no prices and no limits. Zero is OpenCode's value for a limit that is not known.
fn describe_model(model: &wire::Model) -> Model {
    let input = vec!["text".to_owned(), "image".to_owned()];
    Model {
        id: model.value.clone(),
        model_id: model.value.clone(),
        provider: PROVIDER.to_owned(),
        name: model.display_name.clone().unwrap_or_else(|| model.value.clone()),
        capabilities: Capabilities { tools: true, input, output: vec!["text".to_owned()] },
        variants: model.supported_effort_levels.iter().map(|id| Variant { id: id.clone() }).collect(),
        time: Released { released: 0 },
        cost: Vec::new(),
        status: "active".to_owned(),
        enabled: true,
        limit: Limit { context: 0, output: 0 },
    }
}

fn describe_mode((id, name, description): (&str, &str, &str)) -> Mode {
    Mode { id: id.to_owned(), name: name.to_owned(), description: description.to_owned() }
}

/// The agent lists skills among its commands, so a skill is told by its file.
fn read_skill(command: &SlashCommand, settings: &Path) -> Option<Skill> {
    let path = settings.join("skills").join(&command.name).join("SKILL.md");
    let content = read_limited(&path, MAX_SKILL_BYTES).ok()?;
    Some(Skill {
        id: command.name.clone(),
        name: command.name.clone(),
        description: command.description.clone(),
        path: path.to_string_lossy().into_owned(),
        content: String::from_utf8_lossy(&content).into_owned(),
    })
}
