//! Tells binary data from what a program means for a terminal.
//!
//! Binary data holds escape sequences by chance. If they were followed, later output would land wherever they had
//! left the cursor. Such data gives itself away by control characters that mean nothing to a terminal.

/// This many stray control characters in close succession are binary data. A shell's prompt may have a few.
const MIN_STRAYS: u32 = 8;
/// Binary data is over after this many bytes with no stray control character.
const CALM_BYTES: usize = 256;

#[derive(Default)]
pub struct Noise {
    strays: u32,
    /// Since the last stray control character.
    calm_bytes: usize,
}

impl Noise {
    pub fn is_on(&self) -> bool {
        self.strays >= MIN_STRAYS
    }

    /// Takes the next character, and says whether it shows that binary data has begun.
    pub fn begins_with(&mut self, character: char) -> bool {
        if !matches!(character, '\0'..='\x06' | '\x10'..='\x1a' | '\x1c'..='\x1f') {
            self.pass(character.len_utf8());
            return false;
        }
        *self = Self { strays: self.strays.saturating_add(1), calm_bytes: 0 };
        self.strays == MIN_STRAYS
    }

    /// Takes text that has no stray control character.
    pub fn pass(&mut self, bytes: usize) {
        self.calm_bytes = self.calm_bytes.saturating_add(bytes);
        if self.calm_bytes > CALM_BYTES {
            self.strays = 0;
        }
    }
}
