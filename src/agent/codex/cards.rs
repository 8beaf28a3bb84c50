//! Codex's tool calls under the names, inputs and metadata that OpenCode's clients draw cards for.

use serde_json::{Value, json};

use super::item::{Action, Body, Change, ChangeKind, Command, Status, split_shell, text_of};
use super::wire::Question;
use crate::agent::{SHELL_CARD, SUBAGENT_CARD, ToolResult};
use crate::json::{self, Object};
use crate::opencode::{Answers, FileChange};
use crate::util::tail;

const MAX_TITLE_CHARS: usize = 80;
const UNTITLED: &str = "Subagent";
/// How much of the end of a command's output its card holds. Its log has the rest.
pub const MAX_OUTPUT_BYTES: usize = 32 << 10;
/// A longer field of an item that we do not know is left out of its card. It may be a whole image.
const MAX_UNKNOWN_FIELD_BYTES: usize = 16 << 10;

pub struct Card {
    pub name: String,
    pub input: Object,
    /// What the card shows if the call is over.
    pub result: ToolResult,
}

impl Card {
    /// `input` is a JSON object. Its fields that are null are left out.
    pub fn new(name: &str, input: Value) -> Self {
        let mut input = json::object(&input);
        input.retain(|_, value| !value.is_null());
        Self { name: name.to_owned(), input, result: ToolResult::default() }
    }

    pub fn with_result(mut self, text: impl Into<String>, failed: bool) -> Self {
        self.result.text = text.into();
        self.result.failed = failed;
        self
    }

    /// `None` for an item that is not a tool call.
    pub fn of(body: &Body) -> Option<Self> {
        let card = match body {
            Body::CommandExecution(command) => command_card(command),
            Body::FileChange { changes, status } => change_card(changes, *status),
            Body::McpToolCall(call) => {
                let error = call.error.as_ref().map(|error| error.message.clone());
                let text = error.unwrap_or_else(|| text_of(&call.result.content));
                Self::new(&format!("{}_{}", call.server, call.tool), Value::Object(call.arguments.clone()))
                    .with_result(text, call.status != Status::Completed)
            }
            Body::WebSearch { query } => Self::new("websearch", json!({"query": query})),
            Body::ImageView { path } => Self::new("read", json!({"path": path})),
            Body::CollabAgentToolCall(call) if call.is_spawn() => {
                let prompt = call.prompt.as_deref().unwrap_or_default();
                let card = subagent_card(&title_of(prompt), Some(prompt));
                match call.status {
                    Status::Failed => card.with_result("The subagent did not start", true),
                    _ => card,
                }
            }
            Body::CollabAgentToolCall(call) => {
                Self::new(&call.tool, json!({"agents": call.receiver_thread_ids, "message": call.prompt}))
                    .with_result("", call.status == Status::Failed)
            }
            Body::SubAgentActivity(activity) if activity.is_spawn() => subagent_card(activity.name(), None),
            Body::Other { kind, fields } => {
                let mut fields = fields.clone();
                fields.retain(|_, value| json::encode(value).len() <= MAX_UNKNOWN_FIELD_BYTES);
                let failed = fields.get("status").is_some_and(|status| status == "failed");
                Self::new(kind, Value::Object(fields)).with_result("", failed)
            }
            Body::UserMessage { .. }
            | Body::AgentMessage { .. }
            | Body::Reasoning { .. }
            | Body::SubAgentActivity(_)
            | Body::ContextCompaction {}
            | Body::HookPrompt {} => return None,
        };
        Some(card)
    }
}

/// Codex has no item for its questions, so their card is made from its request and the person's `answers`.
pub fn question_card(questions: &[Question], answers: Option<&Answers>) -> Card {
    let card = Card::new("question", json!({"questions": questions}));
    let Some(answers) = answers else { return card.with_result("The questions were not answered", true) };
    let texts =
        |question: &Question| answers.get(&question.id).map(|answer| answer.texts()).unwrap_or_default();
    let line = |question: &Question| format!("{} {}", question.question, texts(question).join(", "));
    let mut card = card.with_result(questions.iter().map(line).collect::<Vec<_>>().join("\n"), false);
    card.result.metadata = json::object(&json!({"answers": Vec::from_iter(questions.iter().map(texts))}));
    card
}

