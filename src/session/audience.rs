//! A session as the observer of its work: what history shows of it, and what the agent is told.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Session, chores, wording};
use crate::board::{MAX_RUNNING, WorkEvent, WorkObserver};
use crate::util::lock;
use crate::work::{Kind, Outcome, Role, Work};

/// How much of the output a completion message holds, and how much the agent is woken with.
const COMPLETION_BYTES: u64 = 64 << 10;
const WAKE_OUTPUT_BYTES: u64 = 4 << 10;
/// How much one wake-up may say. Further news is counted.
const MAX_WAKE_BYTES: usize = 16 << 10;
/// The pause after a wake-up. It doubles while news keeps coming, since each wake-up costs a model call.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How many notes may wait for the agent's next prompt. The oldest go first.
const MAX_UNTOLD: usize = 100;

/// News that waits to wake the agent.
#[derive(Default)]
pub struct News {
    items: Vec<String>,
    left_out: usize,
    /// A task is delivering it.
    carried: bool,
    /// An ending is among it, so it does not wait out a long pause.
    urgent: bool,
}

impl News {
    pub fn is_pending(&self) -> bool {
        self.carried
    }
}

impl WorkObserver for Session {
    fn notify(self: Arc<Self>, work: &Work, notice: WorkEvent) {
        if let Some(message) = chores::typed_message(work) {
            // The agent hears of a `!` command once, by its result.
            let output = || self.shared.board.log(&work.id).tail(COMPLETION_BYTES).unwrap_or_default();
            if matches!(notice, WorkEvent::Listed | WorkEvent::Ended) {
                self.show_typed(work, message, work.ending.is_some().then(output));
            }
            return;
        }
        match notice {
            WorkEvent::Listed => self.edit(|transcript| transcript.show_work(work)),
            WorkEvent::Unlisted => {
                let text = format!(
                    "At most {MAX_RUNNING} pieces of work are listed at once. This {} and any after it run unseen.",
                    work.kind.noun()
                );
                self.edit(|transcript| transcript.post_notice(format!("Not listed: {}", work.command), text));
            }
            WorkEvent::Unstoppable => {
                let why = work.unstoppable.as_deref().unwrap_or_default();
                let text = format!("This {} ({}) is still running: {why}.", work.kind.noun(), work.id);
                self.edit(|transcript| {
                    transcript.post_notice(format!("Cannot be stopped: {}", work.command), text)
                });
            }
            WorkEvent::Stopping(told) => {
                let text = wording::stopped(work);
                tokio::spawn(async move {
                    self.tell(text).await;
                    drop(told);
                });
            }
            WorkEvent::NotStopped(why) => {
                let text = wording::correction(work, &why);
                tokio::spawn(async move { self.tell(text).await });
            }
            WorkEvent::EndedAfterFailedStop => {
                let text = wording::ended_after_failed_stop(work);
                tokio::spawn(async move { self.tell(text).await });
            }
            WorkEvent::Restarted(previous) => {
                let text = wording::restarted(work, &previous);
                tokio::spawn(async move { self.tell(text).await });
            }
            WorkEvent::Stopped(note, _recorded) => {
                self.edit(|transcript| transcript.post_stop_note(work, note))
            }
            WorkEvent::Ended if work.role == Role::Foreground => {}
            WorkEvent::Ended => self.report_ending(work),
            WorkEvent::Matched(lines) => self.wake(wording::matched(work, &lines), false),
        }
    }
}

impl Session {
    /// Puts a note in the agent's context now, or before its next prompt. It starts neither the agent nor a turn.
    pub(super) async fn tell(&self, text: String) {
        if let Some(agent) = self.agent() {
            self.edit(|transcript| transcript.remember_note(&text));
            match agent.tell(&text).await {
                // An agent that is slow to answer still has the note in its pipe.
                Ok(()) | Err(crate::agent::pi::Error::Silent(_)) => return,
                Err(error) => tracing::debug!("the agent did not take a note: {error}"),
            }
        }
        self.tell_later(text);
    }

    fn tell_later(&self, text: String) {
        self.edit(|transcript| {
            let untold = &mut transcript.record_mut().untold;
            untold.drain(..untold.len().saturating_sub(MAX_UNTOLD - 1));
            untold.push(text);
        });
    }

    fn report_ending(self: Arc<Self>, work: &Work) {
        let log = self.shared.board.log(&work.id);
        let page = log.tail(COMPLETION_BYTES).unwrap_or_default();
        self.edit(|transcript| transcript.post_completion(work, &page.output, page.truncated));
        match work.outcome() {
            None | Some(Outcome::User | Outcome::Agent) => {}
            Some(outcome @ (Outcome::AgentExit | Outcome::Shutdown)) => {
                self.tell_later(wording::ended_meanwhile(work, outcome))
            }
            Some(outcome @ Outcome::Lost) if self.agent().is_none() => {
                self.tell_later(wording::ended_meanwhile(work, outcome))
            }
            Some(outcome) if work.role == Role::Delegated => {
                // A monitor's filter says which of its lines the agent wants.
                let page = log
                    .tail(WAKE_OUTPUT_BYTES)
                    .ok()
                    .filter(|_| work.kind != Kind::Monitor)
                    .unwrap_or_default();
                self.wake(wording::finished(work, outcome, &page.output, page.truncated), true);
            }
            Some(_) => {}
        }
    }

    fn wake(self: Arc<Self>, text: String, urgent: bool) {
        let mut news = lock(&self.news);
        let room = if urgent { 2 * MAX_WAKE_BYTES } else { MAX_WAKE_BYTES };
        match news.items.iter().map(String::len).sum::<usize>() < room {
            true => news.items.push(text),
            false => news.left_out += 1,
        }
        news.urgent |= urgent;
        if !std::mem::replace(&mut news.carried, true) {
            tokio::spawn(self.clone().carry_news());
        }
    }

    async fn carry_news(self: Arc<Self>) {
        let mut pause = FIRST_PAUSE;
        while let Some(text) = self.take_news() {
            let woken = match self.ensure_agent().await {
                Ok(agent) => {
                    self.tell_untold().await;
                    agent.wake(&text).await.is_ok()
                }
                Err(_) => false,
            };
            if !woken {
                self.tell_later(text);
            }
            let until = Instant::now() + pause;
            loop {
                tokio::time::sleep(FIRST_PAUSE).await;
                if Instant::now() >= until || lock(&self.news).urgent {
                    break;
                }
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn take_news(&self) -> Option<String> {
        let mut news = lock(&self.news);
        let carried = !news.items.is_empty();
        let News { mut items, left_out, .. } =
            std::mem::replace(&mut *news, News { carried, ..News::default() });
        items.extend(
            (left_out > 0)
                .then(|| format!("[{left_out} more reports were left out. Read the work's output.]")),
        );
        carried.then(|| format!("<system-reminder>\n{}\n</system-reminder>", items.join("\n\n")))
    }
}
