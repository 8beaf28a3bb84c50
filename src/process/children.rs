//! The server's own children. It is a subreaper, so one task reaps for all, and nobody else may wait.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::process::{Command, ExitStatus};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use super::keeper::protocol::Status;
use super::{
    Accuracy, Ended, Evidence, Family, Mark, Part, Process, Reaped, SHUTDOWN_GRACE, Signal, Table,
    Termination, off_thread, own_pid, reap, sampler, sys, without_shared_daemons,
};
use crate::util::{self, lock};

/// The variables that hold the server's password.
pub const OWN_PASSWORD_VARIABLES: [&str; 2] = ["OPENCODE_PASSWORD", "OPENCODE_SERVER_PASSWORD"];
/// The variables that hold the server's password or the upstream's. No child inherits them.
pub const PASSWORD_VARIABLES: [&str; 3] =
    [OWN_PASSWORD_VARIABLES[0], OWN_PASSWORD_VARIABLES[1], "BACKROOM_UPSTREAM_PASSWORD"];
/// Holds the id of an agent's session, in the agent and in all that it starts.
pub const SESSION_VARIABLE: &str = "BACKROOM_SESSION";
/// Holds the id of a command that we run, in that command and in all that it starts.
pub const SHELL_VARIABLE: &str = "BACKROOM_SHELL";
/// Enough for the most work that may run, with its logs and clients.
const WANTED_DESCRIPTORS: u64 = 10_240;
/// `end_strays` gives up on a process that SIGKILL does not end after this many tries.
const MAX_STRAY_STEPS: usize = 200;
/// How long `end_stalled_keeper` waits for SIGKILL to take effect.
const KILL_WAIT: Duration = Duration::from_secs(5);

/// The children that we started, and where to send the exit status of each. Any other child is an orphan.
static AWAITED: Mutex<BTreeMap<i32, oneshot::Sender<ExitStatus>>> = Mutex::new(BTreeMap::new());
/// The limit on descriptors before we raised it. Children get it back.
static INHERITED_LIMIT: OnceLock<Rlimit> = OnceLock::new();

pub struct Child {
    pub process: Process,
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
    pub exit: oneshot::Receiver<ExitStatus>,
}

/// Makes this process a subreaper, raises its limit on descriptors, and starts the task that reaps its children.
pub fn take_charge() -> io::Result<()> {
    sys::become_subreaper();
    sys::pin_executable();
    sys::keep_descriptors_from_children();
    let limit = *INHERITED_LIMIT.get_or_init(|| getrlimit(Resource::Nofile));
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(WANTED_DESCRIPTORS);
    if limit.current.is_some_and(|current| current < wanted) {
        setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit })?;
    }
    let mut child_ended = signal(SignalKind::child())?;
    // A script may have started children and then replaced itself with us. Those are not orphans to be ended.
    for child in sampler::around(own_pid(), Instant::now(), Accuracy::Exact).children(own_pid()) {
        let (waiter, _) = oneshot::channel();
        lock(&AWAITED).insert(child.pid, waiter);
    }
    util::spawn(async move {
        while child_ended.recv().await.is_some() {
            reap_ended();
        }
    });
    Ok(())
}

fn reap_ended() {
    let mut awaited = lock(&AWAITED);
    while let Reaped::Child(pid, status) = reap() {
        if let Some(waiter) = awaited.remove(&pid) {
            // The caller may have dropped the receiver.
            let _ = waiter.send(status);
        }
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
    // The lock keeps the child from being reaped, or taken for an orphan, before it is recorded.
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
    let family = Family::new(Evidence { leader: root.filter(|root| root.is_alive()), ..Evidence::default() });
    let mark = Mark::new(SHELL_VARIABLE, id);
    end_strays(move |table| {
        family.adopt(table.processes().filter(|process| table.marks(*process, &[mark.name]).has(&mark)));
        family.members(table)
    })
    .await;
}

/// Ends an agent or its work, now that no keeper holds it. Other work has the session's mark too, so the mark
/// alone is no reason to end a process.
pub async fn end_agent_remains(root: Process, session: &str) {
    let family = Family::led_by(root);
    let mark = Mark::new(SESSION_VARIABLE, session);
    // Once the root is gone, its pid may name an unrelated session, so each member must have the mark too.
    let root_is_alive = root.is_alive();
    end_strays(move |table| {
        let members = family.members(table).into_iter();
        let has_mark = |member: Process| table.marks(member, &[mark.name]).has(&mark);
        table.with_descendants(members.filter(|member| root_is_alive || has_mark(*member)))
    })
    .await;
}

/// Ends all that a keeper holds, and then the keeper, when it does not answer. The keeper records no ending.
pub async fn end_stalled_keeper(status: &Status, grace: Duration) -> Ended {
    if status.boot != sys::boot_id() {
        return Ended { needed_kill: false };
    }
    // The keeper goes last, because what has detached can be found only while it is beneath the keeper.
    let family = Family::new(Evidence::kept(status.keeper, Some(status.root), Part::Whole));
    let ended = family.end(Termination::new(grace), grace.saturating_add(KILL_WAIT)).await;
    status.keeper.signal(Signal::KILL);
    ended.unwrap_or_else(|survivors| {
        tracing::warn!("after SIGKILL, {survivors}");
        Ended { needed_kill: true }
    })
}

/// Ends what one of our keepers held when it was killed.
pub async fn kill_orphans(keeper: Process) {
    let family = Family::new(Evidence::kept(keeper, None, Part::Whole));
    end_strays(move |table| family.members(table)).await;
}

/// Ends the orphans that have become our children, and whatever `identify` finds elsewhere.
async fn end_strays(mut identify: impl FnMut(&Table) -> HashSet<Process> + Send + 'static) {
    let mut termination = Termination::new(SHUTDOWN_GRACE);
    let mut signal_strays = move || {
        let table = sampler::everything(Instant::now(), Accuracy::Exact);
        // A keeper's death must be known before we signal what it held. Otherwise its agent would report those
        // deaths as the work's own endings.
        reap_ended();
        let orphans = table.children(own_pid()).filter(|child| !lock(&AWAITED).contains_key(&child.pid));
        let strays = without_shared_daemons(&table.with_descendants(orphans) | &identify(&table), &table);
        termination.step(&strays, &table);
        !strays.is_empty()
    };
    for _ in 0..MAX_STRAY_STEPS {
        let found;
        (found, signal_strays) = off_thread(move || (signal_strays(), signal_strays)).await;
        if !found {
            return;
        }
        tokio::time::sleep(Termination::INTERVAL).await;
    }
    tracing::warn!("some processes of a killed keeper outlived SIGKILL");
}
