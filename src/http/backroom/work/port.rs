//! Finds the work that `:PORT` names.

use std::num::NonZeroU16;

use super::list::running_elsewhere;
use crate::http::reply::Answer;
use crate::http::services::Services;
use crate::opencode::{ApiError, ShellId};
use crate::process::port_holder;
use crate::source::service::is_port_free;

/// The one piece of work that listens on the port, in any project. A refusal names any other program that does.
pub async fn listener(app: &Services, port: &str) -> Answer<ShellId> {
    let Ok(port) = port.parse().map(NonZeroU16::get) else {
        return Err(ApiError::refused(format!(":{port} is no port")).with_code("no-match"));
    };
    let mut items = running_elsewhere(app).await?;
    items.extend(app.board.lists.sampled_items(app.board.running(|_| true)).await);
    items.retain(|item| item.usage.ports.as_ref().is_some_and(|ports| ports.contains(&port)));
    let (message, code) = match &items[..] {
        [item] => return Ok(item.id.clone()),
        [] => match port_holder(port).await {
            Some((pid, command)) => (
                format!("Port {port} is held by pid {pid}, which is not listed work: {command}"),
                "port-unlisted",
            ),
            None if !is_port_free(port) => (
                format!("Port {port} is held by a program that backroom cannot see, such as another user's"),
                "port-unlisted",
            ),
            None => (format!("No work listens on port {port}"), "no-match"),
        },
        several => {
            let ids = Vec::from_iter(several.iter().map(|item| &*item.id)).join(", ");
            (format!("Several pieces of work listen on port {port}: {ids}"), "ambiguous-id")
        }
    };
    Err(ApiError::refused(message).with_code(code))
}
