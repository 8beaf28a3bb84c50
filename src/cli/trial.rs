//! `doctor`'s trial of the promises on this machine. A private server runs a small tree of processes, with a prompt
//! and a detached child that listens on a port. The trial looks at the tree, stops it, and names what fell short.

use std::ffi::OsString;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};

use super::client::Client;
use super::password::secret;
use super::serve::Server;
use super::settings::Settings;
use crate::agent::Finding;
use crate::board::Item;
use crate::http::backroom::work::Run;
use crate::json;
use crate::opencode::{Located, OutputPage};
use crate::process::{Process, Signal, children, own_pid};
use crate::util::write_atomically;

/// The hidden subcommand that runs the tree.
pub const SUBCOMMAND: &str = "__trial";
const PROMPT: &str = "Continue? ";
/// The file in the tree's directory in which the detached child describes itself.
const DAEMON_FILE: &str = "daemon.json";
/// How long the trial waits to see everything.
const TIMEOUT: Duration = Duration::from_secs(10);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// The detached child ends by itself after this long, in case the trial is killed.
const DAEMON_LIFETIME: Duration = Duration::from_secs(60);
const FIX: &str = "Report this line as a bug, with the output of `uname -a`.";

#[derive(Serialize, Deserialize)]
struct Daemon {
    process: Process,
    port: u16,
}

pub async fn check() -> Finding {
    match run_on_private_server().await {
        Ok(shortfalls) if shortfalls.is_empty() => Finding::Fine(
            "a command's output, prompt, memory and port were seen, and Stop ended its detached child"
                .to_owned(),
        ),
        Ok(shortfalls) => Finding::fault(format!("in a trial, {}", shortfalls.join("; ")), FIX),
        Err(error) => Finding::fault(error.context("a trial could not be run"), FIX),
    }
}

async fn run_on_private_server() -> anyhow::Result<Vec<&'static str>> {
    let folder = tempfile::Builder::new().prefix("backroom-trial-").tempdir()?;
    let settings = Settings::with_state_dir(Some(folder.path().join("state"))).for_background();
    let mut server = Server::start(&settings, secret()).await?;
    let address = server.url.trim_start_matches("http://").to_owned();
    let client = Client::Tcp { address, password: server.password.clone() };
    let result = tokio::select! {
        shortfalls = try_promises(&client, folder.path()) => shortfalls,
        stopped = server.run() => stopped.and_then(|()| bail!("it was interrupted")),
    };
    server.shut_down().await;
    if let Some(daemon) = read_daemon(folder.path()) {
        daemon.process.signal(Signal::KILL);
    }
    result
}

/// Returns what fell short.
async fn try_promises(client: &Client, folder: &Path) -> anyhow::Result<Vec<&'static str>> {
    let program = std::env::current_exe()?.to_string_lossy().into_owned();
    let cwd = folder.to_string_lossy().into_owned();
    let run = Run { argv: vec![program, SUBCOMMAND.to_owned()], cwd, tty: true, ..Run::default() };
    let Item { id, pid, .. } = client.post("/backroom/work", &run).await?;
    let root = pid.and_then(Process::of).context("its command did not stay alive")?;
    let deadline = Instant::now() + TIMEOUT;
    let mut shortfalls = loop {
        let items: Vec<Item> = client.get("/backroom/work").await?;
        let usage = items.into_iter().find(|item| item.id == id).context("its command is not listed")?.usage;
        let page: Located<OutputPage> = client.get(&format!("/api/shell/{id}/output")).await?;
        let port = read_daemon(folder).map(|daemon| daemon.port);
        let shortfalls = failed([
            (page.data.output.contains(PROMPT.trim_end()), "the command's output was not logged"),
            (usage.waiting_for_input == Some(true), "its prompt was not shown as needing input"),
            (usage.memory_bytes > Some(0), "its memory was not measured"),
            (
                port.is_some_and(|port| usage.ports.unwrap_or_default().contains(&port)),
                "its child's port was not seen",
            ),
        ]);
        if shortfalls.is_empty() || Instant::now() >= deadline {
            break shortfalls;
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
    };
    let daemon = read_daemon(folder).context("its detached child did not start")?;
    let stopped = client.delete(&format!("/api/shell/{id}")).await;
    shortfalls.extend(failed([
        (stopped.is_ok(), "Stop failed"),
        (!root.is_alive(), "the command outlived Stop"),
        (!daemon.process.is_alive(), "its detached child outlived Stop"),
    ]));
    Ok(shortfalls)
}

fn failed<const COUNT: usize>(checks: [(bool, &'static str); COUNT]) -> Vec<&'static str> {
    checks.into_iter().filter(|(held, _)| !held).map(|(_, shortfall)| shortfall).collect()
}

fn read_daemon(folder: &Path) -> Option<Daemon> {
    json::decode(&std::fs::read(folder.join(DAEMON_FILE)).ok()?).ok()
}

/// Runs as one process of the tree. `arguments` are those after the subcommand.
pub fn main(arguments: &[OsString]) -> ExitCode {
    let played = match arguments {
        [] => ask(),
        [role] if role == "launcher" => launch(),
        _ => listen(),
    };
    if played.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn member(role: &str) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([SUBCOMMAND, role]).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    Ok(command)
}

fn ask() -> io::Result<()> {
    member("launcher")?.status()?;
    write!(io::stdout(), "{PROMPT}")?;
    io::stdout().flush()?;
    io::stdin().read_line(&mut String::new()).map(drop)
}

/// The launcher exits at once, so its child has neither the command's session, nor its output, nor a parent in it.
fn launch() -> io::Result<()> {
    children::spawn(&mut member("daemon")?).map(drop)
}

fn listen() -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let process = Process::of(own_pid()).ok_or(io::ErrorKind::NotFound)?;
    let daemon = Daemon { process, port: listener.local_addr()?.port() };
    write_atomically(&std::env::current_dir()?.join(DAEMON_FILE), json::encode(&daemon).as_bytes())?;
    std::thread::sleep(DAEMON_LIFETIME);
    Ok(())
}
