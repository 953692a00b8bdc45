//! From the bytes that an editor saved to text.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use crate::limits::DOCUMENT_BYTES_MAX;
use crate::workflow::Fault;

/// Decodes UTF-8 or UTF-16, with or without a byte order mark, and gives every line a plain `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, Fault> {
    if bytes.len() > DOCUMENT_BYTES_MAX {
        return Err(Fault::new(format!("the file is over the limit of {} MiB", DOCUMENT_BYTES_MAX >> 20)));
    }
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or(match bytes {
        [1..=255, 0, ..] => (UTF_16LE, 0),
        [0, 1..=255, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    });
    let (text, malformed) = encoding.decode_without_bom_handling(&bytes[mark..]);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let first_bad = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER));
    match first_bad {
        None => Ok(text),
        Some(offset) => {
            let line = text[..offset].matches('\n').count() + 1;
            let fault = Fault::new(format!("this is not {} text; save the file as UTF-8", encoding.name()));
            Err(fault.at(u32::try_from(line).unwrap_or(0)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let clean = "name: café\nx: 1\n";
        let windows = clean.replace('\n', "\r\n");
        let marked = format!("\u{feff}{windows}");
        let saved: [Vec<u8>; 5] = [
            windows.clone().into(),
            marked.clone().into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        ];
        for bytes in saved {
            assert_eq!(decode(&bytes).unwrap(), clean);
        }
    }

    #[test]
    fn another_code_page_is_refused_at_its_line() {
        assert_eq!(decode(b"a: 1\nb: caf\xe9\n").unwrap_err().line, Some(2));
    }
}
