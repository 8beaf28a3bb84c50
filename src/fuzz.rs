//! Entry points for the fuzzers in `fuzz/`. Each panics when its input breaks a property of a parser.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;
use futures_util::FutureExt;
use serde_json::Value;

use crate::agent::SessionFiles;
use crate::agent::pi::PiSessionFiles;
use crate::agent::pi::history::files;
use crate::agent::pi::wire::Event;
use crate::agent::pi::work::parser::Parser;
use crate::agent::pi::work::tracker::{Action, Tracker};
use crate::agent::pi::work::window::Stitcher;
use crate::json::{decode, decode_cursor, decode_record, encode, encode_cursor};
use crate::lines::{Line, Lines};
use crate::log::{Cleaner, LogDir, LogWriter, clean};
use crate::source::report::wire as report_wire;
use crate::store::SessionQuery;
use crate::work::Outcome;

pub use crate::agent::codex::fuzz::{frames as codex_frames, session_file as codex_session_file};
pub use crate::agent::pi::work::fuzz::manifest as pi_manifest;
pub use crate::process::terminal::fuzz::output as terminal_output;

/// Takes the input's first bytes as numbers from 1 to 256, which choose sizes and limits.
fn knobs<const N: usize>(data: &[u8]) -> ([usize; N], &[u8]) {
    let (first, rest) = data.split_first_chunk().unwrap_or((&[0; N], &[]));
    (first.map(|byte| usize::from(byte) + 1), rest)
}

fn cleaned<'a>(chunks: impl IntoIterator<Item = &'a [u8]>, pause: Duration) -> String {
    let mut now = Instant::now();
    let mut cleaner = Cleaner::default();
    let mut out = String::new();
    for chunk in chunks {
        cleaner.push(chunk, now, &mut out);
        now += pause;
        cleaner.tick(now, &mut out);
        assert!(cleaner.deadline().is_none_or(|deadline| deadline > now), "a writer would spin");
    }
    cleaner.finish(&mut out);
    out
}

fn is_readable(text: &str) -> bool {
    text.chars().all(|character| !character.is_control() || matches!(character, '\n' | '\t'))
}

/// Output is readable and the same wherever it is cut. Text that is readable already is left alone.
pub fn cleaner(data: &[u8]) {
    let ([size, pause], raw) = knobs(data);
    let whole = cleaned([raw], Duration::ZERO);
    assert!(is_readable(&whole));
    assert_eq!(cleaned(raw.chunks(1), Duration::ZERO), whole);
    assert_eq!(cleaned(raw.chunks(size), Duration::ZERO), whole);
    assert_eq!(clean(&String::from_utf8_lossy(raw)), whole);
    let pause = Duration::from_millis(8 * pause as u64);
    assert!(is_readable(&cleaned(raw.chunks(size), pause)));
    assert_eq!(cleaned(whole.as_bytes().chunks(size), pause), whole);
}

/// Repair changes no valid document, and reads UTF-16 as the standard library does. What is accepted can be stored.
pub fn json(data: &[u8]) {
    let ours = decode::<Value>(data);
    match (&ours, serde_json::from_slice::<Value>(data)) {
        (Ok(ours), Ok(strict)) => assert_eq!(*ours, strict),
        (Err(error), Ok(_)) => panic!("a valid document was refused: {error}"),
        (_, Err(_)) => {}
    }
    if let Ok(value) = ours {
        let record = encode(&[[value]]);
        assert!(!record.contains('\n') && decode_record::<crate::json::Raw>(record.as_bytes()).is_ok());
    }
    let text = String::from_utf8_lossy(data);
    assert_eq!(decode::<String>(encode(&text).as_bytes()).ok().as_deref(), Some(&*text));

    let units: Vec<u16> = data.as_chunks().0.iter().map(|&pair| u16::from_be_bytes(pair)).collect();
    let escape = |&unit: &u16| match u8::try_from(unit).map(char::from) {
        Ok('\\') => r"\\".to_owned(),
        Ok(plain) if plain.is_alphanumeric() => plain.to_string(),
        _ if unit % 2 == 0 => format!("\\u{unit:04x}"),
        _ => format!("\\u{unit:04X}"),
    };
    let escaped = format!("\"{}\"", units.iter().map(escape).collect::<String>());
    assert_eq!(decode::<String>(escaped.as_bytes()).ok(), Some(String::from_utf16_lossy(&units)));
}

