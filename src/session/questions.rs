//! An agent's dialogs as OpenCode's permission requests and forms, and people's answers as the agent's.

use serde::Serialize;

use crate::agent::pi::wire::{Dialog, Method, Question};
use crate::agent::pi::{DialogReply, Selection};
use crate::json;
use crate::opencode::{
    Answer, Answers, Choice, Decision, Field, FieldKind, Form, FormId, FormMetadata, PermissionId,
    PermissionRequest, SessionId, ToolSource,
};

const ALLOW_ONCE: &str = "Allow once";
const ALLOW_ALWAYS: &str = "Allow always";
const DENY: &str = "Deny";
/// The agent follows this choice with an `input` dialog.
pub const DENY_WITH_FEEDBACK: &str = "Deny with feedback";
/// The key of the one field of a simple dialog.
const ONLY_KEY: &str = "answer";

#[derive(Serialize)]
struct Asked<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<&'a str>,
}

/// OmO asks for a permission with a `select` of a fixed form.
pub fn permission(
    dialog: &Dialog,
    session: &SessionId,
    source: Option<ToolSource>,
) -> Option<PermissionRequest> {
    let offers = |option: &str| dialog.options.iter().any(|offered| offered == option);
    let asked =
        dialog.title.strip_prefix("Permission required: ").filter(|_| offers(ALLOW_ONCE) && offers(DENY))?;
    let (action, rest) = asked.split_once("\n\n").unwrap_or((asked, ""));
    let (details, patterns) = rest.rsplit_once("Patterns:\n").unwrap_or((rest, ""));
    let patterns: Vec<_> =
        patterns.lines().filter_map(|line| line.strip_prefix("  - ")).map(str::to_owned).collect();
    let details = details.trim_end();
    // Only what is surely the command is shown as one. The whole text is in `message`.
    let command =
        details.strip_prefix("Command: $ ").or_else(|| Some(details.split_once("\nCommand: $ ")?.1));
    let command = command.filter(|_| action == "bash");
    Some(PermissionRequest {
        id: PermissionId::mint(),
        session: session.clone(),
        action: super::tools::card_name(action).to_owned(),
        resources: command.map_or(patterns.clone(), |command| vec![command.to_owned()]),
        save: if offers(ALLOW_ALWAYS) { patterns } else { Vec::new() },
        metadata: json::object(&Asked { command }),
        message: details.to_owned(),
        source,
    })
}

pub fn option_for(dialog: &Dialog, decision: Decision, with_feedback: bool) -> &'static str {
    let offers = |option: &str| dialog.options.iter().any(|offered| offered == option);
    match decision {
        Decision::Always if offers(ALLOW_ALWAYS) => ALLOW_ALWAYS,
        Decision::Once | Decision::Always => ALLOW_ONCE,
        Decision::Reject if with_feedback && offers(DENY_WITH_FEEDBACK) => DENY_WITH_FEEDBACK,
        Decision::Reject => DENY,
    }
}

pub fn form(dialog: &Dialog, session: &SessionId, tool: Option<ToolSource>) -> Form {
    let (title, more) = dialog.title.split_once('\n').unwrap_or((&dialog.title, ""));
    let description = [more.trim(), dialog.message.trim()].join("\n").trim().to_owned();
    let only = Field {
        key: ONLY_KEY.to_owned(),
        title: Some(title.to_owned()),
        description: Some(if description.is_empty() { title.to_owned() } else { description }),
        ..Field::default()
    };
    let choice = |label: &String| Choice { value: label.clone(), label: label.clone(), description: None };
    let fields = match dialog.method {
        Method::Question if !dialog.questions.is_empty() => {
            dialog.questions.iter().enumerate().map(field).collect()
        }
        Method::Select => vec![Field {
            options: Some(dialog.options.iter().map(choice).collect()),
            required: Some(true),
            ..only
        }],
        Method::Confirm => vec![Field { kind: FieldKind::Boolean, ..only }],
        _ => vec![Field { placeholder: dialog.placeholder.clone(), default: dialog.prefill.clone(), ..only }],
    };
    let title = if title.is_empty() { "Questions" } else { title }.to_owned();
    Form { id: FormId::mint(), session: session.clone(), title, metadata: FormMetadata { tool }, fields }
}

fn field((index, question): (usize, &Question)) -> Field {
    let choices = question.options.iter().map(|option| Choice {
        value: option.label.clone(),
        label: option.label.clone(),
        description: option.description.clone(),
    });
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

/// What to tell the agent, or which answer does not fit its field.
pub fn reply(dialog: &Dialog, form: &Form, answers: &Answers) -> Result<DialogReply, String> {
    for (key, answer) in answers {
        let field = form
            .fields
            .iter()
            .find(|field| field.key == *key)
            .ok_or_else(|| format!("{key}: the form has no such field"))?;
        let offered = |text: &String| {
            field.custom == Some(true)
                || field.options.iter().all(|all| all.iter().any(|it| it.value == *text))
        };
        match (field.kind, answer) {
            (FieldKind::String, Answer::Text(text)) if !offered(text) => {
                return Err(format!("{key}: it is not one of the options"));
            }
            (FieldKind::String, Answer::Text(_))
            | (FieldKind::Boolean, Answer::Truth(_))
            | (FieldKind::Multiselect, Answer::Several(_)) => {}
            _ => return Err(format!("{key}: the answer has the wrong type")),
        }
    }
    Ok(match (dialog.method, answers.get(ONLY_KEY)) {
        (Method::Question, _) => {
            let answered = dialog.questions.iter().zip(&form.fields).filter_map(|(question, field)| {
                Some((question.id.clone(), selection(question, answers.get(&field.key)?)))
            });
            DialogReply::Answers(answered.collect())
        }
        (Method::Confirm, answer) => DialogReply::Confirmed(answer == Some(&Answer::Truth(true))),
        (_, Some(Answer::Text(text))) => DialogReply::Value(text.clone()),
        (Method::Select, _) => return Err(format!("{ONLY_KEY}: it is required")),
        _ => DialogReply::Value(String::new()),
    })
}

fn selection(question: &Question, answer: &Answer) -> Selection {
    let given = match answer {
        Answer::Text(text) => std::slice::from_ref(text),
        Answer::Several(texts) => texts,
        Answer::Truth(_) => &[],
    };
    let (selected, own): (Vec<_>, Vec<_>) =
        given.iter().cloned().partition(|text| question.options.iter().any(|it| it.label == *text));
    Selection { selected, text: (!own.is_empty()).then(|| own.join("\n")) }
}
