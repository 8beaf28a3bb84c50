//! The rules that find agents' work in a process table. They are the same for all agents, and all of it blocks.
//!
//! - A **command** is a child of an agent that leads a process session and has the agent's marks for commands. Its
//!   row has all that `Family` ties to it, and whatever writes to its output.
//! - A **leftover** is any other process with such marks that no row of that conversation has. Its row has what it
//!   starts.
//! - An agent's own processes are never work. Neither is backroom, nor anything that backroom runs.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;

use super::{AgentPart, FoundWork, RunningAgent, Sign, Watcher, file_name, shell_script};
use crate::process::children::{SESSION_VARIABLE, SHELL_VARIABLE};
use crate::process::{
    Accuracy, Evidence, Family, KEEPER_VARIABLE, Marks, Process, STDERR, STDIN, STDOUT, Stream, StreamKind,
    Table, own_pid, sampler,
};
use crate::work::Watched;

const HOME_VARIABLE: &str = "HOME";
/// What has one of these is listed by the server that runs it.
const OWN_VARIABLES: [&str; 3] = [KEEPER_VARIABLE, SESSION_VARIABLE, SHELL_VARIABLE];

/// Unrelated processes share it, so it ties none to another.
static NULL_DEVICE: LazyLock<Option<Stream>> =
    LazyLock::new(|| Stream::of(std::fs::File::open("/dev/null").ok()?));

pub struct Survey {
    /// All agents, since one that is not connected may run beneath the command of one that is.
    watchers: Vec<Arc<dyn Watcher>>,
    variables: Vec<&'static str>,
    home: String,
    own_pid: i32,
    /// By their first process.
    pub tracked: HashMap<Process, Tracked>,
    /// The agents' own processes in the last table, each with its place in `watchers`.
    agents: Vec<(usize, RunningAgent)>,
    programs: HashMap<Process, Program>,
    /// The processes that have outlived their command, with that command. macOS may hide their marks.
    heirs: HashMap<Process, FoundWork>,
}

pub struct Tracked {
    pub found: FoundWork,
    pub family: Family,
    pub condition: Condition,
    /// It has a row, so it stays until `Survey::close`.
    pub is_listed: bool,
    members: HashSet<Process>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Condition {
    pub is_over: bool,
    pub agent_gone: bool,
    /// Some of it is tied to the agent by nothing but inherited marks, so it may be something that the person uses.
    pub stop_by_id_only: bool,
}

/// What a process is, for as long as it runs one program. Most processes are neither, and then cost little.
struct Program {
    id: Option<u64>,
    /// Its place in `watchers`, if it is an agent with our home.
    agent: Option<(usize, AgentPart)>,
    /// It has some agent's marks for commands.
    is_marked: bool,
}

impl Condition {
    /// As clients see it.
    pub fn of(self, found: &FoundWork) -> Watched {
        let Self { agent_gone, stop_by_id_only, .. } = self;
        Watched { agent: found.watcher.name().to_owned(), agent_gone, stop_by_id_only }
    }
}

/// The running processes of each of the agents, for a subcommand.
pub async fn find_agents(watchers: &[Arc<dyn Watcher>]) -> Vec<Vec<RunningAgent>> {
    let mut survey = Survey::of_own_home(watchers.to_vec());
    let find = move |table: &Table| {
        survey.read_table(table);
        survey.watchers.iter().map(|watcher| survey.processes_of(watcher.name())).collect()
    };
    sampler::look(Accuracy::Exact, find).await
}

impl Survey {
    pub fn of_own_home(watchers: Vec<Arc<dyn Watcher>>) -> Self {
        let home = std::env::home_dir().unwrap_or_default().to_string_lossy().into_owned();
        Self::new(watchers, home, own_pid())
    }

    fn new(watchers: Vec<Arc<dyn Watcher>>, home: String, own_pid: i32) -> Self {
        let of_agents = watchers.iter().flat_map(|watcher| watcher.variables()).copied();
        let variables = of_agents.chain(OWN_VARIABLES).chain([HOME_VARIABLE]).collect();
        let (tracked, agents, programs, heirs) = Default::default();
        Self { watchers, variables, home, own_pid, tracked, agents, programs, heirs }
    }

    /// The running processes of one agent.
    pub fn processes_of(&self, name: &str) -> Vec<RunningAgent> {
        let its_own = self.agents.iter().filter(|(agent, _)| self.watchers[*agent].name() == name);
        its_own.map(|(_, process)| process.clone()).collect()
    }

