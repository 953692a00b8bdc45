//! The bounds on sizes, counts and waits that hold on every OS. `docs/reference/workflows.md` lists those that users meet.

use std::time::Duration;

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub const DOCUMENT_BYTES_MAX: usize = 4 * MIB;
/// Keys, scalars, lists and maps in one file. Each takes far more memory than it takes bytes, and 1 µs.
pub const VALUES_MAX: usize = 500_000;
pub const NESTING_MAX: usize = 64;
/// What YAML aliases may copy in all, so that a small file cannot expand to a huge one.
pub const ALIASED_BYTES_MAX: usize = 32 * MIB;
pub const NAME_BYTES_MAX: usize = 100;
pub const STEPS_MAX: usize = 20_000;
pub const ITEMS_MAX: usize = 20_000;
pub const CALL_DEPTH_MAX: usize = 16;
/// How many workflows one may call by a fixed name, directly or not.
pub const CALLEES_MAX: usize = 256;
pub const DURATION_MAX: Duration = DAY.saturating_mul(3650);

/// Instructions that one template may execute.
pub const TEMPLATE_FUEL_MAX: u64 = 2_000_000;
/// In one expression. Each is a level of recursion for the compiler of templates, as is each `elif`.
pub const OPERATORS_MAX: usize = 500;
pub const RENDERED_BYTES_MAX: usize = 8 * MIB;
/// Of a compiled regular expression. A search takes time in proportion to it.
pub const PATTERN_BYTES_MAX: usize = 64 * KIB;
pub const TIME_FORMAT_BYTES_MAX: usize = 256;
/// The mistakes that `validate` reports of one file.
pub const FINDINGS_MAX: usize = 100;

/// In a cluster file.
pub const NODES_MAX: usize = 20_000;
pub const OBSERVATION_BYTES_MAX: usize = 256 * MIB;

/// In one run.
pub const ATTEMPTS_IN_FLIGHT_MAX: usize = 128;
/// In one process.
pub const CHILD_RUNS_AT_ONCE_MAX: usize = 160;
pub const LOG_HEAD_BYTES: usize = 512 * KIB;
pub const LOG_TAIL_BYTES: usize = 512 * KIB;
pub const OUTPUT_BYTES_MAX: usize = MIB;
/// An output up to this size always stays in memory, and is parsed for each read.
pub const SMALL_OUTPUT_BYTES: usize = KIB;
/// Of the text of one run's larger outputs. Older ones are read from the journal again.
pub const OUTPUTS_HELD_BYTES_MAX: usize = 8 * MIB;
/// Of the text of those that one process keeps parsed for templates: at first, and at most.
pub const OUTPUTS_PARSED_BYTES: usize = 4 * MIB;
pub const OUTPUTS_PARSED_BYTES_MAX: usize = 32 * MIB;
pub const LOG_FILE_BYTES_MAX: u64 = 16 << 20;
pub const FOLDER_DEPTH_MAX: usize = 256;
pub const CLOUD_ANSWER_BYTES_MAX: usize = 512 * MIB;
pub const FETCH_BYTES_MAX: u64 = 16 << 30;
pub const ERROR_CHARS_MAX: usize = 2000;
pub const SECRET_BYTES_MAX: usize = 64 * KIB;
/// Into one text. One with more is not stored in a way that outlives the process.
pub const REFERENCES_MAX: usize = 1000;

/// From killing a process tree until it counts as stuck in the kernel.
pub const KILL_WAIT: Duration = Duration::from_secs(30);

/// For a disk to be flushed after a command.
pub const FLUSH_WAIT: Duration = Duration::from_secs(5 * 60);

pub const APPROVAL_WAIT: Duration = DAY.saturating_mul(7);
/// For how long after a boot a resumed run waits for its node to come up.
pub const STARTUP_MAX: Duration = Duration::from_secs(5 * 60);
pub const SERVICE_WAIT: Duration = Duration::from_secs(5 * 60);

pub const JOURNAL_LOCK_WAIT: Duration = Duration::from_secs(60);
pub const JOURNAL_RESERVE_BYTES: usize = 4 * MIB;
/// How long `boot` waits for a live runner, and `resume` for `boot`.
pub const OTHER_RUNNER_WAIT: Duration = Duration::from_secs(60 * 60);
/// How long an operator's command waits for a live runner to take its request.
pub const REQUEST_WAIT: Duration = Duration::from_secs(70);

pub const ENDED_RUNS_KEPT: u32 = 1000;
pub const ENDED_RUN_AGE_MAX: Duration = DAY.saturating_mul(90);

/// Of one cluster, in the state folder.
pub const SNAPSHOTS_KEPT: usize = 3;
/// Snapshots this close to the newest may be of tries at one job.
pub const SNAPSHOT_SERIES: Duration = DAY.saturating_mul(7);
