//! An MCP server's question as a form, and the person's answer as MCP's result.

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::agent::{Answer, Question};
use crate::json::{Object, lenient};
use crate::opencode::{self, Choice, Decision, Field, FieldKind};

/// The key of the one field of a question that asks only for a yes or a no.
const CONSENT_KEY: &str = "accept";

/// The aliases are Claude Code's names.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Elicitation {
    #[serde(alias = "mcp_server_name")]
    pub server_name: String,
    pub message: String,
    /// A page at which the person is to do something.
    url: Option<String>,
    #[serde(default, alias = "requested_schema")]
    requested_schema: Schema,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Schema {
    #[serde(rename = "type", deserialize_with = "lenient")]
    kind: String,
    title: Option<String>,
    description: Option<String>,
    default: Value,
    properties: IndexMap<String, Schema>,
    #[serde(deserialize_with = "lenient")]
    required: Vec<String>,
    items: Option<Box<Schema>>,
    #[serde(rename = "enum", deserialize_with = "lenient")]
    values: Vec<String>,
    #[serde(alias = "anyOf", deserialize_with = "lenient")]
    one_of: Vec<TitledValue>,
}

#[derive(Debug, Deserialize)]
struct TitledValue {
    #[serde(rename = "const")]
    value: String,
    title: String,
}

impl Elicitation {
    pub fn question(&self) -> Question {
        let Self { server_name, message, url, requested_schema: schema } = self;
        let field = |(key, property): (&String, &Schema)| property.field(key, schema.required.contains(key));
        let mut fields: Vec<_> = schema.properties.iter().map(field).collect();
        if fields.is_empty() {
            fields.push(Field {
                key: CONSENT_KEY.to_owned(),
                kind: FieldKind::Boolean,
                title: Some(message.clone()),
                description: url.as_ref().map(|url| format!("It asks you to open {url}")),
                required: Some(true),
                ..Field::default()
            });
        }
        Question::Form { title: format!("{server_name}: {message}"), fields }
    }

    pub fn result(&self, answer: &Answer) -> Value {
        let properties = &self.requested_schema.properties;
        let content = match answer {
            Answer::Cancelled => return json!({"action": "cancel"}),
            Answer::Permission { decision, .. } => (*decision != Decision::Reject).then(Object::new),
            Answer::Form(answers) if properties.is_empty() => {
                (answers.get(CONSENT_KEY) == Some(&opencode::Answer::Truth(true))).then(Object::new)
            }
            Answer::Form(answers) => {
                let value =
                    |(key, answer): (&String, _)| Some((key.clone(), properties.get(key)?.value_of(answer)));
                Some(answers.iter().filter_map(value).collect())
            }
        };
        content.map_or_else(
            || json!({"action": "decline"}),
            |content| json!({"action": "accept", "content": content}),
        )
    }
}

impl Schema {
    fn field(&self, key: &str, is_required: bool) -> Field {
        let item = self.items.as_deref().unwrap_or(self);
        let plain = item.values.iter().map(|value| Choice::new(value, None));
        let titled = |one: &TitledValue| Choice { label: one.title.clone(), ..Choice::new(&one.value, None) };
        let choices: Vec<_> = plain.chain(item.one_of.iter().map(titled)).collect();
        Field {
            key: key.to_owned(),
            kind: match &*self.kind {
                "boolean" => FieldKind::Boolean,
                "array" if !choices.is_empty() => FieldKind::Multiselect,
                _ => FieldKind::String,
            },
            title: Some(self.title.clone().unwrap_or_else(|| key.to_owned())),
            description: self.description.clone(),
            required: Some(is_required),
            default: self.default.as_str().filter(|_| self.kind == "string").map(str::to_owned),
            options: (!choices.is_empty()).then_some(choices),
            ..Field::default()
        }
    }

    /// A form has only text for the fields that the server wants as numbers.
    fn value_of(&self, answer: &opencode::Answer) -> Value {
        match (&*self.kind, answer) {
            ("number" | "integer", opencode::Answer::Text(text)) => {
                text.trim().parse().map_or_else(|_| json!(text), Value::Number)
            }
            _ => json!(answer),
        }
    }
}
