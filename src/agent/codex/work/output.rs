//! Decides what goes into the log of one of Codex's commands. It has no I/O and no clock.
//!
//! Codex's live output has three gaps, and it reports none of them:
//! - What a command prints in about its first 0.1 s gets no delta. The result that the model is given has it.
//! - A command gets at most 10,000 deltas.
//! - A burst of output loses deltas.
//!
//! The command's end comes with its whole output, less the middle if it is over a MiB. That shows what was missing.

use std::time::{Duration, Instant};

/// How long the first deltas are held back, so that what was printed before them can go first in the log.
const START_TIMEOUT: Duration = Duration::from_millis(1500);
const MAX_DELTAS: usize = 10_000;
/// Codex leaves out the middle of an output that is longer than this.
const MAX_WHOLE_BYTES: usize = 1 << 20;
/// How many bytes must agree for two texts to be taken for the same part of the output.
const ANCHOR_BYTES: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Entry {
    Output(String),
    Remark(String),
}

pub struct CommandOutput {
    /// The output as far as we know it, in its true order. It stops growing a little past `MAX_WHOLE_BYTES`.
    known: String,
    known_bytes: usize,
    deltas: usize,
    /// While this is set, nothing of `known` is in the log yet.
    held_until: Option<Instant>,
    start: Start,
    /// How much of `known` there was when the model was given its result.
    bytes_at_release: usize,
    is_complete: bool,
    entries: Vec<Entry>,
}

#[derive(Clone, Copy, PartialEq)]
enum Start {
    Unknown,
    /// The log says that it may be missing.
    Doubted,
    Known,
}

impl CommandOutput {
    pub fn new(now: Instant) -> Self {
        Self {
            known: String::new(),
            known_bytes: 0,
            deltas: 0,
            held_until: Some(now + START_TIMEOUT),
            start: Start::Unknown,
            bytes_at_release: 0,
            is_complete: false,
            entries: Vec::new(),
        }
    }

    /// What there is to write.
    pub fn take(&mut self) -> Vec<Entry> {
        std::mem::take(&mut self.entries)
    }

    /// When to call `stop_holding`.
    pub fn deadline(&self) -> Option<Instant> {
        self.held_until
    }

    pub fn stop_holding(&mut self) {
        if self.held_until.take().is_some() {
            self.write(&self.known.clone());
        }
    }

    pub fn add(&mut self, delta: &str) {
        self.deltas += 1;
        self.known_bytes += delta.len();
        if self.known.len() + delta.len() > MAX_WHOLE_BYTES || self.deltas == MAX_DELTAS {
            self.stop_holding();
        }
        if self.known.len() <= MAX_WHOLE_BYTES {
            self.known.push_str(delta);
        }
        if self.held_until.is_none() {
            self.write(delta);
        }
        if self.deltas == MAX_DELTAS {
            self.remark("Codex passes on no more live output of this command. The rest comes when it ends");
        }
    }

    /// The model has stopped waiting for the command.
    pub fn release(&mut self) {
        self.bytes_at_release = self.known.len();
    }

    /// `result` is the output that the model was then given, if it could be found.
    pub fn recover_start(&mut self, result: Option<&str>) {
        let Some(result) = result else { return self.doubt_start() };
        let start = &result[..overlap_start(result, &self.known[..self.bytes_at_release])];
        self.start = Start::Known;
        if self.held_until.is_none() {
            self.write_late_start(start);
        }
        self.known.insert_str(0, start);
        self.known_bytes += start.len();
        self.stop_holding();
    }

    /// The command has ended, and `whole` is Codex's account of all its output.
    pub fn complete(&mut self, whole: &str) {
        self.is_complete = true;
        if self.held_until.is_some() && whole.len() <= MAX_WHOLE_BYTES && whole.len() >= self.known_bytes {
            self.held_until = None;
            return self.write(whole);
        }
        self.stop_holding();
        match split_at_omission(whole) {
            Some((first, omitted, last)) => self.complete_long(first, omitted, last),
            // A command that Codex killed may be reported with less than we were given.
            None if whole.len() <= self.known_bytes => {}
            None => self.complete_short(whole),
        }
    }

