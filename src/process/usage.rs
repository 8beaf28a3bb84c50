//! What the processes of a piece of work use, and whether they wait for input.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::keeper::protocol::Home;
use super::waiting::is_waiting;
use super::{Process, Reach, Table, sys};
use crate::log::LogDir;
use crate::opencode::ShellId;

/// CPU use is measured since an earlier reading that is at least this old.
const SHORTEST_SPAN: Duration = Duration::from_millis(200);
/// An older reading would say too little about the present.
const LONGEST_SPAN: Duration = Duration::from_secs(15);

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// 100 is one whole core.
    pub cpu_percent: Option<f64>,
    /// The sum of resident sizes, so shared pages count once for each process.
    pub memory_bytes: Option<u64>,
    /// TCP ports that it listens on.
    pub ports: Option<Vec<u16>>,
    pub waiting_for_input: Option<bool>,
}

/// Gives the log and the keeper's folder of a piece of work.
type Locate = dyn Fn(&ShellId) -> (LogDir, Home) + Send;

/// Measures on request, and keeps only the last CPU reading of each piece of work.
pub struct Sampler {
    locate: Box<Locate>,
    readings: HashMap<ShellId, Reading>,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    cpu: Duration,
    percent: Option<f64>,
}

impl Sampler {
    pub fn new(locate: impl Fn(&ShellId) -> (LogDir, Home) + Send + 'static) -> Self {
        Self { locate: Box::new(locate), readings: HashMap::new() }
    }

    /// Blocks for a moment when it has no recent reading to compare with.
    pub fn sample(&mut self, wanted: &[(ShellId, Reach)]) -> HashMap<ShellId, Usage> {
        self.readings.retain(|_, reading| reading.at.elapsed() < LONGEST_SPAN);
        if wanted.iter().any(|(id, _)| !self.readings.contains_key(id)) {
            let table = Table::everything();
            for (id, reach) in wanted {
                self.read(id, &reach.members(&table));
            }
            std::thread::sleep(SHORTEST_SPAN);
        }
        let table = Table::everything();
        let listeners = sys::Listeners::read();
        let mut usages = HashMap::new();
        for (id, reach) in wanted {
            let members = reach.members(&table);
            if members.is_empty() {
                continue;
            }
            let (cpu_percent, memory_bytes) = self.read(id, &members);
            let ports: Option<BTreeSet<u16>> = listeners
                .as_ref()
                .map(|all| members.iter().flat_map(|member| all.ports_of(member.pid)).collect());
            let serves = ports.as_ref().is_some_and(|ports| !ports.is_empty());
            let listening = reach.leader().and_then(|leader| sys::listening(leader, &members));
            let (log, keeper) = (self.locate)(id);
            let waiting_for_input = listening.map(|listening| is_waiting(listening, serves, &log, &keeper));
            let ports = ports.map(Vec::from_iter);
            usages.insert(
                id.clone(),
                Usage { cpu_percent, memory_bytes: Some(memory_bytes), ports, waiting_for_input },
            );
        }
        usages
    }

    /// Takes a CPU reading, and gives the percentage since the last one and the resident bytes.
    fn read(&mut self, id: &ShellId, members: &HashSet<Process>) -> (Option<f64>, u64) {
        let mut cpu = Duration::ZERO;
        let mut memory = 0;
        for (member_cpu, member_memory) in members.iter().filter_map(|member| sys::used(member.pid)) {
            cpu += member_cpu;
            memory += member_memory;
        }
        let fresh = Reading { at: Instant::now(), cpu, percent: None };
        let reading = self.readings.entry(id.clone()).or_insert(fresh);
        let span = fresh.at - reading.at;
        if span >= SHORTEST_SPAN {
            let cores = cpu.saturating_sub(reading.cpu).div_duration_f64(span);
            *reading = Reading { percent: Some((cores * 1000.0).round() / 10.0), ..fresh };
        }
        (reading.percent, memory)
    }
}
