//! The agent's models. Asking takes an agent's start, so the answer is kept, also between servers.

use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::Sessions;
use crate::agent::wire::{self, State};
use crate::agent::{Command, Launcher, Purpose};
use crate::opencode::catalog::{Capabilities, Limit, Model, Price, Released, Variant};
use crate::opencode::{Cache, Frame, Location, ModelRef, Nothing};

/// The thinking levels of a reasoning model whose agent does not list them.
const USUAL_LEVELS: [&str; 5] = ["off", "minimal", "low", "medium", "high"];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    /// The agent's default comes first, since clients fall back to the first.
    pub models: Vec<Model>,
}

/// What the agent said when this server asked it.
pub type Surveyed = OnceCell<Catalog>;

#[derive(Deserialize)]
struct Available {
    models: Vec<wire::Model>,
}

impl Sessions {
    /// Waits for the agent only if it was never asked before. Otherwise a change is announced when it is known.
    pub async fn catalog(&self, location: &Location) -> Catalog {
        let Some(launcher) = self.0.launcher.clone() else { return Catalog::default() };
        if let Some(catalog) = self.0.surveyed.get() {
            return catalog.clone();
        }
        let key = format!("catalog {}", shell_words::join(&launcher.command));
        let stored: Option<Catalog> = self.0.store.cached(key.clone()).await;
        let (shared, location, known) = (self.0.clone(), location.clone(), stored.clone());
        let refresh = tokio::spawn(async move {
            let survey = async || {
                let catalog = survey(&launcher, &location)
                    .await
                    .inspect_err(|error| tracing::warn!("no models: {error}"))?;
                shared.store.cache(key, &catalog);
                if known.is_some_and(|known| known != catalog) {
                    for name in ["provider.updated", "model.updated"] {
                        shared.bus.publish(&Frame::new(name, Some(&location), Nothing {}));
                    }
                }
                anyhow::Ok(catalog)
            };
            shared.surveyed.get_or_try_init(survey).await.cloned().unwrap_or_default()
        });
        match stored {
            Some(catalog) => catalog,
            None => refresh.await.unwrap_or_default(),
        }
    }
}

async fn survey(launcher: &Launcher, location: &Location) -> anyhow::Result<Catalog> {
    let (agent, mut feed) = launcher.start(&location.directory, Purpose::Survey).await?;
    tokio::spawn(async move { while feed.next().await.is_some() {} });
    let mut models = agent.call::<Available>(Command::GetAvailableModels).await?.models;
    let default = current_model(&agent.state);
    models.sort_by_key(|model| {
        default.as_ref().is_none_or(|it| (&it.provider, &it.id) != (&model.provider, &model.id))
    });
    Ok(Catalog { models: models.into_iter().map(describe).collect() })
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
