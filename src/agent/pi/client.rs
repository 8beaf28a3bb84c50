//! Calls to a running OmO, senpi or pi, in whichever way this agent's dialect has.

use std::process::Command as ProcessCommand;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::commands::{Command, DialogReply, Extension, Image, Numbered};
use super::wire::{self, Event, Method, Offers, Response};
use crate::agent::shared::process::{AgentOutput, AgentProcess, Program};
use crate::agent::shared::rpc::{Incoming, Router, Rpc};
use crate::agent::{self, Error};
use crate::json;
use crate::process::Process;
use crate::util::{Millis, now_millis};

/// The slash commands through which the companion takes requests.
pub const COMPANION_COMMAND_PREFIX: &str = "backroom-";
const MESSAGE_COMMAND: &str = "backroom-message";
const REWIND_COMMAND: &str = "backroom-rewind";
/// `interactive_user` says that we speak for a person. Only `set_client_info` can claim it.
const CAPABILITIES: [&str; 4] = ["extension_events", "question", "auto_title_sessions", "interactive_user"];
const TERMINAL_WIDTH: u16 = 120;

/// Dropping it ends the agent.
pub struct Agent {
    process: AgentProcess,
    rpc: Rpc<Response>,
    pub started_at: Millis,
    /// As it was when the agent became ready.
    pub state: wire::State,
    pub commands: Vec<wire::SlashCommand>,
    /// Which side of the companion is running, if any.
    pub companion: Option<CompanionHost>,
    /// It has the `eval_cells.*` commands.
    pub eval_cells: bool,
    /// It is a senpi from before `set_model` had a scope, and saves each model that it is given that way.
    pub ignores_scope: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CompanionHost {
    Omo,
    Pi,
}

impl Incoming for Event {
    type Reply = Response;

    fn route(self, router: &mut Router<Self::Reply>) -> Option<Self> {
        match self {
            Self::Response(response) => {
                // That a prompt was a command must be learned after the command's own events, so it goes with them.
                let handled = response.is_handled().then(|| Self::Handled(response.id.clone()));
                router.resolve(&response.id.clone(), response);
                return handled;
            }
            Self::Unknown => router.count_unknown(),
            frame => return Some(frame),
        }
        None
    }

    /// The agent reads no answer until its extensions have started.
    fn obstacle_to_start(&self) -> Option<String> {
        let Self::ExtensionUiRequest(dialog) = self else { return None };
        (!matches!(dialog.method, Method::Notify | Method::Other)).then(|| {
            format!("an extension asked \"{}\" before the agent could take an answer. Answer it in the agent's own terminal", dialog.title)
        })
    }
}

impl Agent {
    /// Starts `command` in RPC mode, and waits until the agent is ready.
    pub async fn start(
        program: &Program,
        mut command: ProcessCommand,
    ) -> Result<(Self, AgentOutput<Event>), Error> {
        command.args(["--mode", "rpc"]);
        // Under OmO, the OMO_ twin of a variable wins.
        for variable in ["SENPI_RPC_CLIENT_CAPABILITIES", "OMO_RPC_CLIENT_CAPABILITIES"] {
            command.env(variable, CAPABILITIES[..3].join(","));
        }
        let (process, rpc, output) = program.spawn(command)?;
        let agent = Self {
            process,
            rpc,
            started_at: now_millis(),
            state: wire::State::default(),
            commands: Vec::new(),
            companion: None,
            eval_cells: false,
            ignores_scope: false,
        };
        program.handshake(output, agent.discover_dialect()).await
    }

    /// Finds out what the agent can do. An older agent refuses some of these commands, which is an answer too.
    async fn discover_dialect(mut self) -> Result<Self, Error> {
        self.state = self.call(Command::GetState).await?;
        let (_, protocol, hello, commands) = tokio::join!(
            self.ask(Command::SetClientInfo { width: TERMINAL_WIDTH, capabilities: &CAPABILITIES }),
            self.call::<Offers>(Command::GetProtocolInfo),
            self.ask(Command::ExtensionRequest(Extension::Hello {})),
            self.call::<Offers>(Command::GetCommands),
        );
        self.ignores_scope =
            protocol.as_ref().is_ok_and(|protocol| protocol.capabilities == ["multi_session"]);
        self.eval_cells = protocol.unwrap_or_default().capabilities.iter().any(|name| name == "eval_cells");
        self.commands = commands.unwrap_or_default().commands;
        if hello.is_ok() {
            self.companion = Some(CompanionHost::Omo);
        } else if self.commands.iter().any(|command| command.name == MESSAGE_COMMAND) {
            self.companion = Some(CompanionHost::Pi);
        }
        Ok(self)
    }

