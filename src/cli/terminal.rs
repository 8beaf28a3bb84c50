//! The subcommands that type into a piece of work: `send` and `attach`.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Subcommand;
use tokio::signal::unix::{SignalKind, signal};

use super::client::Client;
use super::logs::follow;
use super::run::{offer_input, send_input, stdin_chunks};
use super::servers::Target;
use super::table::complain;
use super::wait::exit_code;
use crate::http::backroom::terminal::Typed;
use crate::http::backroom::work::Scope;
use crate::opencode::ShellId;
use crate::process::children::SHELL_VARIABLE;
use crate::process::signal_number;
use crate::process::terminal::{self, AttachEnd, DETACH_KEY, OwnTerminal, TerminalError};
use crate::work::Outcome;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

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
    /// Show the screen of a piece of work and type into it. Ctrl-] detaches
    Attach(Target),
}

pub async fn perform(verb: Verb) -> anyhow::Result<ExitCode> {
    match verb {
        Verb::Send { target, text, keys, eof } => {
            let (mut client, id) = target.find(Scope::Project).await?;
            let mut line = text.clone().unwrap_or_default();
            if text.is_some() && keys.is_empty() {
                line.push('\n');
            }
            let typed = Typed { text: Some(line), keys, close: eof };
            send_input(&mut client, &id, &typed).await?;
            Ok(ExitCode::SUCCESS)
        }
        Verb::Attach(target) => attach(target).await,
    }
}

async fn attach(target: Target) -> anyhow::Result<ExitCode> {
    let state = target.state_dir()?;
    let (client, id) = target.find(Scope::Project).await?;
    if std::env::var(SHELL_VARIABLE).is_ok_and(|own| own == *id) {
        bail!("cannot attach to {id} from inside it: it would show its own output for ever");
    }
    if io::stdin().is_terminal() && io::stdout().is_terminal() {
        match terminal::Client::connect(&state.keeper(&id).terminal_socket(), CONNECT_TIMEOUT) {
            Ok(terminal) => return report_end(&id, terminal.attach()?),
            Err(TerminalError::NoTerminal | TerminalError::Ended) => {}
            Err(error) => return Err(error).with_context(|| format!("cannot attach to {id}")),
        }
    }
    attach_by_lines(&client, &id).await
}

/// Says why the attachment is over. If the work has ended, the exit code is the one that `wait` gives.
fn report_end(id: &ShellId, end: AttachEnd) -> anyhow::Result<ExitCode> {
    let (state, code) = match end {
        AttachEnd::Detached => ("keeps running".to_owned(), 0),
        AttachEnd::Signalled(signal) => ("keeps running".to_owned(), 128 + signal),
        AttachEnd::Ended(outcome) => (outcome.to_string(), code_of(&outcome)),
        AttachEnd::Refused(reason) => bail!("cannot attach to {id}: {reason}"),
        AttachEnd::Disconnected => bail!("the keeper of {id} went away"),
    };
    // This fails if the person has closed the terminal.
    let _ = writeln!(io::stderr(), "backroom: {id} {state}");
    Ok(ExitCode::from(u8::try_from(code).unwrap_or(1)))
}

fn code_of(outcome: &Outcome) -> i32 {
    match outcome {
        Outcome::Exit(code) => *code,
        Outcome::Signal(name) => signal_number(name).map_or(125, |signal| 128 + signal),
        Outcome::Timeout => 124,
        Outcome::User | Outcome::Agent | Outcome::AgentExit | Outcome::Shutdown => 143,
        Outcome::Lost => 125,
    }
}

/// Follows the log, and sends each line of standard input.
async fn attach_by_lines(client: &Client, id: &ShellId) -> anyhow::Result<ExitCode> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let mut quit = signal(SignalKind::quit())?;
    let _settings = if io::stdin().is_terminal() {
        let settings = OwnTerminal::ending_lines_on(DETACH_KEY)?;
        writeln!(
            io::stderr(),
            "backroom: following the log of {id}. Lines that you type are sent. Ctrl-] detaches"
        )?;
        Some(settings)
    } else {
        None
    };
    let end = tokio::select! {
        ended = follow(client, id) => return Ok(exit_code(&ended?)),
        () = send_lines_until_detached(client.clone(), id) => AttachEnd::Detached,
        _ = interrupt.recv() => AttachEnd::Signalled(libc::SIGINT),
        _ = terminate.recv() => AttachEnd::Signalled(libc::SIGTERM),
        _ = hangup.recv() => AttachEnd::Signalled(libc::SIGHUP),
        _ = quit.recv() => AttachEnd::Signalled(libc::SIGQUIT),
    };
    writeln!(io::stderr())?;
    report_end(id, end)
}

/// The end of piped input is no reason to detach: `echo yes | backroom attach ID` shows what follows.
async fn send_lines_until_detached(mut client: Client, id: &ShellId) {
    let is_terminal = io::stdin().is_terminal();
    let mut lines = stdin_chunks();
    while let Some(text) = lines.recv().await {
        if is_terminal && text.as_bytes().contains(&DETACH_KEY) {
            return;
        }
        if text.is_empty() {
            continue;
        }
        let typed = Typed { text: Some(text), ..Typed::default() };
        if let Err(error) = offer_input(&mut client, id, &typed).await {
            complain(&error);
        }
    }
    if !is_terminal {
        std::future::pending().await
    }
}
