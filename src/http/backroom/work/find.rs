//! Finds the work that a person means by a name, an id or a part of an id.

use std::path::{Path, PathBuf};

use axum::extract::State;
use serde::{Deserialize, Serialize};

use crate::board::Item;
use crate::http::extract::{Ids, resolve};
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::{ApiError, Location, ShellId};
use crate::store::ServerName;
use crate::work::check_name;

/// How many candidates the refusal of an ambiguous id names.
const MAX_CANDIDATES: u32 = 5;

/// An item, and the server that holds it while it runs.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Found {
    pub item: Item,
    pub server: Option<ServerName>,
    /// Whether the work is in the project of the request's `directory`.
    pub in_project: bool,
}

/// The git repository that a directory is in, or else the directory itself.
pub fn project_root(directory: &Path) -> &Path {
    directory.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(directory)
}

/// The directory that a request is made from, and its project.
pub struct Project {
    directory: PathBuf,
    root: PathBuf,
}

impl Project {
    pub fn of(app: &Services, directory: &str) -> Self {
        let directory = PathBuf::from(Location { directory: resolve(&app.directory, directory) }.real());
        Self { root: project_root(&directory).to_owned(), directory }
    }

    pub fn has_directory(&self, directory: &str) -> bool {
        self.has_real_directory(&Location { directory: directory.to_owned() }.real())
    }

    fn has_real_directory(&self, real_directory: &str) -> bool {
        Path::new(real_directory).starts_with(&self.root)
    }
}

pub async fn find(State(app): App, Ids(text): Ids<String>, query: Query) -> Answer<Json<Found>> {
    let project = Project::of(&app, query.text("directory").unwrap_or_default());
    let id = match newest_named(&app, &text, &project).await? {
        Some(id) => id,
        None => complete_id(&app, &text).await?,
    };
    let work = app.board.get(&id).await?;
    let server = app.store.work.get(&id).await?.and_then(|(_, server)| server);
    let in_project = project.has_real_directory(&work.real_directory);
    Ok(Json(Found { item: app.board.item(&work), server, in_project }))
}

/// For the routes that change work: they take a name or a whole id, and never a part of one.
pub async fn id_or_name(app: &Services, text: &str, query: &Query) -> Answer<ShellId> {
    let malformed = match text.parse() {
        Ok(id) => return Ok(id),
        Err(malformed) => malformed,
    };
    let project = Project::of(app, query.text("directory").unwrap_or_default());
    newest_named(app, text, &project).await?.ok_or_else(|| {
        ApiError::refused(format!("No work is named {text}, and it is no id: {malformed}"))
            .with_code("no-match")
    })
}

/// The newest work of that name: in the very directory, or else in its project, or else anywhere.
async fn newest_named(app: &Services, name: &str, project: &Project) -> Answer<Option<ShellId>> {
    if check_name(name).is_err() {
        return Ok(None);
    }
    let named = app.store.work.named(name).await?;
    let here = named.iter().find(|(_, directory)| Path::new(directory) == project.directory);
    let nearby = || named.iter().find(|(_, directory)| project.has_real_directory(directory));
    Ok(here.or_else(nearby).or(named.first()).map(|(id, _)| id.clone()))
}

/// The one id that starts or ends with `part`.
async fn complete_id(app: &Services, part: &str) -> Answer<ShellId> {
    match &app.store.work.ids_like(part.to_owned(), MAX_CANDIDATES).await?[..] {
        [] => part.parse().map_err(|_| {
            ApiError::refused(format!("No work has this name, or an id that starts or ends with it: {part}"))
                .with_code("no-match")
        }),
        [id] => Ok(id.clone()),
        several => {
            let several = several.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            let refusal = ApiError::refused(format!("{part} fits more than one id, among them {several}"));
            Err(refusal.with_code("ambiguous-id"))
        }
    }
}
