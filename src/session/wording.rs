//! What we say about work, to the agent and to people.

use std::path::PathBuf;

use serde_json::json;

use crate::json::Raw;
use crate::opencode::{Payload, ShellId};
use crate::store::{SubagentRecord, SubagentState};
use crate::work::wording::{STOP_ADVICE, quoted};
pub use crate::work::wording::{correction, fenced, stopped};
use crate::work::{Note, Outcome, Work};

/// The keys by which a synthetic message's metadata makes it the stop note of shells, or of a subagent.
pub const STOP_NOTE_KEY: &str = "openchamberShellCancellation";
pub const SUBAGENT_NOTE_KEY: &str = "openchamberSubagentCancellation";

/// How many of the files that a revert left are named.
const MAX_NAMED_FILES: usize = 20;
pub const UNANSWERED_MESSAGE: &str =
    "The user interrupted your last turn so that you would act on their newest message. Do that now.";

/// What history keeps of a person's stop. Its text is ours, because the client's may name other work.
pub fn stop_note(work: &Work, note: Note) -> Payload {
    Payload {
        text: stopped(work),
        description: Some(
            note.description.unwrap_or_else(|| "Background command stopped by the user".to_owned()),
        ),
        metadata: Some(note.metadata.with(STOP_NOTE_KEY, &json!({"shellIDs": [work.id]}))),
        ..Payload::default()
    }
}

/// `with_work` says that the subagents beneath it and all their work are gone too.
pub fn subagent_stop_note(subagent: &SubagentRecord, note: Note, with_work: bool) -> Payload {
    let work = if with_work { " and its work" } else { "" };
    Payload {
        text: format!(
            "The user stopped the subagent {}{work}. {STOP_ADVICE}\n{}",
            subagent.id,
            fenced(&subagent.title)
        ),
        description: Some(note.description.unwrap_or_else(|| "Subagent stopped by the user".to_owned())),
        metadata: Some(note.metadata.with(SUBAGENT_NOTE_KEY, &json!({"sessionID": subagent.session}))),
        ..Payload::default()
    }
}

/// For a person's stop of a subagent that had already finished.
pub fn subagent_remains_stopped(subagent: &SubagentRecord) -> Payload {
    let SubagentRecord { id, title, .. } = subagent;
    Payload {
        text: format!(
            "The user stopped all that the subagent {id} had left running. {STOP_ADVICE}\n{}",
            fenced(title)
        ),
        description: Some("A subagent's work was stopped by the user".to_owned()),
        ..Payload::default()
    }
}

/// The row that tells clients how a subagent ended.
pub fn subagent_ending(subagent: &SubagentRecord, result: Option<&str>) -> Payload {
    let SubagentRecord { session, title, kind, .. } = subagent;
    let state = match subagent.state {
        SubagentState::Failed => "error",
        SubagentState::Cancelled => "cancelled",
        _ => "completed",
    };
    let metadata = json!({"source": "subagent", "childID": session, "agent": kind, "state": state});
    Payload {
        text: format!("<subagent sessionID=\"{session}\">\n{}\n</subagent>", result.unwrap_or(state)),
        description: Some(title.clone()),
        metadata: Some(crate::json::object(&metadata).into()),
        ..Payload::default()
    }
}

pub fn about_work_of(subagent: &SubagentRecord, note: &str) -> String {
    format!("This is about work that the subagent {} started.\n{note}", subagent.id)
}

pub fn subagents_lost(ids: &[&str]) -> String {
    format!("These subagents were still at work when the agent's process ended: {}.", ids.join(", "))
}

pub fn subagent_not_shown(title: &str, limit: usize) -> (String, String) {
    let text = format!("At most {limit} running subagents are shown. This one and any after it run unseen.");
    (format!("Not shown: {title}"), text)
}

/// The title and the text of the row that follows a prompt which the agent died before taking.
pub fn not_delivered() -> (String, String) {
    let text =
        "The agent ended before it took the message above, so the model does not have it. Send it again.";
    ("Your message was not delivered".to_owned(), text.to_owned())
}

/// The title and the text of the row that says why an interrupt ended the agent.
pub fn interrupt_ignored() -> (String, String) {
    let text = "It did not obey the interrupt in time. The work inside it has ended too. \
                Your next prompt starts it again, and resumes the conversation.";
    ("The agent did not stop, so it was ended".to_owned(), text.to_owned())
}

/// The title and the text of the row that says that the model does not have the history on screen.
pub fn lost_context(reason: &str) -> (String, String) {
    let title = "The agent has lost this conversation".to_owned();
    let text = format!(
        "The agent could not resume the conversation: {reason}. The model does not know the messages above."
    );
    (title, text)
}

pub enum MissingSnapshots {
    NoRepository,
    OfSomeTurns,
}

