//! `mcp`: a Model Context Protocol server on standard input and output, with tools that read this project's work.
//!
//! An agent runs its MCP servers outside its sandbox and its rules for commands. So no tool starts, stops or types.

mod tools;

use std::collections::HashMap;
use std::io::{self, Write};
use std::os::fd::AsFd;

use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tools::{Call, Tools};

use super::servers::{Place, current_directory};
use crate::json;
use crate::lines::{Line, Lines};

/// The revisions of the protocol that we speak, newest first. They do not differ in what we use.
const REVISIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];
const MAX_MESSAGE_BYTES: usize = 1 << 20;
const MAX_CALLS_IN_FLIGHT: usize = 64;
const INSTRUCTIONS: &str = "The user and other agents may already be running this project's dev server, watchers or \
    builds. Before you start one, call work_output with no id to see what runs and on which ports, and use what is \
    there. These tools only read. They work where a sandbox keeps the `backroom` command from its server.";

/// JSON-RPC's error codes.
const PARSE_ERROR: i32 = -32700;
const METHOD_NOT_FOUND: i32 = -32601;
const INVALID_PARAMS: i32 = -32602;

#[derive(Deserialize)]
struct Message {
    /// A notification has none.
    id: Option<Value>,
    /// An answer has none.
    method: Option<String>,
    #[serde(default)]
    params: Value,
}

/// Serves until standard input ends.
pub async fn serve(place: Place) -> anyhow::Result<()> {
    let tools = Tools { state: place.state()?, directory: current_directory()? };
    let input = std::fs::File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut lines = Lines::new(tokio::fs::File::from_std(input), MAX_MESSAGE_BYTES);
    let mut calls = FuturesUnordered::new();
    let mut cancellations: HashMap<String, AbortHandle> = HashMap::new();
    loop {
        let line = tokio::select! {
            line = lines.next() => line,
            Some((id, result)) = calls.next() => {
                cancellations.remove(&json::encode(&id));
                // A call that was cancelled gets no answer.
                if let Ok(result) = result {
                    answer_call(&id, result)?;
                }
                continue;
            }
        };
        let message = match line {
            None => return Ok(()),
            Some(Line::Whole(line)) if line.trim_ascii().is_empty() => continue,
            Some(Line::Whole(line)) => json::decode_request(&line).map_err(|error| error.to_string()),
            Some(Line::TooLong) => Err(format!("a message may have {MAX_MESSAGE_BYTES} bytes")),
        };
        match message {
            Err(why) => refuse(&Value::Null, PARSE_ERROR, &why)?,
            Ok(Message { id: None, method: Some(method), params }) if method == "notifications/cancelled" => {
                cancellations.get(&json::encode(&params["requestId"])).inspect(|call| call.abort());
            }
            Ok(Message { id: Some(id), method: Some(method), params }) if method == "tools/call" => {
                match Call::parse(&params) {
                    None => refuse(&id, INVALID_PARAMS, &format!("there is no tool {}", params["name"]))?,
                    Some(Err(error)) => answer_call(&id, Err(error))?,
                    Some(Ok(_)) if calls.len() >= MAX_CALLS_IN_FLIGHT => {
                        answer_call(
                            &id,
                            Err(anyhow::anyhow!("{MAX_CALLS_IN_FLIGHT} calls are running already")),
                        )?;
                    }
                    Some(Ok(call)) => {
                        let (running, cancellation) = abortable(tools.perform(call));
                        cancellations.insert(json::encode(&id), cancellation);
                        calls.push(running.map(|result| (id, result)));
                    }
                }
            }
            Ok(Message { id: Some(id), method: Some(method), params }) => {
                answer_at_once(&id, &method, &params)?
            }
            Ok(_) => {}
        }
    }
}

fn answer_at_once(id: &Value, method: &str, params: &Value) -> io::Result<()> {
    match method {
        "initialize" => {
            let asked = REVISIONS.into_iter().find(|revision| params["protocolVersion"] == *revision);
            let result = json!({
                "protocolVersion": asked.unwrap_or(REVISIONS[0]),
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "backroom", "version": env!("CARGO_PKG_VERSION")},
                "instructions": INSTRUCTIONS,
            });
            answer(id, result)
        }
        "ping" => answer(id, json!({})),
        "tools/list" => answer(id, json!({"tools": tools::definitions()})),
        // A client of a later revision takes this answer to `server/discover` as its cue to send `initialize`.
        _ => refuse(id, METHOD_NOT_FOUND, &format!("there is no method {method}")),
    }
}

/// A tool's failure is a result, so that the model reads it.
fn answer_call(id: &Value, result: anyhow::Result<String>) -> io::Result<()> {
    let is_error = result.is_err();
    let text = result.unwrap_or_else(|error| format!("{error:#}"));
    answer(id, json!({"content": [{"type": "text", "text": text}], "isError": is_error}))
}

fn answer(id: &Value, result: Value) -> io::Result<()> {
    send(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

fn refuse(id: &Value, code: i32, message: &str) -> io::Result<()> {
    send(json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}))
}

fn send(message: Value) -> io::Result<()> {
    io::stdout().write_all(json::line(&message).as_bytes())
}
