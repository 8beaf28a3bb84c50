//! The subcommands for the two views of work: `open` and `extension`.

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Verb {}

pub async fn perform(verb: Verb) -> anyhow::Result<()> {
    match verb {}
}
