//! Finds the sessions that a person began, continued or moved in an agent's own terminal.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{Mutex, MutexGuard, Semaphore};

use super::agents::Agents;
use super::catalog::Catalogs;
use super::error::Error;
use super::machine::{Change, Edit};
use super::registry::{Sessions, created};
use super::transcript::title_from;
use crate::agent::{Driver, Summary};
use crate::opencode::{Location, Project, SessionId, SessionInfo};
use crate::store::{AgentFile, SessionRecord, SessionWrite, Store};
use crate::util::{blocking, folder, lock, spawn};

/// The least time between two looks at the agents' folders.
const SCAN_INTERVAL: Duration = Duration::from_secs(2);
/// With more new sessions than this, clients learn of them from the list and not from frames.
const MAX_ANNOUNCED: usize = 50;
/// How many of the projects that clients have listed are searched. An agent may keep sessions inside a project.
const MAX_PROJECTS: usize = 256;
/// How many scans may run or wait for their turn.
const MAX_SCANS: usize = 2;

#[derive(Clone)]
pub struct Importer {
    sessions: Sessions,
    catalogs: Catalogs,
    agents: Agents,
    store: Store,
    /// When the last scan began. It is held during a scan.
    last_scan: Arc<Mutex<Option<Instant>>>,
    scans: Arc<Semaphore>,
    /// Oldest first.
    projects: Arc<std::sync::Mutex<Vec<Location>>>,
}

impl Importer {
    pub(super) fn new(sessions: Sessions, catalogs: Catalogs, agents: Agents, store: Store) -> Self {
        Self {
            sessions,
            catalogs,
            agents,
            store,
            last_scan: Arc::default(),
            scans: Arc::new(Semaphore::new(MAX_SCANS)),
            projects: Arc::default(),
        }
    }

    /// Looks for new session files in the background, because a client has listed the sessions of `project`. A list
    /// never waits for it. `home` is the server's own directory.
    pub fn discover(&self, home: Location, project: Location) {
        let is_new_project = self.remember(project);
        let is_due = self.last_scan.try_lock().is_ok_and(|mut last_scan| {
            let is_due = last_scan.is_none_or(|began| began.elapsed() >= SCAN_INTERVAL);
            if is_due {
                *last_scan = Some(Instant::now());
            }
            is_due
        });
        if self.agents.all().is_empty() || !(is_due || is_new_project) {
            return;
        }
        let Ok(place_in_line) = self.scans.clone().try_acquire_owned() else { return };
        let importer = self.clone();
        spawn(async move {
            let _place_in_line = place_in_line;
            let projects = lock(&importer.projects).clone();
            let folders = importer.catalogs.session_folders(&home, &projects).await;
            let _alone = importer.last_scan.lock().await;
            for (driver, root) in folders {
                if let Err(error) = importer.scan(&driver, root).await {
                    tracing::warn!("could not look for the agent's own sessions: {error}");
                }
            }
        });
    }

    /// Brings a session's history up to date with its file, if something else has written to that.
    pub async fn refresh(&self, record: &SessionRecord) {
        if self.has_unread(record).await
            && let Ok(session) = self.sessions.open(&record.info.id).await
        {
            let _ = session.catch_up().await;
        }
    }

