//! What a prompt carries besides its text: files, images and skills, from the client's form to the agent's.

use std::io;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use data_url::DataUrl;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::wording::fenced;
use crate::agent::Image;
use crate::json::RawObject;
use crate::opencode::{Attachment, FileSource, Payload};
use crate::util::{blocking, blocking_if_large, folder, read_limited};

/// How much one prompt's files may hold together. Agents take a line of 16 Mi characters, and base64 adds a third.
const MAX_ATTACHED_BYTES: usize = 10 << 20;
const DIRECTORY: &str = "application/x-directory";
const TEXT: &str = "text/plain";

/// A file as a client names it: a `data:` or a `file:` URI.
#[derive(Deserialize)]
pub struct Named {
    uri: String,
    name: Option<String>,
    description: Option<String>,
    mention: Option<RawObject>,
}

#[derive(Debug, thiserror::Error)]
#[error("files[{index}]: {problem}")]
pub struct Error {
    index: usize,
    problem: Problem,
}

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("a prompt's files may hold {} MiB together", MAX_ATTACHED_BYTES >> 20)]
    TooLarge,
    #[error("expected a data: or a file:// URI")]
    UnknownScheme,
    #[error("its base64 is not valid: {0}")]
    InvalidBase64(#[from] data_url::forgiving_base64::InvalidBase64),
    #[error("{path} cannot be read: {source}")]
    Unreadable { path: String, source: io::Error },
    #[error("the agent takes text, and PNG, JPEG, GIF and WebP images, but not {0}")]
    UnsupportedType(String),
    #[error(transparent)]
    Folder(#[from] folder::Unresponsive),
}

/// Reads the files now, so that history shows what the agent got.
pub async fn load(named: Vec<Named>) -> Result<Vec<Attachment>, Error> {
    let mut room = MAX_ATTACHED_BYTES;
    let mut attachments = Vec::new();
    for (index, Named { uri, name, description, mention }) in named.into_iter().enumerate() {
        let (bytes, mime, source) = fetch(uri).await.map_err(|problem| Error { index, problem })?;
        room = room.checked_sub(bytes.len()).ok_or(Error { index, problem: Problem::TooLarge })?;
        let data = blocking_if_large(bytes.len(), || BASE64_STANDARD.encode(bytes)).await;
        attachments.push(Attachment { data, mime: mime.to_owned(), source, name, description, mention });
    }
    Ok(attachments)
}

/// The message for the agent, and its images.
pub fn for_agent(payload: &Payload) -> (String, Vec<Image>) {
    let mut text = payload.text.clone();
    let mut images = Vec::new();
    for skill in &payload.skills {
        text += &format!("\n\nFollow the skill {:?}:\n{}", skill.name, fenced(&skill.text));
    }
    for file in &payload.files {
        let name = match &file.source {
            FileSource::Uri { uri } => {
                percent_decode_str(uri.trim_start_matches("file://")).decode_utf8_lossy()
            }
            FileSource::Inline => file.name.as_deref().unwrap_or("attachment").into(),
        };
        if file.mime.starts_with("image/") {
            images.push(Image { data: file.data.clone(), mime: file.mime.clone() });
        } else if file.mime == TEXT {
            let content = BASE64_STANDARD.decode(&file.data).unwrap_or_default();
            text += &format!("\n\nAttached, {name:?}:\n{}", fenced(&String::from_utf8_lossy(&content)));
        } else {
            text += &format!("\n\nThe user points to {name:?}.");
        }
    }
    (text, images)
}

/// What a URI names, with its media type.
type Content = (Vec<u8>, &'static str, FileSource);

async fn fetch(uri: String) -> Result<Content, Problem> {
    let Some(rest) = uri.strip_prefix("file://") else { return blocking(move || decode(&uri)).await };
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (path, query) = (percent_decode_str(path).decode_utf8_lossy().into_owned(), query.to_owned());
    folder::read(path.clone(), move || read(uri, path, &query)).await?
}

fn decode(uri: &str) -> Result<Content, Problem> {
    let url = DataUrl::process(uri).map_err(|_| Problem::UnknownScheme)?;
    let (bytes, _) = url.decode_to_vec()?;
    let declared = url.mime_type();
    let unsupported = || Problem::UnsupportedType(format!("{}/{}", declared.type_, declared.subtype));
    let mime = media_type(&bytes).ok_or_else(unsupported)?;
    Ok((bytes, mime, FileSource::Inline))
}

fn read(uri: String, path: String, query: &str) -> Result<Content, Problem> {
    if Path::new(&path).is_dir() {
        return Ok((Vec::new(), DIRECTORY, FileSource::Uri { uri }));
    }
    let bytes = read_limited(Path::new(&path), MAX_ATTACHED_BYTES).map_err(|source| match source.kind() {
        io::ErrorKind::FileTooLarge => Problem::TooLarge,
        _ => Problem::Unreadable { path, source },
    })?;
    let bytes = select_lines(&bytes, query);
    let mime = media_type(&bytes).unwrap_or("application/octet-stream");
    Ok((bytes, mime, FileSource::Uri { uri }))
}

/// A selection in an editor comes as the numbers of its first and last lines.
fn select_lines(bytes: &[u8], query: &str) -> Vec<u8> {
    let number =
        |name: &str| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name)?.1.parse().ok();
    let first: usize = number("start").unwrap_or(1);
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').take(number("end").unwrap_or(usize::MAX));
    lines.skip(first.saturating_sub(1)).collect::<Vec<_>>().concat()
}

/// `None` for content that is neither text nor an image that models take.
fn media_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ if str::from_utf8(bytes).is_ok() && !bytes.contains(&0) => Some(TEXT),
        _ => None,
    }
}
