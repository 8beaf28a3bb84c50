//! Codex's models, skills and modes, as OpenCode's. Its app server has no slash commands.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::client::{Client, Page};
use super::{PROVIDER, settings};
use crate::agent::shared::catalog::{self, Offer};
use crate::agent::shared::process::Program;
use crate::agent::shared::rpc::{Incoming, Router};
use crate::agent::{Catalog, Catalogs, Error};
use crate::opencode::catalog::{Limit, Model};

const MAX_MODELS: usize = 1000;
const SIZES_TIMEOUT: Duration = Duration::from_secs(10);

/// In tokens, by model.
pub type ContextSizes = HashMap<String, u64>;

#[derive(Deserialize)]
struct KnownModels {
    models: Vec<KnownModel>,
}

#[derive(Deserialize)]
struct KnownModel {
    slug: String,
    context_window: Option<u64>,
}

impl Incoming for KnownModels {
    type Reply = ();

    fn route(self, _: &mut Router<()>) -> Option<Self> {
        Some(self)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OfferedModel {
    model: String,
    display_name: Option<String>,
    is_default: bool,
    input_modalities: Option<Vec<String>>,
    supported_reasoning_efforts: Vec<Effort>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Effort {
    reasoning_effort: String,
}

#[derive(Deserialize)]
struct SkillList {
    skills: Vec<OfferedSkill>,
}

#[derive(Deserialize)]
struct OfferedSkill {
    name: String,
    description: Option<String>,
    path: PathBuf,
    scope: String,
    enabled: bool,
}

#[derive(Deserialize)]
struct Profile {
    id: String,
    /// False if an administrator forbids it.
    allowed: bool,
}

pub async fn ask(client: &Client, directory: &str, sizes: ContextSizes) -> Result<Catalogs, Error> {
    let (models, skills, profiles) = tokio::join!(
        models(client, directory, sizes),
        client.call::<Page<SkillList>>("skills/list", json!({"cwds": [directory]})),
        client.call::<Page<Profile>>("permissionProfile/list", json!({})),
    );
    let profiles = profiles.into_iter().flat_map(|page| page.data);
    let allowed: Vec<_> = profiles.filter(|profile| profile.allowed).map(|profile| profile.id).collect();
    let common = Catalog {
        models: models?,
        modes: settings::modes(&allowed),
        sessions_root: Some(client.introduction.home.join("sessions")),
        ..Catalog::default()
    };
    let skills = skills.into_iter().flat_map(|page| page.data).flat_map(|list| list.skills);
    let offer = |OfferedSkill { name, description, path, scope, .. }| Offer {
        name,
        description,
        skill_file: Some(path),
        is_command: false,
        in_project: scope == "repo",
    };
    let offers = skills.filter(|skill| skill.enabled).map(offer).collect();
    catalog::with_offers(common, offers, directory).await
}

/// The model of the person's settings comes first. Codex does not list it if it is another provider's.
pub async fn models(client: &Client, directory: &str, sizes: ContextSizes) -> Result<Vec<Model>, Error> {
    let (Page::<OfferedModel> { data: mut offered }, config) = tokio::try_join!(
        client.call("model/list", json!({"limit": MAX_MODELS})),
        client.configuration(directory),
    )?;
    if let Some(model) = &config.model
        && offered.iter().all(|listed| listed.model != *model)
    {
        offered.push(OfferedModel { model: model.clone(), ..OfferedModel::default() });
    }
    offered.sort_by_key(|listed| (config.model.as_ref() != Some(&listed.model), !listed.is_default));
    let describe = |model: OfferedModel| {
        let context = config.model_context_window.or(sizes.get(&model.model).copied());
        describe_model(model, context.unwrap_or(0))
    };
    Ok(offered.into_iter().map(describe).collect())
}

/// The app server does not give them, but `codex debug models` does. If that fails, none is known.
pub async fn context_sizes(program: &Program, directory: &str) -> ContextSizes {
    let ask = async {
        let mut command = program.command(directory, None).await.ok()?;
        command.args(["debug", "models"]);
        let (_process, _input, mut output) = program.spawn::<KnownModels>(command).ok()?;
        output.next().await
    };
    let known = tokio::time::timeout(SIZES_TIMEOUT, ask).await.ok().flatten();
    let models = known.into_iter().flat_map(|known| known.models);
    models.filter_map(|model| Some((model.slug, model.context_window?))).collect()
}

/// Codex gives no prices.
fn describe_model(model: OfferedModel, context: u64) -> Model {
    let efforts =
        model.supported_reasoning_efforts.into_iter().map(|effort| effort.reasoning_effort).collect();
    let described =
        catalog::model(PROVIDER, model.model, model.display_name, model.input_modalities, efforts);
    Model { limit: Limit { context, output: 0 }, ..described }
}