    /// No scan runs until the guard is dropped.
    pub(super) async fn pause_scans(&self) -> MutexGuard<'_, impl Sized> {
        self.last_scan.lock().await
    }

    /// The write that keeps a session's file from being listed as another session.
    pub(super) fn file_registration(&self, record: &SessionRecord) -> Option<SessionWrite> {
        let file = self.agents.files_of(record)?.identify(record.resume.as_ref()?)?;
        Some(SessionWrite::AgentFile { path: file.path, agent_id: file.id })
    }

    /// Returns whether the project is new.
    fn remember(&self, project: Location) -> bool {
        let mut projects = lock(&self.projects);
        let is_new = projects.iter().all(|known| known.directory != project.directory);
        if is_new {
            if projects.len() == MAX_PROJECTS {
                projects.remove(0);
            }
            projects.push(project);
        }
        is_new
    }

    async fn has_unread(&self, record: &SessionRecord) -> bool {
        let (Some(files), Some(resume)) = (self.agents.files_of(record), record.resume.clone()) else {
            return false;
        };
        folder::look(&record.info.location.directory, move || files.has_unread(&resume)).await == Ok(true)
    }

    async fn scan(&self, driver: &Arc<dyn Driver>, root: PathBuf) -> Result<(), Error> {
        let Some(files) = driver.session_files() else { return Ok(()) };
        let listed = folder::read(root.clone(), move || files.list(&root)).await.unwrap_or_default();
        let changed = self.store.agent_files.changed(listed).await?;
        let announce = changed.iter().filter(|(_, session)| session.is_none()).count() <= MAX_ANNOUNCED;
        for (file, session) in &changed {
            match session {
                Some(id) => self.note_activity(id, file).await?,
                None => self.add_file(driver, file, announce).await?,
            }
        }
        if !changed.is_empty() {
            self.store.agent_files.note_sizes(changed.into_iter().map(|(file, _)| file).collect()).await?;
        }
        Ok(())
    }

    /// Moves a session up the list when someone has continued it elsewhere.
    async fn note_activity(&self, id: &SessionId, file: &AgentFile) -> Result<(), Error> {
        if let Some(record) = self.store.sessions.get(id).await?
            && record.info.time.updated < file.modified
            && self.has_unread(&record).await
            && let Ok(session) = self.sessions.open(id).await
        {
            session.change(Change::Edit(Edit::FileChanged { modified: file.modified, resume: None })).await?;
        }
        Ok(())
    }

    /// A file that cannot be read costs only its own session.
    async fn add_file(
        &self,
        driver: &Arc<dyn Driver>,
        file: &AgentFile,
        announce: bool,
    ) -> Result<(), Error> {
        let (Some(files), path) = (driver.session_files(), file.path.clone()) else { return Ok(()) };
        let summary = match blocking(move || files.summarize(&path)).await {
            Ok(summary) => summary,
            Err(error) => {
                tracing::debug!("skipped the session file {}: {error}", file.path);
                return Ok(());
            }
        };
        let registration = SessionWrite::AgentFile { path: file.path.clone(), agent_id: summary.id.clone() };
        if let Some(id) = self.session_whose_file_moved(&summary).await? {
            return self.follow_moved_file(driver, &id, file, registration).await;
        }
        // The id follows from the file, so that servers which find it at the same time agree.
        let id = SessionId::derived(&[&summary.id, &file.path]);
        let location = Location { directory: summary.directory };
        // While the folder hangs, the file stays new, and so a later scan takes it.
        let (Ok(project), Ok(folder)) = (Project::find(&location).await, location.resolve().await) else {
            return Ok(());
        };
        let mut info = SessionInfo::new(id, location, project.id, summary.created.unwrap_or(file.modified));
        info.title = summary.title.as_deref().and_then(title_from);
        info.time.updated = file.modified;
        let first_frame = announce.then(|| created(&info));
        let agent = Some(driver.program().name.clone());
        let record =
            SessionRecord { agent, resume: Some(summary.resume), ..SessionRecord::new(info, folder.real) };
        self.sessions.add(record, vec![registration], first_frame).await?;
        Ok(())
    }

    /// A file whose original is still there is a copy, and is a session of its own.
    async fn session_whose_file_moved(&self, summary: &Summary) -> Result<Option<SessionId>, Error> {
        let known = self.store.agent_files.of_agent_session(summary.id.clone()).await?;
        let paths = known.iter().map(|(path, _)| (PathBuf::from(path), ())).collect();
        let gone = folder::look_each(paths, |path, ()| path.is_relative() || !path.exists()).await;
        let mut moved = known.iter().map(|(_, id)| id).filter(|id| {
            let mut own_files = known.iter().zip(&gone).filter(|((_, session), _)| session == *id);
            own_files.all(|(_, is_gone)| *is_gone == Ok(true))
        });
        Ok(moved.next().cloned())
    }

    async fn follow_moved_file(
        &self,
        driver: &Arc<dyn Driver>,
        id: &SessionId,
        file: &AgentFile,
        registration: SessionWrite,
    ) -> Result<(), Error> {
        // The session may have been deleted. Its file then stays unlisted in its new place too.
        if let Some(session) = self.sessions.find(id).await?
            && let Some(resume) = session.query(|conversation| conversation.record().resume.clone()).await?
        {
            let resume = driver.session_files().map(|files| files.relocate(&resume, &file.path));
            session.change(Change::Edit(Edit::FileChanged { modified: file.modified, resume })).await?;
        }
        self.store.sessions.save(id, vec![registration]);
        Ok(())
    }
}
