//! Splits a stream on LF alone, since JSON strings may hold U+2028. An oversized line costs only itself.

use std::io;

use axum::BoxError;
use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio_util::io::StreamReader;

#[derive(Debug, PartialEq)]
pub enum Line {
    Whole(Vec<u8>),
    TooLong,
}

pub struct Lines<R> {
    reader: BufReader<R>,
    limit: usize,
    line: Line,
    cut: bool,
}

/// The lines of an HTTP body.
pub type BodyLines = Lines<StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>>;

impl BodyLines {
    pub fn of_body(
        body: impl HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
        limit: usize,
    ) -> Self {
        let chunks = Body::new(body).into_data_stream().map_err(io::Error::other);
        Self::new(StreamReader::new(chunks.boxed()), limit)
    }
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R, limit: usize) -> Self {
        Self { reader: BufReader::new(reader), limit, line: Line::Whole(Vec::new()), cut: false }
    }

    /// The next line, without its LF. A read error counts as the end. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            let chunk = self.reader.fill_buf().await.inspect_err(|_| self.cut = true).unwrap_or_default();
            if chunk.is_empty() {
                return Some(self.take()).filter(|last| *last != Line::Whole(Vec::new()));
            }
            let newline = memchr::memchr(b'\n', chunk);
            let part = &chunk[..newline.unwrap_or(chunk.len())];
            match &mut self.line {
                Line::Whole(line) if line.len() + part.len() <= self.limit => line.extend_from_slice(part),
                line => *line = Line::TooLong,
            }
            let used = part.len() + usize::from(newline.is_some());
            self.reader.consume(used);
            if newline.is_some() {
                return Some(self.take());
            }
        }
    }

    /// Whether the end was a read error.
    pub fn was_cut(&self) -> bool {
        self.cut
    }

    fn take(&mut self) -> Line {
        std::mem::replace(&mut self.line, Line::Whole(Vec::new()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_line_over_the_limit_costs_only_itself() {
        let text = format!("12345\n{}\na\u{2028}\n\nlast", "x".repeat(20_000));
        let mut lines = Lines::new(text.as_bytes(), 5);
        let whole = |text: &str| Some(Line::Whole(text.into()));
        for expected in
            [whole("12345"), Some(Line::TooLong), whole("a\u{2028}"), whole(""), whole("last"), None]
        {
            assert_eq!(lines.next().await, expected);
        }
    }
}
