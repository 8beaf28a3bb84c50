//! What the processes of a piece of work use, and whether they wait for input.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::keeper::protocol::Home;
use super::waiting::{Activity, is_waiting};
use super::{Accuracy, Family, Process, sampler, sys};
use crate::log::LogDir;
use crate::opencode::ShellId;

/// CPU use is measured since an earlier reading that is at least this old.
const SHORTEST_SPAN: Duration = Duration::from_millis(200);
/// An older reading would say too little about the present.
const LONGEST_SPAN: Duration = Duration::from_secs(15);
/// Work that has used no more CPU than this since any earlier time is idle now, so there is no need to measure.
const NEGLIGIBLE_CPU: Duration = Duration::from_millis(20);
/// The reading of work that nobody has asked about for this long is dropped.
const MAX_READING_AGE: Duration = Duration::from_secs(3600);
/// Work that waits for input may still use this much, for a timer.
const IDLE_PERCENT: f64 = 10.0;

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// 100 is one whole core.
    pub cpu_percent: Option<f64>,
    /// The sum over its processes, so shared pages count once for each.
    pub memory_bytes: Option<u64>,
    /// TCP ports that it listens on.
    pub ports: Option<Vec<u16>>,
    pub waiting_for_input: Option<bool>,
}

/// Gives the log and the keeper's folder of a piece of work.
type Locate = dyn Fn(&ShellId) -> (LogDir, Home) + Send;

/// Measures on request, and keeps only the last CPU reading of each piece of work.
pub struct Meter {
    locate: Box<Locate>,
    readings: HashMap<ShellId, Reading>,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    cpu: Duration,
    percent: f64,
}

/// One piece of work that is to be measured.
pub struct Subject {
    pub id: ShellId,
    pub family: Family,
    pub takes_input: bool,
}

impl Meter {
    pub fn new(locate: impl Fn(&ShellId) -> (LogDir, Home) + Send + 'static) -> Self {
        Self { locate: Box::new(locate), readings: HashMap::new() }
    }

    /// This blocks, and for a moment longer if work has used CPU and there is no recent reading to compare with.
    pub fn measure(&mut self, subjects: &[Subject]) -> HashMap<ShellId, Usage> {
        self.readings.retain(|_, reading| reading.at.elapsed() < MAX_READING_AGE);
        let mut members = members_of(subjects);
        let mut must_wait = false;
        for (subject, members) in subjects.iter().zip(&members) {
            must_wait |= self.renew_old_reading(&subject.id, members);
        }
        if must_wait {
            std::thread::sleep(SHORTEST_SPAN);
            members = members_of(subjects);
        }
        let mut listeners = sys::Listeners::default();
        let running = subjects.iter().zip(members).filter(|(_, members)| !members.is_empty());
        running
            .map(|(subject, members)| (subject.id.clone(), self.usage(subject, &members, &mut listeners)))
            .collect()
    }

    /// Takes a first CPU reading unless there is a recent one. Returns whether a second one is needed.
    fn renew_old_reading(&mut self, id: &ShellId, members: &HashSet<Process>) -> bool {
        let last = self.readings.get(id);
        if last.is_some_and(|last| last.at.elapsed() < LONGEST_SPAN) {
            return false;
        }
        let (cpu, _) = used_by(members);
        let is_idle = cpu.abs_diff(last.map_or(Duration::ZERO, |last| last.cpu)) <= NEGLIGIBLE_CPU;
        self.readings.insert(id.clone(), Reading { at: Instant::now(), cpu, percent: 0.0 });
        !is_idle
    }

    fn usage(
        &mut self,
        subject: &Subject,
        members: &HashSet<Process>,
        listeners: &mut sys::Listeners,
    ) -> Usage {
        let (cpu, memory_bytes) = used_by(members);
        let fresh = Reading { at: Instant::now(), cpu, percent: 0.0 };
        let reading = self.readings.entry(subject.id.clone()).or_insert(fresh);
        let span = fresh.at - reading.at;
        if span >= SHORTEST_SPAN {
            let cores = cpu.saturating_sub(reading.cpu).div_duration_f64(span);
            *reading = Reading { percent: (cores * 1000.0).round() / 10.0, ..fresh };
        }
        let cpu_percent = reading.percent;
        let ports = ports_of(members, listeners);
        let waiting_for_input = subject.family.leader().filter(|_| subject.takes_input).map(|leader| {
            let listening = sys::listening(leader, members);
            let activity =
                Activity { listening, serves: !ports.is_empty(), uses_cpu: cpu_percent > IDLE_PERCENT };
            let (log, keeper) = (self.locate)(&subject.id);
            is_waiting(activity, &log, &keeper)
        });
        Usage {
            cpu_percent: Some(cpu_percent),
            memory_bytes: Some(memory_bytes),
            ports: Some(ports),
            waiting_for_input,
        }
    }
}

impl Family {
    /// The TCP ports that it listens on. This costs far less than a whole measurement.
    pub async fn ports(&self) -> Vec<u16> {
        self.look(Accuracy::ForWatching, |members, _| ports_of(&members, &mut sys::Listeners::default()))
            .await
    }
}

fn members_of(subjects: &[Subject]) -> Vec<HashSet<Process>> {
    let table = sampler::everything(Instant::now(), Accuracy::ForWatching);
    subjects.iter().map(|subject| subject.family.members(&table)).collect()
}

/// CPU time and bytes of memory.
fn used_by(members: &HashSet<Process>) -> (Duration, u64) {
    let each = members.iter().filter_map(|member| sys::used(member.pid));
    each.fold((Duration::ZERO, 0), |(cpu, memory), (its_cpu, its_memory)| {
        (cpu + its_cpu, memory + its_memory)
    })
}

fn ports_of(members: &HashSet<Process>, listeners: &mut sys::Listeners) -> Vec<u16> {
    let ports: BTreeSet<u16> = members.iter().flat_map(|member| listeners.ports_of(member.pid)).collect();
    ports.into_iter().collect()
}
