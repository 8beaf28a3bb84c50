//! The fast way through the cleaner, for whole lines that at most have colours and a CRLF.

const ESCAPE: u8 = 0x1b;
/// A longer colour sequence takes the slow way.
const MAX_PARAMETER_BYTES: usize = 64;
const BLOCK_BYTES: usize = 64;

/// The length of the text before its first control character other than LF, CR, tab and ESC.
pub fn before_rare_control(text: &[u8]) -> usize {
    let is_rare = |byte: u8, next: u8| {
        let is_c0 = (byte < 0x20) & (byte != b'\n') & (byte != b'\r') & (byte != b'\t') & (byte != ESCAPE);
        let is_c1 = (byte == 0xc2) & (next < 0xa0);
        is_c0 | is_c1 | (byte == 0x7f)
    };
    let mut position = 0;
    // No branch is taken inside a block, so the compiler vectorises the test.
    while let Some(block) = text[position..].first_chunk::<{ BLOCK_BYTES + 1 }>() {
        if (0..BLOCK_BYTES).fold(false, |any, index| any | is_rare(block[index], block[index + 1])) {
            break;
        }
        position += BLOCK_BYTES;
    }
    let next = |index: usize| text.get(index + 1).copied().unwrap_or(0);
    (position..text.len()).find(|&index| is_rare(text[index], next(index))).unwrap_or(text.len())
}

/// Copies the leading lines that redraw nothing to `out`, without their colours and carriage returns, and returns
/// their length in `lines`. That text ends with a newline, and has no rare control character.
pub fn copy_plain_lines(lines: &str, out: &mut String) -> usize {
    let bytes = lines.as_bytes();
    let first_written = out.len();
    let mut copied = 0;
    for special in memchr::memchr2_iter(b'\r', ESCAPE, bytes) {
        out.push_str(&lines[copied..special]);
        let Some(length) = invisible_length(&bytes[special..]) else {
            out.truncate(first_written + whole_lines_length(&out.as_bytes()[first_written..]));
            return whole_lines_length(&bytes[..special]);
        };
        copied = special + length;
    }
    out.push_str(&lines[copied..]);
    lines.len()
}

pub fn whole_lines_length(text: &[u8]) -> usize {
    memchr::memrchr(b'\n', text).map_or(0, |newline| newline + 1)
}

/// The length of the control at the start of `text`, if it changes no text while the cursor is at the end of a line.
fn invisible_length(text: &[u8]) -> Option<usize> {
    match text {
        [b'\r', b'\n' | b'\r', ..] => Some(1),
        [ESCAPE, b'[', b'K', ..] => Some(3),
        [ESCAPE, b'[', rest @ ..] => {
            let parameters = rest.iter().position(|byte| !(b'0'..=b';').contains(byte))?;
            (rest[parameters] == b'm' && parameters <= MAX_PARAMETER_BYTES).then_some(parameters + 3)
        }
        _ => None,
    }
}
