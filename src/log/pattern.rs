//! Finds the lines of a text that match a regular expression or a literal.
//!
//! The expression is rewritten so that no match can span lines. A whole chunk is then searched at once, which is
//! many times faster than trying each line, and gives the same lines.

use std::ops::Range;
use std::sync::Arc;

use memchr::memmem::Finder;
use memchr::{memchr, memrchr};
use regex_automata::{Input, meta};
use regex_syntax::hir::{self, Class, Hir, HirKind, Look};

/// The most bytes that a pattern's text may have.
const MAX_PATTERN_BYTES: usize = 8 << 10;
/// The most characters, classes and anchors in a pattern, with its repetitions written out. At worst a search does
/// this many steps for each byte, so this bounds the time that one chunk can take.
const MAX_PATTERN_ITEMS: u64 = 2000;
/// With no more items than this, no text makes one chunk take long.
const MAX_CHEAP_ITEMS: u64 = 64;
/// About how many steps one slice of a text may take at worst.
const SLICE_STEPS: u64 = 1 << 18;
/// Shorter text is in too many lines to be worth looking for first.
const MIN_REQUIRED_BYTES: usize = 3;

#[derive(Clone, Debug)]
pub struct Pattern(Arc<Compiled>);

#[derive(Debug)]
struct Compiled {
    regex: meta::Regex,
    items: u64,
    /// Text that every match contains. Lines without it are passed over, which is faster than the expression can be.
    required: Option<Finder<'static>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PatternOptions {
    /// The pattern is plain text, not a regular expression.
    pub literal: bool,
    pub ignore_case: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum PatternError {
    #[error("The pattern is longer than {MAX_PATTERN_BYTES} bytes")]
    TooLong,
    #[error("The pattern `{pattern}` is not a valid regular expression: {reason}")]
    Invalid { pattern: String, reason: String },
    #[error("The pattern `{0}` has a newline, and a match cannot span lines")]
    SpansLines(String),
    #[error("The pattern `{0}` is too costly to search for. Make it shorter, or its repetitions smaller")]
    TooCostly(String),
}

/// A matching line, without its newline, and the first match in it. Both are ranges of the searched text.
#[derive(Debug, PartialEq)]
pub struct LineMatch {
    pub line: Range<usize>,
    pub found: Range<usize>,
}

impl Pattern {
    /// A large pattern can take a tenth of a second to compile.
    pub fn new(pattern: &str, options: PatternOptions) -> Result<Self, PatternError> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(PatternError::TooLong);
        }
        let source = if options.literal { regex_syntax::escape(pattern) } else { pattern.to_owned() };
        let parsed = regex_syntax::ParserBuilder::new()
            .case_insensitive(options.ignore_case)
            .build()
            .parse(&source)
            .map_err(|error| PatternError::Invalid { pattern: pattern.to_owned(), reason: reason(&error) })?;
        let items = count_items(&parsed);
        if items > MAX_PATTERN_ITEMS {
            return Err(PatternError::TooCostly(pattern.to_owned()));
        }
        let rewritten =
            within_one_line(parsed).ok_or_else(|| PatternError::SpansLines(pattern.to_owned()))?;
        let regex = meta::Builder::new()
            .build_from_hir(&rewritten)
            .map_err(|_| PatternError::TooCostly(pattern.to_owned()))?;
        let required = required_text(&rewritten).map(|text| Finder::new(text).into_owned());
        Ok(Self(Arc::new(Compiled { regex, items, required })))
    }

    pub fn regex(pattern: &str) -> Result<Self, PatternError> {
        Self::new(pattern, PatternOptions::default())
    }

    /// Whether some text could make it slow. On most text it is as fast as any other.
    pub fn is_costly(&self) -> bool {
        self.0.items > MAX_CHEAP_ITEMS
    }

    /// The first lines of `text`, as many as are sure to be matched quickly, and at least one.
    pub fn slice<'a>(&self, text: &'a str) -> &'a str {
        let least = text.len().min((SLICE_STEPS / self.0.items) as usize);
        &text[..text.len().min(line_around(text.as_bytes(), least).end + 1)]
    }

    /// The matching lines of `text`, in order.
    pub fn matches(&self, text: &str) -> impl Iterator<Item = LineMatch> {
        let bytes = text.as_bytes();
        // No line follows the last newline, not even an empty one.
        let end = text.strip_suffix('\n').unwrap_or(text).len();
        let mut position = 0;
        std::iter::from_fn(move || {
            while position < text.len() {
                let mut span = position..end;
                if let Some(required) = &self.0.required {
                    span = line_around(bytes, position + required.find(&bytes[span])?);
                }
                let Some(found) = self.0.regex.search(&Input::new(text).span(span.clone())) else {
                    position = span.end + 1;
                    continue;
                };
                let line = line_around(bytes, found.start());
                position = line.end + 1;
                return Some(LineMatch { line, found: found.range() });
            }
            None
        })
    }
}

