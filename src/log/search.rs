//! Searches a log from a cursor, in either direction. Each call is bounded in time and in the size of its result,
//! and says where to go on. All of it blocks.

use std::io;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::files::LogDir;
use super::pattern::{LineMatch, Pattern};
use super::reader::{Chunk, LastLine, MAX_CHUNK_BYTES, Reader};

/// After this long, a search or a count reads no further chunk.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// A search takes no further match once its excerpts have this many bytes.
const MAX_RESULT_BYTES: usize = 1 << 20;
const MAX_COUNT: u64 = 100_000;
const MAX_EXCERPT_BYTES: usize = 2 << 10;
/// Context comes from this many bytes on each side of a matching line.
const MAX_CONTEXT_BYTES: u64 = 32 << 10;

pub struct Search {
    pub log: LogDir,
    pub pattern: Pattern,
    pub direction: Direction,
    /// Forward, matches start at or after this offset. Backward, they start before it.
    pub cursor: u64,
    /// The most matches to return.
    pub limit: usize,
    /// How many lines to give on each side of a match.
    pub context: usize,
    /// Whether to count the matching lines of the whole log as well.
    pub count: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Forward,
    Backward,
}

#[skip_serializing_none]
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SearchPage {
    /// In the order of the search.
    pub matches: Vec<Match>,
    /// Where to go on.
    pub cursor: u64,
    /// Whether the search reached the end of the log, or its start.
    pub done: bool,
    pub size: u64,
    /// The offset of the oldest byte that the log still has.
    pub kept_from: u64,
    pub total: Option<Total>,
}

/// The first match in a line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Match {
    pub offset: u64,
    pub length: usize,
    pub line: Excerpt,
    pub before: Vec<Excerpt>,
    pub after: Vec<Excerpt>,
}

/// A line without its newline, or a part of a long one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Excerpt {
    pub offset: u64,
    pub text: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Total {
    /// How many lines match.
    pub count: u64,
    /// How many of them come before the first match of the page.
    pub before: u64,
    /// False if the count stopped at a limit.
    pub exact: bool,
}

impl Excerpt {
    /// The matching line of `text`, which starts at `offset`. A long line is cut around its match.
    pub fn of_match(text: &str, offset: u64, matched: &LineMatch) -> Self {
        let line = &matched.line;
        let mut start = line.start;
        if line.len() > MAX_EXCERPT_BYTES {
            start =
                text.ceil_char_boundary(start.max(matched.found.start.saturating_sub(MAX_EXCERPT_BYTES / 4)));
        }
        let excerpt = Self::of_line(&text[start..line.end], offset + start as u64);
        Self { cut: excerpt.text.len() < line.len(), ..excerpt }
    }

    fn of_line(line: &str, offset: u64) -> Self {
        let text = line[..line.floor_char_boundary(MAX_EXCERPT_BYTES)].to_owned();
        Self { offset, cut: text.len() < line.len(), text }
    }

    fn of_lines(text: &str, mut offset: u64) -> impl Iterator<Item = Self> {
        text.split_terminator('\n').map(move |line| {
            let excerpt = Self::of_line(line, offset);
            offset += line.len() as u64 + 1;
            excerpt
        })
    }
}

impl Match {
    fn text_bytes(&self) -> usize {
        let excerpts = self.before.iter().chain([&self.line]).chain(&self.after);
        excerpts.map(|excerpt| size_of::<Excerpt>() + excerpt.text.len()).sum()
    }
}

impl Search {
    pub fn run(&self) -> io::Result<SearchPage> {
        let kept = self.log.kept_range()?;
        let mut page = SearchPage { size: kept.end, kept_from: kept.start, ..SearchPage::default() };
        self.find(&mut page, Instant::now() + TIME_LIMIT)?;
        if self.count {
            let first = page.matches.first().map_or(self.cursor, |first| first.offset);
            page.total = Some(self.total(first, Instant::now() + TIME_LIMIT)?);
        }
        Ok(page)
    }

    fn find(&self, page: &mut SearchPage, deadline: Instant) -> io::Result<()> {
        let forward = self.direction == Direction::Forward;
        let mut reader = Reader::new(self.log.clone(), self.line_boundary()?);
        let mut result_bytes = 0;
        page.cursor = self.cursor.min(page.size);
        loop {
            let chunk =
                if forward { reader.read(LastLine::Take)? } else { reader.read_back(MAX_CHUNK_BYTES)? };
            for matched in self.matches_in(&chunk) {
                if page.matches.len() >= self.limit || result_bytes >= MAX_RESULT_BYTES {
                    return Ok(());
                }
                let described = self.describe(&chunk, &matched)?;
                result_bytes += described.text_bytes();
                page.cursor = if forward { described.offset + 1 } else { described.offset };
                page.matches.push(described);
            }
            page.cursor = if forward { page.cursor.max(chunk.end()) } else { page.cursor.min(chunk.start) };
            page.done = chunk.at_end;
            if page.done || page.matches.len() >= self.limit || Instant::now() >= deadline {
                return Ok(());
            }
        }
    }

    /// Where to begin reading, so that the line which holds the cursor is read whole.
    fn line_boundary(&self) -> io::Result<u64> {
        match self.direction {
            Direction::Forward => {
                let before = Reader::new(self.log.clone(), self.cursor).read_back(MAX_CHUNK_BYTES / 2)?;
                Ok(match before.text.rfind('\n') {
                    Some(newline) => before.start + newline as u64 + 1,
                    None => before.start,
                })
            }
            Direction::Backward => {
                let after = self.log.page(self.cursor.saturating_sub(1), MAX_CHUNK_BYTES / 2)?;
                let beyond = after.output.split_once('\n').map_or(0, |(_, beyond)| beyond.len());
                Ok(after.cursor - beyond as u64)
            }
        }
    }

