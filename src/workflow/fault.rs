//! What is wrong with something that a user wrote, and where.

use std::fmt;

/// A mistake, with its line once that is known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    pub line: Option<u32>,
    pub message: String,
}

impl Fault {
    pub fn new(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into() }
    }

    /// Places the fault, unless something closer to it has already. Line 0 means "not in a file".
    pub fn at(mut self, line: u32) -> Self {
        self.line = self.line.or((line > 0).then_some(line));
        self
    }

    /// Says what the fault is about: `about: message`.
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.message = format!("{subject}: {}", self.message);
        self
    }

    pub fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        Self::new(format!("unknown {what} `{name}`{}", suggest(name, known)))
    }

    pub fn in_file(self, file: impl fmt::Display) -> Invalid {
        Invalid(match self.line {
            Some(line) => format!("{file}:{line}: {}", self.message),
            None => format!("{file}: {}", self.message),
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fault {}

/// Input that is refused before anything starts.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// The end of a message about an unknown name: the nearest known one, or else a short list.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED_MAX: usize = 24;
    let known: Vec<&str> = known.into_iter().collect();
    let typed = name.chars().take(crate::limits::NAME_BYTES_MAX).collect::<String>().to_lowercase();
    let distance = |candidate: &str| strsim::damerau_levenshtein(&typed, &candidate.to_lowercase());
    let mut ranked: Vec<(usize, &str)> = known.iter().map(|&candidate| (distance(candidate), candidate)).collect();
    ranked.sort_by_key(|&(distance, _)| distance);
    match ranked[..] {
        [] => "; there are none".to_owned(),
        [(distance, nearest), ..] if distance <= typed.len().div_ceil(3) => format!("; did you mean `{nearest}`?"),
        [(_, first), (_, second), (_, third), ..] if known.len() > LISTED_MAX => {
            format!("; the nearest of {} are: {first}, {second}, {third}", known.len())
        }
        _ => format!("; use one of: {}", known.join(", ")),
    }
}