/// The line that holds `offset`, without its newline.
fn line_around(text: &[u8], offset: usize) -> Range<usize> {
    let start = memrchr(b'\n', &text[..offset]).map_or(0, |newline| newline + 1);
    let end = memchr(b'\n', &text[offset..]).map_or(text.len(), |length| offset + length);
    start..end
}

/// The longest literal in a sequence that does not start with one. A leading literal is found fast anyway.
fn required_text(expression: &Hir) -> Option<&[u8]> {
    fn literal(part: &Hir) -> Option<&[u8]> {
        match part.kind() {
            HirKind::Literal(literal) if literal.0.len() >= MIN_REQUIRED_BYTES => Some(&literal.0),
            _ => None,
        }
    }
    match expression.kind() {
        HirKind::Concat(parts) if literal(&parts[0]).is_none() => {
            parts.iter().filter_map(literal).max_by_key(|text| text.len())
        }
        _ => None,
    }
}

/// What is wrong, in one line. The error's own text is a diagram of several.
fn reason(error: &regex_syntax::Error) -> String {
    match error {
        regex_syntax::Error::Parse(error) => error.kind().to_string(),
        regex_syntax::Error::Translate(error) => error.kind().to_string(),
        other => other.to_string(),
    }
}

fn count_items(expression: &Hir) -> u64 {
    match expression.kind() {
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len() as u64,
        HirKind::Capture(capture) => count_items(&capture.sub),
        HirKind::Repetition(repetition) => {
            let times = repetition.max.unwrap_or(repetition.min).max(1);
            count_items(&repetition.sub).saturating_mul(times.into())
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(count_items).fold(0, u64::saturating_add)
        }
    }
}

/// Takes the newline out of every class, and anchors to lines. `None` if the expression asks for a newline.
fn within_one_line(expression: Hir) -> Option<Hir> {
    let each = |parts: Vec<Hir>| parts.into_iter().map(within_one_line).collect::<Option<Vec<_>>>();
    Some(match expression.into_kind() {
        HirKind::Empty => Hir::empty(),
        HirKind::Literal(literal) if literal.0.contains(&b'\n') => return None,
        HirKind::Literal(literal) => Hir::literal(literal.0),
        HirKind::Class(Class::Unicode(mut class)) => {
            class.difference(&hir::ClassUnicode::new([hir::ClassUnicodeRange::new('\n', '\n')]));
            Hir::class(Class::Unicode(class))
        }
        HirKind::Class(Class::Bytes(mut class)) => {
            class.difference(&hir::ClassBytes::new([hir::ClassBytesRange::new(b'\n', b'\n')]));
            Hir::class(Class::Bytes(class))
        }
        HirKind::Look(Look::Start) => Hir::look(Look::StartLF),
        HirKind::Look(Look::End) => Hir::look(Look::EndLF),
        HirKind::Look(look) => Hir::look(look),
        HirKind::Capture(capture) => within_one_line(*capture.sub)?,
        HirKind::Repetition(repetition) => {
            let sub = Box::new(within_one_line(*repetition.sub)?);
            Hir::repetition(hir::Repetition { sub, ..repetition })
        }
        HirKind::Concat(parts) => Hir::concat(each(parts)?),
        HirKind::Alternation(parts) => Hir::alternation(each(parts)?),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_literal_has_no_special_characters_and_case_can_be_ignored() {
        let pattern = Pattern::new("É(1.", PatternOptions { literal: true, ignore_case: true }).unwrap();
        let matches: Vec<_> = pattern.matches("é(1x\n- é(1. é(1.\n").collect();
        assert_eq!(matches, [LineMatch { line: 6..19, found: 8..13 }]);
    }

    #[test]
    fn a_bad_pattern_is_named_with_its_fault() {
        for (pattern, fault) in [
            ("(open", "`(open` is not a valid regular expression: unclosed group"),
            (r"a\nb", r"`a\nb` has a newline"),
            ("((.?){100}){100}", "`((.?){100}){100}` is too costly"),
            (&"a".repeat(9000), "longer than 8192 bytes"),
        ] {
            let message = Pattern::regex(pattern).unwrap_err().to_string();
            assert!(message.contains(fault), "{message}");
        }
    }

    proptest! {
        #![proptest_config(crate::util::seeded(200))]

        #[test]
        fn a_whole_text_gives_the_same_matches_as_each_line_alone(
            source in r"(a|é|aé|\^|\$|\\A|\\z|\\s|\\s\+|\[\^a\]\*|\(\?s:\.\)|\\b|\|){0,4}",
            text in "(a|é|aé| |\n){0,12}",
        ) {
            let by_line = regex::Regex::new(&source).unwrap();
            let expected: Vec<_> =
                text.lines().filter_map(|line| Some((line, by_line.find(line)?.as_str()))).collect();
            let pattern = Pattern::regex(&source).unwrap();
            let actual: Vec<_> = pattern.matches(&text).map(|one| (&text[one.line], &text[one.found])).collect();
            prop_assert_eq!(actual, expected);
        }
    }
}
