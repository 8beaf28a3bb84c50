//! Calls to a running Codex, whether it is our own child or the daemon of the person's own terminal.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::wire::{CodexFrame, Problem};
use crate::agent::Error;
use crate::agent::shared::rpc::{Incoming, Router, Rpc};
use crate::agent::shared::version;
use crate::json;

/// The oldest version whose methods for commands are known to work as we use them.
const OLDEST_VERSION: [u64; 3] = [0, 172, 0];
pub const UPDATE_ADVICE: &str = "To install or update Codex: npm install -g @openai/codex";

pub type Reply = Result<Box<RawValue>, Problem>;

pub struct AppServer {
    pub rpc: Rpc<Reply>,
    pub call_timeout: Duration,
}

/// What Codex says of itself.
pub struct Introduction {
    pub version: String,
    /// The folder with Codex's settings and sessions.
    pub home: PathBuf,
}

#[derive(Deserialize)]
pub struct Page<T> {
    pub data: Vec<T>,
}

#[derive(Deserialize)]
pub struct Thread {
    pub id: String,
    /// Its session file, which Codex creates with the first turn.
    pub path: Option<String>,
}

#[derive(Deserialize)]
pub struct ThreadAnswer {
    pub thread: Thread,
}

impl Incoming for CodexFrame {
    type Reply = Reply;

    fn route(self, router: &mut Router<Self::Reply>) -> Option<Self> {
        match self {
            Self::Response { id, result } => router.resolve(&id, result),
            Self::Unknown => router.count_unknown(),
            frame => return Some(frame),
        }
        None
    }
}

impl AppServer {
    /// The first call. Codex will send none of the `unwanted` notifications.
    pub async fn initialize(&self, unwanted: &[&str]) -> Result<Introduction, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Answer {
            /// Such as `backroom/0.177.3 (Debian 12; x86_64)`, where the number is Codex's.
            user_agent: String,
            #[serde(default)]
            codex_home: PathBuf,
        }
        let params = json!({
            "clientInfo": {"name": "backroom", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {"experimentalApi": true, "optOutNotificationMethods": unwanted},
        });
        let answer: Answer = self.call("initialize", params).await?;
        let version = version::require(
            "Codex",
            answer.user_agent.split(['/', ' ']).nth(1),
            OLDEST_VERSION,
            UPDATE_ADVICE,
        )?;
        self.rpc.write(&json!({"method": "initialized"})).await?;
        Ok(Introduction { version, home: answer.codex_home })
    }

    pub async fn call<T: DeserializeOwned>(&self, method: &str, params: Value) -> Result<T, Error> {
        let id = self.rpc.next_id();
        let request = json!({"id": id, "method": method, "params": params});
        let result = self.rpc.call(&id.to_string(), &request, self.call_timeout).await?;
        let result = result.map_err(|problem| Error::Refused(problem.message))?;
        json::decode(result.get().as_bytes()).map_err(|error| Error::Malformed(format!("{method}: {error}")))
    }

    /// A call whose answer says only yes or no.
    pub async fn ask(&self, method: &str, params: Value) -> Result<(), Error> {
        self.call::<IgnoredAny>(method, params).await?;
        Ok(())
    }

    pub async fn loaded_threads(&self) -> Result<Vec<String>, Error> {
        Ok(self.call::<Page<String>>("thread/loaded/list", json!({})).await?.data)
    }

    pub async fn session_file(&self, thread: &str) -> Result<Option<String>, Error> {
        Ok(self.call::<ThreadAnswer>("thread/read", json!({"threadId": thread})).await?.thread.path)
    }

    /// Adds text to a thread's context as the person's words. Codex reports nothing of it.
    pub async fn inject(&self, thread: &str, text: &str) -> Result<(), Error> {
        let item =
            json!({"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]});
        self.ask("thread/inject_items", json!({"threadId": thread, "items": [item]})).await
    }
}
