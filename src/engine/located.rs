//! An error with the one path that leads to it, however many calls and lists lie in between.
//!
//! It is stored and crosses machines as text, so each caller reads it back before it adds its own step. Nothing but
//! the wording depends on that, and text of any other form is simply a cause.

use std::fmt;
use std::sync::LazyLock;

use regex_lite::Regex;

const RUN: &str = r"(?:run|NodeRun) \S+ of (?:[^:;()]|:\S)+?";

static FORM: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let notes = format!(r"(?: \((?<run>{RUN})?(?:; )?(?<items>\d+ of \d+ items failed)?\))?");
    Regex::new(&format!(r"^(?:step (?<path>(?:[\w./-]|\[.*?\])+){notes}|(?<only_run>{RUN})): ")).ok()
});

/// Reads as `step nodes[n1]/drain (run 1a2b3c4d of patch on n1; 2 of 4 items failed): CAUSE`.
#[derive(Debug, Default, PartialEq)]
pub struct Located {
    path: String,
    /// The child run in which it happened.
    run: String,
    /// How many items of the outermost list have failed.
    items: String,
    cause: String,
}

impl Located {
    pub fn of_cause(cause: &str) -> Self {
        Self { cause: cause.to_owned(), ..Self::default() }
    }

    pub fn read(error: &str) -> Self {
        let Some(found) = FORM.as_ref().and_then(|form| form.captures(error)) else { return Self::of_cause(error) };
        let part = |name| found.name(name).map_or("", |part| part.as_str()).to_owned();
        let cause = error[found[0].len()..].to_owned();
        Self { path: part("path"), run: part("run") + &part("only_run"), items: part("items"), cause }
    }

    pub fn under(self, step: &str) -> Self {
        Self { path: if self.path.is_empty() { step.to_owned() } else { format!("{step}/{}", self.path) }, ..self }
    }

    /// Whether the path begins with an item of this step.
    pub fn is_under(&self, step: &str) -> bool {
        self.path.strip_prefix(step).is_some_and(|rest| rest.starts_with('['))
    }

    /// The first item on the path, if that begins with this call.
    pub fn item_under(&self, call: &str) -> Option<&str> {
        Some(self.path.strip_prefix(call)?.strip_prefix('/')?.split_once('[')?.1.split_once(']')?.0)
    }

    /// Names the innermost run. On another machine it is the one that was called, since a person can reach that from here.
    pub fn in_run(self, run: &str, workflow: &str, machine: Option<&str>) -> Self {
        let workflow = workflow.rsplit(['/', '\\']).next().unwrap_or(workflow);
        match machine {
            Some(machine) if !self.run.contains(" on ") => {
                Self { run: format!("{run} of {workflow} on {machine}"), ..self }
            }
            None if self.run.is_empty() => Self { run: format!("{run} of {workflow}"), ..self },
            _ => self,
        }
    }

    pub fn among(self, failed: usize, items: usize) -> Self {
        if items > 1 { Self { items: format!("{failed} of {items} items failed"), ..self } } else { self }
    }

    /// The error of a run whose undo has failed. A cause that both failures share is named once.
    pub fn of_failed_undo(undo: &str, undone: &str) -> String {
        match (Self::read(undo), Self::read(undone)) {
            (second, first) if second.cause != first.cause => format!("{undo}; it was undoing: {undone}"),
            (second, first) if second.path == first.path => undone.to_owned(),
            (second, _) => format!("{undone}; step {} then failed in the same way", second.path),
        }
    }

    /// The short id of the child run in which it happened.
    pub fn run_id(&self) -> Option<&str> {
        self.run.strip_prefix("run ")?.split(' ').next()
    }
}

impl fmt::Display for Located {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { path, run, items, cause } = self;
        let notes: Vec<&str> = [run.as_str(), items].into_iter().filter(|note| !note.is_empty()).collect();
        match (path.is_empty(), notes.join("; ")) {
            (true, notes) if notes.is_empty() => f.write_str(cause),
            (true, notes) => write!(f, "{notes}: {cause}"),
            (false, notes) if notes.is_empty() => write!(f, "step {path}: {cause}"),
            (false, notes) => write!(f, "step {path} ({notes}): {cause}"),
        }
    }
}

#[test]
fn each_level_adds_to_the_path_and_leaves_the_cause_alone() {
    let cause = "`sh` exited with 3: step x: no (really): é";
    let again = |located: Located| Located::read(&located.to_string());
    let inner = again(Located::of_cause(cause).under("urls[http://a: b/[c]]").among(1, 3));
    let middle = again(again(inner.in_run("run 11", "inner", None)).under("call"));
    assert_eq!(middle.run_id(), Some("11"));
    let outer =
        again(again(middle.in_run("run 22", r"C:\w\middle.yaml", Some("root@n1"))).under("nodes[n1]").among(2, 4));
    assert_eq!(
        outer.in_run("run 33", "outer", None).under("all").to_string(),
        format!(
            "step all/nodes[n1]/call/urls[http://a: b/[c]] (run 22 of middle.yaml on root@n1; 2 of 4 items failed): {cause}"
        )
    );
    let cancelled = again(Located::read("cancelled by me: late").in_run("run 11", "inner", None));
    assert_eq!(cancelled.under("call").to_string(), "step call (run 11 of inner): cancelled by me: late");
}
