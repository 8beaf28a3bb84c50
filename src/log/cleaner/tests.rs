use proptest::prelude::*;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

/// Feeds each chunk at its time in milliseconds, and ticks at each deadline as a writer would.
fn play_on(cleaner: &mut Cleaner, chunks: &[(u64, impl AsRef<str>)]) -> String {
    let start = Instant::now();
    let mut out = String::new();
    for (at, chunk) in chunks {
        let now = start + Duration::from_millis(*at);
        if let Some(deadline) = cleaner.deadline() {
            cleaner.tick(deadline.min(now), &mut out);
        }
        cleaner.push(chunk.as_ref().as_bytes(), now, &mut out);
    }
    out
}

fn play(chunks: &[(u64, impl AsRef<str>)]) -> String {
    play_on(&mut Cleaner::default(), chunks)
}

fn on_terminal(rows: u16, columns: u16) -> Cleaner {
    let mut cleaner = Cleaner::default();
    cleaner.resize(rows, columns);
    cleaner
}

fn clean_in_chunks<'a>(mut cleaner: Cleaner, chunks: impl IntoIterator<Item = &'a [u8]>) -> String {
    let now = Instant::now();
    let mut out = String::new();
    for chunk in chunks {
        cleaner.push(chunk, now, &mut out);
    }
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
        ("a\nb\n\x1b[2Aa done\r\x1b[2B\x1b[1Ab done\x1b[1B", "a\nb\na done\nb done\n"),
        (
            "\x1b[H\x1b[2Japi up\x1b[2;1Hdb down\r\x1b[3dport 80\x1bc3 errors\n",
            "api up\ndb down\nport 80\n3 errors\n",
        ),
        ("PASS\n\x1b[H\x1b[JPASS\n\x1b[H\x1b[JPASS\n", "PASS\nPASS\nPASS\n"),
        ("count 10\nend\n\x1b[1;7H2\x1b[3;1H", "count 10\nend\ncount 20\n"),
        ("working...\r全部完成了\n進捗 10%\x1b[6G99%\n", "全部完成了\n進捗 99%\n"),
        ("日本語\x1b[4Gx\n", "日 x語\n"),
        ("e\u{301}e\u{301} 1\x1b[4G2\n", "e\u{301}e\u{301} 2\n"),
        ("a\tb\r\tc\n", "a\tc\n"),
        ("-\x1b[4b\n", "-----\n"),
        ("a\n\x1b7\x1b[9;1Hstatus\x1b8b\n", "a\nb\nstatus\n"),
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
    let mut chunks: Vec<_> = (0..=300).map(|step| (step * 10, format!("\r{step:03}"))).collect();
    chunks.push((3000, "\n".into()));
    assert_eq!(play(&chunks), "009\n109\n209\n300\n");
}

#[test]
fn a_footer_under_each_new_line_shows_about_once_a_second() {
    let one_row = ("\r\x1b[K", "");
    let two_rows = ("\x1b[2A\x1b[J", "\nsecond row\n");
    for (erase, footer_end) in [one_row, two_rows] {
        let frame = |step| format!("{erase}line {step}\nfooter {step}{footer_end}");
        let mut chunks: Vec<_> = (0..300).map(|step| (step * 10, frame(step))).collect();
        chunks.push((9000, String::new()));
        let log = play(&chunks);
        let lines: Vec<_> = log.lines().filter(|line| line.starts_with("line")).collect();
        assert_eq!(lines, (0..300).map(|step| format!("line {step}")).collect::<Vec<_>>());
        let footers: Vec<_> = log.lines().filter(|line| line.starts_with("footer")).collect();
        assert_eq!(footers, ["footer 9", "footer 109", "footer 209", "footer 299"]);
    }
}

#[test]
fn a_screen_that_is_cleared_for_each_frame_shows_about_once_a_second() {
    let chunks: Vec<_> = (0..=300).map(|step| (step * 10, format!("\x1b[H\x1b[2J{step}\n"))).collect();
    assert_eq!(play(&chunks), "0\n1\n2\n3\n9\n109\n209\n");
}

#[test]
fn a_line_that_wraps_is_one_line_in_the_log_and_several_rows_to_the_cursor() {
    let raw = "lasting\r\n0123456789abcdef tail 1\r\n\x1b[A\x1b[7G2\r\n";
    let expected = "lasting\n0123456789abcdef tail 1\n0123456789abcdef tail 2\n";
    assert_eq!(clean_in_chunks(on_terminal(24, 16), [raw.as_bytes()]), expected);
}

