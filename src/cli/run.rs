//! `run`: starts a command under a server, and with `--wait` stays with it.

use std::io::{self, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use encoding_rs::UTF_8;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use super::client::{Client, is_disconnect, refusal_code, was_missed};
use super::duration::{millis, parse_duration};
use super::logs::follow;
use super::servers::{Place, ask_owner, current_directory, own_session};
use super::table::complain;
use super::wait::exit_code;
use crate::board::Item;
use crate::http::backroom::terminal::Typed;
use crate::http::backroom::work::{Run, Started, Stop};
use crate::opencode::{SessionId, ShellId};
use crate::process::{Attributes, WindowSize};
use crate::source::command::{Invocation, environment_warnings, own_environment};
use crate::work::{RestartPolicy, check_name};

const INPUT_CHUNK_BYTES: usize = 64 << 10;
/// The pause before input is offered again to a command that has not read its earlier input.
const INPUT_RETRY_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Args)]
pub struct Options {
    /// A name that serves wherever its id does
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Run it on a terminal, which `attach` can show
    #[arg(short, long)]
    tty: bool,
    /// Let it outlive the server [default: true, but for an agent's command the setting keep_work]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    keep: Option<bool>,
    /// Start it again when it fails, after a pause that doubles from 1s to 30s
    #[arg(long, value_name = "WHEN", requires = "name", conflicts_with = "wait", value_parser = restart_policy())]
    restart: Option<RestartPolicy>,
    /// Stop it after this long, such as 90s or 10m
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// How long it gets between SIGTERM and SIGKILL when it is stopped [default: 3s]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    grace: Option<Duration>,
    /// The session that it belongs to [default: $BACKROOM_SESSION]
    #[arg(long, value_name = "ID")]
    session: Option<SessionId>,
    /// Print its output instead, and exit with its code. Ctrl-C or SIGTERM stops it
    #[arg(long)]
    wait: bool,
    /// With --wait, pass standard input on to it, as text
    #[arg(short = 'i', long, requires = "wait")]
    stdin: bool,
    /// The program and its arguments, or one quoted line for your shell
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<String>,
    #[command(flatten)]
    place: Place,
}

pub async fn run(options: Options) -> anyhow::Result<ExitCode> {
    let (argv, command) = match &options.command[..] {
        [line] if line.contains(char::is_whitespace) && !std::path::Path::new(line).is_file() => {
            (Invocation::in_shell(line, None).argv, Some(line.clone()))
        }
        _ => (options.command, None),
    };
    let request = Run {
        argv,
        command,
        cwd: current_directory()?,
        environment: own_environment(),
        // They are read first, because starting a background server raises one of our limits.
        attributes: Attributes::own(),
        session: options.session.or_else(own_session),
        timeout_millis: options.timeout.map(millis),
        name: options.name,
        tty: options.tty,
        size: WindowSize::of_own_terminal(),
        keep: options.keep.or(own_session().is_none().then_some(true)),
        restart: options.restart,
        grace_millis: options.grace.map(millis),
        ..Run::default()
    };
    environment_warnings().for_each(|warning| complain(&anyhow!(warning)));
    let servers = options.place.servers().await?;
    // From here on a signal is remembered, so that one which comes during the launch still stops the command.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let start = async |client: &Client| client.post::<Started>("/backroom/work", &request).await;
    let (client, started) = servers.first_to_accept(start).await?;
    if !options.wait {
        announce(&started)?;
        return Ok(ExitCode::SUCCESS);
    }
    warn(&started);
    let id = &started.item.id;
    let input = async {
        if options.stdin {
            pass_input(client.clone(), id).await;
        }
        std::future::pending().await
    };
    let mut ended = std::pin::pin!(follow(&client, id));
    let code = tokio::select! {
        ended = &mut ended => return Ok(exit_code(&ended?)),
        never = input => never,
        _ = interrupt.recv() => 130,
        _ = terminate.recv() => 143,
    };
    // What the command prints while it cleans up is shown too.
    tokio::try_join!(stop(client.clone(), id, None), ended)?;
    Ok(ExitCode::from(code))
}

