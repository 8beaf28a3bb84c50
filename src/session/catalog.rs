//! What the agents offer: models, modes, commands and skills. Asking takes an agent's start, so the answers are kept.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::agents::Agents;
use super::error::StartError;
use crate::agent::{AgentName, Catalog, Driver};
use crate::events::Bus;
use crate::opencode::{Folder, Frame, Location, ModelRef, Nothing};
use crate::store::{SessionRecord, Store};
use crate::util::{folder, lock, spawn};

/// How many directories are remembered as asked about, for each agent.
const MAX_PROBED_DIRECTORIES: usize = 1024;
/// How long an agent that failed to start is left alone.
const RETRY_DELAY: Duration = Duration::from_secs(60);
/// With several agents, how long a request waits for one that was never asked. Its models are announced later.
const SLOW_AGENT_TIMEOUT: Duration = Duration::from_secs(15);
const UPDATE_FRAMES: [&str; 5] =
    ["provider.updated", "model.updated", "command.updated", "skill.updated", "agent.updated"];

#[derive(Clone)]
pub struct Catalogs {
    agents: Agents,
    /// One for each agent, in the same order.
    probes: Arc<[Arc<Probe>]>,
}

/// Asks one agent.
struct Probe {
    driver: Arc<dyn Driver>,
    store: Store,
    bus: Bus,
    state: Mutex<ProbeState>,
    /// One process at a time is started for this.
    running: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct ProbeState {
    /// The directories in which this server has asked the agent, each with where it keeps its sessions there.
    probed: HashMap<String, Option<PathBuf>>,
    /// When the agent last failed, by directory. The cause may be a project's own settings.
    failed_at: HashMap<String, Instant>,
    /// A client was answered without this agent's catalog, and must be told when it comes.
    was_left_out: bool,
}

/// How fresh an answer must be.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Asking in any directory will do, as for models.
    Anywhere,
    /// The project may add its own, as for commands and skills.
    Project,
}

impl Catalogs {
    pub(super) fn new(agents: Agents, store: Store, bus: Bus) -> Self {
        let probe = |driver: &Arc<dyn Driver>| {
            Arc::new(Probe {
                driver: driver.clone(),
                store: store.clone(),
                bus: bus.clone(),
                state: Mutex::default(),
                running: tokio::sync::Mutex::default(),
            })
        };
        Self { probes: agents.all().iter().map(probe).collect(), agents }
    }

    /// What all agents offer together. Where two offer the same thing, the first agent's is kept.
    ///
    /// It answers from what is stored, and waits only for an agent that was never asked at all. Each server asks
    /// again in the background, and announces what has changed.
    pub async fn merged(&self, location: &Location, scope: Scope) -> Catalog {
        let mut all = Catalog::default();
        let mut catalogs = self.of_each_agent(location, scope).await;
        self.name_owners_of_modes(&mut catalogs);
        for catalog in catalogs {
            append_new(&mut all.models, catalog.models, |model| (model.provider.clone(), model.id.clone()));
            append_new(&mut all.commands, catalog.commands, |command| command.name.clone());
            append_new(&mut all.skills, catalog.skills, |skill| skill.id.clone());
            append_new(&mut all.modes, catalog.modes, |mode| mode.id.clone());
        }
        all
    }

    /// Clients ask for the modes of a directory and not of a session, so each says which agents have it.
    fn name_owners_of_modes(&self, catalogs: &mut [Catalog]) {
        let mut owners = HashMap::<String, Vec<String>>::new();
        for (driver, catalog) in self.agents.all().iter().zip(&*catalogs) {
            for mode in &catalog.modes {
                owners.entry(mode.id.clone()).or_default().push(driver.program().name.to_string());
            }
        }
        for mode in catalogs.iter_mut().flat_map(|catalog| &mut catalog.modes) {
            if owners[&mode.id].len() < self.probes.len() {
                mode.name = format!("{} ({})", mode.name, owners[&mode.id].join(", "));
            }
        }
    }

