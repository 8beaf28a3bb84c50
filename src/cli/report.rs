//! `report`: passes execution events from standard input to a server, and its replies back.

use std::io::{self, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use axum::body::Body;
use bytes::Bytes;
use clap::Args;
use tokio::sync::{mpsc, oneshot};

use super::servers::{Place, Servers, own_session};
use super::table;
use crate::json;
use crate::lines::{BodyLines, Line};
use crate::opencode::SessionId;
use crate::source::report::Reply;

const CHUNK_BYTES: usize = 64 << 10;

#[derive(Args)]
pub struct Options {
    /// The session that the work belongs to [default: $BACKROOM_SESSION]
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Offer Stop for the work, and print a Stop line when someone asks for it
    #[arg(long)]
    stoppable: bool,
    #[command(flatten)]
    place: Place,
}

type Feed = mpsc::Sender<io::Result<Bytes>>;

/// Fails if any line was rejected.
pub async fn report(options: Options) -> anyhow::Result<ExitCode> {
    let directory = std::env::current_dir().context("cannot read the current directory")?;
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("location[directory]", &directory.to_string_lossy())
        .append_pair("stoppable", &options.stoppable.to_string())
        .extend_pairs(options.session.or_else(own_session).map(|session| ("session", session.to_string())))
        .finish();
    let (feed, mut replies) =
        connect(&options.place.servers()?, &format!("/backroom/report?{query}")).await?;
    let (reader, mut read) = oneshot::channel();
    // The result is sent before the feed closes, and so before the server can end its answer.
    std::thread::spawn(move || reader.send(send_input(&feed)));

    let mut code = ExitCode::SUCCESS;
    while let Some(Line::Whole(reply)) = replies.next().await {
        match json::decode(&reply)? {
            Reply::Rejected { line, message } => {
                table::complain(&anyhow!("line {line}: {message}"));
                code = ExitCode::FAILURE;
            }
            stop => writeln!(io::stdout(), "{}", table::escape_json(&json::encode(&stop)))?,
        }
    }
    match read.try_recv() {
        Ok(read) if !replies.was_cut() => read.map(|()| code),
        _ => bail!("the server went away before the report ended"),
    }
}

/// A server refuses a session that is live in another, so the first to accept is the right one.
async fn connect(servers: &Servers, path: &str) -> anyhow::Result<(Feed, BodyLines)> {
    let mut refusal = anyhow!("no server answered");
    for client in servers.clients() {
        let (feed, mut chunks) = mpsc::channel(1);
        let body = Body::from_stream(futures_util::stream::poll_fn(move |context| chunks.poll_recv(context)));
        match client.converse(path, body).await {
            Ok(replies) => return Ok((feed, replies)),
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}

fn send_input(feed: &Feed) -> anyhow::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    while let length @ 1.. = io::stdin().read(&mut chunk).context("cannot read standard input")? {
        feed.blocking_send(Ok(Bytes::copy_from_slice(&chunk[..length]))).context("the server went away")?;
    }
    Ok(())
}
