//! `report`: passes execution events from standard input to a server, and its replies back.

use std::io::{self, Read, Write};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail};
use axum::body::Body;
use bytes::Bytes;
use clap::Args;
use tokio::sync::{mpsc, oneshot};

use super::client::Client;
use super::servers::{Place, current_directory, own_session};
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
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair("location[directory]", &current_directory()?)
        .append_pair("stoppable", &options.stoppable.to_string())
        .extend_pairs(options.session.or_else(own_session).map(|session| ("session", session.to_string())))
        .finish();
    let path = format!("/backroom/report?{query}");
    let servers = options.place.servers().await?;
    let (_, (feed, mut replies)) =
        servers.first_to_accept(async |client| connect(client, &path).await).await?;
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

async fn connect(client: &Client, path: &str) -> anyhow::Result<(Feed, BodyLines)> {
    let (feed, mut chunks) = mpsc::channel(1);
    let body = Body::from_stream(futures_util::stream::poll_fn(move |context| chunks.poll_recv(context)));
    Ok((feed, client.post_stream(path, body).await?))
}

fn send_input(feed: &Feed) -> anyhow::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    while let length @ 1.. = io::stdin().read(&mut chunk).context("cannot read standard input")? {
        feed.blocking_send(Ok(Bytes::copy_from_slice(&chunk[..length]))).context("the server went away")?;
    }
    Ok(())
}
