//! Adds up stored messages into the statistics that clients show.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_with::skip_serializing_none;

use crate::json;
use crate::opencode::{ModelRef, Tokens};
use crate::util::Millis;

/// The most models, and the most tools, that get a row of their own. Later ones count only in the totals.
const MAX_ROWS: usize = 500;
/// A tool's median duration is taken over its first calls.
const MAX_DURATIONS: usize = 4000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolDetail {
    None,
    Summary,
    Detail,
}

#[derive(Clone, Copy, Default)]
pub struct CountedSession {
    pub is_subagent: bool,
    /// A fork's earlier messages are copies, which count in the original.
    pub forked_at: Option<Millis>,
}

pub struct Totals {
    from: Option<Millis>,
    to: Millis,
    zone: TimeZone,
    earliest: Option<Millis>,
    session: CountedSession,
    session_is_counted: bool,
    counts: Counts,
    steps_by_day: BTreeMap<Date, u64>,
    models: Vec<ModelUsage>,
    calls: Calls,
    tools: IndexMap<String, (Calls, Vec<Millis>)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Statistics {
    range: Range,
    #[serde(flatten)]
    counts: Counts,
    tools: Tools,
    active_days: usize,
    /// The longest run of active days.
    streak: usize,
    activity: Vec<Day>,
    models: Vec<ModelUsage>,
}

#[derive(Serialize)]
struct Range {
    from: Millis,
    to: Millis,
}

#[derive(Default, Serialize)]
struct Counts {
    sessions: u64,
    subagents: u64,
    prompts: u64,
    #[serde(flatten)]
    usage: Usage,
}

#[derive(Default, Serialize)]
struct Usage {
    steps: u64,
    tokens: Tokens,
    cost: f64,
}

#[derive(Serialize)]
struct ModelUsage {
    model: ModelRef,
    #[serde(flatten)]
    usage: Usage,
}

#[derive(Serialize)]
struct Day {
    date: String,
    steps: u64,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Tools {
    mode: ToolDetail,
    totals: Option<Calls>,
    usage: Option<Vec<ToolUsage>>,
}

#[derive(Default, Serialize)]
struct Calls {
    calls: u64,
    succeeded: u64,
    failed: u64,
    unfinished: u64,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct ToolUsage {
    name: String,
    #[serde(flatten)]
    calls: Calls,
    #[serde(rename = "durationP50")]
    median_duration: Option<Millis>,
}

/// The few fields of a stored message that are counted. Its text is skipped, not copied.
#[derive(Deserialize)]
struct Message {
    #[serde(rename = "type")]
    kind: String,
    time: Times,
    model: Option<ModelRef>,
    tokens: Option<Tokens>,
    cost: Option<f64>,
    #[serde(default)]
    content: Vec<Part>,
}

/// Only a tool call has these fields.
#[derive(Deserialize)]
struct Part {
    name: Option<String>,
    state: Option<CallState>,
    time: Option<Times>,
}

#[derive(Deserialize)]
struct CallState {
    status: String,
}

#[derive(Deserialize)]
struct Times {
    created: Millis,
    ran: Option<Millis>,
    completed: Option<Millis>,
}

impl Totals {
    pub fn new(from: Option<Millis>, to: Millis, zone: TimeZone) -> Self {
        Self {
            from,
            to,
            zone,
            earliest: None,
            session: CountedSession::default(),
            session_is_counted: false,
            counts: Counts::default(),
            steps_by_day: BTreeMap::new(),
            models: Vec::new(),
            calls: Calls::default(),
            tools: IndexMap::new(),
        }
    }

    /// The messages that follow belong to this session.
    pub fn begin_session(&mut self, session: CountedSession) {
        self.session = session;
        self.session_is_counted = false;
    }

    pub fn add_messages(&mut self, page: &[Box<RawValue>]) {
        for stored in page {
            match json::decode_record(stored.get().as_bytes()) {
                Ok(message) => self.add(message),
                Err(error) => tracing::warn!("a stored message is left out of the statistics: {error}"),
            }
        }
    }

    fn add(&mut self, message: Message) {
        let created = message.time.created;
        let start = self.from.max(self.session.forked_at).unwrap_or(Millis::MIN);
        if !(start..self.to).contains(&created) {
            return;
        }
        match message.kind.as_str() {
            "assistant" => self.add_step(message),
            "user" if self.session.is_subagent => {}
            "user" => self.counts.prompts += 1,
            _ => return,
        }
        self.earliest = Some(self.earliest.unwrap_or(created).min(created));
        if !self.session_is_counted {
            self.session_is_counted = true;
            if self.session.is_subagent {
                self.counts.subagents += 1;
            } else {
                self.counts.sessions += 1;
            }
        }
    }

