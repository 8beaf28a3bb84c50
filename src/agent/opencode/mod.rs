//! OpenCode in the person's own terminal. `upstream` is the client for an OpenCode that backroom fronts.

pub mod watch;
