//! What a person does to a session besides prompting: `!` commands, compaction, and standing instructions.

use std::sync::Arc;

use serde_json::Value;

use super::transcript::Transcript;
use super::{Session, wording};
use crate::agent::pi::{Command, Error};
use crate::json;
use crate::opencode::{
    ApiError, Author, Delivery, Failure, InboxMessage, MessageId, OutputPage, Payload, SessionEvent,
};
use crate::store::Instruction;
use crate::work::{Role, Work};

/// The key of a shell's metadata that makes it a `!` command, and names its message.
const MESSAGE_KEY: &str = "backroomMessageID";
const MAX_INSTRUCTIONS: usize = 64;
const MAX_INSTRUCTION_BYTES: usize = 256 << 10;

/// Makes `work` a command that the person typed into the conversation.
pub fn mark_typed(work: &mut Work, message: MessageId) {
    work.role = Role::Foreground;
    work.metadata = work.metadata.with(MESSAGE_KEY, &message);
}

/// The message of a `!` command.
pub(super) fn typed_message(work: &Work) -> Option<MessageId> {
    if work.role == Role::Foreground { work.metadata.get(MESSAGE_KEY) } else { None }
}

impl Session {
    /// Shows a `!` command, and once it has ended leaves its result for the agent's next turn.
    pub(super) fn show_typed(&self, work: &Work, message: MessageId, output: Option<OutputPage>) {
        let shell = Box::new(self.shared.board.info(work));
        self.edit(|transcript| match output {
            None => transcript.emit_as(message.event_id(), SessionEvent::ShellStarted { shell }),
            Some(output) => {
                let payload = Payload {
                    text: wording::typed(work, &output.output, output.truncated),
                    ..Payload::default()
                };
                transcript.emit(SessionEvent::ShellEnded { shell, output, message });
                transcript.enqueue(
                    MessageId::mint(),
                    InboxMessage { author: Author::Synthetic, payload, delivery: Delivery::Steer },
                );
            }
        });
    }

    /// Compacts the agent's context, after any turn that is running.
    pub async fn compact(self: &Arc<Self>, id: MessageId) -> Result<(), ApiError> {
        let (session, agent) = (self.clone(), self.ensure_agent().await?);
        // An idle session is busy before this returns, so that a `wait` which follows covers the compaction.
        let mut begun = self.edit(|transcript| transcript.begin_compaction_run(&id));
        tokio::spawn(async move {
            while !begun {
                session.idle().await;
                begun = session.edit(|transcript| transcript.begin_compaction_run(&id));
            }
            match agent.ask(Command::Compact).await {
                Err(Error::Gone) => {}
                answer => session.edit(|transcript| {
                    transcript.end_compaction_run(answer.err().map(|error| Failure::new("compaction", error)))
                }),
            }
            session.dispatch();
        });
        Ok(())
    }

    /// Sets a standing instruction, or with no value removes it. The agent hears of it before its next prompt.
    pub fn instruct(&self, key: String, value: Option<Value>) -> Result<(), ApiError> {
        let bytes = json::encode(&value).len();
        if bytes > MAX_INSTRUCTION_BYTES {
            return Err(ApiError::instruction_too_large(bytes, MAX_INSTRUCTION_BYTES));
        }
        self.edit(|transcript| {
            let known = &transcript.record().instructions;
            if known.get(&key).and_then(|known| known.value.as_ref()) == value.as_ref() {
                return Ok(());
            }
            if !known.contains_key(&key) && known.len() >= MAX_INSTRUCTIONS {
                return Err(ApiError::refused(format!(
                    "A session may have {MAX_INSTRUCTIONS} instruction entries"
                )));
            }
            transcript.bulk_mut().instructions.insert(key, Instruction { value, told: false });
            Ok(())
        })
    }
}

impl Transcript {
    /// What the agent must hear before its next prompt. It is then counted as told.
    pub(super) fn take_untold(&mut self) -> Vec<String> {
        let mut untold = Vec::new();
        if self.record().instructions.values().any(|instruction| !instruction.told) {
            self.bulk_mut().instructions.retain(|key, instruction| {
                if !std::mem::replace(&mut instruction.told, true) {
                    untold.push(wording::instruction(key, instruction.value.as_ref()));
                }
                instruction.value.is_some()
            });
        }
        if !self.record().untold.is_empty() {
            untold.append(&mut self.record_mut().untold);
        }
        untold
    }

    /// The agent's context was cut, so it may have lost them.
    pub(super) fn forget_told_instructions(&mut self) {
        self.bulk_mut().instructions.values_mut().for_each(|instruction| instruction.told = false);
    }
}
