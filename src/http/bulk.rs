//! The two answers that clients poll for and that are large. Each is written once, into a buffer of the right size.

use axum::http::header;
use axum::response::{IntoResponse, Response};

use crate::json;
use crate::opencode::{Location, OutputPage};

/// `Located`, around data that is already encoded.
pub fn located(location: &Location, encoded: &str) -> Response {
    respond(["{\"location\":", &json::encode(location), ",\"data\":", encoded, "}"].concat())
}

/// `Located<OutputPage>`.
pub fn located_page(
    location: &Location,
    OutputPage { output, cursor, size, truncated }: &OutputPage,
) -> Response {
    let location = json::encode(location);
    let mut body = format!(
        r#"{{"location":{location},"data":{{"cursor":{cursor},"size":{size},"truncated":{truncated},"output":"#
    );
    body.reserve(output.len() + output.len() / 16 + 4);
    push_string(&mut body, output);
    body.push_str("}}");
    respond(body)
}

fn respond(body: String) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

/// Adds `text` as a JSON string. `serde_json` tests a byte at a time, and a cleaned log has little to escape.
fn push_string(out: &mut String, text: &str) {
    let rare = |byte: u8| (byte < 0x20) & (byte != b'\n');
    // No branch is taken here, so the compiler vectorises it.
    if text.bytes().fold(false, |any, byte| any | rare(byte)) {
        return out.push_str(&json::encode(&text));
    }
    out.push('"');
    let mut done = 0;
    for at in memchr::memchr3_iter(b'\n', b'"', b'\\', text.as_bytes()) {
        out.extend([&text[done..at], if text.as_bytes()[at] == b'\n' { "\\n" } else { "\\" }]);
        done = at + usize::from(text.as_bytes()[at] == b'\n');
    }
    out.extend([&text[done..], "\""]);
}

#[cfg(test)]
mod tests {
    proptest::proptest! {
        #![proptest_config(crate::util::seeded(500))]

        #[test]
        fn a_string_is_written_as_serde_json_writes_it(text in "[a€\"\\\\\n]{0,40}\t?") {
            let mut written = String::new();
            super::push_string(&mut written, &text);
            proptest::prop_assert_eq!(written, crate::json::encode(&text));
        }
    }
}
