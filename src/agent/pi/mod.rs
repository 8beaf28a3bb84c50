//! A running OmO, senpi or pi: the pipe to it, and what its dialect can do.

mod commands;
mod companion;
pub mod files;
mod launch;
mod rpc;
pub mod wire;

pub use commands::{Command, DialogReply, Extension, Image, Selection};
pub use launch::{Feed, Launcher, Purpose};
pub use rpc::Error;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use self::wire::Offers;
use crate::json;
use crate::process::{Process, Signal, Table};
use crate::util::{Millis, now_millis};

/// The slash command through which the companion takes messages under pi.
const PI_COMMAND: &str = "backroom-message";
const REWIND_COMMAND: &str = "backroom-rewind";

/// Dropping it ends the agent.
pub struct Agent {
    rpc: rpc::Rpc,
    pub keeper: Process,
    pub started_at: Millis,
    /// As it was when the agent became ready.
    pub state: wire::State,
    pub commands: Vec<wire::SlashCommand>,
    /// Which side of the companion is running, if any.
    pub companion: Option<Host>,
    /// It has the `eval_cells.*` commands.
    pub eval_cells: bool,
    /// Keeps a correction behind the note that it corrects.
    telling: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Host {
    Omo,
    Pi,
}

#[derive(Deserialize)]
struct Accepted {
    disposition: Option<String>,
}

#[derive(Serialize)]
struct PiMessage<'a> {
    text: &'a str,
    wake: bool,
}

impl Agent {
    /// Waits for the agent to be ready, and finds out what it can do. A refusal is an answer too.
    async fn greet(rpc: rpc::Rpc, keeper: Process) -> Result<Self, Error> {
        let mut agent = Self {
            rpc,
            keeper,
            started_at: now_millis(),
            state: wire::State::default(),
            commands: Vec::new(),
            companion: None,
            eval_cells: false,
            telling: Default::default(),
        };
        agent.state = agent.call(Command::GetState).await?;
        let (protocol, hello, commands) = tokio::join!(
            agent.call::<Offers>(Command::GetProtocolInfo),
            agent.ask(Command::ExtensionRequest(Extension::Hello {})),
            agent.call::<Offers>(Command::GetCommands),
        );
        agent.eval_cells = protocol.unwrap_or_default().capabilities.iter().any(|name| name == "eval_cells");
        agent.commands = commands.unwrap_or_default().commands;
        let under_pi = agent.commands.iter().any(|command| command.name == PI_COMMAND);
        agent.companion = hello.ok().map(|()| Host::Omo).or(under_pi.then_some(Host::Pi));
        Ok(agent)
    }

    /// The agent's own process, which leads its process session.
    pub fn process(&self) -> Option<Process> {
        Process::eldest(Table::around(self.keeper.pid).children(self.keeper.pid))
    }

    pub async fn call<T: DeserializeOwned>(&self, command: Command<'_>) -> Result<T, Error> {
        self.rpc.call(command).await
    }

    /// A call whose answer says only yes or no.
    pub async fn ask(&self, command: Command<'_>) -> Result<(), Error> {
        self.call::<IgnoredAny>(command).await.map(drop)
    }

    /// Returns whether the agent says that it is done with the prompt already, as it is after a slash command.
    pub async fn prompt(&self, message: &str, images: &[Image]) -> Result<bool, Error> {
        let accepted: Option<Accepted> =
            self.call(Command::Prompt { message, images, streaming_behavior: "steer" }).await?;
        Ok(accepted
            .and_then(|accepted| accepted.disposition)
            .is_some_and(|disposition| disposition == "handled"))
    }

    /// Makes the agent's context end just before this prompt. Its process, and so its work, goes on.
    pub async fn rewind(&self, entry_id: &str) -> Result<(), Error> {
        match (self.ask(Command::NavigateTree { entry_id }).await, self.companion) {
            (Err(Error::Refused(_)), Some(_)) => {
                self.prompt(&format!("/{REWIND_COMMAND} {entry_id}"), &[]).await.map(drop)
            }
            (Err(Error::Refused(why)), None) => {
                Err(Error::Refused(format!("this agent needs the companion for that ({why})")))
            }
            (answer, _) => answer,
        }
    }

    /// Puts a note in the agent's context, ahead of any later notice of its own. It starts no turn.
    pub async fn tell(&self, text: &str) -> Result<(), Error> {
        let _in_order = self.telling.lock().await;
        if self.companion == Some(Host::Pi) {
            return self.message_pi(text, false).await;
        }
        let native = Command::SendCustomMessage {
            custom_type: "backroom:note",
            content: text,
            display: false,
            deliver_as: "steer",
        };
        match (self.ask(native).await, self.companion) {
            (Err(Error::Refused(_)), Some(_)) => {
                self.ask(Command::ExtensionRequest(Extension::Note { text })).await
            }
            // The last resort. It arrives as the user's own words, and after a notice that comes while idle.
            (Err(Error::Refused(_)), None) => self.ask(Command::Steer { message: text }).await,
            (answer, _) => answer,
        }
    }

    /// Gives the agent news of work that we run for it, and starts a turn if it is idle.
    pub async fn wake(&self, text: &str) -> Result<(), Error> {
        match self.companion {
            Some(Host::Pi) => self.message_pi(text, true).await,
            _ => self.prompt(text, &[]).await.map(drop),
        }
    }

    pub async fn answer_dialog(&self, id: &str, reply: DialogReply) -> Result<(), Error> {
        self.rpc.send(id, &Command::ExtensionUiResponse(reply)).await
    }

    /// Has the keeper end the agent and all that it started.
    pub fn terminate(&self) {
        self.keeper.signal(Signal::TERM);
    }

    async fn message_pi(&self, text: &str, wake: bool) -> Result<(), Error> {
        self.prompt(&format!("/{PI_COMMAND} {}", json::encode(&PiMessage { text, wake })), &[])
            .await
            .map(drop)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.terminate();
    }
}