/// Prints the id of a new command.
pub fn announce(started: &Started) -> io::Result<()> {
    warn(started);
    writeln!(io::stdout(), "{}", started.item.id)
}

pub fn warn(Started { item, warnings }: &Started) {
    for warning in warnings {
        complain(&anyhow!("{}: {warning}", item.id));
    }
}

/// A second stop does no harm, so it is made again if the server goes away.
pub async fn stop(mut owner: Client, id: &ShellId, grace: Option<Duration>) -> anyhow::Result<Item> {
    let stop = Stop { session: own_session(), grace_millis: grace.map(millis) };
    let path = format!("/backroom/work/{id}/stop");
    ask_owner(&mut owner, id, is_disconnect, async |client| client.post(&path, &stop).await).await
}

pub async fn send_input(owner: &mut Client, id: &ShellId, input: &Typed) -> anyhow::Result<()> {
    let path = format!("/backroom/work/{id}/input");
    ask_owner(owner, id, was_missed, async |client| client.post(&path, input).await).await
}

/// Sends standard input to the command, and then ends the command's input.
async fn pass_input(mut client: Client, id: &ShellId) {
    let mut chunks = stdin_chunks();
    loop {
        let chunk = chunks.recv().await;
        let input =
            Typed { close: chunk.is_none(), text: Some(chunk.unwrap_or_default()), ..Typed::default() };
        match offer_input(&mut client, id, &input).await {
            Ok(()) if input.close => return,
            Ok(()) => {}
            // The command has ended or closed its input, as `head` does.
            Err(error) if refusal_code(&error) == Some("input-refused") => return,
            Err(error) => return complain(&error.context("the rest of standard input was not sent")),
        }
    }
}

/// Sends input, and waits while the command has too much that it has not read.
pub async fn offer_input(client: &mut Client, id: &ShellId, input: &Typed) -> anyhow::Result<()> {
    loop {
        match send_input(client, id, input).await {
            Err(error) if refusal_code(&error) == Some("input-full") => {
                tokio::time::sleep(INPUT_RETRY_INTERVAL).await
            }
            result => return result,
        }
    }
}

/// Reads standard input on a thread of its own. The channel closes at the end of the input.
pub fn stdin_chunks() -> mpsc::Receiver<String> {
    let (sender, chunks) = mpsc::channel(1);
    std::thread::spawn(move || {
        if let Err(error) = read_input(&sender) {
            complain(&error);
        }
    });
    chunks
}

fn read_input(chunks: &mpsc::Sender<String>) -> anyhow::Result<()> {
    let mut decoder = UTF_8.new_decoder_without_bom_handling();
    let mut bytes = vec![0; INPUT_CHUNK_BYTES];
    let mut has_warned = false;
    loop {
        let length = io::stdin().read(&mut bytes).context("cannot read standard input")?;
        let mut text =
            String::with_capacity(decoder.max_utf8_buffer_length(length).expect("a chunk is small"));
        let (_, _, replaced) = decoder.decode_to_string(&bytes[..length], &mut text, length == 0);
        if replaced && !has_warned {
            has_warned = true;
            complain(&anyhow!("standard input is not UTF-8, so some bytes are sent as U+FFFD"));
        }
        if chunks.blocking_send(text).is_err() || length == 0 {
            return Ok(());
        }
    }
}

pub fn restart_policy() -> impl TypedValueParser<Value = RestartPolicy> {
    PossibleValuesParser::new(["on-failure"]).map(|_| RestartPolicy::OnFailure)
}

fn parse_name(text: &str) -> Result<String, crate::work::InvalidName> {
    check_name(text)?;
    Ok(text.to_owned())
}
