//! Turns the agent's events into facts: the companion's own, the state events, tool results and notices.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::facts::{Fact, Feed, List, NativeId, Observation};
use super::notices;
use crate::agent::pi::wire::{Event, Message, ToolResult};
use crate::json::lenient;
use crate::util::Millis;
use crate::work::{Details, Evaluation, Kind, Outcome, Specifics};

/// How many unfinished tool calls are remembered.
const MAX_OPEN_CALLS: usize = 1024;

#[derive(Default)]
pub struct Parser {
    /// A result does not repeat its call's arguments.
    open_calls: HashMap<String, Arguments>,
}

impl Parser {
    /// An event of an unexpected shape says nothing.
    pub fn facts(&mut self, event: &Event) -> Vec<Fact> {
        match event {
            Event::Extension { name, data } => extension_event(name, data).unwrap_or_default(),
            Event::MessageEnd { message } => notice(message),
            Event::ToolExecutionStart { tool_call_id, tool_name, args } => {
                if matches!(&**tool_name, "bash" | "monitor") && self.open_calls.len() < MAX_OPEN_CALLS {
                    self.open_calls
                        .insert(tool_call_id.clone(), Arguments::deserialize(args).unwrap_or_default());
                }
                Vec::from_iter((tool_name == "eval").then(|| Fact::Reused(tool_call_id.clone())))
            }
            Event::ToolExecutionEnd { tool_call_id, tool_name, result, .. } => {
                match self.open_calls.remove(tool_call_id) {
                    Some(arguments) => terminal_result(tool_name, arguments, result).unwrap_or_default(),
                    None if tool_name == "eval" => eval_result(tool_call_id, result).unwrap_or_default(),
                    None => Vec::new(),
                }
            }
            Event::AgentSettled => {
                self.open_calls.clear();
                Vec::new()
            }
            _ => Vec::new(),
        }
    }
}

fn shape<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}

/// Of `bash` or `monitor`.
#[derive(Default, Deserialize)]
struct Arguments {
    command: Option<String>,
    description: Option<String>,
    filter: Option<String>,
}

impl Arguments {
    fn observation(self, id: &str, tool: &str) -> Observation {
        let kind = if tool == "monitor" { Kind::Monitor } else { Kind::Terminal };
        let details = Details { description: self.description, ..Details::with_filter(kind, self.filter) };
        Observation { command: self.command, details, ..Observation::new(id, kind) }
    }
}

fn terminal_result(tool: &str, arguments: Arguments, result: &ToolResult) -> Option<Vec<Fact>> {
    #[derive(Deserialize)]
    struct Started {
        bash_id: NativeId,
        #[serde(default, alias = "monitor")]
        background: bool,
    }
    let id = shape::<Started>(&result.details).filter(|started| started.background)?.bash_id;
    let early = notices::early_output(&id, &result.content.text());
    Some([arguments.observation(&id, tool).into()].into_iter().chain(early).collect())
}

/// The `details` of an `eval` result, which is also what the companion answers a peek with.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EvalDetails {
    #[serde(default, deserialize_with = "lenient")]
    tool_calls: Vec<NestedCall>,
    #[serde(default)]
    pub cells: Vec<Cell>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NestedCall {
    name: String,
    #[serde(default, deserialize_with = "lenient")]
    args: Arguments,
    #[serde(default, deserialize_with = "lenient")]
    result_preview: String,
}

/// A cell, as `eval` or `eval_cells.*` describes it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cell {
    #[serde(alias = "state")]
    status: String,
    summary: Option<String>,
    language: Option<String>,
    #[serde(alias = "startedAtMs")]
    started_at: Option<Millis>,
    #[serde(default, alias = "outputTail", deserialize_with = "lenient")]
    output: String,
}

impl Cell {
    /// The most output that `eval_cells.peek` gives. The `eval` tool's own window is larger.
    pub const TAIL_BYTES: usize = 64 << 10;