#[test]
fn lines_that_scroll_above_a_status_row_are_all_kept() {
    let lines: String = (0..20).map(|number| format!("{number}\r\n\x1b7\x1b[4;1H{number}%\x1b8")).collect();
    let log = clean_in_chunks(on_terminal(4, 20), [format!("\x1b[1;3r{lines}").as_bytes()]);
    assert_eq!(log, (0..20).map(|number| format!("{number}\n")).collect::<String>() + "19%\n");
}

/// What `fixtures/captures/replay.mjs` saw in tmux.
#[derive(serde::Deserialize)]
struct Tmux {
    lasting: Vec<String>,
    passing: Vec<String>,
}

#[test]
fn real_programs_log_each_line_that_lasts_in_tmux_once_and_the_rest_about_once_a_second() {
    // With each capture, the most rows that it redraws at a time.
    for (name, redrawn_rows) in [("vitest", 5), ("cargo", 1), ("pip", 1), ("watch", 3), ("top", 5)] {
        let read = |ending: &str| {
            std::fs::read_to_string(format!(
                "{}/fixtures/captures/{name}.{ending}",
                env!("CARGO_MANIFEST_DIR")
            ))
            .unwrap()
        };
        let tmux: Tmux = serde_json::from_str(&read("tmux.json")).unwrap();
        let chunks: Vec<(u64, String)> =
            read("jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let seconds = (chunks[chunks.len() - 1].0 - chunks[0].0).div_ceil(1000) as usize;
        for mut cleaner in [on_terminal(24, 80), Cleaner::default()] {
            let mut log = play_on(&mut cleaner, &chunks);
            cleaner.finish(&mut log);
            let lines = log.lines().map(|line| line.trim_end().to_owned()).filter(|line| !line.is_empty());
            let (mut lasting, passing): (Vec<_>, Vec<_>) =
                lines.partition(|line| tmux.lasting.contains(line));
            let mut expected = tmux.lasting.clone();
            // These two change their rows in place, so the log has the rows in the order of their last change.
            if matches!(name, "watch" | "top") {
                lasting.sort();
                expected.sort();
            }
            assert_eq!(lasting, expected, "{name}:\n{log}");
            assert!(passing.iter().all(|line| tmux.passing.contains(line)), "{name}:\n{log}");
            assert!((seconds / 2..=(seconds + 1) * redrawn_rows).contains(&passing.len()), "{name}:\n{log}");
        }
    }
}

#[test]
fn endless_lines_and_escapes_are_not_held_and_lose_no_text() {
    for mut cleaner in [Cleaner::default(), on_terminal(24, 80)] {
        let mut out = String::new();
        cleaner.push(&[b"\x1b]0;", &[b'x'; 1 << 18][..]].concat(), Instant::now(), &mut out);
        assert!(out.len() > (1 << 18) - (24 << 10));
        cleaner.finish(&mut out);
        assert!(out == "x".repeat((1 << 18) - 4092));
    }
}

#[test]
fn an_unfinished_line_is_held_up_to_its_limit_and_then_shown_at_once() {
    let full = "x".repeat(16 << 10);
    assert_eq!(play(&[(0, &*full)]), "");
    assert_eq!(play(&[(0, &*full), (0, "y")]), full);
}

#[test]
fn invalid_bytes_are_replaced() {
    assert_eq!(
        clean_in_chunks(Cleaner::default(), [&b"a\xe2"[..], b"\x82\xac \xff\n\xf0\x9f"]),
        "a€ \u{fffd}\n\u{fffd}"
    );
}

#[test]
fn half_a_character_at_the_end_is_shown_after_a_cancelled_sequence_and_not_inside_an_open_one() {
    assert_eq!(clean_in_chunks(Cleaner::default(), [&b"a\x1b\x1a\xcc"[..]]), "a\u{fffd}");
    assert_eq!(clean_in_chunks(Cleaner::default(), [&b"a\x1b]0;title\xcc"[..]]), "a");
}

#[test]
fn the_lines_that_follow_binary_data_end_the_log_whatever_sequence_the_data_holds() {
    let noise = |seed| StdRng::seed_from_u64(seed).random_iter().take(2000).collect::<Vec<u8>>();
    let escapes = ('0'..='~').map(|last| format!("\x1b{last}"));
    let controls = ('@'..='~').flat_map(|last| [format!("\x1b[{last}"), format!("\x1b[2;3{last}")]);
    let others = ["\x1b[?1049h", "\x1b[1;2r\x1b[99B", "\x1b]0;", "\r", "\x08"].map(str::to_owned);
    let newest = "first\r\n\x1b[32msame\x1b[m\r\n".to_owned() + &"same\r\n".repeat(60) + "last\r\n";
    for (seed, sequence) in (0..).zip(escapes.chain(controls).chain(others)) {
        // Without its last byte, a control sequence takes the next letter, as it does on a terminal.
        let sequence = if sequence == "\x1b[" { "\x1b[1\n" } else { &sequence }.as_bytes();
        let raw = [b"\x1b7", sequence, &noise(seed), sequence, &noise(!seed), sequence, newest.as_bytes()];
        for cleaner in [Cleaner::default(), on_terminal(24, 80)] {
            let log = clean_in_chunks(cleaner, raw);
            assert!(log.ends_with(&clean(&newest)), "{}: {log}", sequence.escape_ascii());
        }
    }
}

#[test]
fn redraws_are_followed_again_after_binary_data() {
    let (zeros, text) = ("\0".repeat(99), "text\n".repeat(60));
    assert_eq!(clean(&format!("{zeros}{text}10%\r99%\n")), text + "99%\n");
}

fn terminal_output() -> impl Strategy<Value = Vec<u8>> {
    let pieces = [
        "word ",
        "€",
        "🙂",
        "£",
        "\n",
        "\r\n",
        "\r",
        "\x08",
        "\t",
        "\x1b",
        "\x1b[",
        "\x1b[31m",
        "\x1b[K",
        "\x1b[2K",
        "\x1b[2A",
        "\x1b[B",
        "\x1b[J",
        "\x1b[9C",
        "\x1b]0;",
        "\x07",
        "\0\0\0\0\0",
        "\u{9b}",
        "\u{301}",
        "a longer run of text",
        "\x1b[H",
        "\x1b[3;5H",
        "\x1b[2J",
        "\x1b[1J",
        "\x1b[1K",
        "\x1b[2;3r",
        "\x1b[r",
        "\x1b[L",
        "\x1b[2M",
        "\x1bM",
        "\x1b[S",
        "\x1b7",
        "\x1b8",
        "\x1b[3b",
        "\x1b[2P",
        "\x1b[2@",
        "\x1b[2X",
        "\x1b[?1049h",
        "\x1b[?1049l",
    ];
    let piece = proptest::sample::select(pieces.to_vec()).prop_map(|text| text.as_bytes().to_vec());
    let piece = prop_oneof![8 => piece, 1 => any::<u8>().prop_map(|byte| vec![byte])];
    proptest::collection::vec(piece, 0..40).prop_map(|pieces| pieces.concat())
}

/// What a full-screen program may send to a terminal of 5 rows and 16 columns.
fn drawing() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        4 => "[a-z]{1,9}",
        1 => "\r\n|\n|\x1bM",
        2 => "\x1b\\[[1-5];[1-9]H",
        2 => "\r\x1b\\[[1-3]C\x1b\\[[1-3][ABCDLMPSTX@d]",
        1 => "\r\x1b\\[[0-3]C\x1b\\[[012][JK]",
    ];
    // Terminals differ on what follows a character in the last column, so no row is filled.
    let pieces = proptest::collection::vec((piece, 1..7), 0..30);
    pieces.prop_map(|pieces| pieces.iter().map(|(piece, column)| format!("{piece}\x1b[{column}G")).collect())
}