    /// The command is gone. If no account of its output has come, the log says what may be missing.
    pub fn close(&mut self) {
        if self.is_complete {
            return;
        }
        self.doubt_start();
        if self.deltas >= MAX_DELTAS {
            self.remark("the rest did not come, because Codex did not report the command's end");
        }
    }

    fn complete_short(&mut self, whole: &str) {
        // A part that is missing at the end is the likelier one only if the deltas ran out, or the start is known.
        let may_lack_end = self.start == Start::Known || self.deltas >= MAX_DELTAS;
        let place = if may_lack_end { whole.find(&self.known) } else { whole.rfind(&self.known) };
        match place {
            Some(place) => {
                self.write(&whole[place + self.known.len()..]);
                self.write_late_start(&whole[..place]);
            }
            None => {
                let missing = whole.len() - self.known_bytes;
                self.remark(format!("Codex dropped {missing} bytes of the output above. All of it follows"));
                self.write(whole);
            }
        }
    }

    fn complete_long(&mut self, first: &str, omitted: usize, last: &str) {
        let total = (first.len() + last.len()).saturating_add(omitted);
        let missing = total.saturating_sub(self.known_bytes);
        if missing == 0 {
            return;
        }
        if self.known.is_empty() {
            self.write(first);
            self.remark(format!("Codex dropped {omitted} bytes of output here"));
        } else {
            self.remark(format!(
                "Codex dropped {missing} of the command's {total} bytes of output, and does not say where. \
                 Its last {} bytes follow, and may repeat what is above",
                last.len()
            ));
        }
        self.write(last);
    }

    fn doubt_start(&mut self) {
        if self.start == Start::Unknown {
            self.start = Start::Doubted;
            self.remark("Codex has not passed on what the command printed in its first 0.1 s, if anything");
        }
        self.stop_holding();
    }

    fn write_late_start(&mut self, start: &str) {
        if start.is_empty() || self.known.is_empty() {
            return self.write(start);
        }
        self.remark("Codex passed on the start of the output late. It follows");
        self.write(start);
        self.remark("that was the start of the output");
    }

    fn write(&mut self, text: &str) {
        if !text.is_empty() {
            self.entries.push(Entry::Output(text.to_owned()));
        }
    }

    pub fn remark(&mut self, remark: impl Into<String>) {
        self.entries.push(Entry::Remark(remark.into()));
    }
}

/// Where in `result` the text begins that `live` also begins with. It is the end of `result` if there is none.
fn overlap_start(result: &str, live: &str) -> usize {
    let matches_at = |place: &usize| {
        let rest = &result.as_bytes()[*place..];
        result.is_char_boundary(*place) && live.as_bytes().starts_with(&rest[..rest.len().min(ANCHOR_BYTES)])
    };
    (result.len().saturating_sub(live.len())..result.len()).find(matches_at).unwrap_or(result.len())
}

