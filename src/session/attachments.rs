//! What a prompt carries besides its text: files, images and skills, from the client's form to the agent's.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::wording::fenced;
use crate::agent::pi::Image;
use crate::json::Object;
use crate::opencode::{ApiError, Attachment, FileSource, Payload};
use crate::workspace::files;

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
    mention: Option<Object>,
}

/// Reads the files now, so that history shows what the agent got. This blocks.
pub fn load(named: Vec<Named>) -> Result<Vec<Attachment>, ApiError> {
    let mut room = MAX_ATTACHED_BYTES;
    let load = |(index, Named { uri, name, description, mention }): (usize, Named)| {
        let refuse = |why: String| ApiError::refused(format!("files[{index}]: {why}"));
        let (bytes, declared, source) = fetch(&uri).map_err(refuse)?;
        room = room.checked_sub(bytes.len()).ok_or_else(|| refuse(too_large()))?;
        let mime = match (image_type(&bytes), &source) {
            (Some(image), _) => image,
            _ if declared == DIRECTORY => DIRECTORY,
            _ if str::from_utf8(&bytes).is_ok() && !bytes.contains(&0) => TEXT,
            (None, FileSource::Uri { .. }) => "application/octet-stream",
            (None, FileSource::Inline) => {
                return Err(refuse(format!(
                    "the agent takes text, and PNG, JPEG, GIF and WebP images, but not {declared}"
                )));
            }
        };
        Ok(Attachment {
            data: BASE64_STANDARD.encode(bytes),
            mime: mime.to_owned(),
            source,
            name,
            description,
            mention,
        })
    };
    named.into_iter().enumerate().map(load).collect()
}

/// The message for the agent, and its images.
pub fn for_agent(payload: &Payload) -> (String, Vec<Image>) {
    let (mut text, mut images) = (payload.text.clone(), Vec::new());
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
            images.push(Image { data: file.data.clone(), mime_type: file.mime.clone() });
        } else if file.mime == TEXT {
            let content = BASE64_STANDARD.decode(&file.data).unwrap_or_default();
            text += &format!("\n\nAttached, {name:?}:\n{}", fenced(&String::from_utf8_lossy(&content)));
        } else {
            text += &format!("\n\nThe user points to {name:?}.");
        }
    }
    (text, images)
}

fn too_large() -> String {
    format!("a prompt's files may hold {} MiB together", MAX_ATTACHED_BYTES >> 20)
}

fn fetch(uri: &str) -> Result<(Vec<u8>, String, FileSource), String> {
    if let Some((header, data)) = uri.strip_prefix("data:").and_then(|rest| rest.split_once(',')) {
        let bytes = match header.ends_with(";base64") {
            true => {
                BASE64_STANDARD.decode(data).map_err(|error| format!("its base64 is not valid: {error}"))?
            }
            false => percent_decode_str(data).collect(),
        };
        return Ok((bytes, header.split(';').next().unwrap_or_default().to_owned(), FileSource::Inline));
    }
    let rest = uri.strip_prefix("file://").ok_or("expected a data: or a file:// URI")?;
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (path, source) =
        (percent_decode_str(path).decode_utf8_lossy(), FileSource::Uri { uri: uri.to_owned() });
    if Path::new(&*path).is_dir() {
        return Ok((Vec::new(), DIRECTORY.to_owned(), source));
    }
    let bytes = files::read(Path::new(&*path), MAX_ATTACHED_BYTES).map_err(|error| match error.kind() {
        std::io::ErrorKind::FileTooLarge => too_large(),
        _ => format!("{path} cannot be read: {error}"),
    })?;
    // A selection in an editor comes as the numbers of its first and last lines.
    let line = |name: &str| {
        form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name)?.1.parse::<usize>().ok()
    };
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').take(line("end").unwrap_or(usize::MAX));
    Ok((
        lines.skip(line("start").unwrap_or(1).saturating_sub(1)).flatten().copied().collect(),
        String::new(),
        source,
    ))
}

fn image_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}
