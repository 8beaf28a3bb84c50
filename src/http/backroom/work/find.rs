//! Finds the work that a person means by a name, a port, an id or a part of an id.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use axum::extract::State;
use serde::{Deserialize, Serialize};

use super::port;
use crate::board::Item;
use crate::http::extract::{Ids, resolve};
use crate::http::query::Query;
use crate::http::reply::{Answer, Json};
use crate::http::services::{App, Services};
use crate::opencode::{ApiError, Location, ShellId};
use crate::store::ServerName;
use crate::util::folder;
use crate::work::check_name;

/// How many candidates a refusal names.
const MAX_CANDIDATES: u32 = 5;

/// How far a name is looked for. An id means the same everywhere.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// The directory, and then its repository or worktree. Whatever changes work looks no further.
    Project,
    All,
}

/// An item, and the server that holds it while it runs.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Found {
    pub item: Item,
    pub server: Option<ServerName>,
    /// Whether the work is in the project of the request's `directory`.
    pub in_project: bool,
    /// It was found by a name that nothing in that project has.
    pub named_elsewhere: bool,
}

/// The git repository that a directory is in, or else the directory itself.
pub fn project_root(directory: &Path) -> &Path {
    // Codex's sandbox can leave an empty `.git` in any folder that it may write to, such as `/tmp`.
    let is_top = |folder: &&Path| folder.join(".git").is_file() || folder.join(".git/HEAD").exists();
    directory.ancestors().find(is_top).unwrap_or(directory)
}

/// The directory that a request is made from, and its project.
pub struct Project {
    directory: PathBuf,
    root: PathBuf,
}

impl Project {
    /// A directory that does not answer is a project of its own, so that its work can still be stopped.
    pub async fn of(app: &Services, directory: &str) -> Self {
        let directory = resolve(&app.directory, directory);
        let location = Location { directory: directory.clone() };
        let found = folder::look(&directory, move || {
            let directory = PathBuf::from(location.real());
            Self { root: project_root(&directory).to_owned(), directory }
        });
        found.await.unwrap_or_else(|_| Self { root: directory.clone().into(), directory: directory.into() })
    }

    pub fn is_above(&self, real_directory: &str) -> bool {
        Path::new(real_directory).starts_with(&self.root)
    }

    /// Whether a directory is beneath the root, and with `Scope::Project` in no project of its own. One that does not
    /// answer is taken as it is spelled.
    pub async fn has(&self, directory: &str, scope: Scope) -> bool {
        let (location, root) = (Location { directory: directory.to_owned() }, self.root.clone());
        let look = folder::look(directory, move || {
            let real = PathBuf::from(location.real());
            if scope == Scope::Project { project_root(&real) == root } else { real.starts_with(root) }
        });
        look.await.unwrap_or_else(|_| self.is_above(directory))
    }

    /// The first work in the very directory, or else in the project. A project beneath this one is another.
    async fn nearest<'a>(&self, named: &'a [Named]) -> Option<&'a Named> {
        let first_in = |is_wanted: &dyn Fn(&String) -> bool| {
            named.iter().find(|(_, directories)| directories.iter().any(is_wanted))
        };
        if let Some(here) = first_in(&|directory| Path::new(directory) == self.directory) {
            return Some(here);
        }
        let directories = named.iter().flat_map(|(_, directories)| directories);
        let beneath: HashSet<_> = directories.filter(|directory| self.is_above(directory)).collect();
        let beneath = beneath.into_iter().map(|directory| (directory.into(), self.root.clone())).collect();
        let if_inside =
            |directory: &Path, root: PathBuf| (project_root(directory) == root).then(|| directory.to_owned());
        let inside: HashSet<_> =
            folder::look_each(beneath, if_inside).await.into_iter().flatten().flatten().collect();
        let is_inside = |directory: &String| inside.contains(Path::new(directory));
        named.iter().find(|(_, directories)| directories.iter().any(is_inside))
    }
}

/// Work with the directory that it is listed under, and the one that it runs in. They differ only in a session.
type Named = (ShellId, [String; 2]);

pub async fn find(State(app): App, Ids(text): Ids<String>, query: Query) -> Answer<Json<Found>> {
    let project = Project::of(&app, query.text("directory").unwrap_or_default()).await;
    let scope = query.choice("scope")?.unwrap_or(Scope::All);
    let (id, named_elsewhere) = match newest_named(&app, &text, &project, scope).await? {
        Some((id, found_in)) => (id, found_in == Scope::All),
        None if let Some(port) = text.strip_prefix(':') => (port::listener(&app, port).await?, false),
        None => (complete_id(&app, &text).await?, false),
    };
    let work = app.board.get(&id).await?;
    let server = app.store.work.get(&id).await?.and_then(|(_, server)| server);
    let in_project = project.is_above(&work.real_directory);
    Ok(Json(Found { item: app.board.item(&work), server, in_project, named_elsewhere }))
}

/// For the routes that change work: they take a name, a port or a whole id, and never a part of one.
pub async fn id_or_name(app: &Services, text: &str, query: &Query) -> Answer<ShellId> {
    if let Some(port) = text.strip_prefix(':') {
        return port::listener(app, port).await;
    }
    let malformed = match text.parse() {
        Ok(id) => return Ok(id),
        Err(malformed) => malformed,
    };
    let project = Project::of(app, query.text("directory").unwrap_or_default()).await;
    newest_named(app, text, &project, Scope::Project).await?.map(|(id, _)| id).ok_or_else(|| {
        ApiError::refused(format!("No work is named {text}, and it is no id: {malformed}"))
            .with_code("no-match")
    })
}

/// The newest work of that name, and how far away it was found. A name that exists only beyond `scope` is refused.
async fn newest_named(
    app: &Services,
    name: &str,
    project: &Project,
    scope: Scope,
) -> Answer<Option<(ShellId, Scope)>> {
    if check_name(name).is_err() {
        return Ok(None);
    }
    let named = app.store.work.named(name).await?;
    let Some(newest) = named.first() else { return Ok(None) };
    if let Some((id, _)) = project.nearest(&named).await {
        return Ok(Some((id.clone(), Scope::Project)));
    }
    if scope == Scope::Project {
        return Err(in_other_projects(name, project, &named));
    }
    let (id, _) = named.iter().find(|(_, [listed, _])| project.is_above(listed)).unwrap_or(newest);
    Ok(Some((id.clone(), Scope::All)))
}

fn in_other_projects(name: &str, project: &Project, named: &[Named]) -> ApiError {
    let mut seen = HashSet::new();
    let newest_of_each = named.iter().filter(|(_, [listed, _])| seen.insert(listed));
    let places =
        newest_of_each.take(MAX_CANDIDATES as usize).map(|(id, [listed, _])| format!("{id} in {listed}"));
    let (root, places) = (project.root.display(), Vec::from_iter(places).join(", "));
    ApiError::refused(format!(
        "No work is named {name} in {root}. For that of another project, give its id: {places}"
    ))
    .with_code("other-project")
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
