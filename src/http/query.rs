//! A request's query string. Each refusal names the parameter at fault.

use std::convert::Infallible;
use std::fmt::Display;
use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::Uri;
use axum::http::request::Parts;
use serde::de::DeserializeOwned;

use super::reply::Answer;
use crate::json;
use crate::opencode::{ApiError, RequestPart};

/// The largest integer that a JavaScript client can hold.
const MAX_COUNT: f64 = 9_007_199_254_740_991.0;

pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn of(uri: &Uri) -> Self {
        Self(form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(key, _)| key == name).map(|(_, value)| &**value)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }

    pub fn parse<T: FromStr<Err: Display>>(&self, name: &str) -> Answer<Option<T>> {
        match self.all(name).collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [value] => value.parse().map(Some).map_err(|error| Self::fault(name, error)),
            _ => Err(Self::fault(name, "it is given more than once")),
        }
    }

    /// A whole number, written as JavaScript may write it.
    pub fn count(&self, name: &str) -> Answer<Option<u64>> {
        match self.parse::<f64>(name) {
            Ok(None) => Ok(None),
            Ok(Some(number)) if (0.0..=MAX_COUNT).contains(&number) && number.fract() == 0.0 => {
                Ok(Some(number as u64))
            }
            _ => Err(Self::fault(name, "expected one whole number, from 0 to 2^53-1")),
        }
    }

    /// One of an enum's names.
    pub fn choice<T: DeserializeOwned>(&self, name: &str) -> Answer<Option<T>> {
        let read =
            |word: String| serde_json::from_value(word.into()).map_err(|error| Self::fault(name, error));
        self.parse(name)?.map(read).transpose()
    }

    pub fn cursor<T: DeserializeOwned>(&self) -> Answer<Option<T>> {
        self.text("cursor")
            .map(|text| json::decode_cursor(text).ok_or_else(ApiError::invalid_cursor))
            .transpose()
    }

    fn fault(name: &str, reason: impl Display) -> ApiError {
        ApiError::malformed(RequestPart::Query, format!("{name}: {reason}"))
    }
}

impl<S: Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of(&parts.uri))
    }
}
