//! Sessions and their inbox.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{FileChange, Location, MessageId, SessionId};
use crate::json::RawObject;
use crate::util::Millis;

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SessionInfo {
    pub id: SessionId,
    #[serde(rename = "parentID")]
    pub parent: Option<SessionId>,
    #[serde(rename = "projectID")]
    pub project: String,
    pub location: Location,
    pub title: Option<String>,
    pub agent: Option<String>,
    pub model: Option<ModelRef>,
    pub metadata: Option<RawObject>,
    pub cost: f64,
    pub tokens: Tokens,
    pub outcome: Option<RunOutcome>,
    pub time: SessionTime,
    pub fork: Option<Fork>,
    pub revert: Option<Revert>,
}

impl SessionInfo {
    pub fn new(id: SessionId, location: Location, project: String, created: Millis) -> Self {
        Self {
            id,
            parent: None,
            project,
            location,
            title: None,
            agent: None,
            model: None,
            metadata: None,
            cost: 0.0,
            tokens: Tokens::default(),
            outcome: None,
            time: SessionTime { created, updated: created, ..SessionTime::default() },
            fork: None,
            revert: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fork {
    #[serde(rename = "sessionID")]
    pub session: SessionId,
    pub boundary: Boundary,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Boundary {
    Before {
        #[serde(rename = "messageID")]
        message: MessageId,
    },
    Through {
        #[serde(rename = "messageID")]
        message: MessageId,
    },
}

/// A staged revert.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Revert {
    /// The first message that it would remove.
    #[serde(rename = "messageID")]
    pub message: MessageId,
    /// What it has done to the project's files.
    #[serde(default)]
    pub files: Vec<FileChange>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SessionTime {
    pub created: Millis,
    pub updated: Millis,
    pub busy: Option<Millis>,
    pub idle: Option<Millis>,
    pub viewed: Option<Millis>,
    pub archived: Option<Millis>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RunOutcome {
    Succeeded,
    Failed,
    Interrupted,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ModelRef {
    pub id: String,
    #[serde(rename = "providerID")]
    pub provider: String,
    /// A thinking level.
    pub variant: Option<String>,
}

impl ModelRef {
    /// `None` leaves the effort to the person's settings.
    pub fn effort(&self) -> Option<&str> {
        self.variant.as_deref().filter(|variant| *variant != "default")
    }

    pub fn is_same_model(&self, other: &Self) -> bool {
        (&self.provider, &self.id) == (&other.provider, &other.id)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub reasoning: u64,
    pub cache: Cache<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cache<T> {
    pub read: T,
    pub write: T,
}

impl Tokens {
    pub fn plus(self, more: Self) -> Self {
        Self {
            input: self.input.saturating_add(more.input),
            output: self.output.saturating_add(more.output),
            reasoning: self.reasoning.saturating_add(more.reasoning),
            cache: Cache {
                read: self.cache.read.saturating_add(more.cache.read),
                write: self.cache.write.saturating_add(more.cache.write),
            },
        }
    }
}

/// A message that was accepted and has not reached the agent yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InboxItem {
    pub id: MessageId,
    #[serde(rename = "sessionID")]
    pub session: SessionId,
    pub time: Created,
    #[serde(flatten)]
    pub message: InboxMessage,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InboxMessage {
    #[serde(rename = "type")]
    pub author: Author,
    pub payload: Payload,
    pub delivery: Delivery,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Author {
    User,
    Synthetic,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Payload {
    pub text: String,
    /// On a synthetic message, the title of its row. Without one, clients hide the message.
    pub description: Option<String>,
    pub metadata: Option<RawObject>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Attachment>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<AttachedSkill>,
}

impl Payload {
    /// Roughly how much it holds.
    pub fn bytes(&self) -> usize {
        let files: usize = self.files.iter().map(|file| file.data.len()).sum();
        let metadata = self.metadata.as_ref().map_or(0, |metadata| metadata.text().len());
        self.text.len() + files + metadata
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    /// Base64.
    pub data: String,
    pub mime: String,
    pub source: FileSource,
    pub name: Option<String>,
    pub description: Option<String>,
    /// Where the prompt's text names it.
    pub mention: Option<RawObject>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum FileSource {
    Inline,
    Uri { uri: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AttachedSkill {
    pub id: String,
    pub name: String,
    pub text: String,
}

/// When a message sent during a turn reaches the agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Delivery {
    /// After the running tool calls.
    #[default]
    Steer,
    /// When the turn would have ended.
    Queue,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Created {
    pub created: Millis,
}
