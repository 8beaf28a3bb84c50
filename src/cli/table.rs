//! The table of `ps`. A command's text is data: nothing in it that controls a terminal, or that
//! reorders a line, reaches the terminal.

use std::io::Write;
use std::path::Path;

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::board::Item;
use crate::opencode::ShellStatus;
use crate::util::Millis;
use crate::work::Specifics;

const COLUMNS: usize = 14;
const HEADINGS: [&str; COLUMNS] = [
    "ID", "NAME", "KIND", "STATE", "RESTARTS", "TIME", "QUIET", "CPU", "MEM", "PORTS", "AGENT", "SUBAGENT",
    "DIR", "COMMAND",
];
const STATE_COLUMN: usize = 3;
const DIRECTORY_COLUMN: usize = 12;
const COMMAND_COLUMN: usize = 13;
/// These are left out if no row has a value.
const OPTIONAL_HEADINGS: [&str; 4] = ["NAME", "RESTARTS", "AGENT", "SUBAGENT"];
/// What a narrow terminal does without, in this order.
const DISPENSABLE_HEADINGS: [&str; 9] =
    ["KIND", "QUIET", "CPU", "MEM", "SUBAGENT", "TIME", "DIR", "RESTARTS", "AGENT"];
/// On a terminal, a longer name or list of ports is cut.
const MAX_CELL_COLUMNS: usize = 20;
const NO_VALUE: &str = "-";
const COLUMN_GAP: usize = 2;
/// On a terminal, a longer directory is shown by its end.
const MAX_DIRECTORY_COLUMNS: usize = 24;
const MIN_DIRECTORY_COLUMNS: usize = 8;
/// The random end of an id, which serves as the id.
const SHORT_ID_CHARS: usize = 6;
const MAX_SUBAGENT_COLUMNS: usize = 20;
const MIN_COMMAND_COLUMNS: usize = 12;

#[derive(Clone, Copy)]
pub struct Terminal {
    columns: usize,
    colour: bool,
}

impl Terminal {
    pub fn detect() -> Self {
        let plain = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self { columns: crate::process::terminal_columns().unwrap_or(usize::MAX), colour: !plain && !dumb }
    }
}

/// Directories under `home` are shown from `~`.
pub fn render(items: &[Item], now: Millis, home: Option<&Path>, terminal: Option<Terminal>) -> String {
    let mut rows = vec![HEADINGS.map(str::to_owned)];
    rows.extend(items.iter().map(|item| cells(item, now, home)));
    let is_shown = |&column: &usize| {
        !OPTIONAL_HEADINGS.contains(&HEADINGS[column]) || rows[1..].iter().any(|row| row[column] != NO_VALUE)
    };
    let mut padded: Vec<_> = (0..COMMAND_COLUMN).filter(is_shown).collect();
    let mut widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].width()).max().unwrap_or(0));
    if let Some(terminal) = terminal {
        fit(&mut padded, &mut widths, terminal.columns);
    }
    let is_coloured = terminal.is_some_and(|terminal| terminal.colour);
    let mut table = String::new();
    for (index, row) in rows.iter().enumerate() {
        for &column in &padded {
            let cut = if column == DIRECTORY_COLUMN { keep_end } else { keep_start };
            let cell = cut(&row[column], widths[column]);
            if is_coloured && column == STATE_COLUMN && index > 0 {
                table += &format!("\x1b[{}m{cell}\x1b[0m", colour(&items[index - 1]));
            } else {
                table += &cell;
            }
            table += &" ".repeat(widths[column].saturating_sub(cell.width()) + COLUMN_GAP);
        }
        table += &keep_start(&row[COMMAND_COLUMN], widths[COMMAND_COLUMN]);
        table.push('\n');
    }
    table
}

/// Narrows the columns before the command, and drops some, until a row has at most `total` columns.
fn fit(padded: &mut Vec<usize>, widths: &mut [usize; COLUMNS], total: usize) {
    let directory = std::mem::replace(&mut widths[DIRECTORY_COLUMN], MIN_DIRECTORY_COLUMNS);
    widths.iter_mut().for_each(|width| *width = MAX_CELL_COLUMNS.min(*width));
    let room_left = |padded: &[usize], widths: &[usize]| {
        total.saturating_sub(padded.iter().map(|&column| widths[column] + COLUMN_GAP).sum())
    };
    for heading in DISPENSABLE_HEADINGS {
        if room_left(padded, widths) < MIN_COMMAND_COLUMNS {
            padded.retain(|&column| HEADINGS[column] != heading);
        }
    }
    // The directory and the command share what the other columns leave.
    let shared = room_left(padded, widths).saturating_add(MIN_DIRECTORY_COLUMNS);
    widths[DIRECTORY_COLUMN] =
        directory.min((shared / 3).clamp(MIN_DIRECTORY_COLUMNS, MAX_DIRECTORY_COLUMNS));
    widths[COMMAND_COLUMN] = room_left(padded, widths).max(1);
}

