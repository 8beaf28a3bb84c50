//! The driver's decoders, on what the real Claude Code wrote. `scripts/record-claude.mjs` has each scenario.

use std::path::{Path, PathBuf};

use proptest::prelude::*;
use serde_json::{Value, json};

use super::history::files::{self, Cut};
use super::history::replay::ClaudeSessionFiles;
use super::translator::Translator;
use super::wire::{AgentRequest, ClaudeFrame, ToolRequest};
use super::{decode_anything, dialogs};
use crate::agent::{AgentEvent, Answer, Content, Question, SessionFiles, StepUpdate, TurnEnding};
use crate::json;
use crate::opencode::{self, Decision, MessageId};

const TURNS: &str = include_str!("../../../fixtures/claude/turns.jsonl");
const TOOLS: &str = include_str!("../../../fixtures/claude/tools.jsonl");
const BACKGROUND: &str = include_str!("../../../fixtures/claude/background.jsonl");
const SESSION: &str = include_str!("../../../fixtures/claude/session.jsonl");

fn uuid_of(prompt: u8) -> String {
    format!("{prompt}0000000-0000-4000-8000-000000000000")
}

fn frames(recording: &str) -> impl Iterator<Item = ClaudeFrame> {
    recording.lines().map(|line| json::decode(line.as_bytes()).unwrap())
}

fn translate(recording: &str) -> Vec<AgentEvent> {
    let mut translator = Translator::default();
    for prompt in 1..=9 {
        translator.expect_prompt(uuid_of(prompt), format!("msg_{prompt}").parse::<MessageId>().unwrap());
    }
    let mut events = Vec::new();
    for frame in frames(recording) {
        translator.translate(frame, &mut events);
    }
    events
}

/// The outline of a conversation, without deltas and the bounds of steps.
fn outline(events: &[AgentEvent]) -> Vec<String> {
    let describe = |event: &AgentEvent| match event {
        AgentEvent::TurnStarted => Some("turn".to_owned()),
        AgentEvent::TurnEnded(TurnEnding::Failed(failure)) => {
            Some(format!("turn failed: {:.31}", failure.message))
        }
        AgentEvent::TurnEnded(ending) => Some(format!("{ending:?}")),
        AgentEvent::Accepted { id, .. } => Some(format!("accepted {id}")),
        AgentEvent::Returned(id) => Some(format!("returned {id}")),
        AgentEvent::Subagent(subagent) if subagent.activity.is_none() => {
            Some(format!("{} is {:?}", subagent.title, subagent.state))
        }
        AgentEvent::SubagentContent { content, .. } => Some(format!("  {}", describe(content)?)),
        AgentEvent::Content(content) => describe(content),
        _ => None,
    };
    events.iter().filter_map(describe).collect()
}

fn describe(content: &Content) -> Option<String> {
    Some(match content {
        Content::Prompt { payload, .. } => format!("prompt: {:.12}", payload.text),
        Content::Step(StepUpdate::TextEnded { kind, text, .. }) if !text.starts_with("more") => {
            format!("{kind:?}: {text}")
        }
        Content::Step(StepUpdate::ToolStarted { card, .. }) => format!("card: {card}"),
        Content::Step(StepUpdate::ToolEnded { .. }) => "result".to_owned(),
        Content::Step(StepUpdate::Failed(failure)) => format!("step failed: {:?}", failure.kind),
        Content::CompactionEnded(Ok(_)) => "compacted".to_owned(),
        Content::Checkpoint(_) => "checkpoint".to_owned(),
        Content::Title(title) => format!("title: {title}"),
        Content::Notice { title, .. } => format!("notice: {title}"),
        _ => return None,
    })
}

fn steps(events: &[AgentEvent]) -> impl Iterator<Item = &StepUpdate> {
    events.iter().filter_map(|event| match event {
        AgentEvent::Content(Content::Step(update)) => Some(update),
        _ => None,
    })
}

#[test]
fn each_turn_ends_as_it_did_and_a_note_makes_none() {
    let expected = [
        ["turn", "accepted msg_1", "Reasoning: Let me see.", "Answer: Hello there.", "Completed"].as_slice(),
        &["turn", "accepted msg_2", "step failed: Provider", "turn failed: API Error: 400 scripted refusal"],
        &["turn", "accepted msg_3", "returned msg_4", "step failed: Aborted", "Interrupted"],
        &["turn", "accepted msg_5", "compacted", "Completed"],
    ];
    assert_eq!(outline(&translate(TURNS)), expected.concat());
}

