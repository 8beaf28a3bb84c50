//! The subcommand that types into a piece of work: `send`.

use std::process::ExitCode;

use clap::Subcommand;

use super::client::Client;
use super::servers::Target;
use crate::http::backroom::terminal::Typed;
use crate::opencode::ShellId;

#[derive(Subcommand)]
pub enum Verb {
    /// Type a line, or press keys, in a piece of work
    Send {
        #[command(flatten)]
        target: Target,
        /// It is followed by Enter, unless --key is given
        #[arg(required_unless_present_any = ["eof", "keys"], allow_hyphen_values = true)]
        text: Option<String>,
        /// Press a key, such as ctrl-c, enter, up or q. It may be repeated, and needs a terminal
        #[arg(long = "key", value_name = "KEY")]
        keys: Vec<String>,
        /// Then end its input
        #[arg(long)]
        eof: bool,
    },
}

pub async fn perform(verb: Verb) -> anyhow::Result<ExitCode> {
    match verb {
        Verb::Send { target, text, keys, eof } => {
            let (client, id) = target.find().await?;
            let mut line = text.clone().unwrap_or_default();
            if text.is_some() && keys.is_empty() {
                line.push('\n');
            }
            send(&client, &id, &Typed { text: Some(line), keys, close: eof }).await?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

async fn send(client: &Client, id: &ShellId, typed: &Typed) -> anyhow::Result<()> {
    client.post(&format!("/backroom/work/{id}/input"), typed).await
}
