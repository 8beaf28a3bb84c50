//! The one JSON decoder. JavaScript writes lone surrogate escapes, which `serde_json` refuses.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

const MAX_DEPTH: usize = 128;
/// Decoded, a small object takes a hundred times the bytes of its text, so a limit on bytes does not bound memory.
const MAX_VALUES: usize = 500_000;
/// Our records wrap what others sent in a few levels more.
const MAX_RECORD_DEPTH: usize = MAX_DEPTH + 16;
/// How deep `serde_json` goes by itself.
const PARSER_DEPTH: usize = 127;
/// `serde_json` takes an object that starts with this key for JSON in a string. Sorting can bring the key to the
/// start, so a record that held it could not be read back.
const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// A JSON object whose keys belong to someone else, such as a client's metadata.
pub type Object = serde_json::Map<String, Value>;

/// Why a document was refused. It names the field, where there is one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Decodes a document from outside. Invalid UTF-8 and lone surrogates become U+FFFD.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    if bytes.len() > MAX_VALUES && Shape::of(bytes).values > MAX_VALUES {
        return Err(Error(format!("it has more than {MAX_VALUES} values")));
    }
    decode_within(bytes, MAX_DEPTH)
}

/// Decodes a record of our own, which may hold what `decode` accepted.
pub fn decode_record<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Error> {
    decode_within(bytes, MAX_RECORD_DEPTH)
}

fn decode_within<T: DeserializeOwned>(bytes: &[u8], max_depth: usize) -> Result<T, Error> {
    let text = String::from_utf8_lossy(bytes);
    let text = repair_surrogates(text.trim_start_matches('\u{feff}'));
    if has_reserved_key(&text) {
        return Err(Error(format!("the key {RESERVED_KEY} is reserved")));
    }
    // Measuring the depth and tracking the path cost time, so they are done only after a failure.
    serde_json::from_str(&text).or_else(|_| {
        serde_path_to_error::deserialize(parse(&text, max_depth)?).map_err(|error| Error(error.to_string()))
    })
}

fn parse(text: &str, max_depth: usize) -> Result<Value, Error> {
    let parsed = match Shape::of(text.as_bytes()).depth {
        depth if depth > max_depth => return Err(Error(format!("it is nested more than {max_depth} deep"))),
        depth if depth > PARSER_DEPTH => {
            serde_json::from_str(text).and_then(|raw| peel(raw, depth - PARSER_DEPTH))
        }
        _ => serde_json::from_str(text),
    };
    parsed.map_err(|error| Error(error.to_string()))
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
                b'\\' => drop(bytes.next()),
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

/// Parses the outer `levels` one at a time, which leaves `serde_json` less depth.
fn peel(raw: &RawValue, levels: usize) -> serde_json::Result<Value> {
    let text = raw.get();
    match text.bytes().next().filter(|_| levels > 0) {
        Some(b'[') => {
            serde_json::from_str::<Vec<_>>(text)?.into_iter().map(|item| peel(item, levels - 1)).collect()
        }
        Some(b'{') => serde_json::from_str::<BTreeMap<String, _>>(text)?
            .into_iter()
            .map(|(key, field)| Ok((key, peel(field, levels - 1)?)))
            .collect(),
        _ => serde_json::from_str(text),
    }
}

/// Any of the key's letters may be written as an escape, of six bytes.
fn has_reserved_key(text: &str) -> bool {
    let bytes = text.as_bytes();
    let is_key = |quote: usize| {
        let Some(length) =
            bytes[quote + 1..].iter().take(6 * RESERVED_KEY.len() + 1).position(|&b| b == b'"')
        else {
            return false;
        };
        let (string, rest) = bytes[quote..].split_at(length + 2);
        rest.trim_ascii_start().starts_with(b":")
            && !bytes[..quote].ends_with(b"\\")
            && serde_json::from_slice::<String>(string).is_ok_and(|key| key == RESERVED_KEY)
    };
    [r#""$"#, r#""\u0024"#].iter().any(|start| memchr::memmem::find_iter(bytes, start).any(is_key))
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
    fn the_parsers_own_key_is_refused_however_it_is_written_but_may_be_quoted() {
        let escaped: String = RESERVED_KEY.bytes().map(|letter| format!("\\u{letter:04x}")).collect();
        for key in [RESERVED_KEY, &escaped, &RESERVED_KEY.replace('V', "\\u0056")] {
            for json in [format!(r#"{{"{key}" :"[1]"}}"#), format!(r#"{{"b":1,"{key}":5}}"#)] {
                let error = decode::<Value>(json.as_bytes()).unwrap_err();
                assert!(error.to_string().ends_with("is reserved"), "{json}: {error}");
            }
        }
        let quoted = serde_json::json!({"$ref": RESERVED_KEY, "text": format!(r#"{{"{RESERVED_KEY}":1}}"#)});
        assert_eq!(decode::<Value>(encode(&quoted).as_bytes()).unwrap(), quoted);
    }

    #[test]
    fn broken_and_deep_documents_are_errors() {
        for json in ["\"\\", "\"\\ué€€\"", "1 2", &"[".repeat(100_000)] {
            assert!(decode::<Value>(json.as_bytes()).is_err());
        }
    }
}
