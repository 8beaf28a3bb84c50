//! Imports point down the layers of `docs/architecture.md`, never up or across.

use std::path::{Path, PathBuf};

/// From the top.
const LAYERS: [&[&str]; 13] = [
    &["fuzz", "lib", "main"],
    &["cli"],
    &["http"],
    &["session"],
    &["source"],
    &["board"],
    &["agent", "upstream", "workspace"],
    &["store"],
    &["process"],
    &["log"],
    &["work", "events"],
    &["opencode"],
    &["json", "lines", "util"],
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

#[test]
fn imports_point_down_and_the_ledger_has_no_clock_and_no_io() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let import = regex::Regex::new(r"crate::(\w+|\{)").unwrap();
    let impure = regex::Regex::new(r"::now\(|now_millis|std::(fs|io|net|process)|tokio").unwrap();
    for file in sources(root.clone()) {
        let inside = file.strip_prefix(&root).unwrap().with_extension("");
        let module = inside.iter().next().unwrap().to_str().unwrap();
        let source = std::fs::read_to_string(&file).unwrap();
        let each_module = |found: regex::Captures| match &found[1] {
            "{" => {
                let list = source[found.get(1).unwrap().end()..].split('}').next().unwrap();
                list.split(',').map(|name| name.trim().to_owned()).collect()
            }
            name => vec![name.to_owned()],
        };
        for used in import.captures_iter(&source).flat_map(each_module) {
            assert!(
                used == module || depth(&used) > depth(module),
                "{} uses crate::{used}",
                inside.display()
            );
        }
        let is_core = module == "work" && !inside.ends_with("tests") || inside.ends_with("omo/tracker");
        assert!(!is_core || !impure.is_match(&source), "{} reads a clock or does I/O", inside.display());
    }
}
