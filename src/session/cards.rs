//! How background work shows in a conversation: a `shell` card with a marker, a stop note, and a completion.
//!
//! OpenChamber lists a shell in its strip only after the marker, and fills the card only from the completion.

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::tools::SHELL;
use super::transcript::Transcript;
use super::wording;
use crate::json::{self, Object};
use crate::opencode::{CardState, Content, ModelRef, Payload, ShellId, ShellStatus, StepEvent};
use crate::work::{Note, Outcome, Role, Work};

/// The key by which a synthetic message's metadata makes it a stop note.
pub const STOP_NOTE_KEY: &str = "openchamberShellCancellation";

/// Links a card to a shell.
pub struct Link {
    pub shell: ShellId,
    command: String,
    noun: &'static str,
    background: bool,
}

#[derive(Serialize)]
struct Marker<'a> {
    status: &'static str,
    #[serde(rename = "shellID")]
    shell: &'a ShellId,
}

#[derive(Serialize)]
struct CardInput<'a> {
    command: &'a str,
    background: bool,
}

#[derive(Serialize)]
struct Cancellation<'a> {
    #[serde(rename = "shellIDs")]
    shells: [&'a ShellId; 1],
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Completion<'a> {
    source: &'static str,
    #[serde(rename = "shellID")]
    shell: &'a ShellId,
    #[serde(rename = "jobID")]
    job: &'a ShellId,
    state: &'static str,
    exit: Option<i32>,
    signal: Option<String>,
    timeout: Option<bool>,
    truncated: bool,
}

impl Link {
    pub fn marker(&self) -> Option<Object> {
        self.background.then(|| json::object(&Marker { status: "running", shell: &self.shell }))
    }
}

impl Transcript {
    /// Gives the work a card: that of the running call which started it, or else one of its own.
    pub fn show_work(&mut self, work: &Work) {
        let background = work.role != Role::Foreground;
        let link = Link {
            shell: work.id.clone(),
            command: work.command.clone(),
            noun: work.kind.noun(),
            background,
        };
        match (self.call_that_started(work), &mut self.step) {
            (Some(call), Some(step)) => {
                step.links.insert(call.clone(), link);
                self.show_progress(&call, None);
            }
            _ => self.add_own_card(&link),
        }
    }

    pub fn post_stop_note(&mut self, work: &Work, note: Note) {
        let Note { id, description, mut metadata } = note;
        metadata.insert(STOP_NOTE_KEY.to_owned(), json::object(&Cancellation { shells: [&work.id] }).into());
        let description = description.or_else(|| Some("Background command stopped by the user".to_owned()));
        self.post(
            id,
            Payload {
                text: wording::stopped(work),
                description,
                metadata: Some(metadata),
                ..Payload::default()
            },
        );
    }

    /// `output` is the end of the log, and `truncated` says that there is more before it.
    pub fn post_completion(&mut self, work: &Work, output: &str, truncated: bool) {
        let state = match work.status() {
            ShellStatus::Killed => "cancelled",
            _ if work.outcome() == Some(&Outcome::Lost) => "error",
            _ => "completed",
        };
        let timeout = (work.status() == ShellStatus::Timeout).then_some(true);
        let (shell, exit, signal) = (&work.id, work.exit(), work.signal());
        let metadata =
            Completion { source: "shell", shell, job: shell, state, exit, signal, timeout, truncated };
        let text = format!(
            "<shell id=\"{shell}\" state=\"{state}\">\n{}\n</shell>",
            wording::result(work, output, truncated)
        );
        self.post(
            None,
            Payload {
                text,
                description: Some(work.command.clone()),
                metadata: Some(json::object(&metadata)),
                ..Payload::default()
            },
        );
    }

    pub(super) fn add_own_card(&mut self, link: &Link) {
        let Some(metadata) = link.marker() else { return };
        let alone = self.history.open.is_none();
        if alone {
            let unknown =
                || ModelRef { id: "unknown".to_owned(), provider: "backroom".to_owned(), variant: None };
            self.start_step(self.record().info.model.clone().unwrap_or_else(unknown));
        }
        let id = format!("call_{}", link.shell);
        self.add_card(
            &id,
            SHELL.to_owned(),
            json::object(&CardInput { command: &link.command, background: true }),
        );
        let text = format!("This {} runs in the background (shell ID: {}).", link.noun, link.shell);
        self.emit_step(StepEvent::ToolSucceeded {
            id,
            content: vec![Content::Text { text }],
            metadata,
            executed: false,
        });
        if alone {
            self.end_step();
        }
    }

    fn call_that_started(&self, work: &Work) -> Option<String> {
        let links = &self.step.as_ref()?.links;
        let linked = links.iter().find(|(_, link)| link.shell == work.id).map(|(call, _)| call);
        let runs_it = |state: &CardState| match state {
            CardState::Running { input, .. } => {
                input.get("command").is_some_and(|command| *command == *work.command)
            }
            _ => false,
        };
        let mut free = self.open_cards().filter(|card| card.name == SHELL && !links.contains_key(&card.id));
        linked.or_else(|| free.find(|card| runs_it(&card.state)).map(|card| &card.id)).cloned()
    }
}