    /// Brings `tracked` up to date. Only the work of the `connected` agents is found.
    pub fn update(&mut self, table: &Table, connected: &[&str]) {
        let marked = self.read_table(table);
        for leader in Vec::from_iter(self.tracked.keys().copied()) {
            let mut tracked = self.tracked.remove(&leader).expect("the key was just listed");
            self.refresh(&mut tracked, table);
            let is_done = !tracked.is_listed && !table.has(leader);
            self.tracked.insert(leader, tracked);
            if is_done {
                self.close(leader);
            }
        }
        self.heirs.retain(|heir, _| table.has(*heir));

        for (agent, parent) in self.agents.clone() {
            for child in table.children(parent.process.pid).filter(|child| table.leads_session(*child)) {
                if connected.contains(&self.watchers[agent].name())
                    && !self.tracked.contains_key(&child)
                    && let Some(sign) = self.sign_of_command(table, child, agent, parent.process)
                {
                    let interface = (parent.part == AgentPart::Interface).then_some(parent.process);
                    let found = self.describe(table, child, self.watchers[agent].clone(), sign, interface);
                    self.track(table, FoundWork { is_command: true, ..found });
                }
            }
        }

        let mut candidates = Vec::from_iter(marked.into_iter().chain(self.heirs.keys().copied()));
        candidates.sort();
        for process in candidates {
            self.consider_leftover(table, process, connected);
        }
    }

    /// Forgets work whose row has ended. What it has left running is found by the next update.
    pub fn close(&mut self, leader: Process) {
        if let Some(Tracked { found, members, .. }) = self.tracked.remove(&leader) {
            let survivors = members.into_iter().filter(|member| *member != leader);
            self.heirs.extend(survivors.map(|member| (member, found.clone())));
        }
    }

    /// Finds the agents' own processes, and returns the processes that have any agent's marks for commands.
    fn read_table(&mut self, table: &Table) -> Vec<Process> {
        self.programs.retain(|process, program| table.program(*process) == program.id);
        for process in table.processes() {
            if !self.programs.contains_key(&process) {
                self.programs.insert(process, self.identify(table, process));
            }
        }
        let marked =
            self.programs.iter().filter(|(_, program)| program.is_marked).map(|(process, _)| *process);
        let marked: Vec<_> = marked.filter(|process| self.is_ours_to_watch(table, *process)).collect();
        // The table is slow to notice that a shell which has waited for hours has become an agent.
        for leader in marked.iter().filter(|process| table.leads_session(**process)) {
            if !self.tracked.contains_key(leader)
                && let Some(parent) = table.parent(*leader)
            {
                self.programs.insert(parent, self.identify(table, parent));
            }
        }
        self.agents.clear();
        for (&process, program) in &self.programs {
            if let Some((agent, part)) = program.agent {
                let (arguments, directory) =
                    (table.arguments(process), table.directory(process).unwrap_or_default());
                self.agents.push((agent, RunningAgent { process, part, arguments, directory }));
            }
        }
        self.agents.sort_by_key(|(_, agent)| agent.process);
        marked
    }

    fn identify(&self, table: &Table, process: Process) -> Program {
        let marks = self.marks(table, process);
        let may_be_agent =
            marks.get(HOME_VARIABLE).is_some_and(|home| self.is_home(home)) && !is_run_by_backroom(&marks);
        let arguments = if may_be_agent { table.arguments(process) } else { Vec::new() };
        let mut watchers = self.watchers.iter().enumerate();
        Program {
            id: table.program(process),
            agent: watchers.find_map(|(agent, watcher)| Some((agent, watcher.part(&arguments)?))),
            is_marked: self.watchers.iter().any(|watcher| watcher.sign(&marks).is_some()),
        }
    }

    /// An agent may pass on no `HOME`, and then that of the nearest ancestor counts.
    fn is_ours_to_watch(&self, table: &Table, process: Process) -> bool {
        let mut lineage = std::iter::once(process).chain(table.ancestors(process));
        let home =
            lineage.find_map(|one| self.marks(table, one).get(HOME_VARIABLE).map(|home| self.is_home(home)));
        home == Some(true) && !is_run_by_backroom(&self.marks(table, process))
    }

    fn is_home(&self, home: &str) -> bool {
        home.trim_end_matches('/') == self.home.trim_end_matches('/')
    }

    fn marks(&self, table: &Table, process: Process) -> Marks {
        table.marks(process, &self.variables)
    }

    /// Whether we see nothing of its environment, as macOS has it for Apple's own programs.
    fn is_hidden(&self, table: &Table, process: Process) -> bool {
        let marks = self.marks(table, process);
        self.variables.iter().all(|name| marks.get(name).is_none())
    }