/// Splits an output whose middle Codex has left out. Only the marker at the very middle of such an output counts,
/// so a command cannot print one.
fn split_at_omission(whole: &str) -> Option<(&str, usize, &str)> {
    if whole.len() <= MAX_WHOLE_BYTES {
        return None;
    }
    let from = whole.floor_char_boundary(MAX_WHOLE_BYTES / 2 - char::MAX_LEN_UTF8);
    let place = from + whole[from..].find("\n... ")?;
    let (omitted, last) = whole[place..].strip_prefix("\n... ")?.split_once(" bytes omitted ...\n")?;
    Some((&whole[..place], omitted.parse().ok()?, last))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_deltas(deltas: &[&str]) -> CommandOutput {
        let mut output = CommandOutput::new(Instant::now());
        for delta in deltas {
            output.add(delta);
        }
        output
    }

    /// The log, with each remark in brackets.
    fn log(mut output: CommandOutput) -> String {
        let text = |entry| match entry {
            Entry::Output(text) => text,
            Entry::Remark(remark) => format!("[{remark}]"),
        };
        output.take().into_iter().map(text).collect()
    }

    #[test]
    fn a_short_command_is_written_whole_and_in_order() {
        let mut output = with_deltas(&["late\n"]);
        output.complete("banner\nlate\n");
        assert_eq!(log(output), "banner\nlate\n");
    }

    #[test]
    fn the_start_goes_first_if_the_model_is_given_it_in_time() {
        for (start, early) in [("banner\n", "early\n"), ("tick\n", "tick\n"), ("", "early\n"), ("é\n", "")] {
            let mut output = with_deltas(&[early]);
            output.release();
            output.add("tick\n");
            output.recover_start(Some(&format!("{start}{early}")));
            output.add("late\n");
            let whole = format!("{start}{early}tick\nlate\n");
            output.complete(&whole);
            assert_eq!(log(output), whole);
        }
    }

    #[test]
    fn a_start_that_comes_late_is_marked_and_written_once() {
        let marked = "early\n[Codex passed on the start of the output late. It follows]banner\n\
                      [that was the start of the output]";
        let mut from_result = with_deltas(&["early\n"]);
        from_result.stop_holding();
        from_result.release();
        from_result.recover_start(Some("banner\nearly\n"));
        from_result.complete("banner\nearly\n");
        assert_eq!(log(from_result), marked);

        let mut from_end = with_deltas(&["early\n"]);
        from_end.stop_holding();
        from_end.complete("banner\nearly\n");
        assert_eq!(log(from_end), marked);
    }

    #[test]
    fn a_start_that_cannot_be_found_is_doubted_once() {
        let mut output = with_deltas(&["early\n"]);
        output.recover_start(None);
        output.close();
        let doubt = "[Codex has not passed on what the command printed in its first 0.1 s, if anything]";
        assert_eq!(log(output), format!("{doubt}early\n"));
    }

    #[test]
    fn what_follows_the_last_delta_comes_at_the_end() {
        let mut output = with_deltas(&["x"; MAX_DELTAS]);
        let live = "x".repeat(MAX_DELTAS);
        output.complete(&format!("{live}xxrest"));
        let remark = "[Codex passes on no more live output of this command. The rest comes when it ends]";
        assert_eq!(log(output), format!("{live}{remark}xxrest"));
    }

    #[test]
    fn output_with_a_hole_is_written_again_whole() {
        let mut output = with_deltas(&["1\n", "3\n"]);
        output.stop_holding();
        output.complete("1\n2\n3\n");
        assert_eq!(
            log(output),
            "1\n3\n[Codex dropped 2 bytes of the output above. All of it follows]1\n2\n3\n"
        );
    }

    #[test]
    fn a_long_output_says_how_much_is_missing_and_nothing_if_it_is_complete() {
        let (first, last) = ("a".repeat(MAX_WHOLE_BYTES / 2), "z".repeat(MAX_WHOLE_BYTES / 2));
        let whole = format!("{first}\n... 3 bytes omitted ...\n{last}");
        let mut complete = with_deltas(&[&first, "mmm", &last]);
        complete.complete(&whole);
        assert!(log(complete) == format!("{first}mmm{last}"));

        let mut lossy = with_deltas(&[&first, "m", &last]);
        lossy.complete(&whole);
        assert!(log(lossy).contains("z[Codex dropped 2 of the command's 1048579 bytes of output"));

        let mut silent = with_deltas(&[]);
        silent.complete(&whole);
        assert!(log(silent) == format!("{first}[Codex dropped 3 bytes of output here]{last}"));
    }

    #[test]
    fn a_command_cannot_print_codexs_marker() {
        let printed = "a\n... 9 bytes omitted ...\nb";
        let mut output = with_deltas(&["a"]);
        output.stop_holding();
        output.complete(printed);
        assert_eq!(log(output), printed);
    }
}
