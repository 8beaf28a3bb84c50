//! What history shows of a session's work, and what the agent must be told of it.

use serde::Serialize;
use serde_with::skip_serializing_none;

use super::io::WorkUpdate;
use super::notes::{Note, Subject};
use super::wakeups::Report;
use crate::board::MAX_RUNNING;
use crate::opencode::{Author, MessageId, OutputPage, Payload, SessionEvent, ShellId, ShellStatus};
use crate::session::transcript::{ShellLink, Steps, Transcript};
use crate::session::wording;
use crate::util::tail;
use crate::work::{Kind, Outcome, Role, Work};

/// The key of a shell's metadata that makes it a `!` command, and names its message.
const MESSAGE_KEY: &str = "backroomMessageID";
/// How much of the output the agent is woken with.
const WAKE_OUTPUT_BYTES: usize = 4 << 10;

/// How the agent is to learn of an update.
pub enum ForAgent {
    Nothing,
    /// Now if it is running, and otherwise before its next prompt.
    Note(Note),
    NoteBeforeNextPrompt(String),
    /// As a message in the inbox that starts no run.
    Context(Payload),
    Wake(Report),
}

/// Makes `work` a command that the person typed into the conversation after `!`.
pub fn mark_user_command(work: &mut Work, message: MessageId) {
    work.role = Role::Foreground;
    work.metadata = work.metadata.with(MESSAGE_KEY, &message);
}

/// The message of a `!` command.
pub fn user_command_message(work: &Work) -> Option<MessageId> {
    if work.role == Role::Foreground { work.metadata.get(MESSAGE_KEY) } else { None }
}

pub fn show(
    transcript: &mut Transcript,
    steps: &mut Steps,
    work: &Work,
    update: WorkUpdate,
    agent_is_live: bool,
) -> ForAgent {
    if let Some(message) = user_command_message(work) {
        return show_user_command(transcript, work, message, update);
    }
    let noun = work.kind().noun();
    let tell = |text| ForAgent::Note(Note::new(text));
    match update {
        WorkUpdate::Listed(_) => steps.show_work(transcript, ShellLink::new(work)),
        WorkUpdate::Unlisted => transcript.post_notice(
            format!("Not listed: {}", work.command),
            format!("At most {MAX_RUNNING} pieces of work are listed at once. This {noun} and any after it run unseen."),
        ),
        WorkUpdate::Unstoppable => {
            let why = work.unstoppable.as_deref().unwrap_or_default();
            let text = format!("This {noun} ({}) is still running: {why}.", work.id);
            transcript.post_notice(format!("Cannot be stopped: {}", work.command), text);
        }
        WorkUpdate::Stopping => {
            let subject = Subject::Stop(work.id.clone());
            return ForAgent::Note(Note { subject, ..Note::new(wording::stopped(work)) });
        }
        WorkUpdate::NotStopped(why) => return tell(wording::correction(work, &why)),
        WorkUpdate::EndedAfterFailedStop => return tell(wording::ended_after_failed_stop(work)),
        WorkUpdate::Restarted(previous) => return tell(wording::restarted(work, &previous)),
        WorkUpdate::Stopped(note) => {
            transcript.post(note.id.clone(), Author::Synthetic, wording::stop_note(work, note), None);
        }
        WorkUpdate::Ended { .. } if work.role == Role::Foreground => {}
        WorkUpdate::Ended { output, .. } => {
            transcript.post(None, Author::Synthetic, completion(work, &output), None);
            return report_ending(work, &output, agent_is_live);
        }
        WorkUpdate::Matched(lines) => return ForAgent::Wake(Report::Match(wording::matched(work, &lines))),
    }
    ForAgent::Nothing
}

/// The agent hears of a `!` command once, by its result.
fn show_user_command(
    transcript: &mut Transcript,
    work: &Work,
    message: MessageId,
    update: WorkUpdate,
) -> ForAgent {
    match update {
        WorkUpdate::Listed(shell) => {
            transcript.emit_as(message.event_id(), SessionEvent::ShellStarted { shell });
            ForAgent::Nothing
        }
        WorkUpdate::Ended { info: shell, output } => {
            let text = wording::user_command(work, &output.output, output.truncated);
            transcript.emit(SessionEvent::ShellEnded { shell, output, message });
            ForAgent::Context(Payload { text, ..Payload::default() })
        }
        _ => ForAgent::Nothing,
    }
}

fn report_ending(work: &Work, output: &OutputPage, agent_is_live: bool) -> ForAgent {
    match work.outcome() {
        None | Some(Outcome::User | Outcome::Agent) => ForAgent::Nothing,
        Some(outcome @ (Outcome::AgentExit | Outcome::Shutdown)) => {
            ForAgent::NoteBeforeNextPrompt(wording::ended_meanwhile(work, outcome))
        }
        // Work inside an agent is lost when that agent's keeper is, a moment before the agent's exit is known.
        Some(outcome @ Outcome::Lost) if !agent_is_live || work.keeper().is_none() => {
            ForAgent::NoteBeforeNextPrompt(wording::ended_meanwhile(work, outcome))
        }
        Some(outcome) if work.role == Role::Delegated => {
            // A monitor's filter says which of its lines the agent wants.
            let text =
                if work.kind() == Kind::Monitor { "" } else { tail(&output.output, WAKE_OUTPUT_BYTES) };
            let truncated = output.truncated || text.len() < output.output.len();
            ForAgent::Wake(Report::Ending(wording::finished(work, outcome, text, truncated)))
        }
        Some(_) => ForAgent::Nothing,
    }
}

/// OpenChamber fills a finished shell's card only from this message.
pub fn completion(work: &Work, OutputPage { output, truncated, .. }: &OutputPage) -> Payload {
    #[skip_serializing_none]
    #[derive(Serialize)]
    struct Metadata<'a> {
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
    let state = match work.status() {
        ShellStatus::Killed => "cancelled",
        _ if work.outcome() == Some(&Outcome::Lost) => "error",
        _ => "completed",
    };
    let metadata = Metadata {
        source: "shell",
        shell: &work.id,
        job: &work.id,
        state,
        exit: work.exit(),
        signal: work.signal(),
        timeout: (work.status() == ShellStatus::Timeout).then_some(true),
        truncated: *truncated,
    };
    let result = wording::result(work, output, *truncated);
    Payload {
        text: format!("<shell id=\"{}\" state=\"{state}\">\n{result}\n</shell>", work.id),
        description: Some(work.command.clone()),
        metadata: Some(crate::json::object(&metadata).into()),
        ..Payload::default()
    }
}
