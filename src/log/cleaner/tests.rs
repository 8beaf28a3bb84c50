use proptest::prelude::*;

use super::*;

/// Feeds each chunk at its time in milliseconds, ticking as a writer would.
fn play(chunks: &[(u64, &str)]) -> String {
    let (start, mut cleaner, mut out) = (Instant::now(), Cleaner::default(), String::new());
    for (at, chunk) in chunks {
        let now = start + Duration::from_millis(*at);
        cleaner.tick(now, &mut out);
        cleaner.push(chunk.as_bytes(), now, &mut out);
    }
    out
}

fn clean_in_chunks<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> String {
    let (now, mut cleaner, mut out) = (Instant::now(), Cleaner::default(), String::new());
    chunks.into_iter().for_each(|chunk| cleaner.push(chunk, now, &mut out));
    cleaner.finish(&mut out);
    out
}

#[test]
fn terminal_output_becomes_text() {
    for (raw, text) in [
        ("\x1b[1;31mred\x1b[0m\r\n", "red\n"),
        ("10%\r50%\r100%\n", "100%\n"),
        ("xxxxxxxx\rok\x1b[K\n", "ok\n"),
        ("abcdef\rXY\n", "XYcdef\n"),
        ("tpyo\x08\x08\x08ypo\n", "typo\n"),
        ("old\x1b[2K\x1b[1Gnew\n", "new\n"),
        ("a\x1b[3Cb\tc\n", "a   b\tc\n"),
        ("\x1b]0;title\x07\x1b]8;;url\x1b\\link\x1b]8;;\x1b\\\n", "link\n"),
        ("\x1b]0;never ended\nnext\n", "\nnext\n"),
        ("\x1b(Bbell\x07 nul\0 c1\u{9b} £\n", "bell nul c1 £\n"),
        ("a 1\nb 1\n\x1b[2Aa 2\nb 2\n\x1b[2Aa 3\nb 3\ndone\n", "a 1\nb 1\na 3\nb 3\ndone\n"),
        ("a\nb\n\x1b[2Aa done\x1b[2B\x1b[1Ab done\x1b[1B", "a\nb\na done\nb done\n"),
    ] {
        assert_eq!(clean(raw), text, "{raw:?}");
    }
}

#[test]
fn a_prompt_shows_soon_and_its_answer_joins_it() {
    assert_eq!(play(&[(0, "Name? "), (50, "")]), "");
    assert_eq!(play(&[(0, "Name? "), (250, "")]), "Name? ");
    assert_eq!(play(&[(0, "Name? "), (250, "Ada\r\n")]), "Name? Ada\n");
}

#[test]
fn a_progress_bar_shows_about_once_a_second() {
    let steps: Vec<_> = (0..=300).map(|step| (step * 10, format!("\r{step:03}"))).collect();
    let mut chunks: Vec<_> = steps.iter().map(|(at, text)| (*at, text.as_str())).collect();
    chunks.push((3000, "\n"));
    assert_eq!(play(&chunks), "009\n109\n209\n300\n");
}

#[test]
fn endless_lines_and_escapes_hold_bounded_memory_and_lose_no_text() {
    let (mut cleaner, mut out) = (Cleaner::default(), String::new());
    cleaner.push(&[b"\x1b]0;", &[b'x'; 1 << 20][..]].concat(), Instant::now(), &mut out);
    assert!(cleaner.line.len() <= MAX_LINE_CHARS);
    cleaner.finish(&mut out);
    assert_eq!(out, "x".repeat((1 << 20) - 4092));
}

#[test]
fn an_unfinished_line_is_held_up_to_64_kib_and_then_shown_at_once() {
    let (now, mut cleaner, mut out) = (Instant::now(), Cleaner::default(), String::new());
    let full = "🙂".repeat((64 << 10) / 4);
    cleaner.push(full.as_bytes(), now, &mut out);
    assert_eq!(out, "");
    cleaner.push(b"x", now, &mut out);
    assert_eq!((out, cleaner.line), (full, vec!['x']));
}

#[test]
fn invalid_bytes_are_replaced() {
    assert_eq!(clean_in_chunks([&b"a\xe2"[..], b"\x82\xac \xff\n\xf0\x9f"]), "a€ \u{fffd}\n\u{fffd}");
}

fn terminal_output() -> impl Strategy<Value = Vec<u8>> {
    let pieces = [
        "word ", "€", "🙂", "£", "\n", "\r\n", "\r", "\x08", "\t", "\x1b", "\x1b[", "\x1b[31m", "\x1b[K",
        "\x1b[2K", "\x1b[2A", "\x1b[B", "\x1b[J", "\x1b[9C", "\x1b]0;", "\x07", "\u{9b}",
    ];
    let piece = proptest::sample::select(pieces.to_vec()).prop_map(|text| text.as_bytes().to_vec());
    let piece = prop_oneof![8 => piece, 1 => any::<u8>().prop_map(|byte| vec![byte])];
    proptest::collection::vec(piece, 0..40).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(crate::util::seeded(200))]

    #[test]
    fn output_cut_at_any_byte_cleans_to_the_same_text(raw in terminal_output()) {
        let whole = clean_in_chunks([&raw[..]]);
        prop_assert!(whole.chars().all(|c| !c.is_control() || c == '\n' || c == '\t'));
        prop_assert_eq!(&clean_in_chunks(raw.chunks(1)), &whole);
        for cut in 0..raw.len() {
            prop_assert_eq!(&clean_in_chunks([&raw[..cut], &raw[cut..]]), &whole);
        }
    }
}
