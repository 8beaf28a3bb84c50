//! Lets a server exit between changes, so that a subcommand always knows whether its request was carried out.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use tokio_util::task::TaskTracker;

use super::reply::{Answer, run_to_completion};

/// The requests that are changing something.
#[derive(Clone, Default)]
pub struct Changes(TaskTracker);

impl Changes {
    /// Runs each change of this router to its end, even if the client hangs up.
    pub fn track(&self, router: Router) -> Router {
        router.layer(from_fn_with_state(self.clone(), track))
    }

    /// Waits for a moment at which no change is under way. None begins after that.
    pub async fn finish(&self) {
        self.0.close();
        self.0.wait().await;
    }
}

async fn track(State(Changes(changes)): State<Changes>, request: Request, next: Next) -> Answer<Response> {
    if request.method() == Method::GET || request.uri().path().ends_with("/wait") {
        return Ok(next.run(request).await);
    }
    if changes.is_closed() && changes.is_empty() {
        // The server is exiting. It leaves the body unread, which tells a subcommand to ask the next server.
        return std::future::pending().await;
    }
    // The token comes back with the answer, so that the answer is written before the server can exit.
    let token = changes.token();
    let (response, _token) =
        run_to_completion(async move { Answer::Ok((next.run(request).await, token)) }).await?;
    Ok(response)
}
