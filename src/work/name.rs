//! The names that people give to work.

const MAX_NAME_CHARS: usize = 64;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} will not do. A name has up to {MAX_NAME_CHARS} letters, digits and \"-_.:\", starts with a letter or a \
     digit, and does not start with \"sh_\""
)]
pub struct InvalidName(String);

/// A name must be safe on a command line and in a URL's path, and must not look like an id.
pub fn check_name(name: &str) -> Result<(), InvalidName> {
    let is_valid = name.starts_with(char::is_alphanumeric)
        && !name.starts_with("sh_")
        && name.chars().count() <= MAX_NAME_CHARS
        && name.chars().all(|character| character.is_alphanumeric() || "-_.:".contains(character));
    if is_valid { Ok(()) } else { Err(InvalidName(name.chars().take(2 * MAX_NAME_CHARS).collect())) }
}

#[cfg(test)]
mod tests {
    use super::check_name;

    #[test]
    fn a_name_is_one_plain_word_that_is_no_id() {
        for name in ["web", "test:unit", "api-2.0_b", "сервер", &"x".repeat(64)] {
            assert!(check_name(name).is_ok(), "{name}");
        }
        for name in ["", "-f", "..", "a b", "a/b", "a\u{202e}", "sh_web", &"x".repeat(65)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}
