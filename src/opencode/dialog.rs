//! Permission requests and forms.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{FormId, Frame, Location, MessageId, PermissionId, SessionId};
use crate::json::Object;

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
pub struct PermissionRequest {
    pub id: PermissionId,
    #[serde(rename = "sessionID")]
    pub session: SessionId,
    pub action: String,
    pub resources: Vec<String>,
    /// What "always" would allow. Clients offer it only if this is not empty.
    pub save: Vec<String>,
    pub metadata: Object,
    pub message: String,
    pub source: Option<ToolSource>,
}

/// The card that a request is about.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename = "tool")]
pub struct ToolSource {
    #[serde(rename = "messageID")]
    pub message: MessageId,
    pub id: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Once,
    Always,
    Reject,
}

#[derive(Clone, Debug, Serialize)]
pub struct Form {
    pub id: FormId,
    #[serde(rename = "sessionID")]
    pub session: SessionId,
    pub title: String,
    pub metadata: FormMetadata,
    pub fields: Vec<Field>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename = "question")]
pub struct FormMetadata {
    pub tool: Option<ToolSource>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize)]
pub struct Field {
    pub key: String,
    #[serde(rename = "type")]
    pub kind: FieldKind,
    pub title: Option<String>,
    pub description: Option<String>,
    pub required: Option<bool>,
    pub placeholder: Option<String>,
    pub default: Option<String>,
    pub options: Option<Vec<Choice>>,
    /// Text that is not among the options is taken too.
    pub custom: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FieldKind {
    #[default]
    String,
    Boolean,
    Multiselect,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
pub struct Choice {
    pub value: String,
    pub label: String,
    pub description: Option<String>,
}

impl Choice {
    /// A choice whose value is its label.
    pub fn new(label: &str, description: Option<String>) -> Self {
        Self { value: label.to_owned(), label: label.to_owned(), description }
    }
}

pub type Answers = BTreeMap<String, Answer>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "text, true, false or a list of texts")]
pub enum Answer {
    Text(String),
    Truth(bool),
    Several(Vec<String>),
}

impl Answer {
    /// The options that were chosen, and any words of the person's own.
    pub fn texts(&self) -> &[String] {
        match self {
            Self::Text(text) => std::slice::from_ref(text),
            Self::Several(texts) => texts,
            Self::Truth(_) => &[],
        }
    }
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "status", rename_all = "lowercase")]
pub enum FormState {
    Pending,
    Answered { answer: Answers },
    Cancelled,
}

#[derive(Serialize)]
pub struct FormDetail {
    #[serde(flatten)]
    pub form: Form,
    pub state: FormState,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum DialogEvent {
    PermissionAsked(PermissionRequest),
    PermissionReplied {
        #[serde(rename = "sessionID")]
        session: SessionId,
        #[serde(rename = "requestID")]
        id: PermissionId,
        reply: Decision,
    },
    FormCreated {
        form: Form,
    },
    FormSettled {
        id: FormId,
        #[serde(rename = "sessionID")]
        session: SessionId,
        answer: Option<Answers>,
    },
}

impl DialogEvent {
    pub fn frame(self, location: &Location) -> Frame<'_, Self> {
        let name = match self {
            Self::PermissionAsked(_) => "permission.asked",
            Self::PermissionReplied { .. } => "permission.replied",
            Self::FormCreated { .. } => "form.created",
            Self::FormSettled { answer: Some(_), .. } => "form.replied",
            Self::FormSettled { answer: None, .. } => "form.cancelled",
        };
        Frame::new(name, Some(location), self)
    }
}
