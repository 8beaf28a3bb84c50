//! Asks whether the person trusts a folder, as Codex's own terminal does. Until they do, Codex can only read there.

use serde_json::json;
use tokio::sync::oneshot;

use super::client::{Client, OpenThread};
use crate::agent::{AgentEvent, Answer, Ask, Content, Error, Question};
use crate::opencode::{Choice, Field};

pub const ASK_ID: &str = "backroom-trust";
const KEY: &str = "trust";
const TRUST: &str = "Trust it";

#[derive(Default)]
pub enum Trust {
    #[default]
    Settled,
    /// With the folder's real path.
    Undecided(String),
    Asked(oneshot::Sender<bool>),
}

impl Trust {
    /// A new thread is read-only with no setting that says so only in a folder on which the person has not decided.
    pub async fn of_new_thread(client: &Client, opened: &OpenThread, folder: &str) -> Result<Self, Error> {
        if opened.sandbox["type"] != "readOnly" {
            return Ok(Self::Settled);
        }
        let config = client.configuration(folder).await?;
        let is_chosen = config.sandbox_mode.is_some() || config.default_permissions.is_some();
        Ok(if is_chosen { Self::Settled } else { Self::Undecided(folder.to_owned()) })
    }

    /// Asks the person, unless there is no need. The future gives the folder if they trust it.
    pub fn ask(&mut self, events: &mut Vec<AgentEvent>) -> impl Future<Output = Option<String>> + use<> {
        let (decision, decided) = oneshot::channel();
        let folder = if let Self::Undecided(folder) = self { Some(folder.clone()) } else { None };
        if let Some(folder) = &folder {
            events.push(AgentEvent::Ask(question(folder)));
            *self = Self::Asked(decision);
        }
        async move { if decided.await == Ok(true) { folder } else { None } }
    }

    pub fn answer(&mut self, answer: &Answer, events: &mut Vec<AgentEvent>) {
        let Self::Asked(decision) = std::mem::take(self) else { return };
        let trusts = matches!(answer, Answer::Form(answers) if answers.get(KEY).is_some_and(|given| given.texts() == [TRUST]));
        if !trusts {
            let text = "Codex can only read in this folder, because you have not trusted it";
            events.push(AgentEvent::Content(Content::notice(text)));
        }
        let _ = decision.send(trusts);
    }
}

/// Has Codex save the decision in the person's `config.toml`.
pub async fn save(client: &Client, folder: &str) -> Result<(), Error> {
    let edit = json!({"keyPath": "projects", "value": {folder: {"trust_level": "trusted"}}, "mergeStrategy": "upsert"});
    client.ask("config/batchWrite", json!({"edits": [edit], "reloadUserConfig": true})).await
}

fn question(folder: &str) -> Ask {
    let choice = |label, description: &str| Choice::new(label, Some(description.to_owned()));
    let field = Field {
        key: KEY.to_owned(),
        title: Some("Trust this folder?".to_owned()),
        description: Some(format!("Codex does not yet trust {folder}.")),
        required: Some(true),
        options: Some(vec![
            choice(
                TRUST,
                "Codex may change its files and obey its settings, which can run code. This is saved",
            ),
            choice("Not now", "Codex only reads, and asks before each change"),
        ]),
        ..Field::default()
    };
    let question = Question::Form { title: "Trust this folder?".to_owned(), fields: vec![field] };
    Ask { id: ASK_ID.to_owned(), subagent: None, calls: Vec::new(), timeout: None, question }
}
