//! Turns the items of one thread into steps. Codex does not say when a model call begins, so a step begins with its
//! first item, and ends with the report of its tokens.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::json;

use super::PROVIDER;
use super::cards::{self, Card};
use super::item::{Body, Item};
use super::wire::{Delta, PlanStep, Problem, ThreadUsage, Typed, Usage};
use crate::agent::{Content, StepUpdate, TextKind, ToolResult};
use crate::json::Object;
use crate::opencode::{Failure, FailureKind, Finish, Tokens};
use crate::util::tail;
use crate::work::todo::{Phase, Task, TaskStatus};

/// More blocks of text, or more unfinished tool calls, in one step are not shown.
const MAX_OPEN_ITEMS: usize = 1024;
/// Each update of a card repeats its output. So a command gets this many at once, and then one for this many deltas.
const DELTAS_PER_UPDATE: usize = 100;
const NO_SUMMARY: &str = "Codex has summarized the conversation for its model. It does not show the summary.";

/// The methods collect what there is to show, and `take` hands it over.
#[derive(Default)]
pub struct CodexSteps {
    pub model: String,
    /// The next compaction was asked for by a person.
    pub manual_compaction: bool,
    step: Option<Step>,
    compacting: bool,
    total: Usage,
    retries: u32,
    shown: Vec<Content>,
}

#[derive(Default)]
struct Step {
    blocks: HashMap<String, Block>,
    cards: HashMap<String, OpenCard>,
    called_tools: bool,
}

struct Block {
    index: usize,
    paragraph: u64,
}

struct OpenCard {
    input: Object,
    metadata: Object,
    output: String,
    deltas: usize,
}

impl CodexSteps {
    pub fn new(model: &str) -> Self {
        Self { model: model.to_owned(), ..Self::default() }
    }

    pub fn take(&mut self) -> Vec<Content> {
        std::mem::take(&mut self.shown)
    }

    pub fn show(&mut self, content: Content) {
        self.shown.push(content);
    }

    pub fn has_step(&self) -> bool {
        self.step.is_some()
    }

    pub fn start_item(&mut self, item: &Item) {
        if let Body::ContextCompaction {} = item.body {
            self.end_step();
            self.compacting = true;
            self.shown.push(Content::CompactionStarted { manual: self.manual_compaction });
        } else if let Some(card) = Card::of(&item.body) {
            self.start_card(&item.id, card);
        }
    }

    /// A command that has outlasted its step shows nothing here: its card is already closed.
    pub fn complete_item(&mut self, item: &Item) {
        match &item.body {
            Body::AgentMessage { text } => self.end_text(&item.id, TextKind::Answer, text.clone()),
            Body::Reasoning { summary, content } => {
                let paragraphs = if summary.is_empty() { content } else { summary };
                self.end_text(&item.id, TextKind::Reasoning, paragraphs.join("\n\n"));
            }
            Body::ContextCompaction {} => self.end_compaction(Ok(NO_SUMMARY.to_owned())),
            body => {
                if let Some(card) = Card::of(body) {
                    self.end_card(&item.id, card.result, Some(card.input));
                }
            }
        }
    }

    pub fn add_text(&mut self, kind: TextKind, Delta { item_id, mut delta, summary_index }: Delta) {
        let Some(block) = self.block(&item_id) else { return };
        if summary_index > block.paragraph {
            block.paragraph = summary_index;
            delta.insert_str(0, "\n\n");
        }
        let index = block.index;
        self.update(StepUpdate::Text { index, kind, delta });
    }

    pub fn add_output(&mut self, Delta { item_id, delta, .. }: &Delta) {
        let Some(card) = self.step.as_mut().and_then(|step| step.cards.get_mut(item_id)) else { return };
        card.output.push_str(delta);
        if card.output.len() > 4 * cards::MAX_OUTPUT_BYTES {
            card.output = tail(&card.output, 2 * cards::MAX_OUTPUT_BYTES).to_owned();
        }
        card.deltas += 1;
        if card.deltas <= DELTAS_PER_UPDATE || card.deltas.is_multiple_of(DELTAS_PER_UPDATE) {
            let output = cards::shorten(&card.output);
            self.update(StepUpdate::ToolUpdated { id: item_id.clone(), output });
        }
    }

    pub fn add_typing(&mut self, Typed { process_id, stdin }: Typed) {
        // The model also reads a command's output by typing nothing.
        if !stdin.is_empty() {
            let card = Card::new("write_stdin", json!({"session_id": process_id, "chars": stdin}));
            self.add_card(&new_call_id(), card);
        }
    }

    pub fn set_plan(&mut self, plan: Vec<PlanStep>) {
        let task = |PlanStep { step, status }| Task {
            content: step,
            status: match &*status {
                "completed" => TaskStatus::Completed,
                "inProgress" | "in_progress" => TaskStatus::InProgress,
                _ => TaskStatus::Pending,
            },
        };
        let tasks: Vec<_> = plan.into_iter().map(task).collect();
        self.add_card(&new_call_id(), Card::new("todowrite", json!({"todos": tasks})));
        self.shown.push(Content::Todos(vec![Phase { name: "Plan".to_owned(), tasks }]));
    }

