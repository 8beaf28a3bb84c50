//! `doctor`: tries each thing that backroom depends on, and says how to mend what fails.

use std::io::{self, Write};
use std::process::ExitCode;

use futures_util::TryFutureExt;

use super::installation::Installation;
use super::password::{given_password, secret};
use super::settings::{Settings, UpstreamChoice};
use super::setup::Client;
use super::table::printable;
use crate::agent::shared::watch::link::LinkRecord;
use crate::agent::{self, Finding, HOW_TO_INSTALL};
use crate::process::children;
use crate::store::StateDir;
use crate::upstream::{Supervisor, Upstream};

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
                None => check_agents(&settings, &state).await?,
            };
            for (subject, finding) in findings.into_iter().chain(super::connect::diagnose(&state).await) {
                report(subject, finding)?;
            }
            report("OpenChamber", check_client(&state))?;
            report("processes", super::trial::check().await)?;
        }
        Err(error) => report(
            "settings",
            Finding::fault(error, "Correct it. `backroom serve --help` lists the settings."),
        )?,
    }
    Ok(if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check_state(state: &StateDir) -> Finding {
    let path = state.path().display();
    let writable = state.create().and_then(|()| tempfile::tempfile_in(state.path())?.write_all(&[0; 4096]));
    match writable.map_err(Into::into).and_then(|()| crate::store::inspect(state)) {
        Err(error) => Finding::fault(
            format!("{path}: {error:#}"),
            "Free some space, make the folder yours, or set BACKROOM_STATE_DIR.",
        ),
        Ok(()) => {
            let repaired = |copy: std::path::PathBuf| {
                format!("; the database was repaired, and the damaged file is {}", copy.display())
            };
            let repaired = state.damaged_databases().pop().map(repaired).unwrap_or_default();
            Finding::Fine(format!("{path}; servers running: {}{repaired}", state.run().servers().len()))
        }
    }
}

async fn check_agents(settings: &Settings, state: &StateDir) -> io::Result<Vec<(&'static str, Finding)>> {
    let configured = settings.agents();
    if !settings.wants_agent() {
        return Ok(vec![("agent", Finding::Note("none is used".to_owned()))]);
    }
    if configured.is_empty() && !LinkRecord::all(state).is_empty() {
        return Ok(vec![("agent", Finding::Note("none that `serve` can start is on PATH".to_owned()))]);
    }
    if configured.is_empty() {
        return Ok(vec![("agent", Finding::fault("none is on PATH", &format!("{HOW_TO_INSTALL}.")))]);
    }
    let socket = settings.companion().then(|| state.path().join("unused"));
    let drivers = Vec::from_iter(
        configured.into_iter().map(|words| agent::driver(words, state.clone(), socket.clone())),
    );
    let directory = std::env::current_dir()?.to_string_lossy().into_owned();
    let mut findings = Vec::new();
    for driver in &drivers {
        findings.extend(driver.diagnose(&directory).await);
    }
    let is_unused = |program: &&str| drivers.iter().all(|driver| driver.program().name.program != *program);
    let others: Vec<_> = agent::installed().filter(is_unused).collect();
    if !others.is_empty() {
        let text =
            format!("also on PATH: {}. To use several agents, name each with --agent", others.join(", "));
        findings.push(("other agents", Finding::Note(text)));
    }
    Ok(findings)
}

async fn check_upstream(choice: UpstreamChoice, state: &StateDir) -> Finding {
    let (answer, fix) = match choice {
        UpstreamChoice::At { address, password } => {
            let upstream = Upstream::at(address, &password.or_else(given_password).unwrap_or_default());
            (
                upstream.api.info().await,
                "Start `opencode serve` there, and set upstream_password to its password.",
            )
        }
        UpstreamChoice::Started(command) => {
            let (supervisor, upstream) = Supervisor::start(command, secret(), state.path().to_owned());
            // This waits for it to start, which takes longer than a call may.
            let answer = upstream.client.address().and_then(|_| upstream.api.info()).await;
            supervisor.shut_down().await;
            (answer, "Run upstream_command in a terminal to see why.")
        }
    };
    answer.map_or_else(|error| Finding::fault(error, fix), |_| Finding::Fine("it answers".to_owned()))
}

fn check_client(state: &StateDir) -> Finding {
    let client = match Client::read() {
        Ok(client) => client,
        Err(error) => return Finding::fault(error, "Correct that file, then run `backroom setup`."),
    };
    if let Some(warning) = client.override_warning() {
        return Finding::fault(warning, "Turn that setting off in OpenChamber, and restart it.");
    }
    let link = state.openchamber_link();
    let us =
        Installation::of_this_program(state).ok().and_then(|us| us.lasting_path(state).canonicalize().ok());
    match client.binary() {
        Some(binary) if binary == link && us.is_some() && link.canonicalize().ok() == us => {
            Finding::Fine("it starts this backroom".to_owned())
        }
        Some(binary) if binary == link => Finding::fault(
            format!("{} does not lead to this program", link.display()),
            "Run `backroom setup`.",
        ),
        _ if !client.file.exists() => {
            Finding::Note("it has no settings here. If you use it, run `backroom setup`".to_owned())
        }
        _ => Finding::fault(
            format!("{} does not name backroom", client.file.display()),
            "Run `backroom setup`.",
        ),
    }
}