/// Codex's subagents always run beside their parent.
fn subagent_card(title: &str, prompt: Option<&str>) -> Card {
    let input = json!({"agent": super::PROVIDER, "description": title, "prompt": prompt, "background": true});
    Card::new(SUBAGENT_CARD, input).with_result("The subagent has started.", false)
}

/// Codex reads and searches with commands, and tells us when a command does only that.
fn command_card(command: &Command) -> Card {
    let (_, script) = split_shell(&command.command);
    let card = match &command.command_actions[..] {
        [Action::Read { path }] => Card::new("read", json!({"path": path, "command": script})),
        [Action::Search { query: Some(query), path }] => {
            Card::new("grep", json!({"pattern": query, "path": path, "command": script}))
        }
        _ => Card::new(SHELL_CARD, json!({"command": script})),
    };
    if command.status == Status::Declined {
        return card.with_result("The command was not allowed to run", true);
    }
    let output = shorten(command.aggregated_output.as_deref().unwrap_or_default());
    let failed_to_read = card.name == "read" && command.status == Status::Failed;
    let mut card = card.with_result(output, failed_to_read);
    if let Some(exit @ 0..) = command.exit_code {
        card.result.metadata.insert("exit".to_owned(), exit.into());
    }
    card
}

/// The end of a command's output, as readable text.
pub fn shorten(output: &str) -> String {
    let kept = crate::log::clean(tail(output, MAX_OUTPUT_BYTES));
    if output.len() > MAX_OUTPUT_BYTES { format!("[Earlier output is not shown here]\n{kept}") } else { kept }
}

fn change_card(changes: &[Change], status: Status) -> Card {
    let files: Vec<_> = changes.iter().map(file_change).collect();
    let card = match &files[..] {
        [only] => Card::new("edit", json!({"path": only.file})),
        _ => Card::new("patch", json!({"paths": Vec::from_iter(files.iter().map(|change| &change.file))})),
    };
    let mut card = match status {
        Status::Declined => card.with_result("The change was not allowed", true),
        Status::Failed => card.with_result("The change could not be applied", true),
        Status::Completed | Status::InProgress => card.with_result("The change was applied.", false),
    };
    card.result.metadata = json::object(&json!({"files": files}));
    card
}

fn file_change(Change { path, kind, diff }: &Change) -> FileChange {
    let whole_file = |sign: char| {
        let lines: String = diff.lines().map(|line| format!("{sign}{line}\n")).collect();
        (diff.lines().count(), lines)
    };
    let patch = match kind {
        ChangeKind::Add => {
            let (count, lines) = whole_file('+');
            format!("--- /dev/null\n+++ {path}\n@@ -0,0 +1,{count} @@\n{lines}")
        }
        ChangeKind::Delete => {
            let (count, lines) = whole_file('-');
            format!("--- {path}\n+++ /dev/null\n@@ -1,{count} +0,0 @@\n{lines}")
        }
        ChangeKind::Update { move_path: None } => format!("--- {path}\n+++ {path}\n{diff}"),
        ChangeKind::Update { move_path: Some(target) } => {
            let hunks = diff.strip_suffix(&format!("\n\nMoved to: {target}")).unwrap_or(diff);
            return FileChange::from_patch(target.clone(), format!("--- {path}\n+++ {target}\n{hunks}"));
        }
    };
    FileChange::from_patch(path.clone(), patch)
}

/// The first line of a text, cut to the length of a title.
pub fn title_of(text: &str) -> String {
    let line = text.trim().lines().next().unwrap_or(UNTITLED);
    line.chars().take(MAX_TITLE_CHARS).collect()
}
