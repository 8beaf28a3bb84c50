//! The fast way through the cleaner, for whole lines that at most have colours and a CRLF.

use wide::u8x16;

const ESCAPE: u8 = 0x1b;
/// A longer colour sequence takes the slow way.
const MAX_PARAMETER_BYTES: usize = 64;
const BLOCK_BYTES: usize = 16;

/// The length of the text before its first control character other than LF, CR, tab and ESC.
pub fn before_rare_control(text: &[u8]) -> usize {
    let mut position = 0;
    while let Some(block) = text[position..].first_chunk() {
        if let Some(place) = first_rare_control(block) {
            return position + place;
        }
        position += BLOCK_BYTES;
    }
    let rest = &text[position..];
    let mut last_block = [b' '; BLOCK_BYTES + 1];
    last_block[..rest.len()].copy_from_slice(rest);
    position + first_rare_control(&last_block).unwrap_or(rest.len())
}

/// Tests a block of bytes at once. It comes with the byte after it, because a C1 control takes two bytes.
#[inline(always)]
fn first_rare_control(block: &[u8; BLOCK_BYTES + 1]) -> Option<usize> {
    let [bytes @ .., _] = *block;
    let [_, following @ ..] = *block;
    let bytes = u8x16::from_array(bytes);
    let is_common =
        bytes.simd_eq(b'\n') | bytes.simd_eq(b'\r') | bytes.simd_eq(b'\t') | bytes.simd_eq(ESCAPE);
    let is_c0 = bytes.simd_lt(0x20) & !is_common;
    let is_c1 = bytes.simd_eq(0xc2) & u8x16::from_array(following).simd_lt(0xa0);
    let places = (is_c0 | is_c1 | bytes.simd_eq(0x7f)).to_bitmask();
    (places != 0).then_some(places.trailing_zeros() as usize)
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::seeded(256))]

        #[test]
        fn the_first_rare_control_is_found_wherever_it_is(
            text in "[a\n\r\t\x1b\u{a0}界]{0,40}[\x00\x07\x1f\x7f\u{80}\u{9f}]?[a\x08]{0,20}",
        ) {
            let first = text.find(|character: char| character.is_control() && !"\n\r\t\x1b".contains(character));
            prop_assert_eq!(before_rare_control(text.as_bytes()), first.unwrap_or(text.len()));
        }
    }
}
