//! The agent's requests as permission requests and forms, and people's answers as the agent's.

use serde::Deserialize;
use serde_json::{Value, json};

use super::tools::{self, argument};
use super::wire::{AgentRequest, ToolRequest};
use crate::agent::{Answer, Ask, Question};
use crate::json::Object;
use crate::opencode::{Answers, Choice, Decision, Field, FieldKind};

const LEAVE_PLAN_MODE: &str = "ExitPlanMode";
const EDITING_TOOLS: [&str; 3] = ["Edit", "Write", "NotebookEdit"];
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
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    tool_name: String,
    rule_content: Option<String>,
}

pub fn ask(id: &str, request: &AgentRequest) -> Ask {
    match request {
        AgentRequest::CanUseTool(request) => ask_about_tool(id, request),
        AgentRequest::Elicitation(asked) => Ask {
            id: id.to_owned(),
            subagent: None,
            calls: Vec::new(),
            timeout: None,
            question: asked.question(),
        },
    }
}

pub fn response(request: AgentRequest, answer: Answer) -> Value {
    match request {
        AgentRequest::CanUseTool(request) => response_about_tool(request, answer),
        AgentRequest::Elicitation(asked) => asked.result(&answer),
    }
}

/// The plan that the person is asked to approve. No client draws so much text in a request.
pub fn plan_of(request: &AgentRequest) -> Option<&str> {
    let AgentRequest::CanUseTool(request) = request else { return None };
    Some(argument(&request.input, "plan"))
        .filter(|plan| request.tool_name == LEAVE_PLAN_MODE && !plan.is_empty())
}

fn ask_about_tool(id: &str, request: &ToolRequest) -> Ask {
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

fn response_about_tool(request: ToolRequest, answer: Answer) -> Value {
    let deny = |message: &str| json!({"behavior": "deny", "message": message});
    match answer {
        Answer::Permission { decision: Decision::Once, .. } => {
            json!({"behavior": "allow", "updatedInput": request.input})
        }
        Answer::Permission { decision: Decision::Always, .. } => {
            let (granted, _) = lasting_grant(&request);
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
    let mut metadata = tools::card_input(tool, input.clone());
    metadata.extend(tools::metadata(tool, input, &Value::Null));
    let resources = match resource_of(request) {
        _ if tool == LEAVE_PLAN_MODE => vec!["Leave plan mode, and carry out the plan above".to_owned()],
        Some(resource) if !tool.starts_with("mcp__") => vec![resource.to_owned()],
        _ => [tool.clone()]
            .into_iter()
            .chain(input.iter().map(|(name, value)| format!("{name}: {value}")))
            .collect(),
    };
    // Clients draw a diff only for the action `edit`.
    let action = if EDITING_TOOLS.contains(&&**tool) { "edit" } else { tools::card_name(tool) };
    let message = request.decision_reason.clone().unwrap_or_default();
    Question::Permission {
        action: action.to_owned(),
        resources,
        save: lasting_grant(request).1,
        metadata,
        message,
    }
}

fn resource_of(request: &ToolRequest) -> Option<&str> {
    RESOURCE_ARGUMENTS.iter().map(|name| argument(&request.input, name)).find(|text| !text.is_empty())
}

/// The changes to the agent's permissions that "always" makes, and what they allow. A change of mode is never among
/// them, since it would allow far more than the request shows.
fn lasting_grant(request: &ToolRequest) -> (Vec<Value>, Vec<String>) {
    if EDITING_TOOLS.contains(&&*request.tool_name) {
        // The agent suggests nothing for a file that it must always ask about.
        let path = resource_of(request)
            .filter(|path| path.starts_with('/') && !request.permission_suggestions.is_empty());
        return path.map(|path| (rule_for_file(path), path.to_owned())).into_iter().unzip();
    }
    let (mut granted, mut allowed) = (Vec::new(), Vec::new());
    for suggestion in &request.permission_suggestions {
        match Suggestion::deserialize(suggestion) {
            Ok(Suggestion::AddRules { rules }) => {
                allowed.extend(rules.into_iter().map(|rule| rule.rule_content.unwrap_or(rule.tool_name)));
            }
            Ok(Suggestion::AddDirectories { directories }) => {
                allowed.extend(directories.iter().map(|directory| format!("access to {directory}")));
            }
            Err(_) => continue,
        }
        granted.push(suggestion.clone());
    }
    (granted, allowed)
}

/// Allows edits of one file for this session. A rule's path is a pattern, and two slashes make it absolute.
fn rule_for_file(path: &str) -> Value {
    let escape = |character| r"\*?[]".contains(character).then_some('\\').into_iter().chain([character]);
    let pattern = format!("/{}", String::from_iter(path.chars().flat_map(escape)));
    json!({"type": "addRules", "behavior": "allow", "destination": "session", "rules": [{"toolName": "Edit", "ruleContent": pattern}]})
}