    /// `None` if this child of an agent is no command. The marks that the agent has inherited do not count.
    fn sign_of_command(&self, table: &Table, child: Process, agent: usize, parent: Process) -> Option<Sign> {
        let watcher = &self.watchers[agent];
        let tree = table.with_descendants([child]);
        let arguments = table.arguments(child);
        if is_backroom_server(&arguments) {
            return None;
        }
        let Some(witness) =
            Process::eldest(tree.into_iter().filter(|process| !self.is_hidden(table, *process)))
        else {
            // A shell with a plain script may also be an MCP server or a hook, but those are given input.
            let is_plain = |command: &str| shell_script(&arguments) == Some(command);
            let has_input = table.stream(child, STDIN).is_some_and(|input| input.kind != StreamKind::Device);
            let command = watcher.command_in(&arguments).filter(|command| !(is_plain(command) && has_input));
            return command.map(|_| Sign::default());
        };
        let inherited = watcher.sign(&self.marks(table, parent));
        watcher.sign(&self.marks(table, witness)).filter(|sign| Some(sign) != inherited.as_ref())
    }

    fn consider_leftover(&mut self, table: &Table, process: Process, connected: &[&str]) {
        let heritage = self.heirs.get(&process);
        let inherited = heritage.map(|command| (command.watcher.clone(), command.sign.clone()));
        let Some((watcher, sign)) = self.nearest_sign(table, process).or(inherited) else { return };
        let is_same = |other: &FoundWork| {
            other.watcher.name() == watcher.name()
                && (other.sign.conversation == sign.conversation || other.sign.conversation.is_none())
        };
        if !connected.contains(&watcher.name())
            || self
                .tracked
                .values()
                .any(|tracked| tracked.members.contains(&process) && is_same(&tracked.found))
        {
            return;
        }
        // What an agent or a server of ours has started with the marks that it inherited is its own helper.
        for one in std::iter::once(process).chain(table.ancestors(process)) {
            let is_agent = self.agents.iter().any(|(_, agent)| agent.process == one);
            if watcher.sign(&self.marks(table, one)).as_ref() == Some(&sign)
                && (is_agent || one.pid == self.own_pid || is_backroom_server(&table.arguments(one)))
            {
                return;
            }
        }
        let is_hidden_parent = |ancestor: &Process| {
            table.session(*ancestor) == table.session(process) && self.is_hidden(table, *ancestor)
        };
        // Hidden parents count only if they were left too. Otherwise they may be the person's own shell.
        let top = table.ancestors(process).take_while(is_hidden_parent).last();
        let is_orphan = |top: &Process| table.parent(*top).is_none_or(|parent| parent.pid == 1);
        let leader = top.filter(is_orphan).unwrap_or(process);
        if self.tracked.contains_key(&leader) {
            return;
        }
        let interface = heritage.and_then(|command| command.interface);
        let mut found = self.describe(table, leader, watcher, sign, interface);
        if let Some(command) = heritage {
            found.agents_directory.clone_from(&command.agents_directory);
        }
        self.track(table, found);
    }

    /// With the marks of two agents, it is the work of the one that ran beneath the other.
    fn nearest_sign(&self, table: &Table, process: Process) -> Option<(Arc<dyn Watcher>, Sign)> {
        let marks = self.marks(table, process);
        let mut signs: Vec<_> = self
            .watchers
            .iter()
            .enumerate()
            .filter_map(|(agent, watcher)| Some((agent, watcher.sign(&marks)?)))
            .collect();
        let inner: Vec<_> = signs.iter().map(|(agent, _)| *agent).collect();
        let was_passed_through = |(outer, sign): &(usize, Sign)| {
            let mut others = self.agents.iter().filter(|(agent, _)| agent != outer && inner.contains(agent));
            others.any(|(_, other)| {
                self.watchers[*outer].sign(&self.marks(table, other.process)).as_ref() == Some(sign)
            })
        };
        signs.sort_by_key(was_passed_through);
        signs.into_iter().next().map(|(agent, sign)| (self.watchers[agent].clone(), sign))
    }

