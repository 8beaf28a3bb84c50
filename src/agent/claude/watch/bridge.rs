//! The plugin's child process. It prints what comes into its Claude Code's mailbox, as one JSON object a line.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::{Value, json};

use super::NAME;
use crate::agent::Error;
use crate::agent::shared::watch::mailbox::Mailbox;
use crate::json;
use crate::process::{Process, own_pid};
use crate::store::StateDir;

/// The kind of letter that holds the id of a task to stop.
const STOP: &str = "stop";
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const TAKEN_POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Returns when Claude Code has gone.
pub fn serve(state: &StateDir, session: &str) -> io::Result<()> {
    let Some(agent) = Process::of(own_pid()).and_then(Process::parent) else { return Ok(()) };
    let mailbox = Mailbox::of_process(state, NAME, agent);
    mailbox.open()?;
    let print = |order: Value| io::stdout().write_all(json::line(&order).as_bytes());
    print(json!({}))?;
    let mut notes = Mailbox::of_conversation(state, NAME, session).take_notes();
    while std::os::unix::process::parent_id() == agent.pid as u32 {
        mailbox.take(STOP).into_iter().try_for_each(|task| print(json!({"task": task})))?;
        notes.extend(mailbox.take_notes());
        notes.drain(..).try_for_each(|note| print(json!({"note": note})))?;
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

/// Has the plugin call `TaskStop`, and waits until the task's `shell` is gone. The caller sets the deadline.
pub async fn stop_task(mailbox: &Mailbox, task: &str, shell: Process) -> Result<(), Error> {
    mailbox.post(STOP, task).map_err(|error| Error::Refused(error.to_string()))?;
    while shell.is_alive() {
        tokio::time::sleep(TAKEN_POLL_INTERVAL).await;
    }
    Ok(())
}