    fn add_step(&mut self, step: Message) {
        self.counts.usage.add(&step);
        if let Ok(time) = Timestamp::from_millisecond(step.time.created) {
            *self.steps_by_day.entry(self.zone.to_datetime(time).date()).or_default() += 1;
        }
        if let Some(model) = &step.model {
            if self.models.len() < MAX_ROWS && self.models.iter().all(|row| row.model != *model) {
                self.models.push(ModelUsage { model: model.clone(), usage: Usage::default() });
            }
            if let Some(row) = self.models.iter_mut().find(|row| row.model == *model) {
                row.usage.add(&step);
            }
        }
        for part in step.content {
            if let Part { name: Some(name), state: Some(state), time: Some(time) } = part {
                self.add_call(name, &state.status, &time);
            }
        }
    }

    fn add_call(&mut self, name: String, status: &str, time: &Times) {
        self.calls.add(status);
        if self.tools.len() >= MAX_ROWS && !self.tools.contains_key(&name) {
            return;
        }
        let (calls, durations) = self.tools.entry(name).or_default();
        calls.add(status);
        if let Some(completed) = time.completed
            && durations.len() < MAX_DURATIONS
        {
            durations.push(completed.saturating_sub(time.ran.unwrap_or(time.created)));
        }
    }

    pub fn finish(mut self, mode: ToolDetail) -> Statistics {
        let tool_usage = |(name, (calls, mut durations)): (String, (Calls, Vec<Millis>))| {
            durations.sort_unstable();
            ToolUsage { name, calls, median_duration: durations.get(durations.len() / 2).copied() }
        };
        let mut usage: Vec<_> = self.tools.into_iter().map(tool_usage).collect();
        usage.sort_by_key(|tool| Reverse(tool.calls.calls));
        self.models.sort_by_key(|row| Reverse(row.usage.all_tokens()));
        let days: Vec<_> = self.steps_by_day.keys().copied().collect();
        let runs = days.chunk_by(|day, next| day.tomorrow().is_ok_and(|tomorrow| tomorrow == *next));
        let day = |(date, steps): (Date, u64)| Day { date: date.to_string(), steps };
        Statistics {
            range: Range { from: self.from.or(self.earliest).unwrap_or(self.to), to: self.to },
            counts: self.counts,
            tools: Tools {
                mode,
                totals: (mode != ToolDetail::None).then_some(self.calls),
                usage: (mode == ToolDetail::Detail).then_some(usage),
            },
            active_days: days.len(),
            streak: runs.map(<[Date]>::len).max().unwrap_or(0),
            activity: self.steps_by_day.into_iter().map(day).collect(),
            models: self.models,
        }
    }
}

impl Usage {
    fn add(&mut self, step: &Message) {
        self.steps += 1;
        self.tokens = self.tokens.plus(step.tokens.unwrap_or_default());
        self.cost += step.cost.unwrap_or_default();
    }

    fn all_tokens(&self) -> u64 {
        let Tokens { input, output, reasoning, cache } = self.tokens;
        [input, output, reasoning, cache.read, cache.write].into_iter().fold(0, u64::saturating_add)
    }
}

impl Calls {
    fn add(&mut self, status: &str) {
        self.calls += 1;
        match status {
            "completed" => self.succeeded += 1,
            "error" => self.failed += 1,
            _ => self.unfinished += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::offset;
    use serde_json::{Value, json};

    use super::*;

    const HOUR: Millis = 3_600_000;

    fn messages(kind: &str, hours: &[Millis]) -> Vec<Box<RawValue>> {
        hours.iter().map(|hour| json::raw(&json!({"type": kind, "time": {"created": hour * HOUR}}))).collect()
    }

    fn finish(totals: Totals) -> Value {
        serde_json::to_value(totals.finish(ToolDetail::None)).unwrap()
    }

    #[test]
    fn days_are_those_of_the_time_zone_and_the_streak_is_the_longest_run() {
        let mut totals = Totals::new(None, 1000 * HOUR, TimeZone::fixed(offset(2)));
        totals.add_messages(&messages("assistant", &[21, 23, 24, 48, 120, 1000]));
        let statistics = finish(totals);
        let day = |date, steps| json!({"date": date, "steps": steps});
        assert_eq!(
            statistics["activity"],
            json!([day("1970-01-01", 1), day("1970-01-02", 2), day("1970-01-03", 1), day("1970-01-06", 1)])
        );
        assert_eq!((&statistics["streak"], &statistics["range"]["from"]), (&json!(3), &json!(21 * HOUR)));
    }

    #[test]
    fn a_forks_copies_and_a_subagents_instructions_are_not_prompts() {
        let mut totals = Totals::new(Some(HOUR), 10 * HOUR, TimeZone::UTC);
        for (is_subagent, forked_at) in
            [(false, None), (false, Some(3 * HOUR)), (false, Some(9 * HOUR)), (true, None)]
        {
            totals.begin_session(CountedSession { is_subagent, forked_at });
            totals.add_messages(&messages("user", &[0, 2, 4]));
        }
        let statistics = finish(totals);
        assert_eq!(["sessions", "subagents", "prompts"].map(|key| statistics[key].clone()), [2, 1, 3]);
    }
}
