//! The board's part in automatic restarts: a stop ends the whole series, by whichever route it comes.

use super::{Board, Error};
use crate::opencode::ShellId;
use crate::work::{SeriesEnd, Stopper, Work};

impl Board {
    /// Returns once the work and its descendants are gone. Work that restarts on failure is not started again, and if
    /// it already was, that run is stopped too.
    pub async fn stop(&self, id: &ShellId, by: Stopper) -> Result<(), Error> {
        let mut id = id.clone();
        loop {
            let found = self.find(&id).await?;
            self.stop_run(&id, by).await?;
            let Some(work) = found.filter(|work| work.service.series.is_some()) else { return Ok(()) };
            let mut newest = self.store.services.newest(&work).await?;
            if newest.iter().any(|work| work.restart_at().is_some()) {
                newest = self.end_series(&work, SeriesEnd::Stopped).await?;
            }
            let is_later_run = |later: &Work| {
                later.ending.is_none() && later.is_in_series_of(&work) && later.keeper() != work.keeper()
            };
            let mut later_run = newest.into_iter().filter(is_later_run).map(|later| later.id);
            let Some(first) = later_run.next() else { return Ok(()) };
            for leftover in later_run {
                self.stop_run(&leftover, by).await?;
            }
            id = first;
        }
    }

    /// Calls off the restart that the series of `work` waits for. Gives the newest run of its service.
    pub async fn end_series(&self, work: &Work, end: SeriesEnd) -> Result<Vec<Work>, Error> {
        let newest = self.store.services.end_series(work, end).await?;
        self.amend(&newest);
        Ok(newest)
    }

    /// Takes note of ended work whose stored record has changed.
    pub fn amend(&self, works: &[Work]) {
        works.iter().filter(|work| work.ending.is_some()).for_each(|work| self.runner.amend(work));
    }
}