    /// What the session's own agent offers. One that has none yet goes by its model, or else has what all agents offer.
    pub async fn of_session(&self, record: &SessionRecord) -> Catalog {
        let location = &record.info.location;
        let driver = match (&record.agent, &record.info.model) {
            (Some(name), _) => self.agents.named(name).ok().cloned(),
            (None, Some(model)) => self.agent_for(location, Some(model)).await.ok(),
            (None, None) => None,
        };
        match driver.and_then(|driver| self.probes.iter().find(|probe| Arc::ptr_eq(&probe.driver, &driver))) {
            Some(probe) => probe.catalog(location, Scope::Project, None).await,
            None => self.merged(location, Scope::Project).await,
        }
    }

    /// Has every agent asked again, also one that has just failed.
    pub fn forget(&self) {
        for probe in self.probes.iter() {
            *lock(&probe.state) = ProbeState::default();
        }
    }

    /// The first agent that offers the model, or else the first that works.
    pub(super) async fn agent_for(
        &self,
        location: &Location,
        model: Option<&ModelRef>,
    ) -> Result<Arc<dyn Driver>, StartError> {
        let first = self.agents.first()?;
        if self.probes.len() == 1 {
            return Ok(first.clone());
        }
        let catalogs = self.of_each_agent(location, Scope::Anywhere).await;
        let offering = model.and_then(|model| catalogs.iter().position(|catalog| offers(catalog, model)));
        let place = offering.or_else(|| catalogs.iter().position(|catalog| !catalog.models.is_empty()));
        Ok(place.map_or(first, |place| &self.probes[place].driver).clone())
    }

    /// The agent that offers the model, if `ours` does not.
    pub(super) async fn other_agent_offering(
        &self,
        location: &Location,
        ours: &AgentName,
        model: &ModelRef,
    ) -> Option<AgentName> {
        let ours = self.agents.named(ours).ok();
        if ours.is_some() && self.probes.len() == 1 {
            return None;
        }
        let catalogs = self.of_each_agent(location, Scope::Anywhere).await;
        let offering = self.agents.all().iter().zip(&catalogs).filter(|(_, catalog)| offers(catalog, model));
        let offering: Vec<_> = offering.map(|(driver, _)| driver).collect();
        if offering.iter().any(|driver| ours.is_some_and(|ours| Arc::ptr_eq(driver, ours))) {
            return None;
        }
        offering.first().map(|driver| driver.program().name.clone())
    }

    /// The folders in which each agent keeps sessions: those that it uses anywhere, and those of these projects.
    pub(super) async fn session_folders(
        &self,
        home: &Location,
        projects: &[Location],
    ) -> Vec<(Arc<dyn Driver>, PathBuf)> {
        let mut folders = Vec::new();
        for (probe, catalog) in self.probes.iter().zip(self.of_each_agent(home, Scope::Anywhere).await) {
            for project in projects {
                if probe.may_have_own_sessions_root(project).await {
                    probe.ask_in(project).await;
                    probe.ask_in(home).await;
                }
            }
            let mut roots = HashSet::new();
            for (directory, root) in &lock(&probe.state).probed {
                roots.extend(root.iter().map(|root| Path::new(directory).join(root)));
                roots.extend(root.iter().flat_map(|root| beneath_each(projects, root)));
            }
            roots.extend(catalog.sessions_root.iter().flat_map(|root| beneath_each(projects, root)));
            folders.extend(roots.into_iter().map(|root| (probe.driver.clone(), root)));
        }
        folders
    }

    async fn of_each_agent(&self, location: &Location, scope: Scope) -> Vec<Catalog> {
        let timeout = (self.probes.len() > 1).then_some(SLOW_AGENT_TIMEOUT);
        join_all(self.probes.iter().map(|probe| probe.catalog(location, scope, timeout))).await
    }
}

