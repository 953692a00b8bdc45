//! `--log-file`: a file to append to, which may be an existing windowsnodereset.log.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::host::read_bounded;
use crate::limits::LOG_FILE_BYTES_MAX;

/// Appends log lines to the `--log-file`, in the encoding that the file already has.
pub struct LogFile {
    file: File,
    /// PowerShell has begun the file, and a change of encoding would garble the rest of it.
    is_utf16: bool,
}

impl LogFile {
    /// A file that has grown too large becomes `NAME.1`.
    pub fn open(path: &Path) -> io::Result<Self> {
        let existing = fs::metadata(path).ok().filter(fs::Metadata::is_file);
        if existing.as_ref().is_some_and(|file| file.len() > LOG_FILE_BYTES_MAX) {
            fs::rename(path, path.with_added_extension("1")).ok();
        }
        let file = File::options().append(true).create(true).open(path)?;
        Ok(Self { file, is_utf16: existing.is_some() && read_bounded(path, 1)? == [0xff, 0xfe] })
    }
}

/// Each write is one whole message.
impl Write for &LogFile {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        let utf16 = || {
            String::from_utf8_lossy(message).replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect()
        };
        let bytes: Vec<u8> = if self.is_utf16 { utf16() } else { message.to_vec() };
        (&self.file).write_all(&bytes).map(|()| message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
