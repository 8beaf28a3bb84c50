//! Decides when the project's files are snapshotted.
//!
//! A span is the time in which changes to files count as the agent's. It begins at a prompt, or with a turn that the
//! agent starts by itself. It ends at the next prompt, or when the agent and its subagents are quiet. A prompt and the
//! end of a run wait for their snapshots, so that what a person changes between runs is in no span.

use super::io::Effect;
use super::lifecycle::Lifecycle;
use crate::opencode::MessageId;
use crate::session::transcript::Transcript;
use crate::store::{SessionWrite, Snapshot, SpanSnapshots};

/// `None` if no snapshot could be taken.
type Taken = Option<Snapshot>;

#[derive(Clone, Default)]
pub struct Spans {
    /// The first message of the span that has not ended, and the files at its start.
    open: Option<(MessageId, Taken)>,
    /// The files since the agent last acted. The next span starts from them.
    fresh: Option<Taken>,
    /// The messages whose spans begin with the snapshot that is being taken.
    waiting: Vec<MessageId>,
    is_taking: bool,
}

#[derive(Clone, Copy)]
pub enum Activity {
    /// The agent is in a turn.
    Turn,
    /// It has been given something that starts a turn.
    Prompted,
    /// It is quiet, and is about to be given something.
    AboutToPrompt,
    Quiet {
        has_active_subagent: bool,
    },
}

impl Spans {
    /// While this is true, no run ends and no prompt is sent.
    pub fn is_taking(&self) -> bool {
        self.is_taking
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Begins the spans of the messages that a running agent has just added to history.
    pub fn note_messages(&mut self, transcript: &mut Transcript, agent_in_turn: bool) {
        for (message, is_prompt) in transcript.written_turn_messages() {
            let starts_own_turn = agent_in_turn && !self.is_open() && self.waiting.is_empty();
            if is_prompt || starts_own_turn {
                match self.fresh.take() {
                    Some(taken) => self.begin(transcript, message, taken),
                    None => self.waiting.push(message),
                }
            }
        }
    }

    /// Asks for a snapshot if one is needed now.
    pub fn advance(&mut self, agent: &mut Lifecycle, activity: Activity) {
        if let Activity::Quiet { has_active_subagent } = activity {
            self.fresh = None;
            self.open.take_if(|(_, before)| before.is_none() && !has_active_subagent);
        }
        let needs_snapshot = match activity {
            Activity::Turn => !self.is_open() && self.fresh.is_none(),
            Activity::Prompted => false,
            Activity::AboutToPrompt => self.fresh.is_none(),
            Activity::Quiet { has_active_subagent } => self.is_open() && !has_active_subagent,
        };
        if (needs_snapshot || !self.waiting.is_empty()) && !std::mem::replace(&mut self.is_taking, true) {
            agent.push(Effect::TakeSnapshot);
        }
    }

    pub fn on_taken(&mut self, transcript: &mut Transcript, taken: Taken) {
        self.is_taking = false;
        self.end(transcript, &taken);
        self.fresh = self.waiting.is_empty().then(|| taken.clone());
        for message in std::mem::take(&mut self.waiting) {
            self.end(transcript, &taken);
            self.begin(transcript, message, taken.clone());
        }
    }

    fn begin(&mut self, transcript: &mut Transcript, message: MessageId, before: Taken) {
        transcript.set_snapshot(before.as_ref().map(|snapshot| snapshot.tree.clone()));
        store(transcript, message.clone(), before.clone(), None);
        self.open = Some((message, before));
    }

    fn end(&mut self, transcript: &mut Transcript, after: &Taken) {
        transcript.set_snapshot(None);
        if let Some((message, before)) = self.open.take() {
            store(transcript, message, before, after.clone());
        }
    }
}

fn store(transcript: &mut Transcript, message: MessageId, before: Taken, after: Taken) {
    let directory = transcript.record().info.location.directory.clone();
    transcript
        .write(SessionWrite::Snapshots { message, snapshots: SpanSnapshots { directory, before, after } });
}