/// What to call it in a sentence: its name, or else its id.
pub fn label(item: &Item) -> &str {
    item.options.name.as_deref().unwrap_or(&item.id)
}

/// What to call it at the start of a line.
pub fn short_label(item: &Item) -> &str {
    item.options.name.as_deref().unwrap_or(short_id(item))
}

/// Completes a sentence that starts with failed work.
pub fn failure(item: &Item) -> String {
    if item.cause.as_deref() == Some("lost") {
        "was lost".to_owned()
    } else {
        format!("failed ({})", state(item))
    }
}

/// Completes "It listens on …".
pub fn ports(ports: &[u16]) -> String {
    let noun = if ports.len() == 1 { "port" } else { "ports" };
    format!("{noun} {}", Vec::from_iter(ports.iter().map(u16::to_string)).join(", "))
}

/// How it is doing, in a word or two.
pub fn state(item: &Item) -> String {
    match (item.cause.as_deref(), item.exit, &item.signal) {
        (None, ..) if item.usage.waiting_for_input == Some(true) => "needs input".to_owned(),
        (None, ..) if item.details.cell().is_some_and(|cell| cell.queued == Some(true)) => {
            "queued".to_owned()
        }
        (None, ..) => "running".to_owned(),
        (_, Some(code), _) => format!("exit {code}"),
        (_, _, Some(signal)) => printable(signal),
        (Some("user"), ..) if item.details.needed_kill == Some(true) => "stopped (SIGKILL)".to_owned(),
        (Some("user"), ..) => "stopped".to_owned(),
        (Some("agent"), ..) => "stopped by agent".to_owned(),
        (Some("agent-exit"), ..) => "agent ended".to_owned(),
        (Some(cause), ..) => cause.to_owned(),
    }
}

/// Text with each character that is unsafe on a terminal written as an escape.
pub fn printable(text: &str) -> String {
    escape_unsafe(text, |character| character.escape_default().to_string())
}

/// JSON escapes only the C0 controls by itself.
pub fn escape_json(json: &str) -> String {
    escape_unsafe(json, |character| format!("\\u{:04x}", character as u32))
}

