//! The three reading tools. pi's companion has them under the same names and arguments.

use std::num::NonZeroU16;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::board::Item;
use crate::cli::client::{Client, is_disconnect};
use crate::cli::servers::{Servers, ask_owner};
use crate::cli::table;
use crate::http::backroom::logs::until::{WaitResult, Waited};
use crate::http::backroom::work::{Found, Scope};
use crate::json;
use crate::log::{Excerpt, SearchPage};
use crate::opencode::OutputPage;
use crate::store::StateDir;

/// How much output one `work_output` call gives, and about how much one `work_search` call does.
const OUTPUT_BYTES: usize = 16 << 10;
/// The project's newest endings are picked from this many of all projects.
const SEARCHED_ENDINGS: usize = 200;
const LISTED_ENDINGS: usize = 10;
const MAX_MATCHES: usize = 20;
const DEFAULT_WAIT_SECONDS: f64 = 30.0;

pub struct Tools {
    pub state: StateDir,
    /// Where the agent started us. The tools reach the work of its project only.
    pub directory: String,
}

pub enum Call {
    Output(OutputArguments),
    Search(SearchArguments),
    Wait(WaitArguments),
}

#[derive(Deserialize)]
pub struct OutputArguments {
    id: Option<String>,
    cursor: Option<u64>,
}

#[derive(Deserialize)]
pub struct SearchArguments {
    id: String,
    pattern: String,
    context: Option<u64>,
    cursor: Option<u64>,
}

#[derive(Deserialize)]
pub struct WaitArguments {
    id: String,
    #[serde(rename = "match")]
    pattern: Option<String>,
    port: Option<NonZeroU16>,
    timeout: Option<f64>,
}

pub fn definitions() -> [Value; 3] {
    let field = |kind: &str, description: &str| json!({"type": kind, "description": description});
    let tool = |name: &str, description: &str, properties: Value, required: &[&str]| {
        json!({
            "name": name,
            "description": description,
            "inputSchema": {"type": "object", "properties": properties, "required": required},
            "annotations": {"readOnlyHint": true, "destructiveHint": false, "openWorldHint": false},
        })
    };
    let id = field("string", "The ID or name of a piece of work");
    [
        tool(
            "work_output",
            "Read the state and latest output of a dev server or other background work. With no ID, list what the \
             user and all agents are running in this project. Look there before you start a dev server or a watcher.",
            json!({"id": id, "cursor": field("integer", "Read on from this byte, as given by an earlier call")}),
            &[],
        ),
        tool(
            "work_search",
            "Search the whole output of a piece of background work. Each line is shown after its byte offset.",
            json!({
                "id": id,
                "pattern": field("string", "A regular expression, without look-around. Start it with (?i) to ignore case"),
                "context": field("integer", "How many lines to show before and after each match"),
                "cursor": field("integer", "Search on from this byte, as given by an earlier call"),
            }),
            &["id", "pattern"],
        ),
        tool(
            "work_wait",
            "Wait until background work prints a matching line, or listens on a port. With neither, wait until it ends.",
            json!({
                "id": id,
                "match": field("string", "A regular expression, without look-around. Earlier output counts too"),
                "port": field("integer", "A TCP port"),
                "timeout": field("number", &format!("In seconds. The default is {DEFAULT_WAIT_SECONDS}")),
            }),
            &["id"],
        ),
    ]
}

impl Call {
    /// Reads the parameters of `tools/call`. `None` if they name no tool of ours.
    pub fn parse(params: &Value) -> Option<anyhow::Result<Self>> {
        fn arguments<T: DeserializeOwned>(params: &Value) -> anyhow::Result<T> {
            let given = if params["arguments"].is_null() { &json!({}) } else { &params["arguments"] };
            Ok(json::decode_request(json::encode(given).as_bytes())?)
        }
        Some(match params["name"].as_str()? {
            "work_output" => arguments(params).map(Self::Output),
            "work_search" => arguments(params).map(Self::Search),
            "work_wait" => arguments(params).map(Self::Wait),
            _ => return None,
        })
    }
}

impl Tools {
    /// Returns what the model reads. Servers come and go while an agent runs, so each call finds them anew.
    pub async fn perform(&self, call: Call) -> anyhow::Result<String> {
        let servers = Servers::of(self.state.clone()).await?;
        match call {
            Call::Output(OutputArguments { id: Some(id), cursor }) if !id.is_empty() => {
                self.output(&servers, &id, cursor).await
            }
            Call::Output(_) => self.list(&servers).await,
            Call::Search(arguments) => self.search(&servers, arguments).await,
            Call::Wait(arguments) => self.wait(&servers, arguments).await,
        }
    }

    async fn list(&self, servers: &Servers) -> anyhow::Result<String> {
        let items = self.items(servers, SEARCHED_ENDINGS).await?;
        let (running, ended): (Vec<_>, Vec<_>) = items.iter().partition(|item| item.ended_at.is_none());
        let mut lines: Vec<_> = running.into_iter().map(describe).collect();
        if lines.is_empty() {
            lines.push("Nothing is running in this project.".to_owned());
        }
        lines.extend(ended.into_iter().take(LISTED_ENDINGS).map(describe));
        Ok(lines.join("\n"))
    }

