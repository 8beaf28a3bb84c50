//! Ids: a prefix, 12 hex digits that sort by time, and 14 random letters and digits.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::{AtomicI64, Ordering};

use rand::distr::{Alphanumeric, SampleString};
use serde::{Deserialize, Serialize};

use crate::util::now_millis;

const MAX_ID_BYTES: usize = 128;

#[derive(Debug, thiserror::Error)]
#[error("expected an id made of \"{0}\" and then letters, digits, \"-\" or \"_\"")]
pub struct MalformedId(&'static str);

/// Milliseconds times 4096 plus a counter, so that it rises with every call.
fn next_stamp() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    LAST.fetch_max(now_millis() << 12, Ordering::Relaxed);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

macro_rules! id {
    ($name:ident, $prefix:literal, $stamp:expr) => {
        id!($name, $prefix);

        impl $name {
            pub fn mint() -> Self {
                let random = Alphanumeric.sample_string(&mut rand::rng(), 14);
                Self(format!("{}{:012x}{random}", $prefix, $stamp & 0xffff_ffff_ffff))
            }
        }
    };
    ($name:ident, $prefix:literal) => {
        /// Safe as a file name and in a URL.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = MalformedId;

            fn try_from(text: String) -> Result<Self, MalformedId> {
                let plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
                let valid = plain && text.starts_with($prefix) && text.len() <= MAX_ID_BYTES;
                valid.then_some(Self(text)).ok_or(MalformedId($prefix))
            }
        }

        impl FromStr for $name {
            type Err = MalformedId;

            fn from_str(text: &str) -> Result<Self, MalformedId> {
                text.to_owned().try_into()
            }
        }

        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id!(ShellId, "sh_", next_stamp());
id!(MessageId, "msg_", next_stamp());
id!(PermissionId, "per_");
id!(FormId, "frm_");
id!(EventId, "evt_", next_stamp());
id!(SessionId, "ses_", !next_stamp());

/// FNV-1a, which unlike the standard hasher is the same in every build.
pub(super) fn stable_hash(text: &str) -> u64 {
    text.bytes()
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

impl SessionId {
    /// The session of a subagent. `root` is the session whose agent runs it, at whatever depth.
    pub fn of_subagent(root: &Self, subagent: &str) -> Self {
        Self::derived(&[root, subagent])
    }

    /// The same id whenever the parts are the same.
    pub fn derived(parts: &[&str; 2]) -> Self {
        Self(format!("ses_{:010x}{:016x}", stable_hash(parts[0]) >> 24, stable_hash(parts[1])))
    }
}

impl MessageId {
    /// The event from which clients derive this id.
    pub fn event_id(&self) -> EventId {
        EventId(self.0.replacen("msg_", "evt_", 1))
    }
}

impl EventId {
    /// The id that clients give a message which this event creates without naming one.
    pub fn message_id(&self) -> MessageId {
        MessageId(self.0.replacen("evt_", "msg_", 1))
    }

    pub fn permission_id(&self) -> PermissionId {
        PermissionId(self.0.replacen("evt_", "per_", 1))
    }

    pub fn form_id(&self) -> FormId {
        FormId(self.0.replacen("evt_", "frm_", 1))
    }

    pub fn shell_id(&self) -> ShellId {
        ShellId(self.0.replacen("evt_", "sh_", 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_sort_by_time_and_sessions_newest_first() {
        assert!(ShellId::mint() < ShellId::mint());
        assert!(SessionId::mint() > SessionId::mint());
        assert_eq!(ShellId::mint().len(), "sh_".len() + 26);
    }

    #[test]
    fn an_id_cannot_leave_its_folder() {
        for text in ["sh_../x", "sh_a/b", "sh_\0", "ses_a", ""] {
            assert!(text.parse::<ShellId>().is_err(), "{text}");
        }
    }
}
