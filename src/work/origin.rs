//! Where a piece of work came from, and how that is stored.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_with::skip_serializing_none;

use super::{Kind, Work};
use crate::opencode::ShellId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "StoredOrigin", into = "StoredOrigin")]
pub enum Origin {
    /// backroom runs it. `keeper` is the command whose keeper holds it: the work itself, unless it is a leftover.
    Command { keeper: ShellId },
    /// An agent runs it, and it ends with that agent. `identity` is `Process::identity` of its first process, once
    /// that is known, so that a later server can end what a crash left.
    Agent { identity: Option<String> },
    /// Another program runs it and reports it.
    Reported,
    /// It is a shell of the upstream OpenCode.
    Upstream,
}

/// The fields of a stored body that give the origin. Every released server reads and writes these.
#[skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
struct StoredOrigin {
    keeper: Option<ShellId>,
    identity: Option<String>,
    #[serde(default)]
    mirrored: bool,
}

impl From<Origin> for StoredOrigin {
    fn from(origin: Origin) -> Self {
        match origin {
            Origin::Command { keeper } => Self { keeper: Some(keeper), ..Self::default() },
            Origin::Agent { identity } => Self { identity, ..Self::default() },
            Origin::Reported => Self::default(),
            Origin::Upstream => Self { mirrored: true, ..Self::default() },
        }
    }
}

impl From<StoredOrigin> for Origin {
    fn from(stored: StoredOrigin) -> Self {
        match stored.keeper {
            Some(keeper) => Self::Command { keeper },
            None if stored.mirrored => Self::Upstream,
            None => Self::Agent { identity: stored.identity },
        }
    }
}

impl Serialize for Work {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Work::serialize(self, serializer)
    }
}

/// In a stored body, only the kind tells reported work from an agent's.
impl<'de> Deserialize<'de> for Work {
    fn deserialize<D: Deserializer<'de>>(body: D) -> Result<Self, D::Error> {
        let mut work = Work::deserialize(body)?;
        if work.kind == Kind::Reported {
            work.origin = Origin::Reported;
        }
        Ok(work)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::json;

    #[test]
    fn each_origin_is_read_from_a_released_body_and_written_back_the_same() {
        let cases = [
            (
                json!({"kind": "command", "keeper": "sh_k"}),
                Origin::Command { keeper: "sh_k".parse().unwrap() },
            ),
            (
                json!({"kind": "terminal", "identity": "b/1/2"}),
                Origin::Agent { identity: Some("b/1/2".into()) },
            ),
            (json!({"kind": "eval"}), Origin::Agent { identity: None }),
            (json!({"kind": "reported"}), Origin::Reported),
            (json!({"kind": "command", "mirrored": true}), Origin::Upstream),
        ];
        for (fields, origin) in cases {
            let mut body = json!({
                "id": "sh_a", "command": "make", "cwd": "/a", "shell": "sh", "location": {"directory": "/a"},
                "realDirectory": "/b", "metadata": {"k": [1]}, "startedAt": 5, "mirrored": false,
                "role": "background", "details": {},
            });
            body.as_object_mut().unwrap().extend(json::object(&fields));
            let work: Work = json::decode(json::encode(&body).as_bytes()).unwrap();
            assert_eq!(work.origin, origin);
            assert_eq!(json::decode::<Value>(json::encode(&work).as_bytes()).unwrap(), body);
        }
    }
}
