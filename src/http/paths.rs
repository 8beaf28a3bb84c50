//! The paths that access rules refer to.

/// Where our own routes are. The rest is OpenCode's.
const OWN_PREFIXES: [&str; 2] = ["/backroom", "/antechamber"];

/// The status page, and its two files.
pub const PAGE: &str = "/backroom/";
pub const PAGE_STYLE: &str = "/backroom/page.css";
pub const PAGE_SCRIPT: &str = "/backroom/page.js";

pub fn is_own(path: &str) -> bool {
    OWN_PREFIXES.iter().any(|prefix| path.starts_with(prefix))
}
