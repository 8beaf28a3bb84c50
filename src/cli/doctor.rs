//! `doctor`: tries each thing that backroom depends on, and says how to mend what fails.

use std::io::{self, Write};
use std::process::ExitCode;

use futures_util::TryFutureExt;

use super::password::{given_password, secret};
use super::settings::{Settings, UpstreamChoice};
use super::setup::{self, Client};
use super::table::printable;
use crate::agent::pi::wire::Offers;
use crate::agent::pi::{Command, Host, Launcher, Purpose};
use crate::opencode::SessionId;
use crate::process::children;
use crate::store::StateDir;
use crate::upstream::{Supervisor, Upstream};

enum Finding {
    Fine(String),
    /// Nothing is broken, but the person may have meant otherwise.
    Note(String),
    Fault {
        what: String,
        fix: String,
    },
}

fn fault(what: impl std::fmt::Display, fix: &str) -> Finding {
    Finding::Fault { what: format!("{what:#}"), fix: fix.to_owned() }
}

pub async fn doctor(flags: Settings) -> anyhow::Result<ExitCode> {
    let mut healthy = true;
    let mut report = |subject: &str, finding: Finding| {
        let (mark, text) = match finding {
            Finding::Fine(text) => ("ok", printable(&text)),
            Finding::Note(text) => ("note", printable(&text)),
            Finding::Fault { what, fix } => ("FAIL", format!("{}\n{:18}Fix: {fix}", printable(&what), "")),
        };
        healthy &= mark != "FAIL";
        writeln!(io::stdout(), "{mark:5}{subject:13}{text}")
    };
    children::take_charge()?;
    match flags.complete().and_then(|settings| Ok((settings.state()?, settings.upstream()?, settings))) {
        Ok((state, upstream, settings)) => {
            report("state", check_state(&state))?;
            let findings = match upstream {
                Some(choice) => vec![("upstream", check_upstream(choice, &state).await)],
                None => check_agent(&settings, &state).await?,
            };
            for (subject, finding) in findings {
                report(subject, finding)?;
            }
            report("OpenChamber", check_client(&state))?;
        }
        Err(error) => {
            report("settings", fault(error, "Correct it. `backroom serve --help` lists the settings."))?
        }
    }
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check_state(state: &StateDir) -> Finding {
    let path = state.path().display();
    let writable = state.create().and_then(|()| tempfile::tempfile_in(state.path())?.write_all(&[0; 4096]));
    match writable.map_err(Into::into).and_then(|()| crate::store::inspect(state)) {
        Err(error) => fault(
            format!("{path}: {error:#}"),
            "Free some space, make the folder yours, or set BACKROOM_STATE_DIR.",
        ),
        Ok(()) => Finding::Fine(format!("{path}; servers running: {}", state.servers().len())),
    }
}

async fn check_agent(settings: &Settings, state: &StateDir) -> io::Result<Vec<(&'static str, Finding)>> {
    let install =
        "Install omo, senpi or pi (npm install -g @earendil-works/pi-coding-agent), or set BACKROOM_AGENT.";
    let Some(command) = settings.agent() else {
        let finding = if settings.wants_agent() {
            fault("none is on PATH", install)
        } else {
            Finding::Note("none is used".to_owned())
        };
        return Ok(vec![("agent", finding)]);
    };
    let launcher = Launcher {
        command,
        companion: settings.companion(),
        state: state.clone(),
        socket: state.path().join("unused"),
    };
    let directory = std::env::current_dir()?.to_string_lossy().into_owned();
    let (agent, feed) = match launcher
        .start(&directory, Purpose::Converse { session: &SessionId::mint(), resume: None })
        .await
    {
        Ok(started) => started,
        Err(error) => {
            return Ok(vec![("agent", fault(error, &format!("Run it in a terminal to see why. {install}")))]);
        }
    };
    feed.ignore();
    let name = launcher.name();
    let models =
        match agent.call::<Offers>(Command::GetAvailableModels).await.unwrap_or_default().models.len() {
            0 => fault(
                format!("{name} starts, but has no model"),
                &format!("Run `{name}` in a terminal, and use /login."),
            ),
            count => Finding::Fine(format!("{name} starts; models: {count}")),
        };
    let companion = match agent.companion {
        Some(Host::Omo) => Finding::Fine("it is loaded, for live output and Stop".to_owned()),
        Some(Host::Pi) => Finding::Fine("it is loaded, and gives pi background tools".to_owned()),
        None if !launcher.companion => {
            Finding::Note("it is turned off, so some work has no live output and no Stop".to_owned())
        }
        None => fault(
            "the agent did not load it",
            "Let the agent's command pass on `-e FILE`, or set BACKROOM_NO_COMPANION=1.",
        ),
    };
    Ok(vec![("agent", models), ("companion", companion)])
}

async fn check_upstream(choice: UpstreamChoice, state: &StateDir) -> Finding {
    let (answer, fix) = match choice {
        UpstreamChoice::At { address, password } => {
            let upstream = Upstream::at(address, &password.or_else(given_password).unwrap_or_default());
            (
                upstream.info().await,
                "Start `opencode serve` there, and set upstream_password to its password.",
            )
        }
        UpstreamChoice::Started(command) => {
            let (supervisor, upstream) = Supervisor::start(command, secret(), state.path().to_owned());
            // This waits for it to start, which a call has no patience for.
            let answer = upstream.address().and_then(|_| upstream.info()).await;
            supervisor.shut_down().await;
            (answer, "Run upstream_command in a terminal to see why.")
        }
    };
    answer.map_or_else(|error| fault(error, fix), |_| Finding::Fine("it answers".to_owned()))
}

fn check_client(state: &StateDir) -> Finding {
    let client = match Client::read() {
        Ok(client) => client,
        Err(error) => return fault(error, "Correct that file, then run `backroom setup`."),
    };
    let (link, us) = (setup::link(state), std::env::current_exe().and_then(|us| us.canonicalize()).ok());
    match client.binary() {
        Some(binary) if binary == link && link.canonicalize().ok() == us => {
            Finding::Fine("it starts this backroom".to_owned())
        }
        Some(binary) if binary == link => {
            fault(format!("{} does not lead to this program", link.display()), "Run `backroom setup`.")
        }
        _ if !client.file.exists() => {
            Finding::Note("it has no settings here. If you use it, run `backroom setup`".to_owned())
        }
        _ => fault(format!("{} does not name backroom", client.file.display()), "Run `backroom setup`."),
    }
}
