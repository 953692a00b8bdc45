//! What the parser and the engine need to know about actions, without knowing what they do.

use serde::{Deserialize, Serialize};

use super::definition::AfterReboot;
use super::document::Node;
use super::{Fault, Object, Span};

pub trait Catalog {
    fn names(&self) -> Vec<&'static str>;

    fn traits(&self, action: &str) -> Option<ActionTraits>;

    /// Checks as much of a step's `with` as is known before its templates are filled in.
    fn check(&self, action: &str, with: &Node) -> Result<(), Fault>;
}

/// An action's defaults. They are stored with a run, which so keeps them under a newer binary.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ActionTraits {
    pub kind: ActionKind,
    pub timeout: Span,
    pub after_reboot: AfterReboot,
    /// Values for the keys that a `with` leaves out.
    pub defaults: Object,
    /// Keys of `with` that hold code, and so are never templates.
    pub verbatim: Vec<String>,
    /// Keys of `with` that hold an expression, without braces.
    pub expressions: Vec<String>,
}

/// The actions that the engine schedules in a way of their own.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ActionKind {
    #[default]
    Ordinary,
    /// Runs alone and is a checkpoint.
    Reboot,
    /// Starts a child run, which has to end before its caller does.
    Call,
}
