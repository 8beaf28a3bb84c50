//! Commands that backroom runs itself, each under a keeper.

mod connection;
mod error;
mod invocation;
mod keeper_client;
mod monitor;

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use connection::Connection;
pub use error::Error;
use futures_util::future::join_all;
pub use invocation::{Invocation, environment_warnings, own_environment};
use keeper_client::{Context, KeeperClient, end_remains};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::board::{self, Board, MAX_RUNNING, WorkObserver};
use crate::opencode::{Folder, ShellId};
use crate::process::children::{self, PASSWORD_VARIABLES, SHELL_VARIABLE};
use crate::process::keeper::protocol::{Launch, Options, Report, Request, Spec, Status};
use crate::process::{Signal, boot_id, keeper};
use crate::store::{self, Store};
use crate::util::{Millis, folder, lock, now_millis, spawn};
use crate::work::{
    Change, CommandOptions, Details, Kind, Origin, Outcome, Role, RunRefusal, Service, Stopper, Work,
    check_name,
};

/// How long a new keeper has to start its command.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a keeper that was sent SIGKILL has to go.
const KEEPER_EXIT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_GRACE_MILLIS: u64 = 3600 * 1000;

#[derive(Clone)]
pub struct Commands {
    context: Context,
    /// How long a keeper waits for a server.
    orphan_seconds: u64,
    /// Whether a command outlives the server, unless its invocation says.
    keeps_by_default: bool,
    /// A permit is held for each command that is being launched, since the board does not count it yet.
    launches: Arc<Semaphore>,
    restarting: Arc<Mutex<HashSet<ShellId>>>,
}

pub struct Launched {
    pub work: Work,
    /// The attributes that it could not be given.
    pub warnings: Vec<String>,
}

/// Marks a command as being restarted, until it is dropped.
struct Restart<'a>(&'a Mutex<HashSet<ShellId>>, &'a ShellId);

impl Drop for Restart<'_> {
    fn drop(&mut self) {
        lock(self.0).remove(self.1);
    }
}

/// Describes a command that backroom is about to start, under a new id.
pub fn new_command(kind: Kind, command: String, folder: Folder, name: Option<String>) -> Work {
    let id = ShellId::mint();
    let origin =
        Origin::Command { keeper: id.clone(), options: CommandOptions { name, ..CommandOptions::default() } };
    Work::new(id, origin, kind, command, folder.location, folder.real, now_millis())
}

impl Commands {
    pub fn new(board: Board, store: Store, orphan_seconds: u64, keeps_by_default: bool) -> Self {
        Self {
            context: Context { board, store, handing_over: CancellationToken::new() },
            orphan_seconds,
            keeps_by_default,
            launches: Arc::new(Semaphore::new(MAX_RUNNING)),
            restarting: Arc::default(),
        }
    }

    /// Starts `work` and lists it. It is recorded before it runs, so a crash cannot leave it unlisted. The future must
    /// be run to its end.
    pub async fn start(
        &self,
        mut work: Work,
        mut invocation: Invocation,
        observer: Option<Arc<dyn WorkObserver>>,
    ) -> Result<Launched, Error> {
        let Context { board, store, .. } = &self.context;
        validate(&work, &invocation).await?;
        let launching = self.launches.try_acquire().map_err(|_| board::Error::Full)?;
        if MAX_RUNNING - self.launches.available_permits() > board.room() {
            return Err(board::Error::Full.into());
        }
        invocation.environment.retain(|name, _| !PASSWORD_VARIABLES.contains(&&**name));
        invocation.keep.get_or_insert(self.keeps_by_default);
        describe(&mut work, &invocation);
        let replaced = self.record(&work).await?;
        let (connection, status, warnings) = match self.launch(&work, invocation).await {
            Ok(launched) => launched,
            Err(error) => {
                let _ = std::fs::remove_dir_all(store.state.keeper(&work.id).0);
                board.log(&work.id).remove();
                store.work.delete(&work.id);
                if !replaced.is_empty() {
                    board.amend(&store.services.reinstate(&replaced).await.unwrap_or_default());
                }
                return Err(Error::Launch(error));
            }
        };
        work.pid = Some(status.root.pid);
        let handle = board.open_admitted(work.clone(), observer.clone());
        drop(launching);
        let span = handle.span();
        let mut client =
            KeeperClient::new(self.context.clone(), work.id.clone(), work.clone(), observer, vec![handle]);
        client.mirror(status).await;
        spawn(client.run(Some(connection)).instrument(span));
        Ok(Launched { work, warnings })
    }

