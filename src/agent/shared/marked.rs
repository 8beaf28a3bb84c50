//! What the sources of Claude Code and Codex share. Each agent runs its own commands, and we find a command's
//! processes by a mark in their environment.
//!
//! Either agent answers a stop while the processes may still live, and neither reaches a child that has detached.
//! So `stop` asks the agent, and then ends whatever carries the mark.

use std::time::Duration;

use super::within;
use crate::agent;
use crate::process::{Family, STOP_GRACE, Survivors, Termination};
use crate::work::KILL_TIMEOUT;

/// How long the agent gets to stop the work in its own way, before we signal the processes.
const ASK_TIMEOUT: Duration = Duration::from_secs(3);

/// The processes of the work are gone.
#[derive(Debug, PartialEq)]
pub struct Stopped<T> {
    /// `None` if the agent refused or did not answer, so that our signals alone ended the work.
    pub answer: Option<T>,
    /// Whether the work had any process when the stop began.
    pub had_processes: bool,
}

/// Completes "It could not be stopped: …".
#[derive(Debug, thiserror::Error)]
pub enum StopFailure {
    #[error("no process of it was found, and the agent did not stop it: {0}")]
    Agent(agent::Error),
    #[error(transparent)]
    Survivors(#[from] Survivors),
}

/// Stops a piece of work, and returns when its processes are gone. `ask` is the agent's own stop request. It goes
/// first, because an agent takes a signal from outside for a failure of the command.
pub async fn stop<T>(
    family: Family,
    ask: impl Future<Output = Result<T, agent::Error>>,
) -> Result<Stopped<T>, StopFailure> {
    // A child that has cleared its environment can be found only while its parent lives.
    let had_processes = !family.scan().await.is_empty();
    let answer = match within(ASK_TIMEOUT, ask).await {
        Ok(answer) => Some(answer),
        Err(error) if had_processes => {
            tracing::warn!("the agent did not stop its work, so the processes are signalled: {error}");
            None
        }
        Err(error) => return Err(StopFailure::Agent(error)),
    };
    end_remaining(family).await?;
    Ok(Stopped { answer, had_processes })
}

/// Ends what is left of work that the agent has stopped.
pub async fn end_remaining(family: Family) -> Result<(), Survivors> {
    family.end(Termination::new(STOP_GRACE), KILL_TIMEOUT - ASK_TIMEOUT).await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::process::{Child, Command};

    use super::*;
    use crate::process::Process;

    fn start_work() -> (Child, Family) {
        let child = Command::new("sleep").arg("60").spawn().unwrap();
        let family = Family::led_by(Process::of(child.id() as i32).unwrap());
        (child, family)
    }

    #[tokio::test]
    async fn the_agent_is_asked_first_and_what_it_leaves_is_ended() {
        let (mut child, family) = start_work();
        let work = Process::eldest(family.scan().await).unwrap();
        let stopped = stop(family, async { Ok(work.is_alive()) }).await.unwrap();
        assert_eq!(stopped, Stopped { answer: Some(true), had_processes: true });
        assert!(!work.is_alive());
        child.wait().unwrap();
    }

    #[tokio::test]
    async fn a_refusal_fails_the_stop_only_if_no_process_is_known() {
        let (mut child, family) = start_work();
        let refuse = async || Err::<(), _>(agent::Error::Refused("no".to_owned()));
        let stopped = stop(family.clone(), refuse()).await.unwrap();
        assert_eq!(stopped, Stopped { answer: None, had_processes: true });
        child.wait().unwrap();
        assert!(matches!(stop(family, refuse()).await, Err(StopFailure::Agent(_))));
    }
}
