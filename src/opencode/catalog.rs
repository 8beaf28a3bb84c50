//! What a client may choose from: models, their providers, agents, commands and skills.

use serde::{Deserialize, Serialize};

use super::{Cache, Nothing};

/// The entry of OpenCode's agent list that stands for a coding agent's default mode.
pub const AGENT_ID: &str = "build";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Model {
    pub id: String,
    #[serde(rename = "modelID")]
    pub model_id: String,
    #[serde(rename = "providerID")]
    pub provider: String,
    pub name: String,
    pub capabilities: Capabilities,
    pub variants: Vec<Variant>,
    pub time: Released,
    pub cost: Vec<Price>,
    pub status: String,
    pub enabled: bool,
    pub limit: Limit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Capabilities {
    pub tools: bool,
    pub input: Vec<String>,
    pub output: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Released {
    pub released: u64,
}

/// US dollars for a million tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache: Cache<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub context: u64,
    pub output: u64,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub name: String,
    pub description: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Skill {
    pub id: String,
    pub name: String,
    pub description: Option<String>,
    pub path: String,
    pub content: String,
}

#[derive(Serialize)]
pub struct Provider {
    id: String,
    name: String,
    activation: &'static str,
    package: &'static str,
}

impl Provider {
    pub fn new(id: &str) -> Self {
        Self { id: id.to_owned(), name: id.to_owned(), activation: "enabled", package: "backroom" }
    }
}

#[derive(Serialize)]
pub struct Agent {
    pub id: String,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    request: Request,
    mode: &'static str,
    hidden: bool,
    permissions: [Nothing; 0],
}

#[derive(Serialize)]
struct Request {
    settings: Nothing,
    headers: Nothing,
    body: Nothing,
}

impl Agent {
    pub fn new(id: String, name: String, description: Option<String>) -> Self {
        let request = Request { settings: Nothing {}, headers: Nothing {}, body: Nothing {} };
        Self { id, name, description, request, mode: "primary", hidden: false, permissions: [] }
    }
}
