//! A folder of small, private text files, on its way from one machine to another.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::ssh::is_word_of;
use super::{read_bounded, write_atomically};
use crate::limits::DOCUMENT_BYTES_MAX;

/// `file.send` packs a folder's files into this, and nodesaga on the other machine unpacks them.
#[derive(Serialize, Deserialize)]
pub struct FileBundle {
    /// Where it is going.
    pub folder: String,
    /// By their names.
    pub files: BTreeMap<String, String>,
}

impl FileBundle {
    pub fn pack(from: &Path, folder: String) -> io::Result<Self> {
        let (mut files, mut room) = (BTreeMap::new(), DOCUMENT_BYTES_MAX);
        for entry in from.read_dir()? {
            let (name, path) = entry.map(|entry| (entry.file_name().display().to_string(), entry.path()))?;
            if !path.is_file() {
                return Err(io::Error::other(format!("{name} is not a regular file")));
            }
            let bytes = read_bounded(&path, room)?;
            let too_much = || io::Error::other(format!("it is over the limit of {} MiB", DOCUMENT_BYTES_MAX >> 20));
            room = room.checked_sub(bytes.len() + name.len()).ok_or_else(too_much)?;
            let text = String::from_utf8(bytes).map_err(|_| io::Error::other(format!("{name} is not UTF-8 text")))?;
            files.insert(name, text);
        }
        Ok(Self { folder, files })
    }

    /// Each file is replaced atomically, and only its owner can read it.
    pub fn unpack(&self, into: &Path) -> io::Result<()> {
        if let Some(name) = self.files.keys().find(|name| !is_word_of(name, "._-") || name.starts_with('.')) {
            return Err(io::Error::other(format!("`{name}` is not a plain name for a file")));
        }
        self.files.iter().try_for_each(|(name, text)| write_atomically(&into.join(name), text.as_bytes(), Some(0o600)))
    }
}
