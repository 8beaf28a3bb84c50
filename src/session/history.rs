//! The one projection: a session's stored state is the fold of the frames that were sent for it.
//!
//! Nothing else writes history, so a reload shows what the live view showed.

use crate::json::Object;
use crate::opencode::{
    Assistant, Author, Card, CardState, CardTime, Compaction, CompactionReason, CompactionResult, Created,
    EventId, Failure, Finish, InboxItem, Message, MessageId, OutputPage, Part, Prose, RunOutcome,
    SessionEvent, ShellInfo, StepEvent, StepTime, Written,
};
use crate::store::SessionRecord;
use crate::util::Millis;

pub struct History {
    pub record: SessionRecord,
    /// The assistant message that is being written.
    pub open: Option<Assistant>,
    /// The last step, if it failed. A retry is noted on it.
    pub failed: Option<Assistant>,
    /// A compaction enters history when it ends, so that a crash leaves none running.
    compaction: Option<(MessageId, Created)>,
}

impl History {
    pub fn new(record: SessionRecord, open: Option<Assistant>) -> Self {
        Self { record, open, failed: None, compaction: None }
    }

    /// Returns the message that the event adds or completes. Changes to the open message stay in `open`.
    pub fn apply(&mut self, event: &SessionEvent, frame: &EventId, now: Millis) -> Option<Message> {
        let (record, time) = (&mut self.record, Created { created: now });
        match event {
            SessionEvent::Created { .. } | SessionEvent::Deleted {} | SessionEvent::Forked { .. } => {}
            SessionEvent::Renamed { title } => record.info.title = Some(title.clone()),
            SessionEvent::MetadataUpdated { metadata } => record.info.metadata = Some(metadata.clone()),
            SessionEvent::Archived {} => record.info.time.archived = Some(now),
            SessionEvent::Unarchived {} => record.info.time.archived = None,
            SessionEvent::RevertStaged { revert } => record.info.revert = Some(revert.clone()),
            SessionEvent::RevertCleared {} | SessionEvent::RevertCommitted { .. } => {
                record.info.revert = None
            }
            SessionEvent::ShellStarted { shell } => return Some(typed(frame.message_id(), shell, None)),
            SessionEvent::ShellEnded { shell, output, message } => {
                return Some(typed(message.clone(), shell, Some(output.clone())));
            }
            SessionEvent::CompactionStarted { input, .. } => {
                self.compaction = Some((input.clone().unwrap_or_else(|| frame.message_id()), time));
            }
            SessionEvent::CompactionEnded { reason, text } => {
                return self.compacted(*reason, CompactionResult::Completed { summary: text.clone() });
            }
            SessionEvent::CompactionFailed { reason, error } => {
                return self.compacted(*reason, CompactionResult::Failed { error: error.clone() });
            }
            SessionEvent::Cancelled { id } => record.inbox.retain(|item| item.id != *id),
            SessionEvent::DeliveryChanged { id, delivery } => {
                record.inbox.iter_mut().find(|item| item.id == *id)?.letter.delivery = *delivery;
            }
            SessionEvent::Viewed { idle } => record.info.time.viewed = Some(*idle),
            SessionEvent::ModelSelected { model, previous } => {
                record.info.model = Some(model.clone());
                let (id, model, previous) = (frame.message_id(), model.clone(), previous.clone());
                return Some(Message::ModelSwitched { id, time, model, previous });
            }
            SessionEvent::UsageUpdated { cost, tokens } => {
                (record.info.cost, record.info.tokens) = (*cost, *tokens)
            }
            SessionEvent::Enqueued { id, item } => {
                record.info.time.updated = now;
                record.inbox.push(InboxItem {
                    id: id.clone(),
                    session: record.info.id.clone(),
                    time,
                    letter: item.clone(),
                });
            }
            SessionEvent::Delivered { id } => {
                let item = record.inbox.extract_if(.., |item| item.id == *id).next()?;
                let written = Written { id: item.id, time, payload: item.letter.payload };
                return Some(match item.letter.author {
                    Author::User => Message::User(written),
                    Author::Synthetic => Message::Synthetic(written),
                });
            }
            SessionEvent::ExecutionStarted {} => (record.running, record.info.time.busy) = (true, Some(now)),
            SessionEvent::ExecutionSucceeded {} => {
                return Some(self.idle(RunOutcome::Succeeded, None, frame, now));
            }
            SessionEvent::ExecutionFailed { error } => {
                return Some(self.idle(RunOutcome::Failed, Some(error.clone()), frame, now));
            }
            SessionEvent::ExecutionInterrupted { .. } => {
                return Some(self.idle(RunOutcome::Interrupted, None, frame, now));
            }
            SessionEvent::Step { message, event: StepEvent::Started { agent, model, .. } } => {
                record.open_message = Some(message.clone());
                self.open = Some(Assistant {
                    id: message.clone(),
                    time: StepTime { created: now, streamed: None, completed: None },
                    agent: agent.clone(),
                    model: model.clone(),
                    content: Vec::new(),
                    finish: None,
                    cost: None,
                    tokens: None,
                    error: None,
                    retry: None,
                });
            }
            SessionEvent::Step { event: StepEvent::RetryScheduled(retry), .. } => {
                return Some(Message::Assistant(Assistant {
                    retry: Some(retry.clone()),
                    ..self.failed.take()?
                }));
            }
            SessionEvent::Step { event, .. } => {
                apply_to_step(self.open.as_mut()?, event, now);
                let completed = self.open.take_if(|open| open.time.completed.is_some())?;
                record.open_message = None;
                self.failed = completed.error.is_some().then(|| completed.clone());
                return Some(Message::Assistant(completed));
            }
        }
        None
    }