    /// Describes a new run of a command, as that was started.
    pub fn copy(&self, command: &Work) -> Result<(Work, Invocation), Error> {
        let id = &command.id;
        if !command.options().restartable {
            return Err(Error::NotRestartable(id.clone()));
        }
        let invocation = Invocation::load(&self.context.store.state.invocation(id))
            .map_err(|error| Error::InvocationLost { id: id.clone(), error })?;
        let filter = command.details.monitor().and_then(|monitor| monitor.filter.clone());
        let folder = Folder { location: command.location.clone(), real: command.real_directory.clone() };
        let name = command.options().name.clone();
        let work = Work {
            cwd: command.cwd.clone(),
            session: command.session.clone(),
            metadata: command.metadata.clone(),
            role: command.role,
            details: Details {
                takes_input: command.details.takes_input,
                description: command.details.description.clone(),
                ..Details::with_filter(command.kind(), filter)
            },
            service: Service { replaces: Some(id.clone()), ..Service::default() },
            ..new_command(command.kind(), command.command.clone(), folder, name)
        };
        Ok((work, invocation))
    }

    /// Stops a command with all that it left behind, and starts `work` in its place. The future must be run to its end.
    pub async fn replace(
        &self,
        command: &Work,
        by: Stopper,
        work: Work,
        invocation: Invocation,
        observer: Option<Arc<dyn WorkObserver>>,
    ) -> Result<Launched, Error> {
        let Context { board, store, .. } = &self.context;
        if !lock(&self.restarting).insert(command.id.clone()) {
            return Err(Error::Restarting(command.id.clone()));
        }
        let _restart = Restart(&self.restarting, &command.id);
        // Nothing is stopped if it plainly could not be started again.
        validate(&work, &invocation).await?;
        let running = store.work.running_of_keeper(&command.id).await?;
        for stopped in join_all(running.iter().map(|id| board.stop_run(id, by))).await {
            stopped?;
        }
        self.start(Work { started_at: now_millis(), ..work }, invocation, observer).await
    }

    pub fn is_restarting(&self, command: &ShellId) -> bool {
        lock(&self.restarting).contains(command)
    }

    /// Sets the time between SIGTERM and SIGKILL for the stops of a running command.
    pub async fn set_grace(&self, id: &ShellId, grace_millis: u64) -> Result<(), Error> {
        let Context { board, store, .. } = &self.context;
        if grace_millis > MAX_GRACE_MILLIS {
            return Err(Error::GraceTooLong);
        }
        board.ensure_ours(id).await?;
        let work = board.get(id).await?;
        if work.ending.is_some() {
            return Ok(());
        }
        let keeper = work.keeper().ok_or_else(|| Error::NoGrace(id.clone()))?;
        if let Ok(status) = store.state.keeper(keeper).read_status() {
            let request = Request::StopWithGrace { id: id.clone(), outcome: Outcome::User, grace_millis };
            status.check(&request).map_err(|error| Error::KeeperTooOld { id: id.clone(), error })?;
        }
        board.change(id, Change::GraceMillis(grace_millis));
        Ok(())
    }

    /// Leaves every command running, for another server to take over.
    pub fn hand_over(&self) {
        self.context.handing_over.cancel();
    }

    pub fn is_handing_over(&self) -> bool {
        self.context.handing_over.is_cancelled()
    }

    /// Takes on what one keeper of a dead server holds: a command, what it left behind, or both. On return the board
    /// has all that the keeper last recorded.
    pub async fn adopt(&self, keeper: ShellId, works: Vec<Work>, observer: Option<Arc<dyn WorkObserver>>) {
        let board = &self.context.board;
        let Some(first) = works.iter().min_by_key(|work| (work.session.is_none(), work.started_at)).cloned()
        else {
            return;
        };
        let adopt = |work: Work| {
            let observer = if work.session.is_some() { observer.clone() } else { None };
            board.adopt(work, observer)
        };
        let handles: Vec<_> = works.into_iter().map(adopt).collect();
        let span = handles[0].span();
        let mut client = KeeperClient::new(self.context.clone(), keeper, first, observer, handles);
        client.read_status_file().await;
        spawn(client.run(None).instrument(span));
    }

