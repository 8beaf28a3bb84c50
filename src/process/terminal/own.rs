//! The terminal that this process reads from.

use std::io;

use rustix::termios::{self, OptionalActions, SpecialCodeIndex, Termios};

/// Changed settings of the person's terminal. Dropping it restores them.
pub struct OwnTerminal {
    original: Termios,
}

impl OwnTerminal {
    /// Passes on every key as it is typed, and shows output as it is written.
    pub(super) fn raw() -> io::Result<Self> {
        Self::change(Termios::make_raw)
    }

    /// Keeps line editing, and has `key` end a line at once, as Enter does.
    pub fn ending_lines_on(key: u8) -> io::Result<Self> {
        Self::change(|settings| settings.special_codes[SpecialCodeIndex::VEOL] = key)
    }

    fn change(change: impl FnOnce(&mut Termios)) -> io::Result<Self> {
        let original = termios::tcgetattr(io::stdin())?;
        let mut changed = original.clone();
        change(&mut changed);
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &changed)?;
        Ok(Self { original })
    }
}

impl Drop for OwnTerminal {
    fn drop(&mut self) {
        // This fails only if the terminal has gone.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.original);
    }
}