    /// Shows a call that is already over.
    pub fn add_card(&mut self, id: &str, mut card: Card) {
        let result = card.result.clone();
        card.result.metadata.clear();
        self.start_card(id, card);
        self.end_card(id, result, None);
    }

    pub fn start_card(&mut self, id: &str, Card { name, input, result }: Card) {
        let step = self.step();
        if step.cards.len() == MAX_OPEN_ITEMS || step.cards.contains_key(id) {
            return;
        }
        step.called_tools = true;
        let open =
            OpenCard { input: input.clone(), metadata: result.metadata, output: String::new(), deltas: 0 };
        step.cards.insert(id.to_owned(), open);
        self.update(StepUpdate::ToolStarted { id: id.to_owned(), card: name, input });
    }

    /// `input` replaces the card's input if it differs, as a search's query does.
    pub fn end_card(&mut self, id: &str, mut result: ToolResult, input: Option<Object>) {
        let Some(card) = self.step.as_mut().and_then(|step| step.cards.remove(id)) else { return };
        result.input = input.filter(|input| *input != card.input);
        self.update(StepUpdate::ToolEnded { id: id.to_owned(), result });
    }

    /// The metadata that an unfinished call will have, such as the diff of a change that waits for approval.
    pub fn metadata(&self, id: &str) -> Option<&Object> {
        Some(&self.step.as_ref()?.cards.get(id)?.metadata)
    }

    /// Closes the cards that are still open, which are those of commands that run on without the model.
    fn release_cards(&mut self) {
        let Some(step) = &mut self.step else { return };
        for (id, card) in std::mem::take(&mut step.cards) {
            let result = ToolResult { text: cards::shorten(&card.output), ..ToolResult::default() };
            self.update(StepUpdate::ToolEnded { id, result });
        }
    }

    /// Returns the tokens of the model call that is over, unless the report only repeats an earlier one.
    pub fn count(&mut self, usage: &ThreadUsage) -> Option<Tokens> {
        let is_new = std::mem::replace(&mut self.total, usage.total) != usage.total;
        if !is_new || self.compacting {
            return None;
        }
        Some(usage.last.tokens())
    }

    /// Codex gives no prices, so the cost is zero.
    pub fn add_usage(&mut self, tokens: Tokens) {
        let step = self.step();
        // A step with nothing to show has called a tool that has no item, such as one that waits for a command.
        let is_answer = !step.called_tools && !step.blocks.is_empty();
        let finish = if is_answer { Finish::Stop } else { Finish::ToolCalls };
        self.retries = 0;
        self.update(StepUpdate::Usage { finish, cost: 0.0, tokens });
    }

    pub fn end_step(&mut self) {
        self.release_cards();
        if self.step.take().is_some() {
            self.update(StepUpdate::Ended);
        }
    }

    /// Codex does not say how long it will wait.
    pub fn retry(&mut self, problem: Problem) {
        let failure = failure_of(problem);
        let error = failure.message.clone();
        self.fail(failure);
        self.retries = self.retries.saturating_add(1);
        self.update(StepUpdate::RetryScheduled { attempt: self.retries, delay: Duration::ZERO, error });
    }

    /// Ends the compaction or the step that is under way. A failure before the model's first word gets a step too.
    pub fn fail(&mut self, failure: Failure) {
        if self.compacting {
            return self.end_compaction(Err(failure));
        }
        self.step();
        self.step = None;
        self.update(StepUpdate::Failed(failure));
    }

    pub fn interrupt(&mut self) {
        if self.compacting || self.step.is_some() {
            self.fail(Failure::aborted("Step interrupted"));
        }
    }

    fn end_compaction(&mut self, result: Result<String, Failure>) {
        if std::mem::take(&mut self.compacting) {
            self.shown.push(Content::CompactionEnded(result));
        }
    }

    fn end_text(&mut self, id: &str, kind: TextKind, text: String) {
        if !text.is_empty()
            && let Some(&mut Block { index, .. }) = self.block(id)
        {
            self.update(StepUpdate::TextEnded { index, kind, text });
        }
    }

    fn block(&mut self, id: &str) -> Option<&mut Block> {
        let blocks = &mut self.step().blocks;
        let index = blocks.len();
        if index < MAX_OPEN_ITEMS && !blocks.contains_key(id) {
            blocks.insert(id.to_owned(), Block { index, paragraph: 0 });
        }
        blocks.get_mut(id)
    }

    fn step(&mut self) -> &mut Step {
        if self.step.is_none() {
            self.update(StepUpdate::Started { provider: PROVIDER.to_owned(), model: self.model.clone() });
        }
        self.step.get_or_insert_default()
    }

    fn update(&mut self, update: StepUpdate) {
        self.shown.push(Content::Step(update));
    }
}

/// An id for a call that Codex reports without one.
fn new_call_id() -> String {
    format!("call_{}", uuid::Uuid::new_v4().simple())
}

pub fn failure_of(Problem { mut message, additional_details, codex_error_info }: Problem) -> Failure {
    if let Some(details) = additional_details {
        message = format!("{message}: {details}");
    }
    if codex_error_info == "unauthorized" {
        message = format!("{message} (To log in again, run `codex login` in a terminal.)");
    }
    Failure::new(FailureKind::Provider, message)
}
