//! The `cache` table: what can be fetched again, such as an agent's models.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use super::database::bodies;
use super::write::Write;
use crate::json;

impl Store {
    pub async fn cached<T: DeserializeOwned + Send + 'static>(&self, key: String) -> Option<T> {
        self.read(move |db| bodies(db, "SELECT body FROM cache WHERE key = ?", [key])).await.ok()?.pop()
    }

    pub fn cache(&self, key: String, value: &impl Serialize) {
        self.queue([Write::Cache { key, body: json::encode(value) }]);
    }
}
