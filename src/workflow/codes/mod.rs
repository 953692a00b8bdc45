//! Exit codes and their names.
//!
//! The two tables beside this file list the codes of Azure's node provisioning (the custom script
//! extension, "CSE"), from Azure/AgentBaker, MIT licence, at commit 06836ee2.

use std::borrow::Cow;
use std::fmt;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::definition::Os;

/// The numbers that a workflow may exit with.
pub const WORKFLOW_RANGE: RangeInclusive<u8> = 3..=239;

/// The name travels with the number, since a number can mean one thing on each OS.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExitCode {
    #[serde(rename = "exit_code")]
    pub number: u8,
    #[serde(rename = "exit_name")]
    pub name: Cow<'static, str>,
}

macro_rules! own_codes {
    ($($number:literal $name:ident $meaning:literal)*) => {
        impl ExitCode {
            $(pub const $name: Self = Self { number: $number, name: Cow::Borrowed(stringify!($name)) };)*
        }

        /// The codes of nodesaga itself, with their meanings.
        pub const OWN: &[(ExitCode, &str)] = &[$((ExitCode::$name, $meaning)),*];
    };
}

own_codes! {
    0 SUCCESS "the run succeeded"
    1 FAILED "a step failed and no code was named"
    2 INVALID "bad usage, workflow or parameter; nothing was started"
    130 PAUSED "stopped by Ctrl-C; `resume RUN` goes on"
    143 INTERRUPTED "stopped by a signal or a shutdown; `resume` goes on"
    240 REBOOT_PENDING "the run goes on after the reboot that it asked for"
    241 NOT_FINISHED "the run waits for a person, or `wait` timed out"
    242 BUSY "another run holds the lock"
    243 CANCELLED "the run was cancelled"
    244 JOURNAL_ERROR "the journal could not be read or written"
    245 TOO_MANY_INTERRUPTIONS "a step or the run was interrupted too often"
    246 UNDO_FAILED "an undo failed; the node needs a person"
}

impl fmt::Display for ExitCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.number, self.name)
    }
}

/// Every CSE code: its OS, its number and its name.
pub fn cse() -> impl Iterator<Item = (Os, u8, &'static str)> {
    [(Os::Windows, include_str!("cse-windows.tsv")), (Os::Linux, include_str!("cse-linux.tsv"))].into_iter().flat_map(
        |(os, table)| {
            table.lines().filter_map(move |row| {
                let (number, name) = row.split_once('\t')?;
                Some((os, number.parse().ok()?, name))
            })
        },
    )
}

/// The number of a name that needs no declaration.
pub fn built_in(name: &str) -> Option<u8> {
    let own = OWN.iter().find(|(code, _)| code.name == name).map(|(code, _)| code.number);
    own.or_else(|| cse().find(|(_, _, known)| *known == name).map(|(_, number, _)| number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_tables_are_read_whole() {
        assert_eq!(cse().filter(|(os, ..)| *os == Os::Windows).count(), 85);
        assert_eq!(cse().filter(|(os, ..)| *os == Os::Linux).count(), 30);
        assert_eq!(built_in("WINDOWS_CSE_ERROR_START_NODE_RESET_SCRIPT_TASK"), Some(32));
        assert_eq!(built_in("ERR_KUBELET_START_FAIL"), Some(34));
    }
}