/// However a stream is cut, its lines are those of `split`, and only an oversized one is lost.
pub fn lines(data: &[u8]) {
    let ([size, limit], stream) = knobs(data);
    let chunks = futures_util::stream::iter(stream.chunks(size).map(Ok::<_, std::io::Error>));
    let mut lines = Lines::new(tokio_util::io::StreamReader::new(chunks), limit);
    let mut next = || lines.next().now_or_never().expect("a slice never makes its reader wait");
    for line in stream.split_inclusive(|&byte| byte == b'\n') {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        assert_eq!(next(), Some(if line.len() > limit { Line::TooLong } else { Line::Whole(line.into()) }));
    }
    assert_eq!(next(), None);
}

/// Whatever an agent says, each piece of work is listed before anything else is said of it, and ends once.
pub fn events(data: &[u8]) {
    let ([mode], traffic) = knobs(data);
    let mut parser = Parser::default();
    let mut tracker = Tracker::new(mode & 1 != 0, mode & 2 != 0);
    let mut now = Instant::now();
    let mut listed = HashSet::new();
    let mut check = |actions: Vec<(String, Action)>| {
        for (id, action) in actions {
            match action {
                Action::Show(known) => {
                    assert_eq!(known.id, id);
                    listed.insert(id);
                }
                Action::End(_) => assert!(listed.remove(&id), "{id} ended without being listed"),
                action => assert!(listed.contains(&id), "{action:?} for {id}, which is not listed"),
            }
        }
    };
    for line in traffic.split(|&byte| byte == b'\n') {
        match decode::<Event>(line) {
            Ok(event) => {
                for fact in parser.facts(&event) {
                    tracker.learn(fact, now);
                }
            }
            // Any other line lets time pass.
            Err(_) => now += Duration::from_millis(100 * line.len() as u64),
        }
        check(tracker.actions(now));
        assert!(tracker.deadline().is_none_or(|deadline| deadline > now), "the watcher would spin");
    }
    check(tracker.finish(&Outcome::Lost));
    assert!(listed.is_empty(), "{listed:?} never ended");
}

/// Stitching adds only the end of a window, and rebuilds exactly a stream whose windows are all of it.
pub fn windows(data: &[u8]) {
    let ([step], rest) = knobs(data);
    let text = String::from_utf8_lossy(rest);
    let mut stitcher = Stitcher::default();
    for window in text.split('\0') {
        let (_, new) = stitcher.advance(window, window.len() % 2 == 1);
        assert!(window.ends_with(new));
    }
    let mut stitcher = Stitcher::default();
    let mut rebuilt = String::new();
    for end in (0..text.len() + step).step_by(step).map(|end| text.floor_char_boundary(end)) {
        let (doubt, new) = stitcher.advance(&text[..end], false);
        rebuilt += new;
        assert_eq!((doubt, &*rebuilt), (None, &text[..end]));
    }
}

/// A branch is whole lines of the file in their order, and reading that stops can go on where it did.
pub fn session_file(data: &[u8]) {
    let file = tempfile::NamedTempFile::new().expect("a scratch file");
    std::fs::write(&file, data).expect("room for it");
    let path = file.path();
    let read = |from: u64, most: usize| {
        let mut entries = Vec::new();
        let end = files::read_branch(path, from, |entry, after| {
            entries.push((after, entry.id));
            entries.len() < most
        });
        (entries, end.expect("no content makes a file unreadable").offset)
    };
    let mut offset = 0;
    let mut line_ending_at = HashMap::new();
    for line in data.split_inclusive(|&byte| byte == b'\n') {
        offset += line.len() as u64;
        line_ending_at.insert(offset, line);
    }
    let (branch, end) = read(0, usize::MAX);
    let last_newline = data.iter().rposition(|&byte| byte == b'\n');
    assert!(end == offset || end == last_newline.map_or(0, |at| at as u64 + 1));
    assert!(branch.is_sorted_by(|(earlier, _), (later, _)| earlier < later));
    for (after, id) in &branch {
        // An entry of the first format has no id.
        let line = decode::<Value>(line_ending_at[after]).ok();
        assert!(line.is_none_or(|line| line["id"].as_str().unwrap_or_default() == id));
    }
    assert_eq!(read(end, usize::MAX), (Vec::new(), end));
    if let Some((after, _)) = branch.first() {
        assert_eq!(read(0, 1), (branch[..1].to_vec(), *after));
        assert!(read(*after, usize::MAX).0.ends_with(&branch[1..]));
    }
    if let Ok(summary) = PiSessionFiles.summarize(&path.to_string_lossy()) {
        let header = decode::<Value>(data.split(|&byte| byte == b'\n').next().unwrap_or_default());
        assert!(header.ok().filter(Value::is_object).is_none_or(|header| header["id"] == summary.id));
    }
}

