//! The setting `notify`: runs a person's command when work fails or starts to wait for input.

use std::collections::{HashSet, VecDeque};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::broadcast;
use tokio::time::{MissedTickBehavior, timeout};

use super::table;
use crate::board::{Board, Item};
use crate::opencode::ShellId;
use crate::process::{Signal, children};
use crate::util::spawn;
use crate::work::{Role, Work};

/// Within this time the command is run once for the same event of the same service, and `MAX_NOTICES` times in all.
const WINDOW: Duration = Duration::from_secs(60);
const MAX_NOTICES: usize = 10;
const INPUT_CHECK_INTERVAL: Duration = Duration::from_secs(2);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);
/// The work's command is cut to these widths: in its own variable, and in the message.
const MAX_COMMAND_COLUMNS: usize = 1000;
const MAX_LABEL_COLUMNS: usize = 60;

pub struct Notifier {
    command: String,
    board: Board,
    endings: broadcast::Receiver<Arc<Work>>,
    waiting_for_input: HashSet<ShellId>,
    limit: RateLimit,
}

#[derive(Clone, Copy, PartialEq)]
enum Event {
    Failed,
    NeedsInput,
}

/// The notices of the last `WINDOW`, with what each was about.
#[derive(Default)]
struct RateLimit(VecDeque<(Instant, Event, String)>);

impl Notifier {
    pub fn new(command: String, board: Board) -> Self {
        let endings = board.endings();
        Self { command, board, endings, waiting_for_input: HashSet::new(), limit: RateLimit::default() }
    }

    pub async fn run(mut self) {
        let mut checks = tokio::time::interval(INPUT_CHECK_INTERVAL);
        checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                ended = self.endings.recv() => {
                    // An agent is waiting for a foreground command, and deals with its failure.
                    if let Ok(work) = ended && work.has_failed() && work.role != Role::Foreground {
                        self.notify(Event::Failed, &self.board.item(&work));
                    }
                }
                _ = checks.tick() => self.check_for_input().await,
            }
        }
    }

    async fn check_for_input(&mut self) {
        let works = self.board.running(|work| work.details.takes_input == Some(true));
        let mut items = self.board.lists.sampled_items(works).await;
        items.retain(|item| item.usage.waiting_for_input == Some(true));
        let waited_before = std::mem::replace(
            &mut self.waiting_for_input,
            items.iter().map(|item| item.id.clone()).collect(),
        );
        for item in items.iter().filter(|item| !waited_before.contains(&item.id)) {
            self.notify(Event::NeedsInput, item);
        }
    }

    fn notify(&mut self, event: Event, item: &Item) {
        if !self.limit.admits(event, format!("{}/{}", item.directory, table::label(item)), Instant::now()) {
            return;
        }
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &self.command]).envs(facts(event, item));
        match children::spawn(command.stdin(Stdio::null()).stdout(Stdio::null())) {
            Ok(child) => drop(spawn(supervise(child))),
            Err(error) => tracing::warn!("the notify command did not start: {error}"),
        }
    }
}

/// Work chooses much of this text, so it reaches the command only in variables.
fn facts(event: Event, item: &Item) -> [(&'static str, String); 7] {
    let command = table::printable(&item.command);
    let label = item
        .options
        .name
        .clone()
        .unwrap_or_else(|| format!("`{}`", table::keep_start(&command, MAX_LABEL_COLUMNS)));
    let (event, what) = match event {
        Event::Failed => ("failed", table::failure(item)),
        Event::NeedsInput => ("needs-input", "needs input".to_owned()),
    };
    let place = table::printable(&table::from_home(&item.directory, std::env::home_dir().as_deref()));
    [
        ("BACKROOM_EVENT", event.to_owned()),
        ("BACKROOM_MESSAGE", format!("{label} in {place} {what}")),
        ("BACKROOM_WORK_ID", item.id.to_string()),
        ("BACKROOM_WORK_NAME", item.options.name.clone().unwrap_or_default()),
        ("BACKROOM_WORK_COMMAND", table::keep_start(&command, MAX_COMMAND_COLUMNS)),
        ("BACKROOM_WORK_DIRECTORY", item.directory.clone()),
        ("BACKROOM_WORK_STATE", table::state(item)),
    ]
}

async fn supervise(child: children::Child) {
    match timeout(COMMAND_TIMEOUT, child.exit).await {
        Ok(Ok(status)) if !status.success() => tracing::warn!("the notify command failed: {status}"),
        Ok(_) => {}
        Err(_) => {
            tracing::warn!("the notify command took over {} s, and was ended", COMMAND_TIMEOUT.as_secs());
            child.process.signal_group(Signal::KILL);
        }
    }
}

impl RateLimit {
    fn admits(&mut self, event: Event, subject: String, now: Instant) -> bool {
        self.0.retain(|(at, ..)| now - *at < WINDOW);
        let is_repeat =
            self.0.iter().any(|(_, its_event, its_subject)| (*its_event, its_subject) == (event, &subject));
        let admits = !is_repeat && self.0.len() < MAX_NOTICES;
        if admits {
            self.0.push_back((now, event, subject));
        }
        admits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_loop_gives_one_notice_a_minute_and_a_storm_gives_ten() {
        let (mut limit, start) = (RateLimit::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let noticed = (0..150).filter(|&second| limit.admits(Event::Failed, "web".into(), at(second)));
        assert_eq!(Vec::from_iter(noticed), [0, 60, 120]);
        assert!(limit.admits(Event::NeedsInput, "web".into(), at(150)));
        assert_eq!(
            (0..99).filter(|number| limit.admits(Event::Failed, number.to_string(), at(300))).count(),
            10
        );
    }
}
