//! The session of a subagent. It has no agent of its own: its runs follow the state that its root session passes on.

use std::collections::VecDeque;

use super::content::{self, RunContext};
use super::io::ChildInput;
use super::subagents::show_card;
use crate::agent::{Content, StepUpdate, Subagent, SubagentState, TextKind};
use crate::opencode::{Failure, InboxItem, SessionEvent};
use crate::session::transcript::{Steps, Transcript};

/// How many of the person's messages are remembered, to be recognised when the subagent's transcript repeats them.
const MAX_REMEMBERED_MESSAGES: usize = 32;

#[derive(Clone, Default)]
pub struct Child {
    sent: VecDeque<String>,
    /// Its conversation has been seen, so its result need not stand in for that.
    has_content: bool,
}

impl Child {
    pub fn apply(&mut self, transcript: &mut Transcript, steps: &mut Steps, input: ChildInput) {
        match input {
            ChildInput::State(subagent) => self.follow(transcript, steps, subagent),
            ChildInput::Content(content) => self.show(transcript, steps, content),
            ChildInput::Card { card, is_new } => show_card(transcript, steps, card, is_new),
            ChildInput::Lost => {
                let reason = "The agent that started this subagent has ended. Its fate was not seen";
                let failure = Failure::new("agent-exit", reason);
                steps.fail(transcript, &failure);
                transcript.end_run(Some(failure));
            }
        }
    }

    /// Shows a message that the root session's agent has taken for the subagent.
    pub fn show_sent(&mut self, transcript: &mut Transcript, item: &InboxItem) {
        if self.sent.len() == MAX_REMEMBERED_MESSAGES {
            self.sent.pop_front();
        }
        self.sent.push_back(item.message.payload.text.clone());
        transcript.post(Some(item.id.clone()), item.message.author, item.message.payload.clone(), None);
    }

    pub fn show(&mut self, transcript: &mut Transcript, steps: &mut Steps, content: Content) {
        if let Content::Prompt { payload, .. } = &content
            && let Some(place) = self.sent.iter().position(|sent| *sent == payload.text)
        {
            self.sent.remove(place);
            return;
        }
        self.has_content |= matches!(content, Content::Step(_));
        content::show(transcript, steps, content, RunContext::default());
    }

    fn follow(&mut self, transcript: &mut Transcript, steps: &mut Steps, subagent: Subagent) {
        let had_ended = transcript.record().subagent.as_ref().is_some_and(|link| link.ended);
        let has_ended = subagent.state.has_ended();
        // A resumed agent lists its old subagents again.
        if had_ended && has_ended {
            return;
        }
        if subagent.state != SubagentState::Paused {
            transcript.start_run();
        }
        if had_ended != has_ended
            && let Some(link) = &mut transcript.record_mut().subagent
        {
            link.ended = has_ended;
        }
        let failure = match subagent.state {
            // The steps of a transcript file add their own costs as they are read.
            SubagentState::Pending | SubagentState::Running if transcript.record().resume.is_some() => return,
            SubagentState::Pending | SubagentState::Running => return set_cost(transcript, subagent.cost),
            SubagentState::Paused | SubagentState::Completed => None,
            SubagentState::Cancelled => Some(Failure::aborted("Cancelled")),
            SubagentState::Failed => {
                Some(Failure::new("subagent", subagent.result.as_deref().unwrap_or("It failed")))
            }
        };
        // With no transcript to be found, its answer is all that we have.
        let has_transcript = self.has_content || transcript.record().resume.is_some();
        if let (SubagentState::Completed, Some(text), false) =
            (subagent.state, subagent.result, has_transcript)
        {
            steps.apply(transcript, StepUpdate::TextEnded { index: 0, kind: TextKind::Answer, text }, false);
        }
        steps.end(transcript);
        set_cost(transcript, subagent.cost);
        transcript.end_run(failure);
    }
}

fn set_cost(transcript: &mut Transcript, total: Option<f64>) {
    let info = &transcript.record().info;
    if let Some(cost) = total.filter(|total| *total != info.cost) {
        transcript.emit(SessionEvent::UsageUpdated { cost, tokens: info.tokens });
    }
}
