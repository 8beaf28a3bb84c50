//! Stores and reads the exact bytes of files, with none of the conversions that a repository may ask for.

use std::fs::File;
use std::io::Seek;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::command::{Error, Git, input_file};

impl Git {
    /// Returns the id of each file's blob.
    pub(in crate::workspace) async fn store_files(&self, paths: Vec<PathBuf>) -> Result<Vec<String>, Error> {
        if paths.is_empty() {
            return Ok(Vec::new());
        }
        let lines = paths.iter().flat_map(|path| [quoted(path), vec![b'\n']].concat()).collect();
        let store = ["hash-object", "-w", "--no-filters", "--stdin-paths"];
        let ids = self.run_with_input(&store, input_file(lines).await?).await?;
        Ok(ids.split_inclusive(|byte| *byte == b'\n').map(object_id).collect())
    }

    pub(in crate::workspace) async fn store_blob(&self, content: Vec<u8>) -> Result<String, Error> {
        Ok(object_id(
            &self.run_with_input(&["hash-object", "-w", "--stdin"], input_file(content).await?).await?,
        ))
    }

    /// A temporary file with what `git cat-file --batch` writes for these blobs.
    pub(in crate::workspace) async fn read_blobs(&self, ids: &[&str]) -> Result<File, Error> {
        let lines = ids.iter().flat_map(|id| [id.as_bytes(), b"\n"].concat()).collect();
        let mut output = tempfile::tempfile()?;
        self.run_into(&["cat-file", "--batch"], input_file(lines).await?, output.try_clone()?).await?;
        output.rewind()?;
        Ok(output)
    }
}

pub fn object_id(line: &[u8]) -> String {
    String::from_utf8_lossy(line.trim_ascii()).into_owned()
}

/// A path as git takes it in a list, where a colon or a line break could otherwise end it.
pub fn quoted(path: &Path) -> Vec<u8> {
    let escaped = path.as_os_str().as_bytes().iter().flat_map(|byte| match byte {
        b'"' => b"\\\"",
        b'\\' => b"\\\\",
        b'\n' => b"\\n",
        _ => std::slice::from_ref(byte),
    });
    [b"\"", &Vec::from_iter(escaped.copied())[..], b"\""].concat()
}
