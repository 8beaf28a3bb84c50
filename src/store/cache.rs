//! The `cache` table: what can be fetched again, such as an agent's models.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Database;
use super::sql::bodies;
use super::write::Write;
use crate::json;

#[derive(Clone)]
pub struct CacheTable(pub(super) Arc<Database>);

impl CacheTable {
    pub async fn get<T: DeserializeOwned + Send + 'static>(&self, key: String) -> Option<T> {
        self.0.read(move |db| bodies(db, "SELECT body FROM cache WHERE key = ?", [key])).await.ok()?.pop()
    }

    pub fn put(&self, key: String, value: &impl Serialize) {
        self.0.queue([Write::Cache { key, body: json::encode(value) }]);
    }
}