    /// The matches of a chunk that are on the wanted side of the cursor, in the order of the search.
    fn matches_in<'a>(&'a self, chunk: &'a Chunk) -> Box<dyn Iterator<Item = LineMatch> + 'a> {
        let is_before_cursor = |matched: &LineMatch| chunk.start + (matched.found.start as u64) < self.cursor;
        let matches = self.pattern.matches(&chunk.text);
        match self.direction {
            Direction::Forward => Box::new(matches.skip_while(is_before_cursor)),
            Direction::Backward => {
                Box::new(matches.take_while(is_before_cursor).collect::<Vec<_>>().into_iter().rev())
            }
        }
    }

    fn describe(&self, chunk: &Chunk, matched: &LineMatch) -> io::Result<Match> {
        let mut described = Match {
            offset: chunk.start + matched.found.start as u64,
            length: matched.found.len(),
            line: Excerpt::of_match(&chunk.text, chunk.start, matched),
            before: Vec::new(),
            after: Vec::new(),
        };
        if self.context > 0 {
            let line_start = chunk.start + matched.line.start as u64;
            let mut before = Reader::new(self.log.clone(), line_start).read_back(MAX_CONTEXT_BYTES)?;
            before.keep_last_lines(self.context);
            described.before = Excerpt::of_lines(&before.text, before.start).collect();

            let after = self.log.page(chunk.start + matched.line.end as u64 + 1, MAX_CONTEXT_BYTES)?;
            let start = after.cursor - after.output.len() as u64;
            described.after = Excerpt::of_lines(&after.output, start).take(self.context).collect();
        }
        Ok(described)
    }

    fn total(&self, first: u64, deadline: Instant) -> io::Result<Total> {
        let mut reader = Reader::new(self.log.clone(), 0);
        let mut total = Total::default();
        loop {
            let chunk = reader.read(LastLine::Take)?;
            for matched in self.pattern.matches(&chunk.text) {
                if total.count == MAX_COUNT {
                    return Ok(total);
                }
                total.count += 1;
                if chunk.start + (matched.found.start as u64) < first {
                    total.before += 1;
                }
            }
            total.exact = chunk.at_end;
            if total.exact || Instant::now() >= deadline {
                return Ok(total);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::files::tests::scratch_log;

    fn search_in(text: &str, pattern: &str) -> (tempfile::TempDir, Search) {
        let (folder, log, mut appender) = scratch_log(1 << 30);
        appender.append(text);
        let pattern = Pattern::regex(pattern).unwrap();
        let direction = Direction::Forward;
        (folder, Search { log, pattern, direction, cursor: 0, limit: 3, context: 0, count: false })
    }

    /// The offsets of all matches, found by calls that each run out of time after one chunk.
    fn offsets_in_steps(search: &mut Search) -> Vec<u64> {
        let mut offsets = Vec::new();
        loop {
            let mut page = SearchPage { size: search.log.kept_range().unwrap().end, ..SearchPage::default() };
            search.find(&mut page, Instant::now()).unwrap();
            offsets.extend(page.matches.iter().map(|found| found.offset));
            if page.done {
                return offsets;
            }
            assert_ne!(page.cursor, search.cursor);
            search.cursor = page.cursor;
        }
    }

    #[test]
    fn steps_in_either_direction_find_each_matching_line_once() {
        let filler = "quiet é\n".repeat(40_000);
        let long_line = "€".repeat(200_000);
        let text = format!("hit\n{filler}{}{long_line}\n{filler}a hit", "a hit, a hit\n".repeat(7));
        let mut expected: Vec<u64> = text.match_indices("hit").map(|(offset, _)| offset as u64).collect();
        expected.retain(|&offset| !text[..offset as usize].ends_with(", a "));
        let (_folder, mut search) = search_in(&text, "hit");
        assert_eq!(offsets_in_steps(&mut search), expected);
        search.direction = Direction::Backward;
        search.cursor = u64::MAX;
        expected.reverse();
        assert_eq!(offsets_in_steps(&mut search), expected);
    }

    #[test]
    fn a_long_line_is_cut_around_its_match() {
        let text = format!("{0}needle{0}\n", "é".repeat(5000));
        let (_folder, search) = search_in(&text, "needle");
        let line = &search.run().unwrap().matches[0].line;
        assert!(line.cut && line.text.contains("needle") && line.text.len() <= MAX_EXCERPT_BYTES);
        assert!(text[line.offset as usize..].starts_with(&line.text));
    }

    #[test]
    fn a_count_stops_at_its_limit_or_its_deadline_and_says_so() {
        let (_folder, search) = search_in(&"a match\n".repeat(100_001), "match");
        let no_hurry = Instant::now() + Duration::from_secs(3600);
        assert_eq!(search.total(16, no_hurry).unwrap(), Total { count: MAX_COUNT, before: 2, exact: false });
        let one_chunk = MAX_CHUNK_BYTES / 8;
        assert_eq!(
            search.total(0, Instant::now()).unwrap(),
            Total { count: one_chunk, before: 0, exact: false }
        );
    }

    #[test]
    fn a_result_stops_growing_at_its_size_limit() {
        let (_folder, mut search) = search_in(&format!("{}\n", "x".repeat(999)).repeat(250), "x");
        search.limit = 1000;
        search.context = 30;
        let page = search.run().unwrap();
        assert!(!page.done && (17..30).contains(&page.matches.len()), "{}", page.matches.len());
    }
}
