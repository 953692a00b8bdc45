//! The one-line result that Azure's Windows provisioning reads from `provision.complete`.

use std::io;
use std::path::Path;

use crate::host::{read_bounded, write_atomically};
use crate::workflow::{ExitCode, document};

const LINE_CHARS_MAX: usize = 240;
/// These say that there is no result yet, so a later one may replace them.
const PROVISIONAL: [ExitCode; 5] =
    [ExitCode::PAUSED, ExitCode::INTERRUPTED, ExitCode::REBOOT_PENDING, ExitCode::NOT_FINISHED, ExitCode::BUSY];

fn opening(code: &ExitCode) -> String {
    format!("ExitCode: |{}|, Output: |{}|, Error: |", code.number, code.name)
}

/// ASCII only, since that reads the same in every ANSI code page.
fn line(code: &ExitCode, message: &str) -> String {
    if *code == ExitCode::SUCCESS {
        return "0\r\n".to_owned();
    }
    let mut line = opening(code);
    for c in message.chars() {
        let piece = match c {
            '|' => "%7C".to_owned(),
            _ if c.is_control() => " ".to_owned(),
            _ if c.is_ascii() => c.to_string(),
            _ => "?".to_owned(),
        };
        if line.len() + piece.len() + "|".len() > LINE_CHARS_MAX {
            break;
        }
        line += &piece;
    }
    line + "|\r\n"
}

/// Returns false, and leaves the file alone, where that would turn a recorded failure into anything less.
pub fn write(path: &Path, code: &ExitCode, message: &str) -> io::Result<bool> {
    let present = read_bounded(path, 4 * LINE_CHARS_MAX).unwrap_or_default();
    let present = document::decode(&present).unwrap_or_else(|_| String::from_utf8_lossy(&present).into_owned());
    let holds_failure =
        present.starts_with("ExitCode: |") && !PROVISIONAL.iter().any(|code| present.starts_with(&opening(code)));
    if holds_failure && (*code == ExitCode::SUCCESS || PROVISIONAL.contains(code)) {
        return Ok(false);
    }
    write_atomically(path, line(code, message).as_bytes(), None).map(|()| true)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_line_is_one_line_and_is_cut_between_characters() {
        assert_eq!(line(&ExitCode::FAILED, "a|b\né"), "ExitCode: |1|, Output: |FAILED|, Error: |a%7Cb ?|\r\n");
        for padding in 0..3 {
            let cut = line(&ExitCode::FAILED, &("x".repeat(padding) + &"|".repeat(300)));
            assert!((238..=240).contains(&cut.trim_end().len()) && cut.ends_with("%7C|\r\n"), "{cut}");
        }
    }

    #[test]
    fn a_failure_stays_but_a_wait_for_a_reboot_does_not() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("provision.complete");
        let codes = [ExitCode::REBOOT_PENDING, ExitCode::SUCCESS, ExitCode::FAILED, ExitCode::BUSY, ExitCode::SUCCESS];
        assert_eq!(codes.map(|code| write(&path, &code, "why").unwrap()), [true, true, true, false, false]);
    }
}
