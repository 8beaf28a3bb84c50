//! What the agent offers: models, commands and skills. Asking takes an agent's start, so the answers are kept.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Sessions;
use crate::agent::pi::wire::{self, Offers, State};
use crate::agent::pi::{self as agent, Launcher, Purpose};
use crate::opencode::catalog::{Capabilities, Command, Limit, Model, Price, Released, Skill, Variant};
use crate::opencode::{Cache, Frame, Location, ModelRef, Nothing};
use crate::util::lock;

/// The thinking levels of a reasoning model whose agent does not list them.
const USUAL_LEVELS: [&str; 5] = ["off", "minimal", "low", "medium", "high"];
const MAX_SKILL_BYTES: usize = 256 << 10;
/// How many directories are remembered as asked about.
const MAX_SURVEYED: usize = 1024;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    /// The agent's default comes first, since clients fall back to the first.
    pub models: Vec<Model>,
    pub commands: Vec<Command>,
    pub skills: Vec<Skill>,
    /// Where the agent keeps its sessions.
    pub sessions_root: Option<PathBuf>,
}

#[derive(Default)]
pub struct Surveys {
    /// The directories in which this server has asked the agent.
    done: std::sync::Mutex<HashSet<String>>,
    /// One agent at a time is started for this.
    turn: tokio::sync::Mutex<()>,
}

impl Sessions {
    /// Answers from what is kept, and waits only if the agent was never asked at all. Each server asks again in the
    /// background, once, or with `per_project` once for each directory, and announces what has changed.
    pub async fn catalog(&self, location: &Location, per_project: bool) -> Catalog {
        let Some(launcher) = self.0.launcher.clone() else { return Catalog::default() };
        let kept = self.kept_catalog(&launcher, location).await;
        let due = {
            let done = lock(&self.0.surveys.done);
            done.is_empty() || per_project && !done.contains(&location.real())
        };
        if !due {
            return kept.unwrap_or_default();
        }
        let survey = tokio::spawn(self.clone().survey(launcher, location.clone()));
        match kept {
            Some(catalog) => catalog,
            None => survey.await.ok().flatten().unwrap_or_default(),
        }
    }

    /// That of this directory, or else what holds in any directory.
    async fn kept_catalog(&self, launcher: &Launcher, location: &Location) -> Option<Catalog> {
        match self.0.store.cached(key(launcher, &location.real())).await {
            Some(catalog) => Some(catalog),
            None => self.0.store.cached(key(launcher, "")).await,
        }
    }

    async fn survey(self, launcher: Launcher, location: Location) -> Option<Catalog> {
        let (_turn, directory) = (self.0.surveys.turn.lock().await, location.real());
        let kept = self.kept_catalog(&launcher, &location).await;
        if lock(&self.0.surveys.done).contains(&directory) {
            return kept;
        }
        let asked = self.0.closing.run_until_cancelled(ask(&launcher, &location)).await?;
        let (catalog, general) = asked.inspect_err(|error| tracing::warn!("no models: {error}")).ok()?;
        self.0.store.cache(key(&launcher, &directory), &catalog);
        self.0.store.cache(key(&launcher, ""), &general);
        if kept.is_some_and(|kept| kept != catalog) {
            for name in ["provider.updated", "model.updated", "command.updated", "skill.updated"] {
                self.0.bus.publish(&Frame::new(name, Some(&location), Nothing {}));
            }
        }
        let mut done = lock(&self.0.surveys.done);
        if done.len() >= MAX_SURVEYED {
            done.clear();
        }
        done.insert(directory);
        Some(catalog)
    }
}

fn key(launcher: &Launcher, directory: &str) -> String {
    format!("catalog {} in {directory}", shell_words::join(&launcher.command))
}

/// What the agent offers in this directory, and the same without what only this project has.
async fn ask(launcher: &Launcher, location: &Location) -> anyhow::Result<(Catalog, Catalog)> {
    let (agent, feed) = launcher.start(&location.directory, Purpose::Survey).await?;
    feed.ignore();
    let mut models = agent.call::<Offers>(agent::Command::GetAvailableModels).await?.models;
    let default = current_model(&agent.state);
    models.sort_by_key(|model| {
        default.as_ref().is_none_or(|it| (&it.provider, &it.id) != (&model.provider, &model.id))
    });
    let models: Vec<_> = models.into_iter().map(describe).collect();
    let catalog = |with_project: bool| {
        let offered =
            agent.commands.iter().filter(|command| with_project || command.source_info.scope != "project");
        let (skills, commands): (Vec<_>, Vec<_>) =
            offered.partition(|command| command.name.starts_with("skill:"));
        Catalog {
            models: models.clone(),
            commands: commands
                .iter()
                .map(|it| Command { name: it.name.clone(), description: it.description.clone() })
                .collect(),
            skills: skills.into_iter().filter_map(skill).collect(),
            sessions_root: agent.state.session_file.as_deref().and_then(agent::files::sessions_root),
        }
    };
    Ok((catalog(true), catalog(false)))
}

fn skill(command: &wire::SlashCommand) -> Option<Skill> {
    let (name, path) = (command.name.strip_prefix("skill:")?, &command.source_info.path);
    let content =
        String::from_utf8_lossy(&crate::workspace::files::read(Path::new(path), MAX_SKILL_BYTES).ok()?)
            .into_owned();
    Some(Skill {
        id: name.to_owned(),
        name: name.to_owned(),
        description: command.description.clone(),
        path: path.clone(),
        content,
    })
}

/// The model that the agent is set to. With none configured, pi names one "unknown".
pub fn current_model(state: &State) -> Option<ModelRef> {
    let model = state.model.as_ref().filter(|model| model.id != "unknown")?;
    let variant = state.thinking_level.clone().filter(|_| model.reasoning);
    Some(ModelRef { id: model.id.clone(), provider: model.provider.clone(), variant })
}

fn describe(model: wire::Model) -> Model {
    let levels = model.supported_thinking_levels.unwrap_or_else(|| USUAL_LEVELS.map(str::to_owned).into());
    let cache = Cache { read: model.cost.cache_read, write: model.cost.cache_write };
    Model {
        name: model.name.unwrap_or_else(|| model.id.clone()),
        model_id: model.id.clone(),
        id: model.id,
        provider: model.provider,
        capabilities: Capabilities { tools: true, input: model.input, output: vec!["text".to_owned()] },
        variants: levels.into_iter().filter(|_| model.reasoning).map(|id| Variant { id }).collect(),
        time: Released { released: 0 },
        cost: vec![Price { input: model.cost.input, output: model.cost.output, cache }],
        status: "active".to_owned(),
        enabled: true,
        limit: Limit { context: model.context_window, output: model.max_tokens },
    }
}
