//! The rule for which processes of a table are leftovers, and which of them share a row.

use std::collections::HashSet;
use std::sync::Arc;

use crate::process::{
    Evidence, Family, KEEPER_VARIABLE, Keeper, Process, STDIN, STDOUT, StreamKind, Table,
    without_shared_daemons,
};
use crate::work::Work;

/// What only an agent's own module knows about that agent's processes. The methods that get a table or a
/// stray may block.
pub trait Signs: Send + Sync {
    fn judge(&self, stray: &Stray) -> Verdict;

    /// The processes that count as left although they are still beneath the agent, such as an eval cell's children.
    fn left_beneath(&self, _beneath: &HashSet<Process>, _table: &Table) -> Vec<Process> {
        Vec::new()
    }

    /// Whether the agent runs work that has no known processes, and that may yet leave some.
    fn is_busy(&self) -> bool {
        false
    }

    /// The processes that the agent's marks alone tie to it. An agent beneath a keeper needs none.
    fn marked(&self, _table: &Table) -> Vec<Process> {
        Vec::new()
    }
}

/// A process of the agent's that no running row has, and whose parent has gone.
pub struct Stray<'a> {
    pub process: Process,
    pub table: &'a Table,
    pub in_agents_session: bool,
    /// The agent's process and its descendants.
    pub beneath_agent: &'a HashSet<Process>,
}

pub enum Verdict {
    /// It is the agent's own, like an MCP server or a language server.
    Helper,
    /// The command that started it still runs, and is not listed yet.
    Pending,
    /// It gets a row with this work's id, session and project.
    Left(Box<Work>),
}

impl Verdict {
    pub fn left(work: Work) -> Self {
        Self::Left(Box::new(work))
    }
}

impl Stray<'_> {
    pub fn mark(&self, name: &'static str) -> Option<String> {
        self.table.marks(self.process, &[name]).get(name).map(str::to_owned)
    }

    /// Whether the lack of a command's marks shows that it is a helper. That shows nothing if its environment was
    /// cleared or is hidden, unless it is in the agent's process session, which no command is.
    pub fn would_show_marks(&self) -> bool {
        self.in_agents_session || self.mark(KEEPER_VARIABLE).is_some()
    }
}

/// The processes of one new row.
pub struct Left {
    pub first: Process,
    pub family: Family,
    pub work: Box<Work>,
}

pub struct Search {
    /// The agent's own process.
    pub root: Process,
    pub family: Family,
    pub signs: Arc<dyn Signs>,
}

impl Search {
    /// `rows` are the families of the running work, and `keeper` is for the new ones. This blocks.
    pub fn run(&self, table: &Table, rows: &[Family], keeper: Keeper) -> Vec<Left> {
        self.family.adopt(self.signs.marked(table));
        let all = self.family.members(table);
        let mut listed: HashSet<_> = rows.iter().flat_map(|row| row.members(table)).collect();
        let beneath = table.with_descendants([self.root]);
        let mut tops = Vec::from_iter(&all - &beneath);
        tops.retain(|top| table.parent(*top).is_none_or(|parent| !all.contains(&parent)));
        // What a command starts in its own process session is that command's for as long as the command runs.
        let is_command = |leader: Process| leader != self.root && beneath.contains(&leader);
        tops.retain(|top| !table.session(*top).and_then(|leader| table.find(leader)).is_some_and(is_command));
        tops.extend(self.signs.left_beneath(&beneath, table));
        tops.retain(|top| table.is_alive(*top) && !listed.contains(top));
        let mut tops = Vec::from_iter(without_shared_daemons(tops.into_iter().collect(), table));
        tops.sort_unstable();

        let mut found = Vec::new();
        for &first in &tops {
            if listed.contains(&first) {
                continue;
            }
            let in_agents_session = table.session(first) == table.session(self.root);
            let stray = Stray { process: first, table, in_agents_session, beneath_agent: &beneath };
            let Verdict::Left(work) = self.signs.judge(&stray) else {
                continue;
            };
            let family = Family::new(Evidence { leader: Some(first), keeper, ..Evidence::default() });
            family.adopt(pipeline(first, &tops, table).into_iter().filter(|stage| !listed.contains(stage)));
            listed.extend(family.members(table));
            found.push(Left { first, family, work });
        }
        found
    }
}

