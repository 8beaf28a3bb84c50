//! `demo`: a server with a scripted agent, and a tour of it that uses only the HTTP API.

pub mod agent;
mod subagents;

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, bail};
use serde::de::IgnoredAny;
use serde_json::json;

use super::client::Client;
use super::password::secret;
use super::serve::Server;
use super::servers::current_directory;
use super::settings::Settings;
use super::views::page_link;
use crate::board::Item;
use crate::http::backroom::terminal::Typed;
use crate::http::backroom::work::Run;
use crate::opencode::{Data, Located, OutputPage, SessionId, SessionInfo, ShellId, ShellInfo};
use crate::process::terminal::Snapshot;
use crate::process::{Process, Signal};
use crate::session::STOP_NOTE_KEY;
use crate::work::RestartPolicy;

/// The hidden subcommand that runs the scripted agent.
pub const AGENT_SUBCOMMAND: &str = "__scripted-agent";

const SCRIPT: &str = r#"terminal n=0; while sleep 1; do printf '\033[32mGET\033[0m /page/%s 200\n' $((n+=1)); done
monitor n=0; while sleep 1; do echo "queue depth $((n+=3))"; done
cell for n in $(seq 600); do echo "row $n crunched"; sleep 1; done
watch build/ready"#;
const QUESTION: &str = r#"printf 'Deploy to which server? '; read server; echo "Deploying to $server.""#;
const QUESTION_NAME: &str = "deploy";
const LAUNCHER: &str = "sleep 3600 >/dev/null 2>&1 &";
const SERVICE: &str = r#"echo "worker $$ is ready"; exec sleep 3600"#;
/// How long the whole tour may take.
const TIMEOUT: Duration = Duration::from_secs(60);

macro_rules! say {
    ($($text:tt)*) => { writeln!(io::stdout(), $($text)*)? };
}

pub async fn demo() -> anyhow::Result<()> {
    let state = tempfile::Builder::new().prefix("backroom-demo-").tempdir()?;
    let program = std::env::current_exe()?.to_string_lossy().into_owned();
    let settings = Settings::for_demo(vec![program.clone(), AGENT_SUBCOMMAND.to_owned()], state.path());
    let mut server = Server::start(&settings, format!("demo-{}", &secret()[..16])).await?;
    let (url, password) = (server.url.clone(), server.password.clone());
    let client =
        Client::Tcp { address: url.trim_start_matches("http://").to_owned(), password: password.clone() };
    let visit = async {
        say!("backroom is serving on {url}. Its agent is scripted; the agent's work is real processes.");
        let (session, shell) =
            tokio::time::timeout(TIMEOUT, tour(&client)).await.context("the tour did not finish")??;
        let (curl, id) = (format!("curl -u opencode:{password}"), shell.id);
        let cli =
            |verb: &str| shell_words::join([&program, verb, "--state-dir", &state.path().to_string_lossy()]);
        say!("\nStill serving, until Ctrl-C. Watch the work in a browser, by this one-time link:\n");
        say!("  {}", page_link(&client).await?);
        say!("\nIn another terminal, from this directory, try:\n");
        say!("  {curl} {url}/api/shell");
        say!("  {curl} {url}/api/shell/{id}/output");
        say!("  {}", cli("open"));
        say!("  {}", cli("ps"));
        say!("  {} {id}", cli("logs"));
        say!("  {} {QUESTION_NAME}", cli("attach"));
        say!("  {curl} -X DELETE {url}/api/shell/{id}");
        say!("\nOr open OpenCode's TUI on it, and press Down and then Right for the shell list:\n");
        say!("  OPENCODE_PASSWORD={password} opencode --server {url} --session {session}");
        std::future::pending().await
    };
    let result = tokio::select! {
        failed = visit => failed,
        stopped = server.run() => stopped,
    };
    server.shut_down().await;
    result
}