    /// Clears up after keepers that are gone and have no running work on record, which a crash can leave behind.
    pub async fn sweep(&self) -> Result<(), store::Error> {
        let store = &self.context.store;
        // A command is recorded before its folder is made, so the folders must be listed first.
        let folders = std::fs::read_dir(store.state.keepers()).into_iter().flatten().flatten();
        let mut ids: HashSet<ShellId> =
            folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok()).collect();
        for needed in store.work.running_keepers().await? {
            ids.remove(&needed);
        }
        for id in ids {
            let home = store.state.keeper(&id);
            let status = home.read_status().ok();
            if status.as_ref().is_none_or(|status| status.boot != boot_id() || !status.keeper.is_alive()) {
                end_remains(&id, status.as_ref()).await;
                let _ = std::fs::remove_dir_all(home.0);
            }
        }
        Ok(())
    }

    /// Stores the record of a command that is about to start, unless its name is taken. Gives the earlier run.
    async fn record(&self, work: &Work) -> Result<Vec<Work>, Error> {
        let Context { board, store, .. } = &self.context;
        if work.options().name.is_none() && work.service.replaces.is_none() {
            store.work.commit(work).await?;
            return Ok(Vec::new());
        }
        let mut verdict = store.services.commit_run(work).await?;
        if let Err(RunRefusal::NameTaken(holder)) = &verdict {
            // The holder may have ended while its server was dead. Asking about it finds that out.
            board.find(holder).await?;
            verdict = store.services.commit_run(work).await?;
        }
        let name = work.options().name.clone().unwrap_or_default();
        verdict.inspect(|replaced| board.amend(replaced)).map_err(|refusal| match refusal {
            RunRefusal::NameTaken(holder) => Error::NameTaken { name, holder },
            RunRefusal::NotDue => Error::NotDue,
        })
    }

    async fn launch(
        &self,
        work: &Work,
        invocation: Invocation,
    ) -> io::Result<(Connection, Status, Vec<String>)> {
        let Context { board, store, .. } = &self.context;
        if work.options().restartable {
            invocation.save(&store.state.invocation(&work.id))?;
        }
        let Invocation {
            argv,
            mut environment,
            overrides,
            attributes,
            timeout_millis,
            grace_millis,
            tty,
            keep,
        } = invocation;
        environment.extend(overrides);
        environment.insert("PWD".into(), work.cwd.clone());
        environment.insert(SHELL_VARIABLE.into(), work.id.to_string());
        let spec = Spec {
            id: work.id.clone(),
            program: argv[0].clone(),
            arguments: argv[1..].to_vec(),
            cwd: work.cwd.clone().into(),
            environment: environment.into_iter().collect(),
            timeout_millis: timeout_millis.filter(|&millis| millis > 0),
            takes_input: work.details.takes_input == Some(true),
            home: store.state.keeper(&work.id),
            logs: store.state.logs(),
            log_bytes: board.log_bytes(),
            orphan_seconds: self.orphan_seconds,
        };
        let options = Options { keep: keep == Some(true), grace_millis, tty };
        start_keeper(&Launch { spec, options, attributes }).await
    }
}

async fn validate(work: &Work, invocation: &Invocation) -> Result<(), Error> {
    if invocation.argv.is_empty() {
        return Err(Error::Empty);
    }
    if invocation.argv.iter().any(|word| word.contains('\0')) {
        return Err(Error::Nul);
    }
    if !folder::is_dir(&work.cwd).await? {
        return Err(Error::NoDirectory(work.cwd.clone()));
    }
    if invocation.grace_millis.is_some_and(|millis| millis > MAX_GRACE_MILLIS) {
        return Err(Error::GraceTooLong);
    }
    if let Some(name) = &work.options().name {
        check_name(name)?;
    } else if work.service.series.is_some() {
        return Err(Error::PolicyWithoutName);
    }
    monitor::filter(work)?;
    Ok(())
}

/// Adds to the record what follows from the invocation.
fn describe(work: &mut Work, invocation: &Invocation) {
    work.shell = invocation.argv[0].clone();
    let details = &mut work.details;
    let timeout = invocation.timeout_millis.filter(|&millis| millis > 0);
    details.deadline_at =
        timeout.and_then(|millis| work.started_at.checked_add(Millis::try_from(millis).ok()?));
    if invocation.tty.is_some() {
        details.takes_input = Some(true);
    }
    let options = CommandOptions {
        name: work.options().name.clone(),
        tty: invocation.tty.is_some(),
        keep: invocation.keep == Some(true),
        restartable: work.role != Role::Foreground,
        grace_millis: invocation.grace_millis,
    };
    work.origin = Origin::Command { keeper: work.id.clone(), options };
}

async fn start_keeper(launch: &Launch) -> io::Result<(Connection, Status, Vec<String>)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let mut connection = Connection::new(ours)?;
    let keeper = children::spawn(
        keeper::for_command()?
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null()),
    )?;
    connection.send(launch);
    let mut warnings = Vec::new();
    let outcome = async {
        loop {
            match connection.receive().await {
                Some(Report::Warning(warning)) => warnings.push(warning),
                report => return report,
            }
        }
    };
    let reason = match timeout(LAUNCH_TIMEOUT, outcome).await {
        Ok(Some(Report::Status(status))) => return Ok((connection, status, warnings)),
        Ok(Some(Report::Failed(reason))) => return Err(io::Error::other(reason)),
        Ok(_) => "its keeper died".to_owned(),
        Err(_) => format!("its keeper did not answer within {} s", LAUNCH_TIMEOUT.as_secs()),
    };
    // The keeper may have started the command, which becomes our child once the keeper is gone.
    keeper.process.signal(Signal::KILL);
    let _ = timeout(KEEPER_EXIT_TIMEOUT, keeper.exit).await;
    children::kill_orphans(keeper.process).await;
    Err(io::Error::other(reason))
}
