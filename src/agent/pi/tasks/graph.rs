//! Which tasks wait for which, from a snapshot of the session's workflows.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

const MAX_DEPENDENCIES: usize = 64;

#[derive(Deserialize)]
struct Run {
    nodes: Vec<Node>,
    edges: Vec<Edge>,
}

#[derive(Deserialize)]
struct Node {
    id: String,
    /// A node has none until its subagent is created.
    task_id: Option<String>,
}

#[derive(Deserialize)]
struct Edge {
    from: String,
    to: String,
}

/// By the id of the task that waits. A run of an unexpected shape costs only itself.
pub fn dependencies(snapshot: &Value) -> HashMap<String, Vec<String>> {
    let mut dependencies = HashMap::<String, Vec<String>>::new();
    let runs = snapshot["runs"].as_array().into_iter().flatten();
    for run in runs.filter_map(|run| Run::deserialize(run).ok()) {
        let tasks: HashMap<_, _> =
            run.nodes.iter().filter_map(|node| Some((&node.id, node.task_id.as_ref()?))).collect();
        for edge in &run.edges {
            if let (Some(&earlier), Some(&later)) = (tasks.get(&edge.from), tasks.get(&edge.to)) {
                let waits_for = dependencies.entry(later.clone()).or_default();
                if waits_for.len() < MAX_DEPENDENCIES {
                    waits_for.push(earlier.clone());
                }
            }
        }
    }
    dependencies
}
