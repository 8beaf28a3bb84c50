//! Waits for the answer of an agent that was started for one prompt.

use std::time::Duration;

use super::process::AgentOutput;
use super::within;
use crate::agent::{Error, Generated};

/// How long the model may take to generate a text.
const GENERATE_TIMEOUT: Duration = Duration::from_secs(180);

/// Runs `prompt`, and gives `read` each frame until it has the answer. The agent is gone when this returns.
pub async fn generate<F>(
    mut output: AgentOutput<F>,
    prompt: impl Future<Output = Result<(), Error>>,
    mut read: impl FnMut(F) -> Option<Result<Generated, Error>>,
) -> Result<Generated, Error> {
    let answer = async {
        loop {
            if let Some(answer) = read(output.next().await.ok_or(Error::Gone)?) {
                return answer;
            }
        }
    };
    let answer = within(GENERATE_TIMEOUT, async { tokio::try_join!(prompt, answer) }).await;
    output.terminate();
    output.exit().await;
    answer.map(|((), generated)| generated)
}
