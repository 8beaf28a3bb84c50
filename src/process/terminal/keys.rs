//! The names of keys, and what a terminal sends for each.

use serde::{Deserialize, Serialize};

/// A series of key presses. A program chooses between two codes for the cursor keys, so both are here.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Keys {
    normal: String,
    application: String,
}

#[derive(Debug, thiserror::Error)]
pub enum BadKeys {
    #[error(
        "{0:?} is not a key. Keys are enter, tab, shift-tab, escape, backspace, space, up, down, left, right, \
         home, end, page-up, page-down, insert, delete, f1 to f12, ctrl-LETTER, alt-CHARACTER, \
         an arrow, home or end after shift-, alt- or ctrl-, and single characters"
    )]
    Unknown(String),
    #[error("At most {MAX_KEYS} keys can be sent at once")]
    TooMany,
}

const MAX_KEYS: usize = 1000;
const FUNCTION_KEYS: [&str; 12] =
    ["OP", "OQ", "OR", "OS", "[15~", "[17~", "[18~", "[19~", "[20~", "[21~", "[23~", "[24~"];

impl Keys {
    pub fn parse(names: &[String]) -> Result<Self, BadKeys> {
        if names.len() > MAX_KEYS {
            return Err(BadKeys::TooMany);
        }
        let mut keys = Self::default();
        for name in names {
            if let Some(letter) = cursor_key(name) {
                keys.normal += &format!("\x1b[{letter}");
                keys.application += &format!("\x1bO{letter}");
            } else {
                let code = fixed_code(name).ok_or_else(|| BadKeys::Unknown(name.clone()))?;
                keys.normal += &code;
                keys.application += &code;
            }
        }
        Ok(keys)
    }

    pub fn code(&self, application_cursor: bool) -> &str {
        if application_cursor { &self.application } else { &self.normal }
    }
}

fn cursor_key(name: &str) -> Option<char> {
    match name.to_ascii_lowercase().as_str() {
        "up" => Some('A'),
        "down" => Some('B'),
        "right" => Some('C'),
        "left" => Some('D'),
        "end" => Some('F'),
        "home" => Some('H'),
        _ => None,
    }
}

fn fixed_code(name: &str) -> Option<String> {
    if name.parse::<char>().is_ok() {
        return Some(name.to_owned());
    }
    let lowercase = name.to_ascii_lowercase();
    let code = match lowercase.as_str() {
        "enter" => "\r",
        "tab" => "\t",
        "shift-tab" => "\x1b[Z",
        "escape" | "esc" => "\x1b",
        "backspace" => "\x7f",
        "space" => " ",
        "insert" => "\x1b[2~",
        "delete" => "\x1b[3~",
        "page-up" => "\x1b[5~",
        "page-down" => "\x1b[6~",
        other => {
            if let Some(code) = modified_cursor_code(other) {
                return Some(code);
            }
            if let Some(character) = other.strip_prefix("ctrl-") {
                return control_code(character.parse().ok()?).map(String::from);
            }
            if other.starts_with("alt-") {
                return Some(format!("\x1b{}", name["alt-".len()..].parse::<char>().ok()?));
            }
            let number: usize = other.strip_prefix('f')?.parse().ok()?;
            return Some(format!("\x1b{}", FUNCTION_KEYS.get(number.checked_sub(1)?)?));
        }
    };
    Some(code.to_owned())
}

fn modified_cursor_code(name: &str) -> Option<String> {
    let (modifier, key) = name.split_once('-')?;
    let number = match modifier {
        "shift" => 2,
        "alt" => 3,
        "ctrl" => 5,
        _ => return None,
    };
    Some(format!("\x1b[1;{number}{}", cursor_key(key)?))
}

fn control_code(character: char) -> Option<char> {
    match character {
        'a'..='z' | '@' | '['..='_' => Some(char::from(character as u8 & 0x1f)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_the_codes_of_an_xterm() {
        let keys = Keys::parse(
            &["Ctrl-C", "up", "Q", "alt-B", "f5", "ctrl-]", "é", "ctrl-left", "enter"].map(String::from),
        )
        .unwrap();
        assert_eq!(keys.code(false), "\x03\x1b[AQ\x1bB\x1b[15~\x1dé\x1b[1;5D\r");
        assert_eq!(keys.code(true), "\x03\x1bOAQ\x1bB\x1b[15~\x1dé\x1b[1;5D\r");
    }

    #[test]
    fn an_unknown_name_is_named_in_the_error() {
        for name in ["", "ctrl-", "ctrl-1", "ctrl-é", "alt-ab", "f0", "f13", "return key"] {
            let error = Keys::parse(&[name.to_owned()]).unwrap_err().to_string();
            assert!(error.starts_with(&format!("{name:?} is not a key")), "{error}");
        }
    }
}
