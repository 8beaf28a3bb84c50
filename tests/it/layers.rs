//! Checks the source's text against the structure in `docs/architecture.md`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// From the top.
const LAYERS: [&[&str]; 15] = [
    &["fuzz", "lib", "main"],
    &["cli"],
    &["http"],
    &["session"],
    &["agent"],
    &["source"],
    &["board"],
    &["upstream", "workspace"],
    &["store"],
    &["process"],
    &["log"],
    &["work", "events"],
    &["opencode"],
    &["json", "lines"],
    &["util"],
];

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match std::fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|extension| extension == "rs").then_some(path)),
    }
}

fn depth(module: &str) -> usize {
    LAYERS.iter().position(|layer| layer.contains(&module)).unwrap_or_else(|| panic!("{module} has no layer"))
}

/// Each source file's path inside `src/`, without its extension, and its text.
fn all_sources() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let read = |file: PathBuf| {
        (file.strip_prefix(&root).unwrap().with_extension(""), std::fs::read_to_string(&file).unwrap())
    };
    sources(root.clone()).into_iter().map(read).collect()
}

/// Fails if a file beneath one of `folders` has a match outside its tests.
#[track_caller]
fn assert_never_named(folders: &[&str], pattern: &str) {
    let forbidden = regex::Regex::new(pattern).unwrap();
    for folder in folders {
        let mut files = all_sources();
        files.retain(|(path, _)| path.starts_with(folder) && !path.ends_with("tests"));
        assert!(!files.is_empty(), "{folder} has no source");
        for (path, source) in files {
            let outside_tests = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let found = forbidden.find(outside_tests).map(|found| found.as_str());
            assert_eq!(found, None, "in {}", path.display());
        }
    }
}

#[test]
fn imports_point_down_the_layers() {
    let import = regex::Regex::new(r"crate::(\w+|\{)").unwrap();
    for (path, source) in all_sources() {
        let module = path.iter().next().unwrap().to_str().unwrap();
        let each_module = |found: regex::Captures| match &found[1] {
            "{" => {
                let list = source[found.get(1).unwrap().end()..].split('}').next().unwrap();
                list.split(',').map(|name| name.trim().to_owned()).collect()
            }
            name => vec![name.to_owned()],
        };
        for used in import.captures_iter(&source).flat_map(each_module) {
            assert!(used == module || depth(&used) > depth(module), "{} uses crate::{used}", path.display());
        }
    }
}

/// A file may use its parent's items, so only the imports between the files and folders of one folder count.
#[test]
fn the_files_of_a_driver_or_of_the_store_import_each_other_in_no_circle() {
    let import = regex::Regex::new(r"(?m)^use super::(?:\{([^}]*)|(\w+))").unwrap();
    let mut imports: HashMap<PathBuf, Vec<PathBuf>> = HashMap::new();
    for (path, source) in all_sources() {
        if path.starts_with("agent") || path.starts_with("store") {
            let module = if path.ends_with("mod") { path.parent().unwrap() } else { &path };
            let lists = import.captures_iter(&source).map(|found| found.extract::<1>().1[0]);
            let used = lists.flat_map(|list| list.split(',')).map(|name| module.with_file_name(name.trim()));
            imports.insert(module.to_owned(), used.collect());
        }
    }
    while let Some(leaf) =
        imports.iter().find(|(_, used)| used.iter().all(|used| !imports.contains_key(used)))
    {
        imports.remove(&leaf.0.clone());
    }
    assert!(imports.is_empty(), "these are in a circle, or import one: {:?}", imports.keys());
}

#[test]
fn the_state_machines_name_no_clock_no_io_and_no_lock() {
    assert_never_named(
        &["work", "session/machine", "session/transcript", "agent/pi/work/tracker"],
        r"::now\(|\.elapsed\(|now_millis|::mint\b|std::(fs|io|net|process)|tokio|\.canonicalize\(|\.real\(|Mutex",
    );
}

#[test]
fn sessions_and_sources_name_no_agent() {
    assert_never_named(&["session", "source"], r"(?i)\b(pi|senpi|omo|claude|codex)\b");
}

#[test]
fn only_the_http_layer_makes_answers_of_errors() {
    let below_http =
        ["session", "source", "board", "agent", "upstream", "workspace", "store", "process", "work"];
    assert_never_named(&below_http, "ApiError");
}

#[test]
fn no_panic_of_a_task_is_dropped() {
    let discards = r"Ok\(.*=.*join_next|join_next\(\)(\.await)?\.is_some";
    assert_never_named(&[""], discards);
}