/// `first`, and those of `others` that read its output through pipes, as in `server | tee log &`.
fn pipeline(first: Process, others: &[Process], table: &Table) -> Vec<Process> {
    let mut stages = vec![first];
    let mut last = first;
    while let Some(pipe) = table.stream(last, STDOUT).filter(|output| output.kind == StreamKind::Pipe)
        && let Some(&reader) =
            others.iter().find(|other| !stages.contains(other) && table.stream(**other, STDIN) == Some(pipe))
    {
        stages.push(reader);
        last = reader;
    }
    stages
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::opencode::{Location, ShellId};
    use crate::process::{MadeUp, Part, Stream};
    use crate::work::{Kind, Origin};

    const KEEPER: i32 = 5;
    const AGENT: i32 = 10;

    /// The commands of this agent have the variable `CALL`.
    struct Marked;

    impl Signs for Marked {
        fn judge(&self, stray: &Stray) -> Verdict {
            if stray.mark("CALL").is_none() && stray.would_show_marks() {
                Verdict::Helper
            } else {
                let location = Location { directory: "/".to_owned() };
                let origin = Origin::Agent { identity: None };
                Verdict::left(Work::new(
                    ShellId::mint(),
                    origin,
                    Kind::Command,
                    String::new(),
                    location,
                    "/".to_owned(),
                    0,
                ))
            }
        }
    }

    /// The pids of each new row.
    fn rows(running: &[i32], processes: impl IntoIterator<Item = MadeUp>) -> Vec<Vec<i32>> {
        let always = [MadeUp::new(KEEPER, 2, KEEPER), MadeUp::new(AGENT, KEEPER, AGENT)];
        let table = MadeUp::table(always.into_iter().chain(processes));
        let [keeper, root] = [KEEPER, AGENT].map(MadeUp::process);
        let family = Family::new(Evidence::kept(keeper, Some(root), Part::Whole));
        let running: Vec<_> = running.iter().map(|pid| Family::led_by(MadeUp::process(*pid))).collect();
        let found =
            Search { root, family, signs: Arc::new(Marked) }.run(&table, &running, Keeper::Shared(keeper));
        let pids = |left: &Left| {
            let mut pids: Vec<_> = left.family.members(&table).iter().map(|member| member.pid).collect();
            pids.sort_unstable();
            pids
        };
        found.iter().map(pids).collect()
    }

    fn orphan(pid: i32, session: i32) -> MadeUp {
        MadeUp::new(pid, KEEPER, session)
    }

    #[test]
    fn each_tree_that_a_command_left_has_a_row_even_with_no_environment() {
        let left = [
            orphan(21, 20).with("CALL", "1"),
            MadeUp::new(22, 21, 20),
            orphan(23, 20),
            MadeUp::new(30, 1, 30),
        ];
        assert_eq!(rows(&[], left), [vec![21, 22], vec![23]]);
    }

    #[test]
    fn a_pipeline_has_one_row() {
        let pipe = Stream { kind: StreamKind::Pipe, device: 1, inode: 1 };
        let left =
            [orphan(21, 20).holding(STDOUT, pipe), orphan(22, 20).holding(STDIN, pipe), orphan(23, 20)];
        assert_eq!(rows(&[], left), [vec![21, 22], vec![23]]);
    }

    #[test]
    fn helpers_get_no_row() {
        let helpers = [
            MadeUp::new(11, AGENT, AGENT).running("mcp-server"),
            orphan(12, AGENT).running("a server whose launcher has exited"),
            orphan(13, 13).with(KEEPER_VARIABLE, "5.5").running("a daemon of a helper"),
            orphan(14, 14).running("node lsp-daemon/cli.js daemon"),
        ];
        assert!(rows(&[], helpers).is_empty());
    }

    #[test]
    fn what_a_running_command_or_row_has_gets_no_second_row() {
        let processes =
            [MadeUp::new(20, AGENT, 20), orphan(21, 20), orphan(30, 30), orphan(31, 30), orphan(40, 40)];
        assert_eq!(rows(&[30], processes), [vec![40]]);
    }
}