fn escape_unsafe(text: &str, escape: fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_unsafe(character) {
            escaped += &escape(character);
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Controls, Unicode's line and paragraph separators, and the characters that change the direction of text.
fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn cells(item: &Item, now: Millis, home: Option<&Path>) -> [String; COLUMNS] {
    let or_dash =
        |cell: Option<String>| cell.filter(|cell| !cell.is_empty()).unwrap_or_else(|| NO_VALUE.to_owned());
    let quiet_since = if item.ended_at.is_none() { item.last_output_at } else { None };
    let ports =
        item.usage.ports.as_ref().map(|ports| ports.iter().map(u16::to_string).collect::<Vec<_>>().join(","));
    [
        short_id(item).to_owned(),
        or_dash(item.options.name.as_deref().map(printable)),
        item.details.kind().name().to_owned(),
        match item.service.restart_at {
            Some(at) => format!("restart in {}", duration(at - now + 999)),
            None => state(item),
        },
        or_dash(item.service.restarts.map(|restarts| restarts.to_string())),
        duration(item.ended_at.unwrap_or(now).saturating_sub(item.started_at)),
        or_dash(quiet_since.map(|since| duration(now - since))),
        or_dash(item.usage.cpu_percent.map(|percent| format!("{percent:.0}%"))),
        or_dash(item.usage.memory_bytes.map(size)),
        or_dash(ports),
        or_dash(agent(item)),
        or_dash(item.subagent.as_deref().map(|title| keep_start(&printable(title), MAX_SUBAGENT_COLUMNS))),
        printable(&from_home(&item.directory, home)),
        printable(&(item.command.clone() + &products(item))),
    ]
}

/// The agent that has started it in the person's own terminal.
fn agent(item: &Item) -> Option<String> {
    let watched = item.watched.as_ref()?;
    let has_gone = watched.agent_gone && item.ended_at.is_none();
    Some(printable(&watched.agent) + if has_gone { " (gone)" } else { "" })
}

pub fn short_id(item: &Item) -> &str {
    crate::util::tail(&item.id, SHORT_ID_CHARS)
}

pub fn from_home(directory: &str, home: Option<&Path>) -> String {
    match home.and_then(|home| Path::new(directory).strip_prefix(home).ok()) {
        Some(rest) if rest.as_os_str().is_empty() => "~".to_owned(),
        Some(rest) => format!("~/{}", rest.display()),
        None => directory.to_owned(),
    }
}

/// What reported work has installed and made.
fn products(item: &Item) -> String {
    let Specifics::Reported(products) = &item.details.specifics else { return String::new() };
    let packages = products.packages.iter().map(String::as_str).collect::<Vec<_>>();
    let artifacts = products.artifacts.iter().map(|artifact| &*artifact.path).collect();
    let lists =
        [("packages", packages), ("artifacts", artifacts)].into_iter().filter(|(_, list)| !list.is_empty());
    lists.map(|(name, list)| format!("  [{name}: {}]", list.join(", "))).collect()
}

fn colour(item: &Item) -> u8 {
    match item.status {
        ShellStatus::Running if item.usage.waiting_for_input == Some(true) => 33,
        ShellStatus::Running => 32,
        _ if item.failed == Some(true) => 31,
        _ => 2,
    }
}

pub fn duration(millis: Millis) -> String {
    match millis.max(0) / 1000 {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

fn size(bytes: u64) -> String {
    match bytes as f64 / f64::from(1 << 20) {
        mebibytes @ ..1000.0 => format!("{}M", mebibytes.ceil()),
        mebibytes => format!("{:.1}G", mebibytes / 1024.0),
    }
}

pub fn keep_start(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.to_owned();
    }
    fitting(text.chars(), columns - 1).into_iter().chain(['…']).collect()
}

fn keep_end(text: &str, columns: usize) -> String {
    if text.width() <= columns {
        return text.to_owned();
    }
    ['…'].into_iter().chain(fitting(text.chars().rev(), columns - 1).into_iter().rev()).collect()
}

/// As many of the characters as fit in `columns`.
fn fitting(characters: impl Iterator<Item = char>, columns: usize) -> Vec<char> {
    let mut used = 0;
    let fits = |character: &char| {
        used += character.width().unwrap_or(0);
        used <= columns
    };
    characters.take_while(fits).collect()
}

/// Prints an error to standard error. Control characters in it cannot reach the terminal.
pub fn complain(error: &anyhow::Error) {
    let lines: Vec<_> = format!("{error:#}").lines().map(printable).collect();
    let _ = writeln!(std::io::stderr(), "backroom: {}", lines.join("\n"));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items() -> Vec<Item> {
        let common = r#""kind":"command","directory":"/home/me/sites/shop","stoppable":true,"startedAt":0"#;
        let json = format!(
            r#"[{{"id":"sh_0aBcDeF",{common},"status":"running","command":"npm run dev","name":"web","lastOutputAt":3655000,
                  "cpuPercent":2.4,"memoryBytes":91226112,"ports":[5173]}},
                {{"id":"sh_0gHiJkL",{common},"status":"exited","command":"echo \u001b[2J\nls 日本語日本語日本語",
                  "endedAt":61000,"exit":2,"cause":"exit"}}]"#
        );
        crate::json::decode(json.as_bytes()).unwrap()
    }

    #[test]
    fn a_piped_table_is_plain_and_whole() {
        let expected = "\
ID      NAME  KIND     STATE    TIME   QUIET  CPU  MEM  PORTS  DIR           COMMAND
aBcDeF  web   command  running  1h01m  5s     2%   87M  5173   ~/sites/shop  npm run dev
gHiJkL  -     command  exit 2   1m01s  -      -    -    -      ~/sites/shop  echo \\u{1b}[2J\\nls 日本語日本語日本語
";
        assert_eq!(render(&items(), 3_660_000, Some(Path::new("/home/me")), None), expected);
        assert!(render(&items()[1..], 0, None, None).starts_with("ID      KIND "));
    }

    #[test]
    fn no_row_wraps_on_a_terminal() {
        let table = render(&items(), 3_660_000, None, Some(Terminal { columns: 100, colour: false }));
        assert!(table.ends_with("…sites/shop  echo \\u{1b}[2J\\nls 日本…\n"), "{table}");
        assert!(table.lines().all(|line| line.width() <= 100), "{table}");
    }

    #[test]
    fn a_narrow_terminal_gets_the_columns_that_matter_most() {
        let mut items = items();
        items[0].options.name = Some("a-service-with-a-very-long-name".into());
        items[0].usage.ports = Some(vec![5173, 9229, 24678, 35729, 40000]);
        items[1].service.restarts = Some(3);
        items[1].service.restart_at = Some(3_663_500);
        let render =
            |items, columns| render(items, 3_660_000, None, Some(Terminal { columns, colour: false }));
        for columns in 70..200 {
            let table = render(&items, columns);
            assert!(table.lines().all(|line| line.width() <= columns), "{table}");
        }
        let expected = "\
ID      STATE          RESTARTS  TIME   CPU  MEM  PORTS  DIR       COMMAND
gHiJkL  restart in 4s  3         1m01s  -    -    -      …es/shop  echo \\u{1b}[…
";
        assert_eq!(render(&items[1..], 80), expected);
    }

    #[test]
    fn text_that_would_reorder_a_line_is_written_as_escapes() {
        let text = "a\u{202e}b\u{2066}c\u{200f} שלום";
        assert_eq!(printable(text), "a\\u{202e}b\\u{2066}c\\u{200f} שלום");
        assert_eq!(escape_json(text), "a\\u202eb\\u2066c\\u200f שלום");
    }
}