proptest! {
    #![proptest_config(crate::util::seeded(200))]

    #[test]
    fn output_cut_at_any_byte_cleans_to_the_same_text(raw in terminal_output(), is_terminal: bool) {
        let cleaner = || if is_terminal { on_terminal(4, 16) } else { Cleaner::default() };
        let whole = clean_in_chunks(cleaner(), [&raw[..]]);
        prop_assert!(whole.chars().all(|c| !c.is_control() || c == '\n' || c == '\t'));
        prop_assert_eq!(&clean_in_chunks(cleaner(), raw.chunks(1)), &whole);
        for cut in 0..raw.len() {
            prop_assert_eq!(&clean_in_chunks(cleaner(), [&raw[..cut], &raw[cut..]]), &whole);
        }
    }

    #[test]
    fn each_row_that_another_emulator_ends_with_is_a_line_of_the_log(drawing in drawing()) {
        let raw = format!("\x1b[?1049h{drawing}");
        let log = clean_in_chunks(on_terminal(5, 16), [raw.as_bytes()]);
        let mut emulator = vt100::Parser::new(5.try_into().unwrap(), 16.try_into().unwrap(), 0);
        emulator.process(raw.as_bytes());
        for row in emulator.screen().rows(0, 16).filter(|row| !row.trim().is_empty()) {
            prop_assert!(log.lines().any(|line| line.trim_end() == row.trim_end()), "{:?} in {:?}", row, log);
        }
    }
}
