//! How a task ended. The agent gives an exit code only in sentences, which also quote the command and its output.
//! Only the agent's own words in them are read.

use serde_json::Value;

use crate::agent::claude::wire::{TaskEnded, TaskStatus};
use crate::util::Millis;
use crate::work::Outcome;

/// The agent starts a Monitor's timer before we read of its start, so the timer can end this much before our deadline.
const DEADLINE_TOLERANCE: Millis = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub outcome: Outcome,
    /// The agent appends a line about the ending to the output file, soon after it reports that ending.
    pub has_trailer: bool,
}

impl Ending {
    /// The ending of a background task. The notice's summary is like `Monitor "<description>" failed (exit 4)`.
    pub fn of_notice(notice: &TaskEnded, deadline: Option<Millis>, now: Millis) -> Self {
        let is_past_deadline = deadline.is_some_and(|deadline| deadline <= now + DEADLINE_TOLERANCE);
        let own_words = notice.summary.rsplit_once('"').map_or("", |(_, after)| after);
        let code = own_words
            .split_once("exit ")
            .and_then(|(_, rest)| leading_number(rest.trim_start_matches("code ")));
        let outcome = match (notice.status, code) {
            (TaskStatus::Stopped, _) if is_past_deadline || own_words.ends_with("background time limit") => {
                Outcome::Timeout
            }
            (TaskStatus::Stopped, _) => Outcome::Agent,
            (_, Some(code)) => Outcome::Exit(code),
            // The notice has no code for a Monitor that printed something and succeeded.
            (TaskStatus::Completed, None) if own_words == " stream ended" => Outcome::Exit(0),
            (_, None) => Outcome::Lost,
        };
        Self { outcome, has_trailer: true }
    }

    /// The ending of a foreground command, from the result of its call.
    pub fn of_result(text: &str, is_error: bool, structured: &Value) -> Self {
        let outcome = if is_error {
            text.strip_prefix("Exit code ").and_then(leading_number).map_or(Outcome::Lost, Outcome::Exit)
        } else if structured["returnCodeInterpretation"].is_string() {
            // For programs such as grep and diff, the agent does not count code 1 as a failure.
            Outcome::Exit(1)
        } else {
            Outcome::Exit(0)
        };
        Self { outcome, has_trailer: false }
    }

    /// The agent has signalled the task, so some of its processes may be left.
    pub fn was_stopped(&self) -> bool {
        matches!(self.outcome, Outcome::Agent | Outcome::Timeout)
    }

    pub fn trailer(&self) -> Option<String> {
        match self.outcome {
            _ if !self.has_trailer => None,
            Outcome::Exit(code) => Some(format!("\n[exited with code {code}]\n")),
            Outcome::Agent | Outcome::Timeout => Some("\n[killed]\n".to_owned()),
            _ => None,
        }
    }
}

fn leading_number(text: &str) -> Option<i32> {
    text.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_monitor_that_is_stopped_just_before_our_deadline_has_timed_out() {
        let notice = TaskEnded {
            task_id: "b1".to_owned().try_into().unwrap(),
            status: TaskStatus::Stopped,
            summary: String::new(),
        };
        let outcome_at = |now| Ending::of_notice(&notice, Some(5000), now).outcome;
        assert_eq!([2000, 4950, 5050].map(outcome_at), [Outcome::Agent, Outcome::Timeout, Outcome::Timeout]);
    }

    #[test]
    fn only_the_agents_own_words_give_the_exit_code() {
        use TaskStatus::{Completed, Failed, Stopped};
        for (status, summary, outcome) in [
            (Completed, r#"Background command "make" completed (exit code 0)"#, Outcome::Exit(0)),
            (
                Completed,
                r#"Background command "grep x" completed (exit code 1: No matches found)"#,
                Outcome::Exit(1),
            ),
            (
                Failed,
                r#"Background command "a" completed (exit code 0)" failed with exit code 3"#,
                Outcome::Exit(3),
            ),
            (Failed, r#"Monitor "W (exit 9)" script failed (exit 4)"#, Outcome::Exit(4)),
            (Completed, r#"Monitor "exit 9" stream ended"#, Outcome::Exit(0)),
            (Failed, r#"Background command "exit 9" went wrong in a new way"#, Outcome::Lost),
            (Stopped, r#"echo "a"; exit 9"#, Outcome::Agent),
            (
                Stopped,
                r#"Background command "a" was stopped after reaching its background time limit"#,
                Outcome::Timeout,
            ),
        ] {
            let notice = TaskEnded {
                task_id: "b1".to_owned().try_into().unwrap(),
                status,
                summary: summary.to_owned(),
            };
            assert_eq!(Ending::of_notice(&notice, None, 0).outcome, outcome, "{summary}");
        }
        let of_result = |text, is_error, structured| Ending::of_result(text, is_error, &structured).outcome;
        assert_eq!(of_result("Exit code 2\nExit code 9", true, Value::Null), Outcome::Exit(2));
        assert_eq!(of_result("Exit code 9", false, Value::Null), Outcome::Exit(0));
        assert_eq!(
            of_result("", false, json!({"returnCodeInterpretation": "Files differ"})),
            Outcome::Exit(1)
        );
    }
}
