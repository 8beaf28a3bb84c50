//! The agent's dialogs as permission requests and forms, and people's answers as the agent's.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Serialize;

use super::commands::{DialogReply, Selection};
use super::tools;
use super::wire::{self, Dialog, Method};
use crate::agent::{Answer, Ask, Question};
use crate::json;
use crate::opencode::{self, Answers, Choice, Decision, Field, FieldKind};

const ALLOW_ONCE: &str = "Allow once";
const ALLOW_ALWAYS: &str = "Allow always";
const DENY: &str = "Deny";
/// The agent follows this choice with an `input` dialog.
const DENY_WITH_FEEDBACK: &str = "Deny with feedback";
/// The key of the one field of a simple dialog.
const ONLY_KEY: &str = "answer";
/// A dialog that times out is never answered, so the oldest are forgotten. A session has fewer open than this.
const MAX_REMEMBERED: usize = 256;

#[derive(Default)]
pub struct Dialogs {
    asked: VecDeque<Dialog>,
    /// The reason for a denial, which the agent is about to ask for.
    feedback: Option<String>,
}

impl Dialogs {
    /// The reply to a dialog that the person has already answered, by giving a reason with a denial.
    pub fn take_feedback(&mut self, dialog: &Dialog) -> Option<DialogReply> {
        let asks_for_feedback = dialog.method == Method::Input && dialog.title == "Feedback";
        self.feedback.take_if(|_| asks_for_feedback).map(DialogReply::Value)
    }

    pub fn ask(&mut self, dialog: Dialog) -> Ask {
        // Only a question's end is announced. Any other dialog times out in silence.
        let times_out = dialog.timeout > 0 && dialog.method != Method::Question;
        let ask = Ask {
            subagent: None,
            id: dialog.id.clone(),
            calls: dialog.tool_call_id.iter().chain(&dialog.parent_tool_call_id).cloned().collect(),
            timeout: times_out.then(|| Duration::from_millis(dialog.timeout)),
            question: permission(&dialog).unwrap_or_else(|| form(&dialog)),
        };
        if self.asked.len() == MAX_REMEMBERED {
            self.asked.pop_front();
        }
        self.asked.push_back(dialog);
        ask
    }

    pub fn reply(&mut self, id: &str, answer: Answer) -> DialogReply {
        let place = self.asked.iter().position(|dialog| dialog.id == id);
        match (place.and_then(|place| self.asked.remove(place)), answer) {
            (Some(dialog), Answer::Permission { decision, message }) => {
                let option = match decision {
                    Decision::Always if offers(&dialog, ALLOW_ALWAYS) => ALLOW_ALWAYS,
                    Decision::Once | Decision::Always => ALLOW_ONCE,
                    Decision::Reject if message.is_some() && offers(&dialog, DENY_WITH_FEEDBACK) => {
                        self.feedback = message;
                        DENY_WITH_FEEDBACK
                    }
                    Decision::Reject => DENY,
                };
                DialogReply::Value(option.to_owned())
            }
            (Some(dialog), Answer::Form(answers)) => form_reply(&dialog, &answers),
            (None, _) | (_, Answer::Cancelled) => {
                self.feedback = None;
                DialogReply::Cancelled(true)
            }
        }
    }
}

fn offers(dialog: &Dialog, option: &str) -> bool {
    dialog.options.iter().any(|offered| offered == option)
}

/// OmO asks for a permission with a `select` of a fixed form.
fn permission(dialog: &Dialog) -> Option<Question> {
    #[derive(Serialize)]
    struct Metadata<'a> {
        #[serde(skip_serializing_if = "Option::is_none")]
        command: Option<&'a str>,
    }
    if !offers(dialog, ALLOW_ONCE) || !offers(dialog, DENY) {
        return None;
    }
    let asked = dialog.title.strip_prefix("Permission required: ")?;
    let (tool, rest) = asked.split_once("\n\n").unwrap_or((asked, ""));
    let (details, patterns) = rest.rsplit_once("Patterns:\n").unwrap_or((rest, ""));
    let patterns: Vec<_> =
        patterns.lines().filter_map(|line| line.strip_prefix("  - ")).map(str::to_owned).collect();
    let details = details.trim_end();
    // Only what is surely the command is shown as one. The whole text is in `message`.
    let command = match tool {
        "bash" => {
            details.strip_prefix("Command: $ ").or_else(|| Some(details.split_once("\nCommand: $ ")?.1))
        }
        _ => None,
    };
    Some(Question::Permission {
        action: tools::card_name(tool).to_owned(),
        resources: command.map_or(patterns.clone(), |command| vec![command.to_owned()]),
        save: if offers(dialog, ALLOW_ALWAYS) { patterns } else { Vec::new() },
        metadata: json::object(&Metadata { command }),
        message: details.to_owned(),
    })
}

fn form(dialog: &Dialog) -> Question {
    let (title, more) = dialog.title.split_once('\n').unwrap_or((&dialog.title, ""));
    let description = [more.trim(), dialog.message.trim()].join("\n").trim().to_owned();
    let only = Field {
        key: ONLY_KEY.to_owned(),
        title: Some(title.to_owned()),
        description: Some(if description.is_empty() { title.to_owned() } else { description }),
        ..Field::default()
    };
    let fields = match dialog.method {
        Method::Question if !dialog.questions.is_empty() => {
            dialog.questions.iter().enumerate().map(|(index, question)| field(index, question)).collect()
        }
        Method::Select => {
            let choices = dialog.options.iter().map(|label| Choice::new(label, None));
            vec![Field { options: Some(choices.collect()), required: Some(true), ..only }]
        }
        Method::Confirm => vec![Field { kind: FieldKind::Boolean, ..only }],
        _ => vec![Field { placeholder: dialog.placeholder.clone(), default: dialog.prefill.clone(), ..only }],
    };
    Question::Form { title: if title.is_empty() { "Questions" } else { title }.to_owned(), fields }
}

fn field(index: usize, question: &wire::Question) -> Field {
    let choices =
        question.options.iter().map(|option| Choice::new(&option.label, option.description.clone()));
    Field {
        key: format!("q{index}"),
        kind: if question.multi_select { FieldKind::Multiselect } else { FieldKind::String },
        title: question.header.clone(),
        description: Some(question.question.clone()),
        options: Some(choices.collect()),
        custom: Some(true),
        ..Field::default()
    }
}

fn form_reply(dialog: &Dialog, answers: &Answers) -> DialogReply {
    match (dialog.method, answers.get(ONLY_KEY)) {
        (Method::Question, _) => {
            let answered = dialog.questions.iter().enumerate().filter_map(|(index, question)| {
                Some((question.id.clone(), selection(question, answers.get(&format!("q{index}"))?)))
            });
            DialogReply::Answers(answered.collect())
        }
        (Method::Confirm, answer) => DialogReply::Confirmed(answer == Some(&opencode::Answer::Truth(true))),
        (_, Some(opencode::Answer::Text(text))) => DialogReply::Value(text.clone()),
        _ => DialogReply::Value(String::new()),
    }
}

fn selection(question: &wire::Question, answer: &opencode::Answer) -> Selection {
    let is_option = |text: &String| question.options.iter().any(|option| option.label == *text);
    let (selected, own_words): (Vec<_>, Vec<_>) = answer.texts().iter().cloned().partition(is_option);
    Selection { selected, text: (!own_words.is_empty()).then(|| own_words.join("\n")) }
}