    pub fn keeper(&self) -> Process {
        self.process.keeper
    }

    pub async fn call<T: DeserializeOwned>(&self, command: Command<'_>) -> Result<T, Error> {
        self.call_as(&self.rpc.next_id().to_string(), command).await
    }

    /// A call whose answer says only yes or no.
    pub async fn ask(&self, command: Command<'_>) -> Result<(), Error> {
        self.call::<IgnoredAny>(command).await?;
        Ok(())
    }

    /// `id` comes back in `Event::Handled` if the agent deals with the prompt as a command.
    pub async fn prompt(&self, id: &str, message: &str, images: &[agent::Image]) -> Result<(), Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Receipt {
            #[serde(default)]
            held_as_notice: bool,
        }
        let images = images.iter().map(|image| Image { data: &image.data, mime_type: &image.mime }).collect();
        let prompt =
            Command::Prompt { message, images, streaming_behavior: "steer", unknown_command_as_text: true };
        match self.call_as(id, prompt).await? {
            Some(Receipt { held_as_notice: true }) => Err(Error::Refused(
                "The agent's session is paused, and it put this prompt aside. Resume it in the agent's own terminal"
                    .to_owned(),
            )),
            _ => Ok(()),
        }
    }

    /// Makes the context end just before `entry`. The process, and so its work, goes on. `last_entry` is the
    /// newest entry of the session file.
    pub async fn rewind(&self, entry: &str, last_entry: &str) -> Result<(), Error> {
        let leaf_before = self.leaf(last_entry).await?;
        match (self.ask(Command::NavigateTree { entry_id: entry }).await, self.companion) {
            (Err(Error::Refused(_)), Some(_)) => {
                self.send_text(&format!("/{REWIND_COMMAND} {entry}")).await?
            }
            (Err(Error::Refused(why)), None) => {
                return Err(Error::Refused(format!("this agent needs the companion for that ({why})")));
            }
            (answer, _) => answer?,
        }
        // A slash command reports no failure, so the result is checked.
        if self.leaf(last_entry).await? == leaf_before {
            return Err(Error::Refused("an extension cancelled it".to_owned()));
        }
        Ok(())
    }

    /// Puts a note in the agent's context, ahead of any later notice of its own. It starts no turn.
    pub async fn note(&self, text: &str) -> Result<(), Error> {
        if self.companion == Some(CompanionHost::Pi) {
            return self.message_through_companion(text, false).await;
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
            // This is the last resort. It arrives as the user's own words, and after a notice that comes while idle.
            (Err(Error::Refused(_)), None) => self.ask(Command::Steer { message: text }).await,
            (answer, _) => answer,
        }
    }

    /// Gives the agent news, and starts a turn if it is idle.
    pub async fn wake(&self, text: &str) -> Result<(), Error> {
        match self.companion {
            Some(CompanionHost::Pi) => self.message_through_companion(text, true).await,
            _ => self.send_text(text).await,
        }
    }

    pub async fn answer_dialog(&self, id: &str, reply: DialogReply) -> Result<(), Error> {
        self.rpc.write(&Numbered { id, command: &Command::ExtensionUiResponse(reply) }).await
    }

    /// Sends a prompt that is not in any inbox.
    pub async fn send_text(&self, text: &str) -> Result<(), Error> {
        self.prompt(&self.rpc.next_id().to_string(), text, &[]).await
    }

    async fn call_as<T: DeserializeOwned>(&self, id: &str, command: Command<'_>) -> Result<T, Error> {
        let numbered = Numbered { id, command: &command };
        self.rpc.call(id, &numbered, command.timeout()).await?.into_result()
    }

    /// The entry at which the context ends.
    async fn leaf(&self, since: &str) -> Result<Option<String>, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Entries {
            leaf_id: Option<String>,
        }
        Ok(self.call::<Entries>(Command::GetEntries { since }).await?.leaf_id)
    }

    async fn message_through_companion(&self, text: &str, wake: bool) -> Result<(), Error> {
        #[derive(Serialize)]
        struct Message<'a> {
            text: &'a str,
            wake: bool,
        }
        self.send_text(&format!("/{MESSAGE_COMMAND} {}", json::encode(&Message { text, wake }))).await
    }
}
