//! The command line.

mod background;
mod client;
mod completions;
mod connect;
mod demo;
mod doctor;
mod duration;
mod installation;
mod logs;
mod manual;
mod mcp;
mod notify;
mod password;
mod ps;
mod report;
mod run;
mod runs;
mod serve;
mod servers;
mod settings;
mod setup;
mod shutdown;
mod stop;
mod table;
mod terminal;
mod trial;
mod uninstall;
mod up;
mod upstream;
mod views;
mod wait;
mod work;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::agent::shared::watch::link::LINK_SUBCOMMAND;
use crate::opencode::VERSION;
use crate::process::{complete_dock_path, keeper};

/// For slow calls other than those in projects' folders.
const MAX_BLOCKING_THREADS: usize = 512;

/// Shows a coding agent's background work as OpenCode shells, with live output and a real Stop.
#[derive(Parser)]
#[command(name = "backroom", arg_required_else_help = true, args_conflicts_with_subcommands = true)]
struct Cli {
    /// Print the version in the form that OpenChamber accepts
    #[arg(short = 'V', long, short_alias = 'v')]
    version: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Serve OpenCode's API
    #[command(
        after_help = "Each flag is also a variable, such as BACKROOM_STATE_DIR, and a key of ~/.config/backroom/config.toml."
    )]
    Serve(settings::Settings),
    /// Serve for the subcommands, when no other server does
    #[command(name = background::SUBCOMMAND, hide = true)]
    Background(settings::Settings),
    /// List the background work of the agents that you start in your own terminal
    Connect(connect::Options),
    /// See it all work, with a built-in scripted agent
    Demo,
    #[command(flatten)]
    Work(work::Verb),
    /// Print the output of one or more pieces of work
    Logs(logs::Options),
    /// Wait for a piece of work to end, and exit with its code; or wait for a line, a port or an HTTP answer
    Wait(wait::Options),
    #[command(flatten)]
    Terminal(terminal::Verb),
    #[command(flatten)]
    Views(views::Verb),
    /// Serve an agent the tools that read this project's work, over MCP on standard input and output
    Mcp(servers::Place),
    /// Point OpenChamber at backroom
    Setup(setup::Setup),
    /// Check the agents, their connections, the state directory and OpenChamber's settings
    Doctor(settings::Settings),
    /// List the servers that are running
    Servers(shutdown::ListOptions),
    /// End the servers. Kept work runs on
    Shutdown(shutdown::Options),
    /// Give the command that upgrades this installation
    Upgrade,
    /// Undo `setup` and `connect`, stop the work, and remove backroom. It asks first
    Uninstall(uninstall::Options),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page. Read it with `backroom man >backroom.1; man ./backroom.1`
    Man,
    /// Print backroom's own version
    Version,
}

/// Runs the program with this process's arguments.
pub fn main() -> ExitCode {
    // The hidden subcommands come first, so that a keeper touches as little memory as it can.
    match &std::env::args_os().skip(1).collect::<Vec<OsString>>()[..] {
        [first, rest @ ..] if first == keeper::SUBCOMMAND => return keeper::main(rest),
        [first, rest @ ..] if first == demo::AGENT_SUBCOMMAND => return demo::agent::main(rest),
        [first, rest @ ..] if first == trial::SUBCOMMAND => return trial::main(rest),
        [first, rest @ ..] if first == LINK_SUBCOMMAND => return connect::link::main(rest),
        _ => complete_dock_path(),
    }
    completions::answer_if_asked(Cli::command);
    installation::renew_copy().unwrap_or_else(|error| table::complain(&error));
    run(Cli::parse()).unwrap_or_else(|error| {
        if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) {
            // What a shell reports for a program that SIGPIPE ended.
            return ExitCode::from(141);
        }
        table::complain(&error);
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    match cli.command {
        None => writeln!(io::stdout(), "opencode v{VERSION}")?,
        Some(Command::Version) => writeln!(io::stdout(), "backroom {}", installation::VERSION)?,
        Some(Command::Completions { shell }) => completions::write_script(shell)?,
        Some(Command::Man) => manual::write(Cli::command(), &mut io::stdout())?,
        Some(Command::Serve(settings)) => block_on(serve::serve(settings))?,
        Some(Command::Background(settings)) => block_on(serve::serve_in_background(settings))?,
        Some(Command::Views(verb)) => block_on(views::perform(verb))?,
        Some(Command::Mcp(place)) => block_on(mcp::serve(place))?,
        Some(Command::Connect(options)) => return connect::connect(options),
        Some(Command::Setup(setup)) => setup::setup(setup)?,
        Some(Command::Doctor(settings)) => return block_on(doctor::doctor(settings)),
        Some(Command::Servers(options)) => shutdown::list(options)?,
        Some(Command::Shutdown(options)) => block_on(shutdown::shutdown(options))?,
        Some(Command::Upgrade) => installation::upgrade()?,
        Some(Command::Uninstall(options)) => block_on(uninstall::uninstall(options))?,
        Some(Command::Demo) => block_on(demo::demo())?,
        Some(Command::Work(verb)) => return block_on(work::perform(verb)),
        Some(Command::Logs(options)) => return block_on(logs::logs(options)),
        Some(Command::Wait(options)) => return block_on(wait::wait(options)),
        Some(Command::Terminal(verb)) => return block_on(terminal::perform(verb)),
    }
    Ok(ExitCode::SUCCESS)
}

/// One thread is enough for a server that only passes messages, and it keeps effects in order.
fn block_on<T>(task: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let level = std::env::var("BACKROOM_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(tracing::Level::WARN);
    tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .init();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_BLOCKING_THREADS + crate::util::folder::MAX_CALLS)
        .build()?;
    let result = runtime.block_on(task);
    runtime.shutdown_background();
    result
}
