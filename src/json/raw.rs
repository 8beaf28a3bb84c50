//! JSON that we keep and hand back without looking into it. As text it takes a hundredth of the memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

use super::Object;

/// Any JSON value, as compact text. Clones share the text.
#[derive(Clone, Debug, Serialize)]
#[serde(transparent)]
pub struct Raw(Arc<RawValue>);

impl Raw {
    pub fn new(value: &impl Serialize) -> Self {
        Self(super::raw(value).into())
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, super::Error> {
        super::decode_record(self.text().as_bytes())
    }
}

impl PartialEq for Raw {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

/// `RawValue` itself cannot be read inside a flattened struct or a tagged enum, so the value is written out again.
impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = serde_json::value::to_raw_value(&serde_transcode::Transcoder::new(deserializer));
        Ok(Self(text.map_err(D::Error::custom)?.into()))
    }
}

/// A JSON object as text, such as a client's metadata.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(transparent)]
pub struct RawObject(Raw);

impl RawObject {
    pub fn text(&self) -> &str {
        self.0.text()
    }

    pub fn is_empty(&self) -> bool {
        self.text() == "{}"
    }

    /// The value of a key, if there is one of this type.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        super::decode_record(self.fields().get(key)?.get().as_bytes()).ok()
    }

    /// A copy in which `key` has this value.
    pub fn with(&self, key: &str, value: &impl Serialize) -> Self {
        let value = super::raw(value);
        let mut fields = self.fields();
        fields.insert(key.to_owned(), &value);
        Self(Raw::new(&fields))
    }

    pub fn without(&self, key: &str) -> Self {
        let mut fields = self.fields();
        fields.remove(key);
        Self(Raw::new(&fields))
    }

    fn fields(&self) -> BTreeMap<String, &RawValue> {
        serde_json::from_str(self.text()).expect("the text was written from an object")
    }
}

impl Default for RawObject {
    fn default() -> Self {
        Object::new().into()
    }
}

impl From<Object> for RawObject {
    fn from(object: Object) -> Self {
        Self(Raw::new(&object))
    }
}

impl<'de> Deserialize<'de> for RawObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = Raw::deserialize(deserializer)?;
        if raw.text().starts_with('{') { Ok(Self(raw)) } else { Err(D::Error::custom("expected an object")) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::decode;

    #[test]
    fn an_object_is_kept_inside_a_tagged_enum_and_its_keys_can_be_changed() {
        #[derive(Deserialize)]
        #[serde(tag = "type")]
        enum Tagged {
            Note { metadata: RawObject },
        }
        let text = br#"{"type":"Note","metadata":{"b": [1, 2.5, null], "a": {"x": "\ud83d"}}}"#;
        let Tagged::Note { metadata } = decode(text).unwrap();
        assert_eq!(metadata.text(), "{\"b\":[1,2.5,null],\"a\":{\"x\":\"\u{fffd}\"}}");
        assert_eq!(metadata.without("a").with("c", &7).text(), r#"{"b":[1,2.5,null],"c":7}"#);
        assert_eq!(metadata.with("c", &7).get::<u8>("c"), Some(7));
        assert!(decode::<RawObject>(b"[]").unwrap_err().to_string().contains("expected an object"));
    }
}
