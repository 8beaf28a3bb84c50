//! The projects that the page groups work by.

use std::collections::{BTreeMap, BTreeSet};

use crate::http::backroom::work::project_root;
use crate::util::folder;

/// The root of each directory's project. A directory that hangs stands for its own project.
pub async fn roots_of(directories: BTreeSet<String>) -> BTreeMap<String, String> {
    let folders = directories.iter().map(|directory| (directory.into(), ())).collect();
    let roots = folder::look_each(folders, |folder, ()| project_root(folder).to_string_lossy().into_owned());
    let with_root =
        |(directory, root): (String, Result<String, _>)| (directory.clone(), root.unwrap_or(directory));
    directories.into_iter().zip(roots.await).map(with_root).collect()
}