    pub fn outcome(&self) -> Option<Outcome> {
        notices::cell_state(&self.status)
    }

    pub fn facts(self, id: &str, from: Feed) -> Vec<Fact> {
        let ended =
            self.outcome().map(|outcome| Fact::Ended { id: id.to_owned(), outcome, from: Some(from) });
        let cell = Evaluation { language: self.language, queued: Some(self.status == "queued") };
        let details = Details::of(Specifics::Eval(cell));
        let seen = Observation {
            command: self.summary,
            started_at: self.started_at,
            details,
            ..Observation::new(id, Kind::Eval)
        };
        let cut = self.output.len() + 4 > Self::TAIL_BYTES;
        [seen.into(), Fact::Window { id: id.to_owned(), from, text: self.output, cut }]
            .into_iter()
            .chain(ended)
            .collect()
    }
}

fn eval_result(call: &str, result: &ToolResult) -> Option<Vec<Fact>> {
    let details: EvalDetails = shape(&result.details)?;
    // A newer monitor's result gives an id that nothing else uses. Its state event covers it.
    let nested = |call: NestedCall| {
        let id = notices::started_id(&call.result_preview).filter(|id| !id.starts_with("mon_"))?;
        Some(call.args.observation(id, &call.name).into())
    };
    let mut facts: Vec<Fact> = details.tool_calls.into_iter().filter_map(nested).collect();
    // The model's own peek at a cell has the same details, but its text names that other cell.
    let text = result.content.text();
    let cell = details.cells.into_iter().next();
    let of_another = text.strip_prefix("Eval cell ").is_some_and(|rest| rest.split(' ').next() != Some(call));
    if let Some(cell) = cell.filter(|cell| !of_another && matches!(&*cell.status, "detached" | "queued")) {
        facts.extend(cell.facts(call, Feed::Notices));
    }
    Some(facts)
}

fn notice(message: &Message) -> Vec<Fact> {
    #[derive(Deserialize)]
    struct Named {
        monitors: Vec<Item>,
    }
    let (kind, text, details) = match message {
        Message::Custom { custom_type, content, details, .. } => (&**custom_type, content.text(), details),
        Message::User { content, .. } => ("senpi-codemode:notification", content.text(), &Value::Null),
        _ => return Vec::new(),
    };
    let read = |body: &str| match kind {
        "senpi-terminal:notification" => notices::terminal(body),
        "senpi-codemode:notification" => notices::cell(body),
        "senpi-monitor:notification" => {
            let ids =
                shape::<Named>(details).into_iter().flat_map(|named| named.monitors).map(|item| item.id);
            Some(vec![Fact::MonitorNotice { text: body.to_owned(), ids: ids.collect() }])
        }
        _ => None,
    };
    notices::reminders(&text).filter_map(read).flatten().collect()
}

/// An entry of a state event.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    id: NativeId,
    description: Option<String>,
    started_at_ms: Option<Millis>,
    command: Option<String>,
    filter: Option<String>,
    deadline_ms: Option<Millis>,
    fire_count: Option<u64>,
}

fn listing(list: List, kind: Kind, items: Vec<Item>) -> Vec<Fact> {
    let listed = Fact::Listed(list, items.iter().map(|item| item.id.clone()).collect());
    let seen = |item: Item| {
        let (command, description) = match kind {
            Kind::Eval => (item.description, None),
            _ => (item.command, item.description),
        };
        let mut details =
            Details { description, deadline_at: item.deadline_ms, ..Details::with_filter(kind, item.filter) };
        if let Specifics::Monitor(monitor) = &mut details.specifics {
            monitor.match_count = item.fire_count;
        }
        Observation { command, started_at: item.started_at_ms, details, ..Observation::new(item.id, kind) }
            .into()
    };
    items.into_iter().map(seen).chain([listed]).collect()
}

