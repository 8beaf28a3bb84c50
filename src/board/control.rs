//! What the board sends to the source of a piece of work.

use tokio::sync::{mpsc, oneshot};

use super::error::InputError;
use crate::work::Outcome;

/// What the board asks of the source of a piece of work.
pub enum Control {
    /// End the work and its descendants, and report this outcome unless the work turns out to have ended first.
    Stop(Outcome),
    /// Only work whose `details.takes_input` is set gets this.
    Input(TypedInput),
}

pub struct TypedInput {
    pub text: String,
    /// Ends the input after the text.
    pub close: bool,
    pub reply: oneshot::Sender<Result<(), InputError>>,
}

/// The board's ends of a handle's channels. They are separate, so that a stop never waits behind input.
pub struct Controls {
    pub stops: mpsc::Sender<Outcome>,
    pub inputs: mpsc::Sender<TypedInput>,
}