    async fn output(&self, servers: &Servers, given: &str, cursor: Option<u64>) -> anyhow::Result<String> {
        let (client, item) = self.find(servers, given).await?;
        let path = format!("/backroom/work/{}/output", item.id);
        let from = match cursor {
            Some(cursor) => cursor,
            None => {
                let OutputPage { size, .. } = client.get(&format!("{path}?limit=0")).await?;
                size.saturating_sub(OUTPUT_BYTES as u64)
            }
        };
        let page: OutputPage = client.get(&format!("{path}?cursor={from}&limit={OUTPUT_BYTES}")).await?;
        let dropped = if page.truncated { ", of which some were dropped" } else { "" };
        // Only a list has the ports.
        let listed = self.items(servers, 0).await?.into_iter().find(|listed| listed.id == item.id);
        let heading = describe(&listed.unwrap_or(item));
        Ok(format!("{heading}\nBytes {from} to {} of {}{dropped}:\n{}", page.cursor, page.size, page.output))
    }

    async fn search(&self, servers: &Servers, arguments: SearchArguments) -> anyhow::Result<String> {
        let (client, item) = self.find(servers, &arguments.id).await?;
        let path = format!(
            "/backroom/work/{}/search?pattern={}&context={}&cursor={}&limit={MAX_MATCHES}",
            item.id,
            encode(&arguments.pattern),
            arguments.context.unwrap_or(0),
            arguments.cursor.unwrap_or(0),
        );
        Ok(describe_search(client.get(&path).await?))
    }

    async fn wait(&self, servers: &Servers, arguments: WaitArguments) -> anyhow::Result<String> {
        let WaitArguments { id, pattern, port, timeout } = arguments;
        let seconds = timeout.unwrap_or(DEFAULT_WAIT_SECONDS);
        let timeout = Duration::try_from_secs_f64(seconds).context("timeout")?;
        let (mut owner, item) = self.find(servers, &id).await?;
        let mut path = format!("/backroom/work/{}/until?", item.id);
        path.extend(pattern.as_ref().map(|pattern| format!("match={}&", encode(pattern))));
        path.extend(port.map(|port| format!("port={port}&")));
        let since = Instant::now();
        let wait = async |client: &Client| {
            let left = timeout.saturating_sub(since.elapsed());
            client.get(&format!("{path}timeoutMillis={}", left.as_millis())).await
        };
        let waited: Waited = ask_owner(&mut owner, &item.id, is_disconnect, wait).await?;
        let headline = match waited.result {
            WaitResult::Matched => {
                format!("It printed: {}", waited.line.map(|line| line.text).unwrap_or_default())
            }
            WaitResult::Listening => format!("It is listening on port {}.", port.map_or(0, NonZeroU16::get)),
            WaitResult::Ended if pattern.is_some() || port.is_some() => "It ended first.".to_owned(),
            WaitResult::Ended => "It has ended.".to_owned(),
            WaitResult::Timeout => format!("Gave up after {seconds} s."),
        };
        Ok(format!("{headline}\n{}", describe(&waited.item)))
    }

    async fn items(&self, servers: &Servers, endings: usize) -> anyhow::Result<Vec<Item>> {
        let directory = encode(&self.directory);
        Ok(servers.get(&format!("/backroom/work?servers=all&ended={endings}&directory={directory}")).await?.1)
    }

    /// The work, if it is this project's, and the server to ask about it.
    async fn find(&self, servers: &Servers, given: &str) -> anyhow::Result<(Client, Item)> {
        let (client, Found { item, in_project, .. }) =
            servers.look_up(given, &self.directory, Scope::All).await?;
        ensure!(in_project, "{given} is not in this project");
        Ok((client, item))
    }
}

fn encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn describe(item: &Item) -> String {
    let mut facts = vec![table::state(item)];
    facts.extend(item.usage.ports.iter().flatten().map(|port| format!("port {port}")));
    facts.extend(item.options.name.as_ref().map(|name| format!("named {name}")));
    facts.extend(item.watched.as_ref().map(|watched| format!("started by {}", watched.agent)));
    format!("{} ({}) in {}: {}", item.id, facts.join(", "), item.directory, item.command)
}

fn describe_search(page: SearchPage) -> String {
    let mut parts = Vec::new();
    if page.kept_from > 0 {
        parts.push(format!("The first {} bytes were dropped, and were not searched.", page.kept_from));
    }
    if page.matches.is_empty() {
        parts.push("No line matches.".to_owned());
    }
    let mut next = (!page.done).then_some(page.cursor);
    let mut length = 0;
    for found in page.matches {
        if length >= OUTPUT_BYTES {
            next = Some(found.line.offset);
            break;
        }
        let beside = |line: &Excerpt| format!("{}- {}", line.offset, line.text);
        let own = format!("{}: {}", found.line.offset, found.line.text);
        let lines =
            found.before.iter().map(beside).chain([own.clone()]).chain(found.after.iter().map(beside));
        let text = lines.collect::<Vec<_>>().join("\n");
        length += text.len();
        parts.push(if text.len() > OUTPUT_BYTES {
            own + "\n[its context is too long to show]"
        } else {
            text
        });
    }
    parts.extend(next.map(|cursor| format!("There may be more. Search on with cursor {cursor}.")));
    parts.join("\n")
}