/// The companion forwards the events of the agent's inner bus under the names that newer agents use themselves.
#[derive(Deserialize)]
#[serde(tag = "name", content = "data", rename_all_fields = "camelCase")]
enum Announcement {
    #[serde(rename = "terminal_monitor_state")]
    Monitors { monitors: Vec<Item> },
    #[serde(rename = "terminal_monitor_ended")]
    MonitorEnded { id: NativeId, reason: String, exit_code: Option<i32> },
    #[serde(rename = "wake_source_state")]
    WakeSource { source: String, items: Vec<Item> },
    #[serde(rename = "senpi.eval.execution")]
    CellEnded { cell_id: NativeId, ok: bool },
    #[serde(rename = "backroom.terminal.started")]
    Started {
        id: NativeId,
        kind: Kind,
        tapped: bool,
        #[serde(default)]
        foreground: bool,
        command: Option<String>,
        description: Option<String>,
        filter: Option<String>,
        cwd: Option<String>,
        shell: Option<String>,
        pid: Option<i32>,
    },
    #[serde(rename = "backroom.terminal.output")]
    Output { id: NativeId, text: String, dropped: u64 },
    #[serde(rename = "backroom.terminal.exited")]
    Exited { id: NativeId, exit_code: Option<i32>, signal: Option<String>, cancelled: bool, timed_out: bool },
}

fn extension_event(name: &str, data: &Value) -> Option<Vec<Fact>> {
    let name = Value::from(name);
    let fields = serde::de::value::MapDeserializer::new([("name", &name), ("data", data)].into_iter());
    Some(match Announcement::deserialize(fields).ok()? {
        Announcement::Monitors { monitors } => listing(List::Monitors, Kind::Monitor, monitors),
        Announcement::WakeSource { source, items } => match &*source {
            "senpi-codemode" => listing(List::Cells, Kind::Eval, items),
            "terminal-background-sessions" => listing(List::Terminals, Kind::Terminal, items),
            _ => return None,
        },
        Announcement::MonitorEnded { id, reason, exit_code } => {
            let outcome = match &*reason {
                "timeout" => Outcome::Timeout,
                "killed" => Outcome::Agent,
                "disposed" => Outcome::AgentExit,
                _ => exit_code.map_or(Outcome::Lost, Outcome::Exit),
            };
            vec![Fact::Ended { id, outcome, from: None }]
        }
        // A stop looks like a failure here. The last peek, or the notice, tells them apart.
        Announcement::CellEnded { cell_id, ok } => {
            vec![Fact::Ended { id: cell_id, outcome: Outcome::Exit(i32::from(!ok)), from: None }]
        }
        Announcement::Started {
            id,
            kind,
            tapped,
            foreground,
            command,
            description,
            filter,
            cwd,
            shell,
            pid,
        } => {
            let details = Details {
                takes_input: Some(kind == Kind::Terminal),
                description,
                ..Details::with_filter(kind, filter)
            };
            let feed = if tapped { Feed::Tap } else { Feed::Peeks };
            vec![
                Observation {
                    command,
                    cwd,
                    shell,
                    pid,
                    details,
                    feed,
                    announced: true,
                    foreground,
                    ..Observation::new(id, kind)
                }
                .into(),
            ]
        }
        Announcement::Output { id, text, dropped } => (dropped > 0)
            .then(|| Fact::Dropped(id.clone(), dropped))
            .into_iter()
            .chain([Fact::Output(id, text)])
            .collect(),
        Announcement::Exited { id, exit_code, signal, cancelled, timed_out } => {
            let outcome = match (signal, exit_code) {
                _ if timed_out => Outcome::Timeout,
                _ if cancelled => Outcome::Agent,
                (Some(signal), _) => Outcome::Signal(signal),
                (None, code) => code.map_or(Outcome::Lost, Outcome::Exit),
            };
            vec![Fact::Ended { id, outcome, from: Some(Feed::Tap) }]
        }
    })
}
