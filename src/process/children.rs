//! The server's own children. It is a subreaper, so one task reaps for all, and nobody else may wait.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::termination::without_shared_daemons;
use super::{Family, Process, Reach, Reaped, SHUTDOWN_GRACE, Table, Termination, own_pid, reap, sys};
use crate::util::lock;

/// The variables that hold the server's password.
pub const OWN_PASSWORD_VARIABLES: [&str; 2] = ["OPENCODE_PASSWORD", "OPENCODE_SERVER_PASSWORD"];
/// Those, and the one for the upstream's. No child inherits them.
pub const PASSWORD_VARIABLES: [&str; 3] =
    [OWN_PASSWORD_VARIABLES[0], OWN_PASSWORD_VARIABLES[1], "BACKROOM_UPSTREAM_PASSWORD"];
/// Names the session of an agent, to it and to all that it starts.
pub const SESSION_VARIABLE: &str = "BACKROOM_SESSION";
/// The same for a command that we run, and its id.
pub const SHELL_VARIABLE: &str = "BACKROOM_SHELL";
/// Enough for the most work that may run, with its logs and clients.
const WANTED_DESCRIPTORS: u64 = 10_240;
/// `end_strays` gives up on a process that SIGKILL does not end after this many tries.
const MAX_STRAY_STEPS: usize = 200;

static AWAITED: Mutex<BTreeMap<i32, oneshot::Sender<ExitStatus>>> = Mutex::new(BTreeMap::new());
static INHERITED_LIMIT: OnceLock<Rlimit> = OnceLock::new();

pub struct Child {
    pub process: Process,
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
    pub exit: oneshot::Receiver<ExitStatus>,
}

/// Makes this process the parent of last resort for all that it starts, and reaps them from now on.
pub fn take_charge() -> io::Result<()> {
    sys::become_subreaper();
    sys::keep_descriptors_from_children();
    let limit = *INHERITED_LIMIT.get_or_init(|| getrlimit(Resource::Nofile));
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS);
    if limit.current.is_some_and(|current| current < wanted) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit })?;
    }
    let mut child_ended = signal(SignalKind::child())?;
    // What a script started before it replaced itself with us is no stray.
    let table = Table::around(own_pid());
    lock(&AWAITED).extend(table.children(own_pid()).map(|child| (child.pid, oneshot::channel().0)));
    tokio::spawn(async move {
        while child_ended.recv().await.is_some() {
            reap_ended();
        }
    });
    Ok(())
}

fn reap_ended() {
    let mut awaited = lock(&AWAITED);
    while let Reaped::Child(pid, status) = reap() {
        awaited.remove(&pid).map(|waiter| waiter.send(status));
    }
}

pub fn descriptor_limit() -> usize {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS) as usize
}

/// Starts a child in a session of its own, so that a signal to the server's group misses it.
pub fn spawn(command: &mut Command) -> io::Result<Child> {
    for variable in PASSWORD_VARIABLES {
        // An OpenCode that we start is given a password of its own.
        if command.get_envs().all(|(name, _)| name != variable) {
            command.env_remove(variable);
        }
    }
    sys::in_new_session(command, INHERITED_LIMIT.get().copied());
    let mut awaited = lock(&AWAITED);
    let mut child = command.spawn()?;
    let pid = child.id() as i32;
    let (waiter, exit) = oneshot::channel();
    awaited.insert(pid, waiter);
    Ok(Child {
        process: Process::of(pid).ok_or_else(|| io::Error::other("the new process cannot be inspected"))?,
        stdin: child.stdin.take().map(Into::into),
        stdout: child.stdout.take().map(Into::into),
        stderr: child.stderr.take().map(Into::into),
        exit,
    })
}

/// Ends what is left of command `id`, now that no keeper holds it: what its `root` leads, and all that has its mark.
pub async fn end_command_remains(root: Option<Process>, id: &str) {
    let mut family = root.filter(|root| root.is_alive()).map(|root| Family::new(Reach::of_root(root)));
    let mark = format!("{SHELL_VARIABLE}={id}");
    end_strays(|table| {
        let marked = table.processes().filter(|process| sys::environment(process.pid).contains(&mark));
        table.with_descendants(family.iter_mut().flat_map(|family| family.members(table)).chain(marked))
    })
    .await;
}

/// Ends an agent or its work, now that no keeper holds it. A session's mark is on other work too, so it alone
/// condemns nothing.
pub async fn end_agent_remains(root: Process, session: &str) {
    let (mut family, mark) = (Family::new(Reach::of_root(root)), format!("{SESSION_VARIABLE}={session}"));
    // Once the leader is gone, its number may have passed to a stranger's session, whose leader has gone too.
    let certain = root.is_alive();
    end_strays(|table| {
        let members = family.members(table).into_iter();
        table.with_descendants(
            members.filter(|member| certain || sys::environment(member.pid).contains(&mark)),
        )
    })
    .await;
}

/// Ends what a killed keeper of our own has left to us.
pub async fn kill_orphans() {
    end_strays(|_| HashSet::new()).await;
}

/// Ends all that has fallen to us, and whatever `identified` finds elsewhere.
async fn end_strays(mut identified: impl FnMut(&Table) -> HashSet<Process>) {
    let mut termination = Termination::new(SHUTDOWN_GRACE);
    for _ in 0..MAX_STRAY_STEPS {
        let table = Table::everything();
        // A keeper's death must be known before we signal what it held, or its agent would be heard to report that.
        reap_ended();
        let fallen = table.children(own_pid()).filter(|child| !lock(&AWAITED).contains_key(&child.pid));
        let strays = without_shared_daemons(&table.with_descendants(fallen) | &identified(&table), &table);
        if strays.is_empty() {
            return;
        }
        termination.step(&strays, &table);
        tokio::time::sleep(Termination::INTERVAL).await;
    }
    tracing::warn!("some processes of a killed keeper outlived SIGKILL");
}
