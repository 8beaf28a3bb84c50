//! The one JSON decoder. JavaScript writes lone surrogate escapes, which `serde_json` refuses.

mod raw;

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
pub use raw::{Raw, RawObject};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

const MAX_DEPTH: usize = 128;
/// Decoded, a small object takes a hundred times the bytes of its text, so a limit on bytes does not bound memory.
const MAX_VALUES: usize = 500_000;
/// Our records wrap what others sent in a few levels more.
const MAX_RECORD_DEPTH: usize = MAX_DEPTH + 16;

/// A decoded JSON object whose keys belong to someone else, such as a tool's input.
pub type Object = serde_json::Map<String, Value>;

/// Why a document was refused.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

type Parser<'a> = serde_json::Deserializer<serde_json::de::StrRead<'a>>;

/// Decodes a document from outside. Invalid UTF-8 and lone surrogates become U+FFFD.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    check_values(bytes)?;
    decode_within(bytes, MAX_DEPTH, parse)
}

/// Like `decode`, for what a client sent. Its error also names the field, which doubles the code for each type.
pub fn decode_request<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    check_values(bytes)?;
    decode_within(bytes, MAX_DEPTH, |parser| {
        serde_path_to_error::deserialize(parser).map_err(|error| Error(error.to_string()))
    })
}

/// Decodes a record of our own, which may hold what `decode` accepted.
pub fn decode_record<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    decode_within(bytes, MAX_RECORD_DEPTH, parse)
}

fn parse<T: DeserializeOwned>(parser: &mut Parser) -> Result<T, Error> {
    T::deserialize(parser).map_err(|error| Error(error.to_string()))
}

fn check_values(bytes: &[u8]) -> Result<(), Error> {
    if bytes.len() > MAX_VALUES && Shape::of(bytes).values > MAX_VALUES {
        return Err(Error(format!("it has more than {MAX_VALUES} values")));
    }
    Ok(())
}

fn decode_within<T>(
    bytes: &[u8],
    max_depth: usize,
    parse: fn(&mut Parser) -> Result<T, Error>,
) -> Result<T, Error> {
    let text = String::from_utf8_lossy(bytes);
    let text = repair_surrogates(text.trim_start_matches('\u{feff}'));
    let parse_whole = |mut parser: Parser| {
        let decoded = parse(&mut parser)?;
        parser.end().map_err(|error| Error(error.to_string()))?;
        Ok(decoded)
    };
    if let Ok(decoded) = parse_whole(Parser::from_str(&text)) {
        return Ok(decoded);
    }
    // The parser has a lower limit of its own. Measuring the depth costs time, so it is done only after a failure.
    if Shape::of(text.as_bytes()).depth > max_depth {
        return Err(Error(format!("it is nested more than {max_depth} deep")));
    }
    let mut parser = Parser::from_str(&text);
    parser.disable_recursion_limit();
    parse_whole(parser)
}

pub fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("our types have string keys and UTF-8 paths")
}

/// Encodes a value once, so that it can be stored or sent many times.
pub fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("our types have string keys and UTF-8 paths")
}

/// One line of a JSON Lines stream, with its newline.
pub fn line(value: &impl Serialize) -> String {
    encode(value) + "\n"
}

/// A paging cursor: unpadded base64url of JSON.
pub fn encode_cursor(cursor: &impl Serialize) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(encode(cursor))
}

pub fn decode_cursor<T: DeserializeOwned>(text: &str) -> Option<T> {
    decode(&BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()?).ok()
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

struct Shape {
    depth: usize,
    /// An empty array or object counts twice.
    values: usize,
}

impl Shape {
    fn of(document: &[u8]) -> Self {
        let (mut bytes, mut in_string, mut open) = (document.iter(), false, 0usize);
        let mut shape = Self { depth: 0, values: 1 };
        while let Some(byte) = bytes.next() {
            match byte {
                b'"' => in_string = !in_string,
                b'\\' => {
                    bytes.next();
                }
                _ if in_string => {}
                b'[' | b'{' => {
                    open += 1;
                    shape = Self { depth: shape.depth.max(open), values: shape.values + 1 };
                }
                b']' | b'}' => open = open.saturating_sub(1),
                b',' => shape.values += 1,
                _ => {}
            }
        }
        shape
    }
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
        let error = decode_request::<std::collections::HashMap<String, Vec<u8>>>(br#"{"sizes":[1,"x"]}"#)
            .unwrap_err();
        assert!(error.to_string().starts_with("sizes[1]: invalid type"), "{error}");
    }

    #[test]
    fn a_document_may_be_128_deep_and_a_record_that_holds_it_deeper() {
        let nested = |depth| {
            (0..depth).fold(Value::from("\"[{\\"), |inner, level| match level % 2 {
                0 => serde_json::json!([1, inner]),
                _ => serde_json::json!({"a": inner, "b": null}),
            })
        };
        for depth in [127, 128] {
            assert_eq!(decode::<Value>(encode(&nested(depth)).as_bytes()).unwrap(), nested(depth));
        }
        let error = decode::<Value>(encode(&nested(129)).as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), "it is nested more than 128 deep");
        assert_eq!(decode_record::<Value>(encode(&nested(144)).as_bytes()).unwrap(), nested(144));
        assert!(decode_record::<Value>(encode(&nested(145)).as_bytes()).is_err());
    }

    #[test]
    fn a_document_may_have_half_a_million_values_and_its_text_counts_for_none() {
        let array = |items: usize| encode(&vec!["[,{"; items]);
        assert!(decode::<Value>(array(499_999).as_bytes()).is_ok());
        let error = decode::<Value>(array(500_000).as_bytes()).unwrap_err();
        assert_eq!(error.to_string(), "it has more than 500000 values");
    }

    #[test]
    fn broken_and_deep_documents_are_errors() {
        for json in ["\"\\", "\"\\ué€€\"", "1 2", &"[".repeat(100_000)] {
            assert!(decode::<Value>(json.as_bytes()).is_err());
        }
    }
}
