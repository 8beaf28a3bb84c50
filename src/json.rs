//! The one JSON decoder. JavaScript writes lone surrogate escapes, which `serde_json` refuses.

use std::borrow::Cow;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// A JSON object whose keys belong to someone else, such as a client's metadata.
pub type Object = serde_json::Map<String, Value>;

/// Why a document was refused. It names the field, where there is one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Decodes a document nested at most 128 deep. Invalid UTF-8 and lone surrogates become U+FFFD.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    let text = String::from_utf8_lossy(bytes);
    let text = repair_surrogates(text.trim_start_matches('\u{feff}'));
    serde_json::from_str(&text).map_err(|error| {
        // Tracking the path costs time, so it is done only after a failure.
        match serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(&text)) {
            Err(located) if error.is_data() && located.path().iter().len() > 0 => Error(located.to_string()),
            _ => Error(error.to_string()),
        }
    })
}

pub fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our types have string keys and UTF-8 paths")
}

/// One line of a JSON Lines stream, with its newline.
pub fn line(value: &impl Serialize) -> String {
    encode(value) + "\n"
}

/// A struct as a free-form object, for the places where OpenCode's types take one.
pub fn object(value: &impl Serialize) -> Object {
    match serde_json::to_value(value) {
        Ok(Value::Object(object)) => object,
        _ => unreachable!("only structs are turned into objects"),
    }
}

/// Reads a field of another program, taking the default where it is null or has an unexpected shape.
pub fn lenient<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(field: D) -> Result<T, D::Error> {
    Ok(T::deserialize(Value::deserialize(field)?).unwrap_or_default())
}

fn repair_surrogates(text: &str) -> Cow<'_, str> {
    let bytes = text.as_bytes();
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut repaired = Cow::Borrowed(text);
    let mut at = 0;
    while let Some(offset) = bytes.get(at..).and_then(|rest| memchr::memchr(b'\\', rest)) {
        at += offset;
        at += match unit(at) {
            Some(0xD800..=0xDBFF) if matches!(unit(at + 6), Some(0xDC00..=0xDFFF)) => 12,
            Some(0xD800..=0xDFFF) => {
                repaired.to_mut().replace_range(at..at + 6, "\\ufffd");
                6
            }
            _ => 2,
        };
    }
    repaired
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lone_surrogates_are_replaced_and_pairs_are_kept() {
        for (json, text) in [
            (r#""a\ud83d""#, "a\u{fffd}"),
            (r#""\ude42b""#, "\u{fffd}b"),
            (r#""\ud83d\ud83d\ude42""#, "\u{fffd}🙂"),
            (r#""\\ud83d é\u2028""#, "\\ud83d é\u{2028}"),
            ("\u{feff}\"marked\"", "marked"),
        ] {
            assert_eq!(decode::<String>(json.as_bytes()).unwrap(), text);
        }
    }

    #[test]
    fn an_error_names_the_field() {
        let error =
            decode::<std::collections::HashMap<String, Vec<u8>>>(br#"{"sizes":[1,"x"]}"#).unwrap_err();
        assert!(error.to_string().starts_with("sizes[1]: invalid type"), "{error}");
    }

    #[test]
    fn broken_and_deep_documents_are_errors() {
        for json in ["\"\\", "\"\\ué€€\"", "1 2", &"[".repeat(100_000)] {
            assert!(decode::<Value>(json.as_bytes()).is_err());
        }
    }
}
