//! The subcommand that types into a piece of work: `send`.

use std::process::ExitCode;

use clap::Subcommand;

use super::servers::Target;
use crate::http::backroom::terminal::Typed;

#[derive(Subcommand)]
pub enum Verb {
    /// Type a line into a piece of work
    Send {
        #[command(flatten)]
        target: Target,
        #[arg(required_unless_present = "eof", allow_hyphen_values = true)]
        text: Option<String>,
        /// Then end its input
        #[arg(long)]
        eof: bool,
    },
}

pub async fn perform(verb: Verb) -> anyhow::Result<ExitCode> {
    let Verb::Send { target, text, eof } = verb;
    let (client, id) = target.find().await?;
    let typed = Typed { text: text.map(|text| text + "\n").unwrap_or_default(), close: eof };
    client.post::<()>(&format!("/backroom/work/{id}/input"), &typed).await?;
    Ok(ExitCode::SUCCESS)
}
