//! An app that macOS starts from the Dock gets a `PATH` with only Apple's programs, and passes that on to us.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::sys;

const DOCK_PATH: &str = "/usr/bin:/bin:/usr/sbin:/sbin";
/// Where the agents' installers put them, and where the Node that they need is. Some are inside the home folder.
const USUAL_FOLDERS: [&str; 7] = [
    ".local/bin",
    ".bun/bin",
    ".opencode/bin",
    ".volta/bin",
    ".npm-global/bin",
    "/opt/homebrew/bin",
    "/usr/local/bin",
];

/// Adds the usual folders of agents to the Dock's `PATH`. Call it before any thread is started.
pub fn complete_dock_path() {
    if cfg!(target_os = "macos")
        && let (Some(path), Some(home)) = (std::env::var_os("PATH"), std::env::home_dir())
        && let Some(completed) = completed(&path, &home)
    {
        sys::set_variable("PATH", &completed);
    }
}

/// `None` for any other `PATH`, which the person has chosen.
fn completed(path: &OsStr, home: &Path) -> Option<OsString> {
    let usual = USUAL_FOLDERS.iter().map(|folder| home.join(folder));
    (path == DOCK_PATH).then(|| std::env::join_paths(usual.chain(std::env::split_paths(path))).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_docks_path_is_completed() {
        let home = Path::new("/Users/me");
        let path = completed(DOCK_PATH.as_ref(), home).unwrap().into_string().unwrap();
        assert!(path.starts_with("/Users/me/.local/bin:") && path.contains(":/opt/homebrew/bin:"));
        assert!(path.ends_with(DOCK_PATH));
        assert_eq!(completed("/usr/bin:/bin".as_ref(), home), None);
    }
}
