//! The agent's requests to use a tool as permission requests and forms, and people's answers as the agent's.

use serde::Deserialize;
use serde_json::{Value, json};

use super::tools::{self, argument};
use super::wire::ToolRequest;
use crate::agent::{Answer, Ask, Question};
use crate::json::Object;
use crate::opencode::{Answers, Choice, Decision, Field, FieldKind};

/// The arguments that can say what a call acts on, best first.
const RESOURCE_ARGUMENTS: [&str; 7] =
    ["command", "file_path", "notebook_path", "url", "query", "path", "skill"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AskedQuestion {
    question: String,
    header: Option<String>,
    #[serde(default)]
    options: Vec<AskedOption>,
    #[serde(default)]
    multi_select: bool,
}

#[derive(Deserialize)]
struct AskedOption {
    label: String,
    description: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
enum Suggestion {
    AddRules { rules: Vec<Rule> },
    AddDirectories { directories: Vec<String> },
    SetMode { mode: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    tool_name: String,
    rule_content: Option<String>,
}

pub fn ask(id: &str, request: &ToolRequest) -> Ask {
    let questions = questions_of(request);
    let question = if questions.is_empty() {
        permission(request)
    } else {
        Question::Form {
            title: "Questions".to_owned(),
            fields: questions.into_iter().enumerate().map(field).collect(),
        }
    };
    let calls = Vec::from_iter(request.tool_use_id.clone());
    Ask { id: id.to_owned(), subagent: request.agent_id.clone(), calls, timeout: None, question }
}

pub fn response(request: ToolRequest, answer: Answer) -> Value {
    let deny = |message: &str| json!({"behavior": "deny", "message": message});
    match answer {
        Answer::Permission { decision: Decision::Once, .. } => {
            json!({"behavior": "allow", "updatedInput": request.input})
        }
        Answer::Permission { decision: Decision::Always, .. } => {
            // Only what the person was shown is granted.
            let mut granted = request.permission_suggestions;
            granted.retain(|suggestion| !describe_suggestion(suggestion).is_empty());
            json!({"behavior": "allow", "updatedInput": request.input, "updatedPermissions": granted})
        }
        Answer::Permission { decision: Decision::Reject, message: Some(reason) } => {
            deny(&format!("The user denied this, and said: {reason}"))
        }
        Answer::Permission { decision: Decision::Reject, message: None } => deny("The user denied this."),
        Answer::Form(answers) => {
            let answers = answers_by_question(&request, &answers);
            let mut input = request.input;
            input.insert("answers".to_owned(), answers.into());
            json!({"behavior": "allow", "updatedInput": input})
        }
        Answer::Cancelled => deny("The user gave no answer."),
    }
}

fn questions_of(request: &ToolRequest) -> Vec<AskedQuestion> {
    match request.input.get("questions") {
        Some(questions) if request.tool_name == "AskUserQuestion" => {
            Vec::deserialize(questions).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

fn field((index, asked): (usize, AskedQuestion)) -> Field {
    let choices = asked.options.into_iter().map(|option| Choice::new(&option.label, option.description));
    Field {
        key: format!("q{index}"),
        kind: if asked.multi_select { FieldKind::Multiselect } else { FieldKind::String },
        title: asked.header,
        description: Some(asked.question),
        options: Some(choices.collect()),
        custom: Some(true),
        ..Field::default()
    }
}

fn answers_by_question(request: &ToolRequest, answers: &Answers) -> Object {
    let answered = |(index, asked): (usize, AskedQuestion)| {
        Some((asked.question, answers.get(&format!("q{index}"))?.texts().join(", ").into()))
    };
    questions_of(request).into_iter().enumerate().filter_map(answered).collect()
}

fn permission(request: &ToolRequest) -> Question {
    let ToolRequest { tool_name: tool, input, .. } = request;
    let resource = RESOURCE_ARGUMENTS.iter().map(|name| argument(input, name)).find(|text| !text.is_empty());
    let mut metadata = tools::card_input(tool, input.clone());
    metadata.extend(tools::metadata(tool, input, &Value::Null));
    let message = match tool.as_str() {
        "ExitPlanMode" => format!("Leave plan mode, and carry out the plan?\n\n{}", argument(input, "plan")),
        _ => request.decision_reason.clone().unwrap_or_default(),
    };
    Question::Permission {
        action: tools::card_name(tool).to_owned(),
        resources: vec![resource.unwrap_or(tool).to_owned()],
        save: request.permission_suggestions.iter().flat_map(describe_suggestion).collect(),
        metadata,
        message: message.trim_end().to_owned(),
    }
}

/// What a suggestion would allow. It is empty for one that we do not know.
fn describe_suggestion(suggestion: &Value) -> Vec<String> {
    match Suggestion::deserialize(suggestion) {
        Ok(Suggestion::AddRules { rules }) => {
            rules.into_iter().map(|rule| rule.rule_content.unwrap_or(rule.tool_name)).collect()
        }
        Ok(Suggestion::AddDirectories { directories }) => directories,
        Ok(Suggestion::SetMode { mode }) if mode == "acceptEdits" => {
            vec!["all edits in this session".to_owned()]
        }
        Ok(Suggestion::SetMode { .. }) | Err(_) => Vec::new(),
    }
}
