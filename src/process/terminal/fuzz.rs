//! The fuzzer of what a command writes to its terminal.

use super::escapes::{Piece, Query, Splitter};

/// What is passed on and what is asked do not depend on where the output is cut.
pub fn output(data: &[u8]) {
    let Some((size, output)) = data.split_first() else { return };
    assert_eq!(split(output.chunks(usize::from(*size) + 1)), split([output]));
}

fn split<'a>(chunks: impl IntoIterator<Item = &'a [u8]>) -> (Vec<u8>, Vec<Query>) {
    let mut splitter = Splitter::default();
    let mut shown = Vec::new();
    let mut queries = Vec::new();
    for chunk in chunks {
        splitter.push(chunk, |piece| match piece {
            Piece::Text(bytes) | Piece::Control(bytes) => shown.extend_from_slice(bytes),
            Piece::Query(query) => queries.push(query),
        });
    }
    (shown, queries)
}
