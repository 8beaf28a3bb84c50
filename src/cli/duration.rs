//! Durations as people type them.

use std::time::Duration;

#[derive(Debug, thiserror::Error)]
#[error("expected a duration such as 500ms, 30s, 5m or 1h30m")]
pub struct BadDuration;

/// A number with no unit is in seconds.
pub fn parse_duration(text: &str) -> Result<Duration, BadDuration> {
    if let Ok(seconds) = text.parse::<f64>() {
        return Duration::try_from_secs_f64(seconds).map_err(|_| BadDuration);
    }
    let signed: jiff::SignedDuration = text.parse().map_err(|_| BadDuration)?;
    signed.try_into().map_err(|_| BadDuration)
}

pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
