//! Made-up process tables, for testing rules without real processes.

use std::path::PathBuf;
use std::time::Instant;

use super::table::System;
use super::{Process, Stat, Stream, Table, UniqueIds};

/// One process of a made-up table. Processes start in the order of their pids.
#[derive(Clone)]
pub struct MadeUp {
    stat: Stat,
    arguments: Vec<String>,
    environment: Vec<String>,
    directory: Option<PathBuf>,
    streams: Vec<(i32, Stream)>,
}

impl MadeUp {
    pub fn new(pid: i32, parent: i32, session: i32) -> Self {
        let process = Self::process(pid);
        let stat = Stat { process, parent, group: session, session, zombie: false, program: 0, ids: None };
        Self { stat, arguments: Vec::new(), environment: Vec::new(), directory: None, streams: Vec::new() }
    }

    /// The process that `new` makes with this pid.
    pub fn process(pid: i32) -> Process {
        Process { pid, start: pid as u64 }
    }

    pub fn table(processes: impl IntoIterator<Item = Self>) -> Table {
        let processes = Vec::from_iter(processes);
        let entries: Vec<_> = processes.iter().map(|process| process.stat.into()).collect();
        Table::of_system(Instant::now(), entries, Box::new(processes))
    }

    /// Makes it a later holder of its pid.
    pub fn started_at(mut self, start: u64) -> Self {
        self.stat.process.start = start;
        self
    }

    /// Gives it macOS's unique ids, which equal the pids.
    pub fn forked_by(mut self, parent: i32) -> Self {
        self.stat.ids = Some(UniqueIds { own: self.stat.process.pid as u64, parent: parent as u64 });
        self
    }

    pub fn running(self, command: &str) -> Self {
        Self { arguments: shell_words::split(command).unwrap(), ..self }
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.environment.push(format!("{name}={value}"));
        self
    }

    pub fn in_directory(self, directory: &str) -> Self {
        Self { directory: Some(directory.into()), ..self }
    }

    pub fn holding(mut self, descriptor: i32, stream: Stream) -> Self {
        self.streams.push((descriptor, stream));
        self
    }
}

fn find(processes: &[MadeUp], process: Process) -> Option<&MadeUp> {
    processes.iter().find(|made_up| made_up.stat.process == process)
}

impl System for Vec<MadeUp> {
    fn is_alive(&self, process: Process) -> bool {
        find(self, process).is_some()
    }

    fn arguments(&self, process: Process) -> Vec<String> {
        find(self, process).map(|found| found.arguments.clone()).unwrap_or_default()
    }

    fn environment(&self, process: Process) -> Vec<String> {
        find(self, process).map(|found| found.environment.clone()).unwrap_or_default()
    }

    fn directory(&self, process: Process) -> Option<PathBuf> {
        find(self, process)?.directory.clone()
    }

    fn stream(&self, process: Process, descriptor: i32) -> Option<Stream> {
        find(self, process)?.streams.iter().find(|(held, _)| *held == descriptor).map(|(_, stream)| *stream)
    }
}
