//! Commands that backroom runs itself, each under a keeper.

mod keeper_client;
mod monitor;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use keeper_client::{KeeperClient, Wire};

use crate::board::{Board, MAX_RUNNING, WorkLinks, WorkObserver, control_channel};
use crate::opencode::{ApiError, ShellId};
use crate::process::children::{self, PASSWORD_VARIABLES, SHELL_VARIABLE};
use crate::process::keeper;
use crate::process::keeper::protocol::{Report, Spec, Status};
use crate::process::{Process, Signal, boot_id};
use crate::store::Store;
use crate::util::{Millis, now_millis};
use crate::work::{Ending, Outcome, Work};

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
        work.keeper = Some(work.id.clone());
        work.details.deadline_at = spec
            .timeout_millis
            .and_then(|millis| work.started_at.checked_add(Millis::try_from(millis).ok()?));
        let (source, controls) = control_channel();
        let links = WorkLinks { source, observer };
        self.board.open(work.clone(), links.clone());
        drop(room);
        let keeper_client = KeeperClient::new(self.clone(), work.clone(), spec.home, links, controls, 0);
        tokio::spawn(keeper_client.run(Some((wire, status))));
        self.store.flush().await;
        Ok(work)
    }

    /// Takes on what one keeper of a dead server holds: a command, what it left behind, or both.
    pub fn adopt(&self, keeper: &ShellId, works: Vec<Work>, observer: Option<Arc<dyn WorkObserver>>) {
        let (source, controls) = control_channel();
        let links = WorkLinks { source, observer };
        let Some(first) = works.iter().min_by_key(|work| (work.session.is_none(), work.started_at)).cloned()
        else {
            return;
        };
        for work in works {
            let observer = links.observer.clone().filter(|_| work.session.is_some());
            self.board.adopt(work, WorkLinks { observer, ..links.clone() });
        }
        let unmatched_from = self.board.log(&first.id).page(0, 0).map_or(0, |page| page.size);
        let home = self.store.state.keeper(keeper);
        tokio::spawn(KeeperClient::new(self.clone(), first, home, links, controls, unmatched_from).run(None));
    }

    /// Clears up after keepers that are gone and have no running work on record, which a crash can leave behind.
    /// Call it under the start-up lock, before this server is announced.
    pub async fn sweep(&self) -> Option<()> {
        let mut needed = Vec::new();
        for id in self.store.running_work_ids().await.ok()? {
            needed.extend(self.board.find(&id).await.ok()?.and_then(|work| work.keeper.clone()));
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
        let (board, id, (source, controls)) = (self.board.clone(), work.id.clone(), control_channel());
        let root = work.identity.as_deref().and_then(Process::from_identity);
        let remains = root.zip(work.session.clone());
        board.adopt(work, WorkLinks { source, observer });
        board.mark_over(&id);
        let end = move || board.end(&id, Ending { at: now_millis(), outcome: Outcome::Lost, discarded: 0 });
        let Some((root, session)) = remains else { return end() };
        // Its agent's keeper should have ended it, but may still be at that, or may have been killed too.
        tokio::spawn(async move {
            let _controls = controls;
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
        if !self.board.has_room() {
            return refuse(format!("At most {MAX_RUNNING} pieces of work may run at once"));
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
