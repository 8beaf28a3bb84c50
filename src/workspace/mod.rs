//! A project's files and its git repository.
//!
//! Only `uploads` and `git::init` change a project. Everything else leaves its files, index and refs as they are.

pub mod files;
pub mod git;
pub mod search;
pub mod snapshots;
pub mod uploads;
pub mod watches;

/// Runs file I/O or a long computation off the runtime thread.
async fn blocking<T: Send + 'static>(
    job: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> std::io::Result<T> {
    tokio::task::spawn_blocking(job).await?
}
