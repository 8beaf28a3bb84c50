//! How what the shells of a local upstream leave running is recognised.

use std::collections::VecDeque;
use std::sync::Mutex;

use crate::opencode::ShellId;
use crate::process::{KEEPER_VARIABLE, Process, Table, own_pid};
use crate::source::leftover::{Host, Signs, Stray, Verdict};
use crate::util::lock;
use crate::work::Work;

/// The upstream's commands have their session's id in this variable, and its MCP and language servers lack it.
const SESSION_MARK: &str = "OPENCODE_SESSION_ID";
/// How many shells are remembered. Past that, the oldest are forgotten.
const MAX_REMEMBERED: usize = 1024;

pub struct UpstreamSigns {
    pub host: Host,
    /// The newest is first.
    shells: Mutex<VecDeque<Work>>,
}

impl UpstreamSigns {
    /// `None` unless the process with the upstream's `pid` is that upstream. Behind a tunnel, it is another one.
    pub fn of(pid: i32, is_supervised: bool) -> Option<Self> {
        let root = Process::of(pid).filter(|root| root.arguments().iter().any(|word| word == "serve"))?;
        let mut ancestors = std::iter::successors(root.parent(), |ancestor| ancestor.parent());
        let keeper =
            ancestors.find(|ancestor| ancestor.parent().is_some_and(|parent| parent.pid == own_pid()));
        let keeper = keeper.filter(|_| is_supervised);
        Some(Self { host: Host { root, keeper }, shells: Mutex::default() })
    }

    /// Nothing is listed until a shell is known.
    pub fn remember(&self, shell: &Work) {
        let mut shells = lock(&self.shells);
        shells.truncate(MAX_REMEMBERED - 1);
        // Its command may be long, and is not needed.
        shells.push_front(Work { command: String::new(), metadata: Default::default(), ..shell.clone() });
    }

    fn shell_where(&self, fits: impl Fn(&Work) -> bool) -> Option<Work> {
        lock(&self.shells).iter().find(|shell| fits(shell)).cloned()
    }

    fn shell_of_session(&self, session: &str) -> Option<Work> {
        self.shell_where(|shell| shell.session.as_deref() == Some(session))
    }
}

impl Signs for UpstreamSigns {
    fn judge(&self, stray: &Stray) -> Verdict {
        let mark = stray.mark(SESSION_MARK);
        let shell = mark.as_deref().and_then(|session| self.shell_of_session(session));
        let shell =
            shell.or_else(|| self.shell_where(|shell| shell.pid == stray.table.session(stray.process)));
        if shell.is_none() && mark.is_none() && stray.would_show_marks() {
            return Verdict::Helper;
        }
        // If its shell is unknown, so is its session. It is listed in the project that was used last.
        let unknown = || Some(Work { session: None, ..self.shell_where(|_| true)? });
        match shell.or_else(unknown) {
            Some(shell) => Verdict::left(Work { id: ShellId::mint(), ..shell }),
            None => Verdict::Pending,
        }
    }

    /// Only the sessions that this upstream has run a shell for count.
    fn marked(&self, table: &Table) -> Vec<Process> {
        if self.host.keeper.is_some() {
            return Vec::new();
        }
        let names = [SESSION_MARK, KEEPER_VARIABLE];
        let upstreams = table.marks(self.host.root, &names);
        let is_marked = |process: &Process| {
            let marks = table.marks(*process, &names);
            // A command that a shell has asked backroom to run has that shell's mark too, and a keeper of its own.
            marks.get(KEEPER_VARIABLE) == upstreams.get(KEEPER_VARIABLE)
                && marks.get(SESSION_MARK).is_some_and(|session| self.shell_of_session(session).is_some())
        };
        table.processes().filter(|process| *process > self.host.root).filter(is_marked).collect()
    }
}
