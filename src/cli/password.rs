//! The server's password, and other secrets.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use crate::process::children::OWN_PASSWORD_VARIABLES;

pub fn given_password() -> Option<String> {
    OWN_PASSWORD_VARIABLES.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

/// 256 random bits.
pub fn secret() -> String {
    BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>())
}
