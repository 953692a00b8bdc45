//! Versions as people type them: `1.30`, `v1.33.4`, `1.33.4+rke2r1`.

/// A version taken apart, so that templates compare `1.9` and `1.10` by their numbers.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    numbers: [u32; 4],
    /// A release comes after its candidates, and before its builds: `1.30.2-eks-1` or `5.15.0-91-generic`.
    is_release: bool,
    /// Each run of other characters with the number after it, so that `rke2r10` comes after `rke2r9`.
    suffix: Vec<(String, u128)>,
}

impl Version {
    pub fn minor(&self) -> u32 {
        self.numbers[1]
    }

    pub fn parse(text: &str) -> Option<Self> {
        let bare = text.trim().strip_prefix('v').unwrap_or(text.trim());
        let (dotted, mut rest) = bare.split_at(bare.find(['-', '+']).unwrap_or(bare.len()));
        let parts: Vec<u32> = dotted.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        if !(2..=4).contains(&parts.len())
            || rest.len() == 1
            || !rest.chars().all(|c| c.is_ascii_alphanumeric() || ".-+".contains(c))
        {
            return None;
        }
        let numbers = std::array::from_fn(|place| parts.get(place).copied().unwrap_or(0));
        let is_named =
            |name: &&str| rest.strip_prefix('-').is_some_and(|rest| rest.to_ascii_lowercase().starts_with(name));
        let (is_release, mut suffix) = (!["alpha", "beta", "rc", "pre", "dev"].iter().any(is_named), Vec::new());
        while !rest.is_empty() {
            let (word, after) = rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
            let (digits, after) = after.split_at(after.find(|c: char| !c.is_ascii_digit()).unwrap_or(after.len()));
            suffix.push((word.to_owned(), digits.parse().unwrap_or(0)));
            rest = after;
        }
        Some(Self { numbers, is_release, suffix })
    }
}