#[test]
fn the_costs_of_the_steps_add_up_to_the_agents_own_total() {
    let last_result = TOOLS.lines().rfind(|line| line.contains("total_cost_usd")).unwrap();
    let total = json::decode::<Value>(last_result.as_bytes()).unwrap()["total_cost_usd"].as_f64().unwrap();
    let mut sum = 0.0;
    for update in steps(&translate(TOOLS)) {
        if let StepUpdate::Usage { cost, tokens, .. } = update {
            assert_eq!((tokens.input, tokens.output), (100, 10));
            sum += cost;
        }
    }
    assert!(total > 0.0 && (sum - total).abs() < 1e-9, "{sum} is not {total}");
}

#[test]
fn an_edit_has_its_diff_and_a_todo_card_the_whole_list() {
    let events = translate(TOOLS);
    let results: Vec<_> = steps(&events)
        .filter_map(
            |update| if let StepUpdate::ToolEnded { result, .. } = update { Some(result) } else { None },
        )
        .collect();
    let path = "/home/user/project/a.txt";
    let patch = format!("--- {path}\n+++ {path}\n@@ -1,1 +1,1 @@\n-alpha\n+omega\n");
    let change = json!({"file": path, "patch": patch, "additions": 1, "deletions": 1, "status": "modified"});
    assert_eq!(results[1].metadata["files"], json!([change]));
    assert_eq!(
        results[3].input.as_ref().unwrap()["todos"],
        json!([{"content": "Test it", "status": "in_progress"}])
    );
}

#[test]
fn a_turn_that_the_agent_starts_and_a_subagent_are_shown() {
    let expected = [
        ["turn", "accepted msg_1", "card: shell", "result", "Answer: Done.", "Completed"].as_slice(),
        &["turn", "checkpoint", "Answer: Done.", "Completed"],
        &["turn", "accepted msg_2", "card: subagent", "Helper is Running"],
        &["  prompt: CALL Bash {\"", "  card: shell", "  result", "  Answer: Done.", "Helper is Completed"],
        &["result", "Answer: Done.", "Completed"],
    ];
    assert_eq!(outline(&translate(BACKGROUND)), expected.concat());
}

#[test]
fn an_unknown_frame_or_block_costs_only_itself_and_an_unknown_tool_gets_a_card() {
    let blocks = json!([
        {"type": "hologram"}, {"type": "text", "text": 7},
        {"type": "tool_use", "id": "t", "name": "mcp__a__b", "input": {"file_path": "x"}},
    ]);
    let reply = json!({"type": "assistant", "message": {"id": "m", "content": blocks}});
    let events = decode_anything(format!("{{\"type\":\"new\"}}\nnot JSON\n{reply}").as_bytes());
    assert_eq!(outline(&events), ["turn", "card: mcp__a__b"]);
    assert!(
        matches!(steps(&events).last(), Some(StepUpdate::ToolStarted { input, .. }) if input["file_path"] == "x")
    );
}

fn edit_request() -> ToolRequest {
    let request = frames(TOOLS).find_map(|frame| match frame {
        ClaudeFrame::ControlRequest { request: Some(AgentRequest::CanUseTool(request)), .. } => Some(request),
        _ => None,
    });
    request.unwrap()
}

#[test]
fn always_grants_only_what_the_person_was_shown() {
    let request = || AgentRequest::CanUseTool(edit_request());
    let Question::Permission { action, resources, save, .. } = dialogs::ask("1", &request()).question else {
        panic!("an edit needs a permission");
    };
    let path = "/home/user/project/a.txt";
    assert_eq!([action, resources.concat(), save.concat()], ["edit", path, path]);
    let response = |decision| dialogs::response(request(), Answer::Permission { decision, message: None });
    let rules = json!([{"toolName": "Edit", "ruleContent": format!("/{path}")}]);
    assert_eq!(
        response(Decision::Always)["updatedPermissions"],
        json!([{"type": "addRules", "behavior": "allow", "destination": "session", "rules": rules}])
    );
    assert_eq!(response(Decision::Once).get("updatedPermissions"), None);
    assert_eq!(response(Decision::Reject)["behavior"], "deny");
    assert_eq!(dialogs::response(request(), Answer::Cancelled)["behavior"], "deny");
}

