//! Finds the process that listens on a port.

use super::{Accuracy, Process, sampler, sys};

/// Its pid and its command line. Another user's process is not found.
pub async fn port_holder(port: u16) -> Option<(i32, String)> {
    sampler::look(Accuracy::ForWatching, move |table| {
        let mut listeners = sys::Listeners::default();
        let holders = table.processes().filter(|process| listeners.ports_of(process.pid).contains(&port));
        Process::eldest(holders).map(|holder| (holder.pid, table.command_line(holder)))
    })
    .await
}
