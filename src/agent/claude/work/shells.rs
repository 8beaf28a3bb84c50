//! Finds the shell that runs a command, and all that the shell starts.

use crate::agent::claude::SHELL_MARK;
use crate::agent::shared::leaders::Leaders;
use crate::process::{Evidence, Family, Keeper, Process, STDOUT, Stream, Table};

/// Finds a command's shell, which no other command then gets. `output` is the command's file, which the caller
/// keeps open.
pub async fn claim(
    leaders: &Leaders,
    command: &str,
    output: impl Future<Output = Option<Stream>>,
) -> Option<Family> {
    let mut stream = None;
    let pick = async {
        stream = output.await;
        let (command, stream) = (command.to_owned(), stream);
        move |leaders: &[Process], table: &Table| pick(leaders, &command, stream, table)
    };
    let leader = Some(leaders.claim(pick).await?);
    let keeper = Keeper::Shared(leaders.keeper);
    Some(Family::new(Evidence {
        leader,
        keeper,
        pid_mark: Some(SHELL_MARK),
        output: stream,
        marks: Vec::new(),
    }))
}

/// `leaders` are the oldest first.
fn pick(leaders: &[Process], command: &str, output: Option<Stream>, table: &Table) -> Option<Process> {
    let script = format!("eval '{}'", command.replace('\'', r#"'"'"'"#));
    let runs_it = |leader| table.arguments(leader).iter().any(|argument| argument.contains(&script));
    // A command writes straight to its file, but a Monitor writes to the agent.
    let writes = |leader| output.is_some() && table.stream(leader, STDOUT) == output;
    // A shell that has replaced itself has lost its arguments, and is the only process with its own mark.
    let replaced_itself = |leader: Process| {
        command.contains("exec")
            && table.marks(leader, &[SHELL_MARK]).get(SHELL_MARK) == Some(&leader.pid.to_string())
    };
    let tests: [&dyn Fn(Process) -> bool; 4] =
        [&|leader| runs_it(leader) && writes(leader), &runs_it, &writes, &replaced_itself];
    tests.iter().find_map(|fits| leaders.iter().copied().find(|leader| fits(*leader)))
}
