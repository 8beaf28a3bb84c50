//! Work of which we know no more than the files with its output, if that.

use std::fs::File;

use async_trait::async_trait;

use super::{Progress, Task, TaskPlace};
use crate::board::WorkHandle;
use crate::process::{Accuracy, Family};
use crate::source::leftover::Output;
use crate::work::Outcome;

pub struct FileTask(Output);

impl FileTask {
    pub fn new(file: File, place: &TaskPlace) -> Self {
        Self::resumed(Output::of_file(file), place)
    }

    /// Follows the files that the processes write to. If there are none, the log says why.
    pub async fn of_family(family: &Family, place: &TaskPlace) -> Self {
        Self::resumed(family.look(Accuracy::ForWatching, Output::open).await, place)
    }

    fn resumed(mut output: Output, place: &TaskPlace) -> Self {
        if let Some(positions) = &place.positions {
            output.resume(positions);
        }
        Self(output)
    }
}

#[async_trait]
impl Task for FileTask {
    async fn copy(&mut self, work: &mut WorkHandle) -> Progress {
        match self.0.copy(work.log()).await {
            0 => Progress::None,
            Output::CHUNK_BYTES.. => Progress::Behind,
            _ => Progress::Copied,
        }
    }

    fn positions(&self) -> Vec<u64> {
        self.0.positions()
    }

    async fn finish(&mut self, work: &mut WorkHandle) -> Outcome {
        self.0.finish(work.log()).await;
        Outcome::Lost
    }
}