/// Returns the session, and a shell that is still running.
async fn tour(client: &Client) -> anyhow::Result<(SessionId, ShellInfo)> {
    let session =
        client.post::<Data<SessionInfo>>("/api/session", &json!({"title": "backroom demo"})).await?.data.id;
    client.post::<IgnoredAny>(&format!("/api/session/{session}/prompt"), &json!({"text": SCRIPT})).await?;
    let listed = async || Ok(client.get::<Located<Vec<ShellInfo>>>("/api/shell").await?.data);
    let shells = until(listed, |shells| shells.len() == SCRIPT.lines().count()).await?;
    let [terminal, monitor, cell, watch] = &shells[..] else { bail!("the script has four lines") };

    say!("\n1. The agent's turn is over, and its work runs on. Each piece is a shell with live output.\n");
    for (name, shell) in [("terminal session", terminal), ("monitor", monitor), ("eval cell", cell)] {
        let output =
            until(async || output_of(client, &shell.id).await, |output| output.lines().count() >= 2).await?;
        say!("  {}  {name}", shell.id);
        for line in output.lines().take(2) {
            say!("      {line}");
        }
    }

    say!("\n2. Stop the terminal session as OpenChamber does: a stop note, and then DELETE.\n");
    stop_note(client, &session, terminal).await?;
    client.delete(&format!("/api/shell/{}", terminal.id)).await?;
    let stopped = client.get::<Located<ShellInfo>>(&format!("/api/shell/{}", terminal.id)).await?.data;
    let pid = stopped.pid.context("the terminal session had no process")?;
    let process = if Process::of(pid).is_some_and(|found| found.is_alive()) { "still there" } else { "gone" };
    say!("  Its status is {}, and process {pid} is {process}.", crate::json::encode(&stopped.status));
    say!("  Its log is kept, with {} lines.", output_of(client, &terminal.id).await?.lines().count());

    say!(
        "\n3. The agent also waits for a file, with no process that we could stop. A stop note for that is refused,"
    );
    say!("   so the agent never hears of a stop that did not happen.\n");
    let refusal = stop_note(client, &session, watch).await.err().context("the note was accepted")?;
    say!("  {refusal}");

    say!("\n4. Your own commands can run on a terminal. backroom sees that this one waits for an answer.\n");
    let question = ask_on_terminal(client, &session).await?;
    let screen = client.get::<Snapshot>(&format!("/backroom/work/{question}/screen")).await?;
    say!("      {}", screen.text.trim_end());
    say!("\n   Answer it, as `backroom send` does.\n");
    let answer = Typed { text: Some("staging\n".to_owned()), ..Typed::default() };
    client.post::<()>(&format!("/backroom/work/{question}/input"), &answer).await?;
    let output =
        until(async || output_of(client, &question).await, |output| output.contains("Deploying")).await?;
    for line in output.lines() {
        say!("      {line}");
    }
    // This one is left for the person to answer.
    ask_on_terminal(client, &session).await?;
    show_leftover(client, &session).await?;
    show_service(client, &session).await?;
    Ok((session, cell.clone()))
}

async fn show_leftover(client: &Client, session: &SessionId) -> anyhow::Result<()> {
    say!(
        "\n5. This command exits at once, and leaves a process behind. The leftover gets a row and a Stop of its own.\n"
    );
    let launcher = client.post::<Item>("/backroom/work", &command(LAUNCHER, "launcher", session)?).await?;
    let leftover = successor(client, &launcher).await?;
    say!("  {}  has exited:  {LAUNCHER}", launcher.id);
    say!("  {}  runs on:     {}", leftover.id, leftover.command);
    Ok(())
}

async fn show_service(client: &Client, session: &SessionId) -> anyhow::Result<()> {
    say!("\n6. A name is a service. The tour kills this one, and `--restart on-failure` starts it again.\n");
    let run = Run { restart: Some(RestartPolicy::OnFailure), ..command(SERVICE, "worker", session)? };
    let show = async |item: &Item| {
        let output =
            until(async || output_of(client, &item.id).await, |output| output.contains('\n')).await?;
        say!("  {}  {}", item.id, output.trim_end());
        anyhow::Ok(())
    };
    let first = client.post::<Item>("/backroom/work", &run).await?;
    show(&first).await?;
    first.pid.and_then(Process::of).context("the service had no process")?.signal(Signal::KILL);
    show(&successor(client, &first).await?).await
}

fn command(script: &str, name: &str, session: &SessionId) -> anyhow::Result<Run> {
    Ok(Run {
        argv: ["sh", "-c", script].map(str::to_owned).into(),
        command: Some(script.to_owned()),
        cwd: current_directory()?,
        session: Some(session.clone()),
        name: Some(name.to_owned()),
        ..Run::default()
    })
}

/// Waits for other running work of the same name.
async fn successor(client: &Client, earlier: &Item) -> anyhow::Result<Item> {
    let follows = |item: &Item| item.options.name == earlier.options.name && item.id != earlier.id;
    let find = async || Ok(client.get::<Vec<Item>>("/backroom/work").await?.into_iter().find(follows));
    Ok(until(find, Option::is_some).await?.expect("it was waited for"))
}

/// Starts a command that asks a question, and waits until it needs input.
async fn ask_on_terminal(client: &Client, session: &SessionId) -> anyhow::Result<ShellId> {
    let run = Run { tty: true, ..command(QUESTION, QUESTION_NAME, session)? };
    let id = client.post::<Item>("/backroom/work", &run).await?.id;
    let listed = async || client.get::<Vec<Item>>("/backroom/work").await;
    let is_waiting = |item: &Item| item.id == id && item.usage.waiting_for_input == Some(true);
    until(listed, |items| items.iter().any(is_waiting)).await?;
    Ok(id)
}

async fn output_of(client: &Client, id: &ShellId) -> anyhow::Result<String> {
    Ok(client.get::<Located<OutputPage>>(&format!("/api/shell/{id}/output")).await?.data.output)
}

async fn stop_note(client: &Client, session: &SessionId, shell: &ShellInfo) -> anyhow::Result<IgnoredAny> {
    let note = json!({"text": "The user stopped it.", "resume": false, "metadata": {STOP_NOTE_KEY: {"shellIDs": [shell.id]}}});
    client.post(&format!("/api/session/{session}/synthetic"), &note).await
}

async fn until<T>(
    probe: impl AsyncFn() -> anyhow::Result<T>,
    ready: impl Fn(&T) -> bool,
) -> anyhow::Result<T> {
    loop {
        match probe().await? {
            value if ready(&value) => return Ok(value),
            _ => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}
