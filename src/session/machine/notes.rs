//! What the agent must be told without a turn starting: notes about work, and the client's standing instructions.

use crate::json::Raw;
use crate::opencode::{MessageId, ShellId};
use crate::session::error::Error;
use crate::session::transcript::Transcript;
use crate::session::wording;
use crate::store::{Instruction, Instructions, SessionWrite};

const MAX_INSTRUCTIONS: usize = 64;
const MAX_INSTRUCTION_BYTES: usize = 256 << 10;
/// How many notes may wait for the agent's next prompt. The oldest go first.
const MAX_PENDING_NOTES: usize = 100;

#[derive(Clone)]
pub struct Notes {
    instructions: Instructions,
}

#[derive(Clone, Debug)]
pub struct Note {
    pub text: String,
    pub subject: Subject,
    /// The subagent that should get it instead of the main model, if its agent can tell it.
    pub recipient: Option<Recipient>,
}

#[derive(Clone, Debug)]
pub struct Recipient {
    /// The agent's own id for it.
    pub subagent: String,
    /// The note as it should read it.
    pub text: String,
}

impl Note {
    pub fn new(text: String) -> Self {
        Self { text, subject: Subject::Nothing, recipient: None }
    }
}

/// What waits for a note to be taken.
#[derive(Clone, Debug)]
pub enum Subject {
    Nothing,
    /// The stop of this work.
    Stop(ShellId),
    /// This message of the inbox.
    Message(MessageId),
}

impl Notes {
    pub fn new(instructions: Instructions) -> Self {
        Self { instructions }
    }

    pub fn instructions(&self) -> &Instructions {
        &self.instructions
    }

    /// Sets a standing instruction, or with no value removes it. The agent is told before its next prompt.
    pub fn instruct(
        &mut self,
        transcript: &mut Transcript,
        key: String,
        value: Option<Raw>,
    ) -> Result<(), Error> {
        let bytes = value.as_ref().map_or(0, |value| value.text().len());
        if bytes > MAX_INSTRUCTION_BYTES {
            return Err(Error::InstructionTooLarge { bytes, limit: MAX_INSTRUCTION_BYTES });
        }
        let known = self.instructions.get(&key);
        if known.and_then(|known| known.value.as_ref()) == value.as_ref() {
            return Ok(());
        }
        if known.is_none() && self.instructions.len() >= MAX_INSTRUCTIONS {
            return Err(Error::TooManyInstructions(MAX_INSTRUCTIONS));
        }
        let instruction = Instruction { value, told: false };
        store(transcript, &key, Some(&instruction));
        self.instructions.insert(key, instruction);
        Ok(())
    }

    /// The agent's context was cut, so it may have lost them.
    pub fn repeat_instructions(&mut self, transcript: &mut Transcript) {
        for (key, instruction) in self.instructions.iter_mut().filter(|(_, instruction)| instruction.told) {
            instruction.told = false;
            store(transcript, key, Some(instruction));
        }
    }

    /// All that the agent must be told before a prompt, as one note. It then counts as told.
    pub fn take_pending(&mut self, transcript: &mut Transcript) -> Option<String> {
        let mut texts = Vec::new();
        for (key, instruction) in self.instructions.iter_mut().filter(|(_, instruction)| !instruction.told) {
            texts.extend(wording::instruction(key, instruction.value.as_ref()));
            instruction.told = true;
            store(transcript, key, instruction.value.is_some().then_some(instruction));
        }
        self.instructions.retain(|_, instruction| instruction.value.is_some());
        if !transcript.record().pending_notes.is_empty() {
            texts.append(&mut transcript.record_mut().pending_notes);
        }
        (!texts.is_empty()).then(|| texts.join("\n\n"))
    }
}

/// Keeps a note for the agent's next prompt.
pub fn postpone(transcript: &mut Transcript, text: String) {
    let pending = &mut transcript.record_mut().pending_notes;
    if pending.len() >= MAX_PENDING_NOTES {
        pending.remove(0);
    }
    pending.push(text);
}

fn store(transcript: &mut Transcript, key: &str, instruction: Option<&Instruction>) {
    transcript.write(SessionWrite::Instruction { key: key.to_owned(), body: instruction.map(Raw::new) });
}