    fn compacted(&mut self, reason: CompactionReason, result: CompactionResult) -> Option<Message> {
        self.compaction.take().map(|(id, time)| Message::Compaction(Compaction { id, time, reason, result }))
    }

    fn idle(&mut self, outcome: RunOutcome, error: Option<Failure>, frame: &EventId, now: Millis) -> Message {
        let info = &mut self.record.info;
        self.record.running = false;
        (info.outcome, info.time.idle, info.time.updated) = (Some(outcome), Some(now), now);
        Message::Idle { id: frame.message_id(), time: Created { created: now }, outcome, error }
    }
}

fn typed(id: MessageId, shell: &ShellInfo, output: Option<OutputPage>) -> Message {
    let time = StepTime { created: shell.time.started, streamed: None, completed: shell.time.completed };
    let ShellInfo { id: shell, command, status, exit, .. } = shell.clone();
    Message::Shell { id, time, shell, command, status, exit, output }
}

fn apply_to_step(step: &mut Assistant, event: &StepEvent, now: Millis) -> Option<()> {
    match event {
        StepEvent::Started { .. } | StepEvent::InputEnded { .. } | StepEvent::RetryScheduled(_) => {}
        StepEvent::ProseStarted { part } => step.content.push(match part.reasoning {
            true => Part::Reasoning { text: String::new() },
            false => Part::Text { text: String::new() },
        }),
        StepEvent::ProseDelta { part, delta } => prose(step, *part)?.push_str(delta),
        StepEvent::ProseEnded { part, text } => prose(step, *part)?.clone_from(text),
        StepEvent::InputStarted { id, name } => step.content.push(Part::Tool(Card {
            id: id.clone(),
            name: name.clone(),
            state: CardState::Streaming { input: String::new() },
            time: CardTime { created: now, ran: None, completed: None },
        })),
        StepEvent::ToolCalled { id, input, .. } => {
            let card = open_card(step, id)?;
            card.state = CardState::Running { input: input.clone(), metadata: Object::new() };
            card.time.ran = Some(now);
        }
        StepEvent::ToolProgress { id, metadata: new } => {
            if let CardState::Running { metadata, .. } = &mut open_card(step, id)?.state {
                metadata.clone_from(new);
            }
        }
        StepEvent::ToolSucceeded { id, content, metadata, .. } => {
            settle(open_card(step, id)?, now, |input| CardState::Completed {
                input,
                content: content.clone(),
                metadata: metadata.clone(),
            })
        }
        StepEvent::ToolFailed { id, error, metadata, .. } => settle(open_card(step, id)?, now, |input| {
            CardState::Error { input, error: error.clone(), metadata: metadata.clone() }
        }),
        StepEvent::Streamed {} => step.time.streamed = Some(now),
        StepEvent::Ended { finish, cost, tokens } => {
            (step.finish, step.cost, step.tokens, step.time.completed) =
                (Some(*finish), Some(*cost), Some(*tokens), Some(now));
        }
        StepEvent::Failed { error } => {
            (step.finish, step.error, step.time.completed) =
                (Some(Finish::Error), Some(error.clone()), Some(now));
        }
    }
    Some(())
}

pub fn prose(step: &mut Assistant, wanted: Prose) -> Option<&mut String> {
    let mut of_its_kind = step.content.iter_mut().filter_map(|part| match part {
        Part::Text { text } if !wanted.reasoning => Some(text),
        Part::Reasoning { text } if wanted.reasoning => Some(text),
        _ => None,
    });
    of_its_kind.nth(wanted.ordinal)
}

/// A settled card ignores any further event, as it does in clients.
fn open_card<'a>(step: &'a mut Assistant, id: &str) -> Option<&'a mut Card> {
    step.content.iter_mut().find_map(|part| match part {
        Part::Tool(card) if card.id == id && !card.state.is_settled() => Some(card),
        _ => None,
    })
}

fn settle(card: &mut Card, now: Millis, settled: impl FnOnce(Object) -> CardState) {
    let input = match &mut card.state {
        CardState::Running { input, .. } => std::mem::take(input),
        _ => Object::new(),
    };
    (card.state, card.time.completed) = (settled(input), Some(now));
}
