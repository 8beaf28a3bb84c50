//! Commands that backroom runs itself, each under a keeper.

mod keeper_client;
mod monitor;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use keeper_client::{KeeperClient, Wire};

use crate::board::{self, Board, WorkObserver};
use crate::opencode::{ApiError, Location, ShellId};
use crate::process::children::{self, PASSWORD_VARIABLES, SHELL_VARIABLE};
use crate::process::keeper;
use crate::process::keeper::protocol::{Report, Spec, Status};
use crate::process::{Process, Signal, boot_id};
use crate::store::Store;
use crate::util::{Millis, now_millis};
use crate::work::{Kind, Origin, Outcome, Work};

#[derive(Clone)]
pub struct Commands {
    pub board: Board,
    pub store: Store,
    /// How long a keeper waits for a server.
    pub orphan_seconds: u64,
    /// Held from the check for room until the work is listed.
    pub launching: Arc<tokio::sync::Mutex<()>>,
}

/// How to run a piece of work.
pub struct Invocation {
    /// The program and its arguments.
    pub argv: Vec<String>,
    pub environment: BTreeMap<String, String>,
    pub timeout_millis: Option<u64>,
}

impl Invocation {
    /// Runs a command line as OpenCode does: by the user's shell, in the server's environment.
    pub fn in_shell(line: &str, timeout_millis: Option<u64>) -> Self {
        let mut environment = own_environment();
        let shells = [environment.get("SHELL").map_or("", String::as_str), "/bin/bash"];
        let shell =
            shells.into_iter().find(|shell| Path::new(shell).is_file()).unwrap_or("/bin/sh").to_owned();
        environment.insert("TERM".into(), "xterm-256color".into());
        environment.insert("OPENCODE_TERMINAL".into(), "1".into());
        Self { argv: vec![shell, "-c".into(), line.into()], environment, timeout_millis }
    }
}

/// Describes a command that backroom is about to start, under a new id.
pub fn new_command(kind: Kind, command: String, location: Location) -> Work {
    let id = ShellId::mint();
    let real_directory = location.real();
    Work::new(
        id.clone(),
        Origin::Command { keeper: id },
        kind,
        command,
        location,
        real_directory,
        now_millis(),
    )
}

/// This process's environment, but for any variable that is not UTF-8.
pub fn own_environment() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

impl Commands {
    /// Starts `work` and lists it. On return it is recorded, so a later server can adopt it.
    pub async fn start(
        &self,
        mut work: Work,
        invocation: Invocation,
        observer: Option<Arc<dyn WorkObserver>>,
    ) -> Result<Work, ApiError> {
        let room = self.launching.lock().await;
        let spec = self.spec(&work, invocation)?;
        let (wire, status) = match launch(&spec).await {
            Ok(launched) => launched,
            Err(error) => {
                let _ = std::fs::remove_dir_all(&spec.home.0);
                return Err(ApiError::refused(format!("The command did not start: {error}")));
            }
        };
        work.shell = spec.program;
        work.pid = Some(status.root.pid);
        work.details.deadline_at = spec
            .timeout_millis
            .and_then(|millis| work.started_at.checked_add(Millis::try_from(millis).ok()?));
        let running =
            HashMap::from([(work.id.clone(), self.board.open_admitted(work.clone(), observer.clone()))]);
        drop(room);
        let keeper_client = KeeperClient::new(self.clone(), work.clone(), spec.home, observer, running, 0);
        tokio::spawn(keeper_client.run(Some((wire, status))));
        self.store.flush().await;
        Ok(work)
    }

    /// Takes on what one keeper of a dead server holds: a command, what it left behind, or both.
    pub fn adopt(&self, keeper: &ShellId, works: Vec<Work>, observer: Option<Arc<dyn WorkObserver>>) {
        let Some(first) = works.iter().min_by_key(|work| (work.session.is_none(), work.started_at)).cloned()
        else {
            return;
        };
        let mut running = HashMap::new();
        for work in works {
            let observer = if work.session.is_some() { observer.clone() } else { None };
            running.insert(work.id.clone(), self.board.adopt(work, observer));
        }
        let unmatched_from = self.board.log(&first.id).page(0, 0).map_or(0, |page| page.size);
        let home = self.store.state.keeper(keeper);
        tokio::spawn(
            KeeperClient::new(self.clone(), first, home, observer, running, unmatched_from).run(None),
        );
    }

