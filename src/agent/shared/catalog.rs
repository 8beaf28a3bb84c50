//! Puts together a catalog from what an agent says that it offers.

use std::path::PathBuf;

use crate::agent::{Catalog, Catalogs, Error};
use crate::opencode::catalog::{Capabilities, Command, Limit, Model, Released, Skill, Variant};
use crate::util::{folder, read_limited};

const MAX_SKILL_BYTES: usize = 256 << 10;

/// A skill or a slash command.
pub struct Offer {
    pub name: String,
    pub description: Option<String>,
    /// It is a skill if this file can be read.
    pub skill_file: Option<PathBuf>,
    /// Otherwise it is listed only if this is set.
    pub is_command: bool,
    /// Only this project has it.
    pub in_project: bool,
}

/// Adds the offers of an agent that runs in `directory` to its models and modes.
pub async fn with_offers(common: Catalog, offers: Vec<Offer>, directory: &str) -> Result<Catalogs, Error> {
    let read = move || {
        let mut catalogs = Catalogs { in_directory: common.clone(), anywhere: common };
        for offer in offers {
            let skill = read_skill(&offer);
            let anywhere = (!offer.in_project).then_some(&mut catalogs.anywhere);
            for catalog in anywhere.into_iter().chain([&mut catalogs.in_directory]) {
                if let Some(skill) = &skill {
                    catalog.skills.push(skill.clone());
                } else if offer.is_command {
                    catalog
                        .commands
                        .push(Command { name: offer.name.clone(), description: offer.description.clone() });
                }
            }
        }
        catalogs
    };
    Ok(folder::read(directory, read).await?)
}

fn read_skill(offer: &Offer) -> Option<Skill> {
    let path = offer.skill_file.as_ref()?;
    let content = read_limited(path, MAX_SKILL_BYTES).ok()?;
    Some(Skill {
        id: offer.name.clone(),
        name: offer.name.clone(),
        description: offer.description.clone(),
        path: path.to_string_lossy().into_owned(),
        content: String::from_utf8_lossy(&content).into_owned(),
    })
}

/// A model with no prices and no limits. Zero is OpenCode's value for a limit that is not known. With no `input`, it
/// takes text and images.
pub fn model(
    provider: &str,
    id: String,
    name: Option<String>,
    input: Option<Vec<String>>,
    efforts: Vec<String>,
) -> Model {
    let input = input.unwrap_or_else(|| vec!["text".to_owned(), "image".to_owned()]);
    Model {
        name: name.unwrap_or_else(|| id.clone()),
        model_id: id.clone(),
        id,
        provider: provider.to_owned(),
        capabilities: Capabilities { tools: true, input, output: vec!["text".to_owned()] },
        variants: efforts.into_iter().map(|id| Variant { id }).collect(),
        time: Released { released: 0 },
        cost: Vec::new(),
        status: "active".to_owned(),
        enabled: true,
        limit: Limit { context: 0, output: 0 },
    }
}