#[test]
fn answers_go_back_under_the_text_of_their_questions() {
    let questions = json!([{"question": "Skipped?"}, {"question": "Which?", "multiSelect": true}]);
    let input = json::object(&json!({"questions": questions}));
    let request = ToolRequest { tool_name: "AskUserQuestion".to_owned(), input, ..edit_request() };
    let answers = [("q1".to_owned(), opencode::Answer::Several(vec!["Red".to_owned(), "Blue".to_owned()]))];
    let response = dialogs::response(AgentRequest::CanUseTool(request), Answer::Form(answers.into()));
    assert_eq!(response["updatedInput"]["answers"], json!({"Which?": "Red, Blue"}));
}

fn write_session(scratch: &Path, text: &str) -> PathBuf {
    let path = files::expected(&files::sessions_root(scratch), "/home/user/project", "original");
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, text).unwrap();
    path
}

fn read_session(path: &Path) -> Vec<String> {
    let mut shown = Vec::new();
    let mut resume = ClaudeSessionFiles.summarize(path.to_str().unwrap()).unwrap().resume;
    let read = ClaudeSessionFiles.read(&resume.clone(), &mut |batch| {
        shown.extend(batch.entries.iter().filter_map(|entry| describe(&entry.content)));
        resume = batch.resume;
        true
    });
    read.unwrap();
    assert!(!ClaudeSessionFiles.has_unread(&resume));
    shown
}

#[test]
fn a_session_file_shows_parallel_calls_and_a_steer_but_no_note_and_nothing_rewound() {
    let scratch = tempfile::tempdir().unwrap();
    let path = write_session(scratch.path(), &format!("{SESSION}damaged\n"));
    let expected = [
        ["prompt: SAY One.", "Answer: One."].as_slice(),
        &["prompt: CALL Bash {\"", "card: shell", "card: read", "result", "result"],
        &["prompt: SAY Steered.", "Answer: Steered."],
        &["compacted", "prompt: /compact", "Answer: Compacted"],
        &["prompt: SAY Last.", "Answer: Last.", "title: Named"],
        &["notice: 1 entry of the agent's session file could not be read"],
    ];
    assert_eq!(read_session(&path), expected.concat());
}

#[test]
fn a_fork_ends_before_its_cut_and_belongs_to_its_own_directory() {
    let scratch = tempfile::tempdir().unwrap();
    let directory = scratch.path().canonicalize().unwrap();
    let original = write_session(&directory, SESSION);
    let fork = |prompt| files::fork(&original, Some(&Cut::Before(uuid_of(prompt))), &directory);
    let copy = fork(2).unwrap().unwrap();
    assert_eq!(read_session(&copy), ["prompt: SAY One.", "Answer: One."]);
    let summary = ClaudeSessionFiles.summarize(copy.to_str().unwrap()).unwrap();
    assert_eq!(Path::new(&summary.directory), directory);
    assert_eq!(fork(1), Ok(None));
    assert_eq!(fork(4).unwrap_err().to_string(), "that prompt is no longer in its context");
    assert_eq!(std::fs::read_to_string(&original).unwrap(), SESSION);
}

proptest! {
    #![proptest_config(crate::util::seeded(32))]

    #[test]
    fn turns_start_and_end_by_turns_in_any_order_of_frames(picks in prop::collection::vec(any::<prop::sample::Index>(), 0..120)) {
        let lines: Vec<_> = [TURNS, TOOLS, BACKGROUND].iter().flat_map(|recording| recording.lines()).collect();
        let shuffled: Vec<_> = picks.iter().map(|pick| *pick.get(&lines)).collect();
        let mut in_turn = false;
        for event in translate(&shuffled.join("\n")) {
            match event {
                AgentEvent::TurnStarted => prop_assert!(!std::mem::replace(&mut in_turn, true)),
                AgentEvent::TurnEnded(_) => prop_assert!(std::mem::take(&mut in_turn)),
                AgentEvent::Accepted { .. } | AgentEvent::Content(Content::Step(_)) => prop_assert!(in_turn),
                _ => {}
            }
        }
    }
}