    /// Clears up after keepers that are gone and have no running work on record, which a crash can leave behind.
    /// Call it under the start-up lock, before this server is announced.
    pub async fn sweep(&self) -> Option<()> {
        let mut needed = Vec::new();
        for id in self.store.running_work_ids().await.ok()? {
            needed.extend(self.store.work(&id).await.ok()?.and_then(|(work, _)| work.keeper().cloned()));
        }
        let folders = std::fs::read_dir(self.store.state.keepers()).ok()?.flatten();
        for id in folders
            .filter_map(|folder| folder.file_name().to_str()?.parse().ok())
            .filter(|id| !needed.contains(id))
        {
            let home = self.store.state.keeper(&id);
            let status = home.read_status().ok();
            let gone = match &status {
                Some(status) => status.boot != boot_id() || !status.keeper.is_alive(),
                // It died as it began, unless another server is starting it just now.
                None => self.store.state.servers().is_empty(),
            };
            if gone {
                end_remains(&id, status.as_ref()).await;
                let _ = std::fs::remove_dir_all(home.0);
            }
        }
        Some(())
    }

    /// Settles work of a dead server that had no keeper of its own. How it ended was not seen.
    pub fn settle(&self, work: Work, observer: Option<Arc<dyn WorkObserver>>) {
        let root = match &work.origin {
            Origin::Agent { identity: Some(identity) } => Process::from_identity(identity),
            _ => None,
        };
        let remains = root.zip(work.session.clone());
        let work = self.board.adopt(work, observer);
        work.mark_over();
        let end = move || work.end(Outcome::Lost);
        let Some((root, session)) = remains else { return end() };
        // Its agent's keeper should have ended it, but may still be at that, or may have been killed too.
        tokio::spawn(async move {
            children::end_agent_remains(root, &session).await;
            end();
        });
    }

    fn spec(&self, work: &Work, invocation: Invocation) -> Result<Spec, ApiError> {
        let Invocation { argv, mut environment, timeout_millis } = invocation;
        let refuse = |reason: String| Err(ApiError::refused(reason));
        let Some((program, arguments)) = argv.split_first() else {
            return refuse("command: it is empty".into());
        };
        if argv.iter().any(|word| word.contains('\0')) {
            return refuse("command: it holds a NUL character".into());
        }
        if !Path::new(&work.cwd).is_dir() {
            return refuse(format!("cwd: {} is not a directory", work.cwd));
        }
        if self.board.room() == 0 {
            return refuse(board::Error::Full.to_string());
        }
        monitor::filter(work).map_err(|error| ApiError::refused(format!("filter: {error}")))?;
        environment.retain(|name, _| !PASSWORD_VARIABLES.contains(&&**name));
        environment.insert("PWD".into(), work.cwd.clone());
        environment.insert(SHELL_VARIABLE.into(), work.id.to_string());
        Ok(Spec {
            id: work.id.clone(),
            program: program.clone(),
            arguments: arguments.to_vec(),
            cwd: work.cwd.clone().into(),
            environment: environment.into_iter().collect(),
            timeout_millis: timeout_millis.filter(|&millis| millis > 0),
            takes_input: work.details.takes_input == Some(true),
            home: self.store.state.keeper(&work.id),
            logs: self.store.state.logs(),
            log_bytes: self.board.log_bytes(),
            orphan_seconds: self.orphan_seconds,
        })
    }
}

/// Ends whatever keeper `id` still held when it went. `status` is the last that it wrote.
async fn end_remains(id: &ShellId, status: Option<&Status>) {
    if status.is_none_or(|status| status.boot == boot_id() && !status.is_finished()) {
        children::end_command_remains(status.map(|status| status.root), id).await;
    }
}

async fn launch(spec: &Spec) -> io::Result<(Wire, Status)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    let keeper = children::spawn(
        keeper::for_command()?
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null()),
    )?;
    let mut wire = Wire::new(ours)?;
    wire.send(spec).await?;
    match wire.receive().await {
        Some(Report::Status(status)) => Ok((wire, status)),
        Some(Report::Failed(reason)) => Err(io::Error::other(reason)),
        _ => {
            // It may have started the command, which falls to us once the keeper is wholly gone.
            keeper.process.signal(Signal::KILL);
            let _ = keeper.exit.await;
            children::kill_orphans().await;
            Err(io::Error::other("its keeper died"))
        }
    }
}
