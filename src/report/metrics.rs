//! Runs in Prometheus' text format, for the node exporter's textfile collector.

use std::collections::BTreeMap;

use super::RunStatus;
use crate::engine::{State, Timestamp};

const STATES: [State; 7] = [
    State::Running,
    State::Interrupted,
    State::Waiting,
    State::Paused,
    State::Succeeded,
    State::Failed,
    State::Cancelled,
];

/// Each with its further labels, and its value.
type Samples = Vec<(String, String)>;

/// `runs` are newest first. All are gauges, since pruning would make a counter fall. A workflow's
/// name holds nothing that a label would have to escape.
pub fn prometheus(runs: &[RunStatus]) -> String {
    let mut by_workflow: BTreeMap<&str, Vec<&RunStatus>> = BTreeMap::new();
    runs.iter().for_each(|run| by_workflow.entry(&run.workflow).or_default().push(run));
    let seconds = |time: Timestamp| (time.0 / 1_000_000).to_string();
    let gauge = |name: &str, help: &str, samples: &dyn Fn(&[&RunStatus]) -> Samples| {
        let lines = by_workflow.iter().flat_map(|(workflow, runs)| {
            samples(runs)
                .into_iter()
                .map(move |(labels, value)| format!("nodesaga_{name}{{workflow=\"{workflow}\"{labels}}} {value}\n"))
        });
        format!("# HELP nodesaga_{name} {help}\n# TYPE nodesaga_{name} gauge\n{}", lines.collect::<String>())
    };
    let by_state = |runs: &[&RunStatus]| {
        let count = |state: State| runs.iter().filter(|run| run.state == state).count().to_string();
        STATES.map(|state| (format!(",state=\"{}\"", state.as_str()), count(state))).into()
    };
    let newest = |value: &dyn Fn(&RunStatus) -> Option<String>, runs: &[&RunStatus]| {
        runs.iter().find_map(|run| value(run)).map(|value| (String::new(), value)).into_iter().collect()
    };
    [
        gauge("runs", "Runs in the journal.", &by_state),
        gauge("last_run_start_timestamp_seconds", "When the newest run began.", &|runs| {
            newest(&|run| Some(seconds(run.started)), runs)
        }),
        gauge("last_run_exit_code", "The exit code of the newest run that has ended.", &|runs| {
            newest(&|run| Some(run.exit_code?.to_string()), runs)
        }),
        gauge("last_run_duration_seconds", "How long the newest run that has ended took.", &|runs| {
            newest(
                &|run| {
                    run.ended
                        .map(|ended| ended.ms_since(run.started))
                        .map(|ms| format!("{}.{:03}", ms / 1000, ms % 1000))
                },
                runs,
            )
        }),
        gauge("last_success_timestamp_seconds", "When the newest run that succeeded ended.", &|runs| {
            newest(&|run| run.ended.filter(|_| run.state == State::Succeeded).map(seconds), runs)
        }),
    ]
    .concat()
}
