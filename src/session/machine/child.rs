//! The session of a subagent. It has no agent of its own, and shows what its root session tells it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::content::{self, RunContext};
use super::io::ChildInput;
use crate::agent::{Content, StepUpdate, TextKind};
use crate::opencode::{Author, InboxItem, SessionEvent};
use crate::session::transcript::{Steps, Transcript};

/// How many of the person's messages are remembered, to be recognised when the subagent's transcript repeats them.
const MAX_REMEMBERED_MESSAGES: usize = 32;
/// How often the file of a running subagent is read.
const READ_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Default)]
pub struct Child {
    sent: VecDeque<String>,
    /// Its conversation has been seen, so its answer need not stand in for that.
    has_content: bool,
    next_read: Option<Instant>,
}

impl Child {
    pub fn deadline(&self) -> Option<Instant> {
        self.next_read
    }

    /// Returns whether it is time to read the subagent's file, and plans the next read.
    pub fn take_due_read(&mut self, transcript: &Transcript, now: Instant) -> bool {
        let is_due = self.next_read.take_if(|due| *due <= now).is_some();
        if transcript.record().running && transcript.record().resume.is_some() {
            self.next_read.get_or_insert(now + READ_INTERVAL);
        }
        is_due
    }

    pub fn apply(&mut self, transcript: &mut Transcript, steps: &mut Steps, input: ChildInput) {
        match input {
            ChildInput::Running { cost } => {
                transcript.start_run();
                set_cost(transcript, cost);
            }
            ChildInput::File(resume) => {
                if transcript.record().resume.is_none() {
                    transcript.record_mut().resume = Some(resume);
                }
            }
            ChildInput::Content(content) => self.show(transcript, steps, content),
            ChildInput::Card(card) => steps.show_subagent(transcript, card),
            ChildInput::Post(id, row) => transcript.post(id, Author::Synthetic, row, None),
            ChildInput::Finished { failure, answer, cost } => {
                // With no transcript to be found, its answer is all that we have.
                let has_transcript = self.has_content || transcript.record().resume.is_some();
                if let Some(text) = answer.filter(|_| !has_transcript) {
                    steps.apply(
                        transcript,
                        StepUpdate::TextEnded { index: 0, kind: TextKind::Answer, text },
                        false,
                    );
                }
                steps.end(transcript);
                set_cost(transcript, cost);
                transcript.end_run(failure);
            }
            ChildInput::Lost(failure) => {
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
}

fn set_cost(transcript: &mut Transcript, total: Option<f64>) {
    let info = &transcript.record().info;
    if let Some(cost) = total.filter(|total| *total != info.cost) {
        transcript.emit(SessionEvent::UsageUpdated { cost, tokens: info.tokens });
    }
}
