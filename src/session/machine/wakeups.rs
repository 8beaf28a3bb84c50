//! Reports that wait to wake the agent. Each wake-up costs a model call, so they are gathered and spaced.

use std::time::{Duration, Instant};

use crate::session::wording;

/// How much one wake-up may say of matches. Endings may add as much again. Further reports are counted.
const MAX_WAKEUP_BYTES: usize = 16 << 10;
/// The pause after a wake-up. It doubles while reports keep coming. An ending waits for only the first.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct PendingWakeups {
    reports: Vec<Report>,
    left_out: usize,
    /// When the last wake-up was sent, and the pause that follows it.
    last: Option<(Instant, Duration)>,
}

#[derive(Clone)]
pub enum Report {
    Ending(String),
    Match(String),
    /// A message entered the agent's context just as its turn was interrupted. It is as urgent as an ending.
    UnansweredMessage,
}

pub struct Wakeup {
    /// For the model.
    pub text: String,
    /// The matches among it. Endings have rows of their own, and these do not.
    pub matches: Vec<String>,
}

impl Report {
    fn text(&self) -> &str {
        match self {
            Self::Ending(text) | Self::Match(text) => text,
            Self::UnansweredMessage => wording::UNANSWERED_MESSAGE,
        }
    }

    fn is_match(&self) -> bool {
        matches!(self, Self::Match(_))
    }
}

impl PendingWakeups {
    pub fn is_empty(&self) -> bool {
        self.reports.is_empty()
    }

    pub fn add(&mut self, report: Report, now: Instant) {
        if self.is_empty() {
            self.last.take_if(|(sent, pause)| now >= *sent + *pause);
        }
        let room = if report.is_match() { MAX_WAKEUP_BYTES } else { 2 * MAX_WAKEUP_BYTES };
        if self.reports.iter().map(|report| report.text().len()).sum::<usize>() < room {
            self.reports.push(report);
        } else {
            self.left_out += 1;
        }
    }

    /// When the waiting reports may be sent, if they must wait for a pause to end.
    pub fn paused_until(&self, now: Instant) -> Option<Instant> {
        let (sent, pause) = self.last?;
        let until = sent + if self.reports.iter().all(Report::is_match) { pause } else { FIRST_PAUSE };
        (!self.is_empty() && now < until).then_some(until)
    }

    pub fn is_due(&self, now: Instant) -> bool {
        !self.is_empty() && self.paused_until(now).is_none()
    }

    pub fn take(&mut self, now: Instant) -> Wakeup {
        let pause = self.last.map_or(FIRST_PAUSE, |(_, pause)| LONGEST_PAUSE.min(pause * 2));
        let Self { reports, left_out, .. } =
            std::mem::replace(self, Self { last: Some((now, pause)), ..Self::default() });
        let mut texts: Vec<_> = reports.iter().map(|report| report.text().to_owned()).collect();
        if left_out > 0 {
            texts.push(format!("[{left_out} more reports were left out. Read the work's output.]"));
        }
        let matches = reports.into_iter().filter_map(|report| match report {
            Report::Match(text) => Some(text),
            Report::Ending(_) | Report::UnansweredMessage => None,
        });
        Wakeup {
            text: format!("<system-reminder>\n{}\n</system-reminder>", texts.join("\n\n")),
            matches: matches.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_while_matches_keep_coming_and_an_ending_does_not_wait_for_it() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut wakeups = PendingWakeups::default();
        wakeups.add(Report::Match("first".into()), at(0));
        assert!(wakeups.is_due(at(0)));
        for (sent, next) in [(0, 1), (1, 3), (3, 7)] {
            wakeups.take(at(sent));
            wakeups.add(Report::Match("again".into()), at(sent));
            assert_eq!(wakeups.paused_until(at(sent)), Some(at(next)));
        }
        wakeups.add(Report::Ending("ended".into()), at(3));
        assert_eq!(wakeups.paused_until(at(3)), Some(at(4)));
        assert_eq!(wakeups.take(at(4)).matches, ["again"]);

        // After a quiet pause it starts from the shortest again.
        wakeups.add(Report::Match("later".into()), at(100));
        wakeups.take(at(100));
        wakeups.add(Report::Match("again".into()), at(100));
        assert_eq!(wakeups.paused_until(at(100)), Some(at(101)));
    }

    #[test]
    fn what_does_not_fit_is_counted() {
        let (now, mut wakeups) = (Instant::now(), PendingWakeups::default());
        for _ in 0..5 {
            wakeups.add(Report::Match("x".repeat(8 << 10)), now);
        }
        assert!(wakeups.take(now).text.contains("[3 more reports were left out."));
    }
}
