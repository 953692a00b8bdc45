//! Text for a terminal.

use crate::workflow::HumanDuration;

/// Shows control characters instead of obeying them. Line breaks and tabs stay.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (c.is_control() && c != '\n' && c != '\t') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

pub fn one_line(text: &str) -> String {
    printable(&text.replace("\r\n", " ").replace(['\n', '\t'], " "))
}

/// As precise as anyone cares about: `40ms`, `2.5s`, `3m20s`.
pub fn duration(ms: u64) -> String {
    match ms {
        1000..60_000 => format!("{}.{}s", ms / 1000, ms % 1000 / 100),
        60_000.. => HumanDuration::seconds(ms / 1000).to_string(),
        _ => format!("{ms}ms"),
    }
}

/// Aligns the columns. Each cell becomes one printable line.
pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let rows: Vec<[String; COLUMNS]> = std::iter::once(header.map(str::to_owned))
        .chain(rows.into_iter().map(|row| row.map(|cell| one_line(&cell))))
        .collect();
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let mut text = String::new();
    for row in &rows {
        let cells = row.iter().zip(widths).take(COLUMNS - 1).map(|(cell, width)| format!("{cell:width$}  "));
        text += cells.chain(row.last().cloned()).collect::<String>().trim_end();
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cell_cannot_steer_the_terminal_or_break_the_table() {
        let rows = [["\x1b[2Jé".to_owned(), "a\r\nb\u{9b}".to_owned()]];
        assert_eq!(table(["A", "B"], rows), "A           B\n\\u{1b}[2Jé  a b\\u{9b}\n");
    }
}
