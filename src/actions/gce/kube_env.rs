//! The metadata `kube-env`: lines of `KEY: 'value'`. Every line that is not set stays as it is.

use serde_json::Value;

use super::gcloud::{items, text};
use crate::workflow::document;

pub const RELEASE_URL: &str = "SERVER_BINARY_TAR_URL";
pub const RELEASE_HASH: &str = "SERVER_BINARY_TAR_HASH";
pub const DETECTOR_TOKEN: &str = "NODE_PROBLEM_DETECTOR_TOKEN";

/// Holds a machine's `kube-env` as text, so that one key can be set without disturbing the others.
pub struct KubeEnv(pub String);

impl KubeEnv {
    /// Of an instance, or of a template's properties. Empty if it has none.
    pub fn of(machine: &Value) -> Self {
        let item = items(machine, "/metadata/items").iter().find(|item| item["key"] == "kube-env");
        Self(item.map(|item| text(item, "/value")).unwrap_or_default().to_owned())
    }

    /// Empty if it is missing.
    pub fn get(&self, key: &str) -> String {
        let value = self.0.lines().rev().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        let parsed = value.and_then(|value| document::parse(value).ok());
        parsed.as_ref().and_then(document::Node::text).unwrap_or_default().to_owned()
    }

    pub fn set(&mut self, key: &str, value: &str) {
        let mut is_inside = false;
        let kept = self.0.lines().filter(|line| {
            // A value may go on over indented lines.
            if !line.starts_with([' ', '\t']) && !line.is_empty() {
                is_inside = line.strip_prefix(key).is_some_and(|rest| rest.starts_with(':'));
            }
            !is_inside
        });
        let kept: String = kept.flat_map(|line| [line, "\n"]).collect();
        self.0 = format!("{kept}{key}: '{}'\n", value.replace('\'', "''"));
    }

    pub fn lacks_detector_token(&self) -> bool {
        self.get("ENABLE_NODE_PROBLEM_DETECTOR") == "standalone" && self.get(DETECTOR_TOKEN).is_empty()
    }
}

#[test]
fn one_key_is_set_and_the_others_keep_their_bytes() {
    let mut env = KubeEnv("A_B: 'x'\nA: |\n  old\n  A_C: 1\nD: \"y\" # note".to_owned());
    env.set("A", "it's");
    assert_eq!(env.0, "A_B: 'x'\nD: \"y\" # note\nA: 'it''s'\n");
    assert_eq!(["A", "D", "A_C"].map(|key| env.get(key)), ["it's", "y", ""]);
}
