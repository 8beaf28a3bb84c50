//! Refuses an agent that is too old.

use crate::agent::Error;

/// A build from source calls itself 0.0.0. It gets the benefit of the doubt, as does a version that we cannot read.
/// Only an old agent gives none.
pub fn require(
    agent: &str,
    version: Option<&str>,
    oldest: [u64; 3],
    update_advice: &str,
) -> Result<String, Error> {
    let is_too_old = |version: &str| {
        let numbers: Result<Vec<u64>, _> = version.split(['.', '-', '+']).take(3).map(str::parse).collect();
        numbers.is_ok_and(|numbers| numbers != [0, 0, 0] && numbers[..] < oldest[..])
    };
    version.filter(|version| !is_too_old(version)).map(str::to_owned).ok_or_else(|| {
        let (version, [major, minor, patch]) = (version.unwrap_or("of an unknown version"), oldest);
        Error::Refused(format!(
            "it is {agent} {version}, and backroom needs {major}.{minor}.{patch} or later. {update_advice}"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_by_their_numbers() {
        let check = |version| require("Agent", version, [2, 1, 318], "Update it.");
        for usable in ["2.1.318", "2.1.1000", "2.10.0-beta", "3.0.0", "0.0.0", "nightly"] {
            assert_eq!(check(Some(usable)).as_deref(), Ok(usable));
        }
        for old in [Some("2.1.317"), Some("2.1.99+local"), Some("1.9.999-alpha.3"), None] {
            assert!(check(old).unwrap_err().to_string().ends_with("needs 2.1.318 or later. Update it."));
        }
    }
}