impl Probe {
    async fn catalog(
        self: &Arc<Self>,
        location: &Location,
        scope: Scope,
        timeout: Option<Duration>,
    ) -> Catalog {
        let Ok(folder) = location.resolve().await else { return self.stored("").await.unwrap_or_default() };
        let stored = self.stored(&folder.real).await;
        if !self.is_due(&folder.real, scope) {
            return stored.unwrap_or_default();
        }
        let probe = spawn(self.clone().probe(folder, scope));
        if let Some(stored) = stored {
            return stored;
        }
        let timeout =
            if lock(&self.state).was_left_out { Duration::ZERO } else { timeout.unwrap_or(Duration::MAX) };
        match tokio::time::timeout(timeout, probe).await {
            Ok(Ok(Some(catalog))) => catalog,
            _ => {
                lock(&self.state).was_left_out = true;
                Catalog::default()
            }
        }
    }

    async fn may_have_own_sessions_root(&self, project: &Location) -> bool {
        let (Some(files), path) = (self.driver.session_files(), PathBuf::from(&project.directory)) else {
            return false;
        };
        folder::look(&project.directory, move || files.may_have_own_root(&path)).await == Ok(true)
    }

    /// Returns when the agent has been asked in this very directory.
    async fn ask_in(self: &Arc<Self>, location: &Location) {
        if let Ok(folder) = location.resolve().await
            && self.is_due(&folder.real, Scope::Project)
        {
            self.clone().probe(folder, Scope::Project).await;
        }
    }

    fn is_due(&self, directory: &str, scope: Scope) -> bool {
        let state = lock(&self.state);
        let has_just_failed =
            state.failed_at.get(directory).is_some_and(|failed| failed.elapsed() < RETRY_DELAY);
        let is_known = match scope {
            Scope::Anywhere => !state.probed.is_empty(),
            Scope::Project => state.probed.contains_key(directory),
        };
        !is_known && !has_just_failed
    }

    /// That of this directory, or else what holds in any directory.
    async fn stored(&self, directory: &str) -> Option<Catalog> {
        match self.store.cache.get(self.key(directory)).await {
            Some(catalog) => Some(catalog),
            None => self.store.cache.get(self.key("")).await,
        }
    }

    async fn probe(self: Arc<Self>, folder: Folder, scope: Scope) -> Option<Catalog> {
        let _alone = self.running.lock().await;
        let Folder { location, real: directory } = folder;
        let stored = self.stored(&directory).await;
        if !self.is_due(&directory, scope) {
            return stored;
        }
        let asked = self.driver.catalog(&location.directory).await;
        let mut state = lock(&self.state);
        if state.probed.len() + state.failed_at.len() >= MAX_PROBED_DIRECTORIES {
            *state = ProbeState::default();
        }
        let catalogs = match asked {
            Ok(catalogs) => catalogs,
            Err(error) => {
                tracing::warn!("no models: {error}");
                state.failed_at.insert(directory, Instant::now());
                return None;
            }
        };
        self.store.cache.put(self.key(&directory), &catalogs.in_directory);
        self.store.cache.put(self.key(""), &catalogs.anywhere);
        state.probed.insert(directory, catalogs.in_directory.sessions_root.clone());
        if std::mem::take(&mut state.was_left_out)
            || stored.is_some_and(|stored| stored != catalogs.in_directory)
        {
            for name in UPDATE_FRAMES {
                self.bus.publish(&Frame::new(name, Some(&location), Nothing {}));
            }
        }
        Some(catalogs.in_directory)
    }

    fn key(&self, directory: &str) -> String {
        format!("catalog {} in {directory}", self.driver.program().command_line())
    }
}

/// An absolute path stays as it is.
fn beneath_each<'a>(projects: &'a [Location], path: &'a Path) -> impl Iterator<Item = PathBuf> + 'a {
    projects.iter().map(move |project| Path::new(&project.directory).join(path))
}

fn offers(catalog: &Catalog, wanted: &ModelRef) -> bool {
    catalog.models.iter().any(|model| model.provider == wanted.provider && model.id == wanted.id)
}

fn append_new<T, K: Eq + std::hash::Hash>(list: &mut Vec<T>, more: Vec<T>, key: impl Fn(&T) -> K) {
    let known: HashSet<K> = list.iter().map(&key).collect();
    list.extend(more.into_iter().filter(|item| !known.contains(&key(item))));
}
