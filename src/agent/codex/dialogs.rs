//! Codex's requests as permission requests and forms, and people's answers as the results that Codex takes.

use serde_json::{Value, json};

use super::item::split_shell;
use super::wire::{self, CommandApproval, FileChangeApproval, McpApproval, McpRequest, ServerRequest};
use crate::agent::{Answer, Ask, Question, SHELL_CARD};
use crate::json::{self, Object};
use crate::opencode::{Answers, Choice, Decision, Field};

const FOR_SESSION: &str = "acceptForSession";
/// Codex adds a rule to the person's own files, which allows every command that starts with some words.
const WITH_RULE: &str = "acceptWithExecpolicyAmendment";

/// `change` is the metadata of the card that the request is about. Returns `None` for a request that we do not know.
pub fn ask(id: String, request: &ServerRequest, change: Option<&Object>) -> Option<Ask> {
    let question = match request {
        ServerRequest::Command(approval) => ask_about_command(approval),
        ServerRequest::FileChange(approval) => {
            ask_about_change(approval, change.cloned().unwrap_or_default())
        }
        ServerRequest::Permissions(approval) => {
            let resources = describe_permissions(&approval.permissions);
            Question::Permission {
                action: "sandbox".to_owned(),
                save: resources.clone(),
                resources,
                metadata: Object::new(),
                message: approval.reason.clone().unwrap_or_default(),
            }
        }
        ServerRequest::Questions(asked) => Question::Form {
            title: "Questions".to_owned(),
            fields: asked.questions.iter().map(field).collect(),
        },
        ServerRequest::Elicitation(McpRequest { call: Some(call), asked, .. }) => {
            ask_about_tool(&asked.server_name, call)
        }
        ServerRequest::Elicitation(request) => request.asked.question(),
        ServerRequest::Unsupported(_) => return None,
    };
    Some(Ask {
        id,
        subagent: None,
        calls: Vec::from_iter(request.item().map(str::to_owned)),
        timeout: None,
        question,
    })
}

pub fn result(request: &ServerRequest, answer: &Answer) -> Value {
    let decision = match answer {
        Answer::Permission { decision, .. } => *decision,
        Answer::Form(_) => Decision::Once,
        Answer::Cancelled => Decision::Reject,
    };
    let no_answers = Answers::new();
    let answers = if let Answer::Form(answers) = answer { answers } else { &no_answers };
    match (request, decision) {
        (ServerRequest::Command(_) | ServerRequest::FileChange(_), Decision::Reject) => {
            json!({"decision": "decline"})
        }
        (ServerRequest::Command(approval), Decision::Always) => {
            json!({"decision": lasting_decision(approval).unwrap_or_else(|| "accept".into())})
        }
        (ServerRequest::FileChange(_), Decision::Always) => json!({"decision": FOR_SESSION}),
        (ServerRequest::Command(_) | ServerRequest::FileChange(_), Decision::Once) => {
            json!({"decision": "accept"})
        }
        (ServerRequest::Permissions(_), Decision::Reject) => json!({"permissions": {}, "scope": "turn"}),
        (ServerRequest::Permissions(approval), _) => {
            let scope = if decision == Decision::Always { "session" } else { "turn" };
            json!({"permissions": approval.permissions, "scope": scope})
        }
        (ServerRequest::Questions(_), _) => {
            let given = answers.iter().map(|(id, answer)| (id.clone(), json!({"answers": answer.texts()})));
            json!({"answers": Object::from_iter(given)})
        }
        (ServerRequest::Elicitation(request), _) => request.asked.result(answer),
        (ServerRequest::Unsupported(_), _) => Value::Null,
    }
}

fn ask_about_command(approval: &CommandApproval) -> Question {
    let (_, command) = split_shell(approval.command.as_deref().unwrap_or_default());
    let mut sentences = Vec::from_iter(approval.reason.clone());
    if let Some(target) = &approval.network_approval_context {
        sentences.push(format!("It wants to connect to {}.", target.host));
    }
    if let Some(permissions) = &approval.additional_permissions {
        sentences.push(format!("It asks for {}.", describe_permissions(permissions).join(", ")));
    }
    let save =
        lasting_decision(approval).map(|decision| match &decision[WITH_RULE]["execpolicy_amendment"] {
            Value::Array(words) => format!("{} *", shell_words::join(words.iter().filter_map(Value::as_str))),
            _ => command.clone(),
        });
    Question::Permission {
        action: SHELL_CARD.to_owned(),
        metadata: json::object(&json!({"command": command})),
        resources: vec![command],
        save: Vec::from_iter(save),
        message: sentences.join("\n"),
    }
}

/// What "always" means for a command, if Codex offers anything of the kind. The narrower choice is preferred.
fn lasting_decision(approval: &CommandApproval) -> Option<Value> {
    let Some(offered) = &approval.available_decisions else { return Some(FOR_SESSION.into()) };
    let for_session = offered.iter().find(|decision| *decision == FOR_SESSION);
    for_session.or_else(|| offered.iter().find(|decision| decision.get(WITH_RULE).is_some())).cloned()
}

fn ask_about_change(approval: &FileChangeApproval, metadata: Object) -> Question {
    let files = metadata.get("files").and_then(Value::as_array).into_iter().flatten();
    let mut resources: Vec<_> = files.filter_map(|file| file["file"].as_str()).map(str::to_owned).collect();
    resources.extend(approval.grant_root.as_ref().map(|root| format!("{root}/*")));
    Question::Permission {
        action: "edit".to_owned(),
        save: resources.clone(),
        resources,
        metadata,
        message: approval.reason.clone().unwrap_or_default(),
    }
}

/// Each permission is shown as Codex gave it, so that nothing is granted unseen.
fn describe_permissions(permissions: &Object) -> Vec<String> {
    let wanted = permissions.iter().filter(|(_, value)| !value.is_null());
    wanted.map(|(name, value)| format!("{name}: {value}")).collect()
}

fn field(question: &wire::Question) -> Field {
    let choices =
        question.options.iter().map(|option| Choice::new(&option.label, option.description.clone()));
    Field {
        key: question.id.clone(),
        title: question.header.clone(),
        description: Some(question.question.clone()),
        options: Some(choices.collect()),
        custom: Some(true),
        ..Field::default()
    }
}

fn ask_about_tool(server: &str, call: &McpApproval) -> Question {
    let tool = format!("{server}_{}", call.tool_name);
    let arguments = call.tool_params.iter().map(|(name, value)| format!("{name}: {value}"));
    Question::Permission {
        resources: [tool.clone()].into_iter().chain(arguments).collect(),
        action: tool,
        save: Vec::new(),
        metadata: call.tool_params.clone(),
        message: String::new(),
    }
}