/// Pages join to the newest part of the text, what was dropped is flagged, and any cursor gets whole characters.
pub fn log_pages(data: &[u8]) {
    let ([size, kept, limit, stray], raw) = knobs(data);
    let folder = tempfile::tempdir().expect("a scratch folder");
    let dir = LogDir::new(folder.path().join("log"));
    let kept = 512 + 4 * kept;
    let now = Instant::now();
    let mut writer = LogWriter::create(dir.clone(), kept as u64);
    raw.chunks(size).for_each(|chunk| writer.write(chunk, now));
    assert_eq!(writer.finish(), 0);
    let text = cleaned([raw], Duration::ZERO);
    let page = |cursor: u64| dir.page(cursor, limit as u64).expect("a readable log");

    let dropped = text.len() - dir.kept() as usize;
    assert!(text.len() - dropped <= kept && (dropped == 0 || text.len() - dropped > kept / 2));
    let mut cursor = 0;
    let mut joined = String::new();
    while cursor < text.len() as u64 {
        let page = page(cursor);
        assert!(page.cursor > cursor && page.size == text.len() as u64);
        assert!(page.output.len() <= limit || page.output.chars().count() == 1);
        assert_eq!(page.truncated, cursor < dropped as u64);
        joined += &page.output;
        cursor = page.cursor;
    }
    assert_eq!(joined, text[dropped..]);
    let (start, page) = (text.ceil_char_boundary(dropped + stray), page((dropped + stray) as u64));
    assert_eq!(page.output, text[start..page.cursor as usize]);
}

/// A paging cursor that is accepted, padded or not, means the same when it is handed out again.
pub fn cursor(data: &[u8]) {
    let meaning = |text: &str| decode_cursor::<SessionQuery>(text).map(|query| encode(&query));
    let padded = BASE64_URL_SAFE.encode(data);
    assert_eq!(meaning(&padded), decode::<SessionQuery>(data).ok().map(|query| encode(&query)));
    for text in [&*padded, &*String::from_utf8_lossy(data)] {
        if let Some(query) = decode_cursor::<SessionQuery>(text) {
            let again = encode_cursor(&query);
            assert!(again.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)));
            assert_eq!(meaning(&again), Some(encode(&query)));
        }
    }
}

/// A report line is refused with a reason, or read as the kind, the id and the output that it has.
pub fn report(data: &[u8]) {
    use report_wire::{Entry, Event, Progress};
    match (Entry::parse(data), decode::<Value>(data)) {
        (Err(reason), _) => assert!(!reason.to_string().is_empty()),
        (Ok(Entry { kind, execution, event }), Ok(line)) => {
            assert!(line["kind"] == kind && line["execution_id"] == execution);
            match event {
                Event::Started(started) => assert_eq!(line["code_preview"], started.code_preview),
                Event::Progress(Progress::Output(output)) => assert_eq!(line["chunk"], output.chunk),
                Event::Progress(Progress::Other(fields)) => assert_eq!(line, Value::Object(fields)),
                Event::Progress(_) => {}
                Event::Finished(end) => assert_eq!(line["exit_code"].as_f64(), Some(end.exit_code.into())),
            }
        }
        // A field that we ignore may hold what no value can, such as 1e999.
        (Ok(_), Err(_)) => {}
    }
}

/// No frames or session file of Claude Code's cause a panic, and each of its turns ends before the next one starts.
pub fn claude(data: &[u8]) {
    use crate::agent::AgentEvent;
    let mut in_turn = false;
    for event in crate::agent::claude::decode_anything(data) {
        match event {
            AgentEvent::TurnStarted => assert!(!std::mem::replace(&mut in_turn, true)),
            AgentEvent::TurnEnded(_) => assert!(std::mem::take(&mut in_turn)),
            _ => {}
        }
    }
}
