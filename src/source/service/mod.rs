//! Services: starts those of a Procfile, and starts commands again, when a person asks or after a failure.

mod env_file;
mod port;
mod procfile;
mod restarts;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub use port::is_free as is_port_free;
use procfile::Entry;
pub use procfile::{BadFile, Procfile};
pub use restarts::Restarts;

use super::command::{self, Commands, Invocation, Launched, new_command};
use crate::board::{Board, WorkEvent, WorkObserver};
use crate::opencode::{Folder, Location, ShellId};
use crate::process::boot_id;
use crate::store::{self, Store};
use crate::util::folder::{self, Unresponsive};
use crate::work::{Kind, RestartPolicy, Series, Stopper, Work};

/// Procfiles are written for this shell, whichever the person uses.
const SHELL: &str = "/bin/sh";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] BadFile),
    #[error("No port is free for {0}")]
    NoPort(String),
    #[error(transparent)]
    Folder(#[from] Unresponsive),
    #[error(transparent)]
    Command(#[from] command::Error),
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        Self::Command(error.into())
    }
}

#[derive(Clone)]
pub struct ServiceManager {
    board: Board,
    store: Store,
    commands: Commands,
    /// Held from the choice of a port until a record has it.
    bringing_up: Arc<tokio::sync::Mutex<()>>,
}

/// What `up` did about one service.
pub enum BroughtUp {
    Started(Box<Launched>),
    AlreadyRunning(Arc<Work>),
}

/// Makes `work` the first run of a series, if there is a policy.
pub fn begin_series(work: &mut Work, policy: Option<RestartPolicy>) {
    work.service.series = policy.map(|policy| Series::new(policy, work.id.clone(), boot_id()));
}

impl ServiceManager {
    pub fn new(board: Board, store: Store, commands: Commands) -> Self {
        Self { board, store, commands, bringing_up: Arc::default() }
    }

    /// Starts the services of a Procfile that are not running, or only those in `names`. `shared` has all of their
    /// invocation that does not come from the files. The future must be run to its end.
    pub async fn up(
        &self,
        file: PathBuf,
        names: &[String],
        shared: Invocation,
        policy: Option<RestartPolicy>,
    ) -> Result<Vec<BroughtUp>, Error> {
        let procfile = read(file.clone(), shared.environment.clone()).await?;
        for name in names {
            procfile.entry(name, &file)?;
        }
        let directory = file.parent().unwrap_or(&file).to_string_lossy().into_owned();
        let folder: Folder = Location { directory }.resolve().await?;

        let _alone = self.bringing_up.lock().await;
        let mut services = self.store.services.all_newest().await?;
        let mut results = Vec::new();
        for entry in procfile.entries.iter().filter(|entry| names.is_empty() || names.contains(&entry.name)) {
            let mut work =
                new_command(Kind::Command, String::new(), folder.clone(), Some(entry.name.clone()));
            work.service.procfile = Some(file.to_string_lossy().into_owned());
            begin_series(&mut work, policy);
            let mut invocation = shared.clone();
            define(&mut work, &mut invocation, entry, &procfile, &services)?;
            results.push(match self.commands.start(work, invocation, None).await {
                Ok(launched) => {
                    services.push(vec![launched.work.clone()]);
                    BroughtUp::Started(launched.into())
                }
                Err(command::Error::NameTaken { holder, .. }) => {
                    BroughtUp::AlreadyRunning(self.board.get(&holder).await.map_err(command::Error::from)?)
                }
                Err(error) => return Err(error.into()),
            });
        }
        Ok(results)
    }

    /// A person's or an agent's restart. It begins a new series. The future must be run to its end.
    pub async fn restart(
        &self,
        command: &Work,
        by: Stopper,
        observer: Option<Arc<dyn WorkObserver>>,
    ) -> Result<Launched, Error> {
        let (mut work, invocation) = self.next_run(command).await?;
        begin_series(&mut work, command.service.series.as_ref().map(|series| series.policy));
        let launched = self.commands.replace(command, by, work, invocation, observer.clone()).await?;
        if let (Some(observer), Stopper::User) = (observer, by) {
            observer.notify(&launched.work, WorkEvent::Restarted(command.id.clone()));
        }
        Ok(launched)
    }

    /// Whether this server is between stopping a command and listing its restart.
    pub fn is_restarting(&self, command: &ShellId) -> bool {
        self.commands.is_restarting(command)
    }

    /// The command as it was started, but with what its Procfile and `.env` say now.
    async fn next_run(&self, command: &Work) -> Result<(Work, Invocation), Error> {
        let (mut work, mut invocation) = self.commands.copy(command)?;
        if let (Some(file), Some(name)) = (&command.service.procfile, &command.options().name) {
            let procfile = read(file.into(), invocation.environment.clone()).await?;
            let entry = procfile.entry(name, file.as_ref())?;
            work.service.procfile = Some(file.clone());
            define(&mut work, &mut invocation, entry, &procfile, &self.store.services.all_newest().await?)?;
        }
        Ok((work, invocation))
    }
}

async fn read(file: PathBuf, environment: BTreeMap<String, String>) -> Result<Procfile, Error> {
    let folder = file.parent().unwrap_or(&file).to_owned();
    Ok(folder::look(folder, move || Procfile::read(&file, &environment)).await??)
}

/// Gives a run its command, its variables and its port. `services` has the newest run of every service.
fn define(
    work: &mut Work,
    invocation: &mut Invocation,
    entry: &Entry,
    procfile: &Procfile,
    services: &[Vec<Work>],
) -> Result<(), Error> {
    let port = entry
        .port
        .or_else(|| port::choose(work, services))
        .ok_or_else(|| Error::NoPort(entry.name.clone()))?;
    work.command = entry.command.clone();
    work.service.port = Some(port);
    invocation.argv = vec![SHELL.into(), "-c".into(), entry.command.clone()];
    invocation.overrides = procfile.variables.clone();
    invocation.overrides.insert("PORT".into(), port.to_string());
    Ok(())
}