    fn describe(
        &self,
        table: &Table,
        leader: Process,
        watcher: Arc<dyn Watcher>,
        sign: Sign,
        interface: Option<Process>,
    ) -> FoundWork {
        let arguments = table.arguments(leader);
        let cwd = table.directory(leader).unwrap_or_else(|| "/".into());
        let elders = || self.interfaces_before(watcher.name(), leader);
        let named = || elders().map(|agent| agent.process).find(|agent| Some(agent.pid) == sign.agent_pid);
        let interface = interface.or_else(named);
        let own = elders().find(|agent| Some(agent.process) == interface);
        let around = elders().filter(|agent| cwd.starts_with(&agent.directory));
        let project = own.or(around.max_by_key(|agent| agent.directory.as_os_str().len()));
        let agents_directory = project.map(|agent| agent.directory.clone());
        let command = watcher.command_in(&arguments).unwrap_or_else(|| table.command_line(leader));
        FoundWork { watcher, leader, sign, is_command: false, interface, command, cwd, agents_directory }
    }

    /// The interfaces of an agent that are old enough to have started `work`.
    fn interfaces_before(&self, name: &str, work: Process) -> impl Iterator<Item = &RunningAgent> {
        let its_own = self.agents.iter().filter(move |(agent, _)| self.watchers[*agent].name() == name);
        let interfaces = its_own.map(|(_, agent)| agent).filter(|agent| agent.part == AgentPart::Interface);
        interfaces.filter(move |agent| agent.process < work)
    }

    fn track(&mut self, table: &Table, found: FoundWork) {
        let mut evidence = Evidence { leader: Some(found.leader), ..Evidence::default() };
        if found.is_command {
            evidence.marks.clone_from(&found.sign.command_marks);
            evidence.pid_mark = found.watcher.pid_mark();
        }
        let (family, condition, members) = (Family::new(evidence), Condition::default(), HashSet::new());
        let mut tracked = Tracked { found, family, condition, is_listed: false, members };
        self.refresh(&mut tracked, table);
        self.tracked.insert(tracked.found.leader, tracked);
    }

    fn refresh(&self, tracked: &mut Tracked, table: &Table) {
        let Tracked { found, family, .. } = tracked;
        let writers = writers_beside(found, table);
        family.adopt(writers.iter().filter(|writer| !self.tracked.contains_key(writer)).copied());
        tracked.members = family.members(table);
        let in_session =
            tracked.members.iter().filter(|member| table.session(**member) == Some(found.leader.pid));
        let surely_its_own = table.with_descendants(in_session.copied().chain(writers));
        tracked.condition = Condition {
            is_over: if found.is_command { !table.has(found.leader) } else { tracked.members.is_empty() },
            agent_gone: match (found.interface, found.sign.agent_pid) {
                (Some(interface), _) => !table.has(interface),
                (None, Some(pid)) => table.find(pid).is_none_or(|holder| holder > found.leader),
                (None, None) => {
                    !self.interfaces_before(found.watcher.name(), found.leader).any(|interface| {
                        found
                            .agents_directory
                            .as_ref()
                            .is_none_or(|directory| *directory == interface.directory)
                    })
                }
            },
            stop_by_id_only: !found.is_command || !tracked.members.is_subset(&surely_its_own),
        };
    }
}

/// The processes of the same conversation that have left a running command, and still write to its output.
pub fn writers_beside(found: &FoundWork, table: &Table) -> Vec<Process> {
    let outputs = |process| [STDOUT, STDERR].into_iter().filter_map(move |held| table.stream(process, held));
    if !found.is_command || !table.has(found.leader) {
        return Vec::new();
    }
    let its_own: Vec<_> = outputs(found.leader).filter(|stream| Some(*stream) != *NULL_DEVICE).collect();
    let variables = [found.watcher.variables(), &OWN_VARIABLES, &[HOME_VARIABLE]].concat();
    let is_stray = |process: &Process| {
        // What still has a parent younger than the command is reached through that parent, or is another's.
        let has_left = table.parent(*process).is_none_or(|parent| parent < found.leader);
        let is_sibling = table.parent(*process) == table.parent(found.leader);
        has_left && !is_sibling
    };
    let may_belong = |process: &Process| {
        let marks = table.marks(*process, &variables);
        let is_hidden = variables.iter().all(|name| marks.get(name).is_none());
        !is_run_by_backroom(&marks) && (is_hidden || found.watcher.sign(&marks).is_some())
    };
    let strays =
        table.processes().filter(|process| *process > found.leader).filter(is_stray).filter(may_belong);
    strays.filter(|stray| outputs(*stray).any(|stream| its_own.contains(&stream))).collect()
}

fn is_run_by_backroom(marks: &Marks) -> bool {
    OWN_VARIABLES.iter().any(|name| marks.get(name).is_some())
}

/// A server, or one of the hidden subcommands.
fn is_backroom_server(arguments: &[String]) -> bool {
    matches!(arguments, [program, subcommand, ..]
        if file_name(program).contains("backroom") && (subcommand == "serve" || subcommand.starts_with("__")))
}
