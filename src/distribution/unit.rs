//! A systemd unit as its files have it, also while it is stopped.

use super::Disk;

pub const OWN_UNITS: &str = "/etc/systemd/system";
/// The first that has a unit counts.
const UNIT_FOLDERS: [&str; 3] = [OWN_UNITS, "/usr/local/lib/systemd/system", "/usr/lib/systemd/system"];

/// Holds a systemd unit's command line and variables, read from its files without asking systemd.
pub struct Unit {
    /// Its own, its drop-ins, and its environment files.
    pub files: Vec<String>,
    /// A later one overrides an earlier.
    pub variables: Vec<(String, String)>,
    /// With no variable filled in.
    pub command: Vec<String>,
}

impl Unit {
    pub fn read(disk: &Disk, name: &str) -> Self {
        let own = UNIT_FOLDERS.iter().map(|folder| format!("{folder}/{name}.service")).find(|file| disk.has(file));
        let drop_ins = UNIT_FOLDERS.iter().rev().flat_map(|folder| disk.list(&format!("{folder}/{name}.service.d")));
        let files: Vec<String> = own.into_iter().chain(drop_ins.filter(|file| file.ends_with(".conf"))).collect();
        let lines: Vec<_> = files.iter().flat_map(|file| assignments(&disk.text(file))).collect();
        let mut unit = Self { files, variables: Vec::new(), command: Vec::new() };
        for (key, value) in lines {
            match key.as_str() {
                "ExecStart" => unit.command = words(&value),
                "Environment" => unit.variables.extend(assignments(&words(&value).join("\n"))),
                "EnvironmentFile" => {
                    let file = unit.files.push_mut(value.trim_start_matches('-').replace("%N", name));
                    unit.variables.extend(assignments(&disk.text(file)));
                }
                _ => {}
            }
        }
        unit
    }
}

/// Splits a command line as a shell or systemd would, as far as quotes and continued lines go.
pub fn words(line: &str) -> Vec<String> {
    let (mut words, mut word, mut quote) = (Vec::new(), String::new(), None);
    for c in line.replace("\\\n", " ").chars().chain([' ']) {
        match (quote, c) {
            (None, '\'' | '"') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, _) if c.is_whitespace() => words.extend((!word.is_empty()).then(|| std::mem::take(&mut word))),
            _ => word.push(c),
        }
    }
    words
}

/// Each `--key=value` and `--key value`, without the dashes.
pub fn flags(words: &[String]) -> impl DoubleEndedIterator<Item = (String, String)> {
    words.iter().enumerate().filter(|(_, word)| word.starts_with('-')).map(|(place, word)| {
        let next = words.get(place + 1).filter(|next| !next.starts_with('-')).map_or("true", String::as_str);
        let (key, value) = word.split_once('=').unwrap_or((word, next));
        (key.trim_start_matches('-').to_owned(), value.to_owned())
    })
}

/// The `KEY=value` lines of a unit or of an environment file.
pub fn assignments(text: &str) -> Vec<(String, String)> {
    let joined = text.replace("\\\n", " ");
    let lines = joined.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    let unquoted = |value: &str| {
        let inside = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
        inside.unwrap_or(value).to_owned()
    };
    lines
        .filter_map(|line| line.split_once('='))
        .map(|(key, value)| {
            (key.trim().to_owned(), if key.trim() == "Environment" { value.to_owned() } else { unquoted(value.trim()) })
        })
        .collect()
}