/// What a revert could not restore, if anything. `unkept` are the changed files that no snapshot has.
pub fn unrestored(missing: Option<MissingSnapshots>, unkept: &[PathBuf]) -> Option<String> {
    let of_turns = missing.map(|missing| match missing {
        MissingSnapshots::NoRepository => {
            "This project is not a git repository, so backroom has no snapshots of it. \
             Any changes that the undone turns made to files are still there."
        }
        MissingSnapshots::OfSomeTurns => {
            "Some undone turns have no snapshot, so any changes that they made to files are still there. \
             The snapshot took too long or has expired, or the turn did not run here to its end."
        }
    });
    let names: Vec<_> = unkept.iter().take(MAX_NAMED_FILES).map(|path| path.to_string_lossy()).collect();
    let of_files = (!names.is_empty()).then(|| {
        let more = if unkept.len() > names.len() { " and others" } else { "" };
        format!(
            "These are too large for a snapshot, or are repositories, and were left as they are: {}{more}.",
            names.join(", ")
        )
    });
    [of_turns.map(str::to_owned), of_files]
        .into_iter()
        .flatten()
        .reduce(|first, second| format!("{first} {second}"))
}

/// The title and the text of the notice that says what a revert could not restore.
pub fn files_not_restored(unrestored: String) -> (String, String) {
    ("Some files were not restored".to_owned(), unrestored)
}

/// Follows a correction which said that the work still runs.
pub fn ended_after_failed_stop(work: &Work) -> String {
    let outcome = work.outcome().unwrap_or(&Outcome::Lost);
    let advice = "Do not start it again unless the user asks.";
    format!(
        "This {} ({}) has ended after all: it {outcome}. {advice}\n{}",
        work.kind().noun(),
        work.id,
        quoted(work)
    )
}

pub fn restarted(work: &Work, previous: &ShellId) -> String {
    let noun = work.kind().noun();
    format!(
        "The user restarted this {noun}. It was {previous}, and now runs as {}.\n{}",
        work.id,
        quoted(work)
    )
}

/// For work that ended when the agent could not hear of it.
pub fn ended_meanwhile(work: &Work, outcome: &Outcome) -> String {
    format!("This background {} {outcome}. It was not started again.\n{}", work.kind().noun(), quoted(work))
}

pub fn finished(work: &Work, outcome: &Outcome, output: &str, truncated: bool) -> String {
    let headline = format!("The background {} {} {outcome}.\n{}", work.kind().noun(), work.id, quoted(work));
    match output.trim_end() {
        "" => headline,
        output => format!(
            "{headline}\n{}:\n{}",
            if truncated { "The end of its output" } else { "Its output" },
            fenced(output)
        ),
    }
}

pub fn matched(work: &Work, lines: &str) -> String {
    let name =
        work.details.description.as_ref().map(|description| format!(" ({description})")).unwrap_or_default();
    format!("The monitor {}{name} printed:\n{}", work.id, fenced(lines.trim_end()))
}

pub fn user_command(work: &Work, output: &str, truncated: bool) -> String {
    format!("The user ran this command:\n{}\n{}", quoted(work), fenced(&result(work, output, truncated)))
}

/// `None` if nothing of the instruction applies to our agents.
pub fn instruction(key: &str, value: Option<&Raw>) -> Option<String> {
    let Some(value) = value else {
        return Some(format!("The standing instruction {key:?} no longer applies."));
    };
    let mut text = value.decode::<String>().unwrap_or_else(|_| value.text().to_owned());
    // OpenChamber assumes that a server which it started has loaded its tools. Its guidance is its own text, so
    // those parts are left out. Its other entries may hold the person's words, so they get a warning instead.
    if key == "openchamber.guidance" {
        let paragraphs: Vec<_> =
            text.split("\n\n").filter(|paragraph| !names_client_tool(paragraph)).collect();
        text = paragraphs.join("\n\n");
        if text.trim().is_empty() {
            return None;
        }
    } else if key.starts_with("openchamber.") && names_client_tool(&text) {
        text += "\n\nYou have no tool whose name starts with openchamber. Ignore what is said above about such tools.";
    }
    Some(format!(
        "A standing instruction from the user's client, {key:?}. It replaces any earlier one of that name:\n{text}"
    ))
}

fn names_client_tool(text: &str) -> bool {
    ["openchamber_", "`openchamber`", "openchamber tool"].iter().any(|name| text.contains(name))
}

/// The body of a finished card.
pub fn result(work: &Work, output: &str, truncated: bool) -> String {
    let shortened = truncated.then(|| "[backroom: shortened; the log has more]".to_owned());
    let output = Some(output.trim_end().to_owned()).filter(|output| !output.is_empty());
    let ending = work
        .outcome()
        .filter(|outcome| **outcome != Outcome::Exit(0))
        .map(|outcome| format!("It {outcome}."));
    let lines: Vec<_> = [shortened, output, ending].into_iter().flatten().collect();
    if lines.is_empty() { "(no output)".to_owned() } else { lines.join("\n") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_agent_is_not_told_to_call_tools_that_it_does_not_have() {
        let told = |key, text: &str| instruction(key, Some(&Raw::new(&text)));
        let guidance = told("openchamber.guidance", "Be brief.\n\nDraw with openchamber_render.").unwrap();
        assert!(guidance.ends_with("\nBe brief."), "{guidance}");
        assert_eq!(told("openchamber.guidance", "Call `openchamber` to ask."), None);
        let memory = told("openchamber.memory", "I like tabs. Save with openchamber_memory.").unwrap();
        assert!(
            memory.contains("I like tabs.") && memory.contains("You have no tool whose name"),
            "{memory}"
        );
    }
}
