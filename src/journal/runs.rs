//! The runs: starting one, and finding one.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sqlx::sqlite::SqliteRow;
use sqlx::{Connection, Row, SqliteConnection};
use uuid::Uuid;

use super::last_commit::{checksum, verify};
use super::{EventRow, Journal, JournalError, Result, Retention, events, prune};
use crate::engine::{Ending, Record, References, Timestamp};
use crate::host::Environment;
use crate::workflow::definition::Os;
use crate::workflow::{Frozen, Object};

/// A workflow, and those that it calls by a fixed name.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Bundle {
    pub workflow: Frozen,
    /// Where its file was, for calls by a relative path.
    pub folder: Option<PathBuf>,
    /// By the name or path that the caller wrote.
    pub callees: BTreeMap<String, Bundle>,
}

impl Bundle {
    /// For another machine, where the folders mean nothing.
    pub fn forget_folders(&mut self) {
        self.folder = None;
        self.callees.values_mut().for_each(Self::forget_folders);
    }

    /// Whether both are of the same files, unedited. Shipped workflows may differ, since nodesaga can be replaced in mid-run.
    pub fn has_the_files_of(&self, other: &Self) -> bool {
        let file = |bundle: &Self| {
            let folder = bundle.folder.as_ref()?;
            Some((folder.canonicalize().ok(), serde_json::to_value(&bundle.workflow.definition).ok()))
        };
        let is_alike =
            |(name, own): (&String, &Self)| other.callees.get(name).is_none_or(|its| own.has_the_files_of(its));
        file(self) == file(other) && self.callees.iter().all(is_alike)
    }
}

/// The circumstances that a run began in and keeps.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Start {
    pub params: Arc<Object>,
    /// Those that a caller has put into the parameters.
    #[serde(default, skip_serializing_if = "References::is_empty")]
    pub secrets: References,
    pub host_name: String,
    pub host_os: Os,
    /// It has a column of its own, since `--force` changes it.
    #[serde(skip)]
    pub machine_id: String,
    /// What relative paths are relative to.
    pub cwd: String,
    #[serde(default)]
    pub environment: Environment,
    pub trace_id: String,
    pub parent_span: Option<String>,
    /// The run at the top of the calls; itself if it has no caller.
    pub root: Uuid,
    pub depth: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<super::Origin>,
}

/// What the journal knows of a run without reading its records: how it began, and any ending.
#[derive(Debug, Clone)]
pub struct RunRow {
    /// Its place in the journal; 0 for a run that is not in it.
    pub number: i64,
    pub id: Uuid,
    pub workflow: String,
    pub lock: String,
    pub key: Option<String>,
    pub parent: Option<Uuid>,
    pub start: Start,
    pub ending: Option<Ending>,
    pub ended: Option<Timestamp>,
    pub ended_boot: Option<String>,
}

fn shorten(id: Uuid) -> String {
    format!("{:08x}", id.as_u128() & 0xffff_ffff)
}

impl RunRow {
    /// Its workflow, and for a child that a `for_each` has called, the item. A call's key begins with its step.
    pub fn title(&self) -> String {
        let item = || self.parent.and(self.key.as_ref())?.split_once('[')?.1.rsplit_once(']');
        item().map_or_else(|| self.workflow.clone(), |(item, _)| format!("{}[{item}]", self.workflow))
    }

    /// The end of the id, since its beginning is a time.
    pub fn short_id(&self) -> String {
        shorten(self.id)
    }

    pub fn short_id_of_root(&self) -> String {
        shorten(self.start.root)
    }

    /// An id begins with the millisecond in which it was made.
    pub fn started(&self) -> Timestamp {
        Timestamp::default().plus_ms(self.id.as_u64_pair().0 >> 16)
    }

    /// Its `start` as it is stored, and the checksum of that and the columns before it.
    fn seal(&self) -> Result<(String, u32)> {
        let (start, parent) =
            (serde_json::to_string(&self.start)?, self.parent.map(|id| id.to_string()).unwrap_or_default());
        let sum = checksum(&[
            &self.id.to_string(),
            &self.workflow,
            &self.lock,
            self.key.as_deref().unwrap_or_default(),
            &parent,
            &start,
        ]);
        Ok((start, sum))
    }

    pub(super) fn read(row: &SqliteRow) -> Result<Self> {
        let id = |text: &str| Uuid::parse_str(text).map_err(JournalError::damaged);
        let text = |column| row.try_get::<Option<&str>, _>(column).map(Option::unwrap_or_default);
        let damaged = || format!("run {}", text("id").unwrap_or_default());
        let sealed = [text("id")?, text("workflow")?, text("lock")?, text("key")?, text("parent")?, text("start")?];
        verify(row.try_get("checksum")?, checksum(&sealed), damaged)?;
        let ending: Option<&str> = row.try_get("ending")?;
        verify(row.try_get("ending_checksum")?, ending.map(|ending| checksum(&[ending])), damaged)?;
        Ok(Self {
            number: row.try_get("number")?,
            id: id(row.try_get("id")?)?,
            workflow: row.try_get("workflow")?,
            lock: row.try_get("lock")?,
            key: row.try_get("key")?,
            parent: row.try_get::<Option<&str>, _>("parent")?.map(id).transpose()?,
            start: Start { machine_id: row.try_get("machine_id")?, ..serde_json::from_str(text("start")?)? },
            ending: ending.map(serde_json::from_str).transpose()?,
            ended: row.try_get::<Option<i64>, _>("ended_us")?.map(Timestamp),
            ended_boot: row.try_get("ended_boot")?,
        })
    }
}

/// The new run's number, or why there is no new run.
pub type Admission = Result<i64, Refusal>;

/// Says why the journal has not admitted a new run: another has had its key, or holds its lock.
pub enum Refusal {
    KeyTaken(Box<RunRow>),
    /// The workflow and the ending of the run that had the key.
    KeyOfPrunedRun(String, Ending),
    /// The unfinished runs that hold the lock, oldest first.
    LockHeld(Vec<RunRow>),
}

/// What opening a run again asks of its lock.
#[derive(Clone, Copy)]
pub enum LockRule {
    /// No other run has had it since.
    Untouched,
    Free,
    Any,
}

async fn select(connection: &mut SqliteConnection, query: &'static str, argument: &str) -> Result<Vec<RunRow>> {
    sqlx::query(query).bind(argument).fetch_all(connection).await?.iter().map(RunRow::read).collect()
}

/// Keeps a start quick after a long time without one.
const PRUNED_PER_START: u32 = 20;
const BY_KEY: &str = "SELECT * FROM runs WHERE key = ?";
/// `NAME` excludes each `NAME@CLUSTER`, since it may be for any cluster.
macro_rules! locks_clash {
    ($one:literal, $other:literal) => {
        concat!("(instr(", $one, " || '@', ", $other, " || '@') = 1 OR instr(", $other, ", ", $one, " || '@') = 1)")
    };
}
/// Which holders of its lock keep a new run out. `None` is none.
pub type InTheWay<'a> = Option<&'a dyn Fn(&RunRow) -> bool>;

const HOLDERS: &str = concat!(
    "SELECT * FROM runs INDEXED BY runs_by_end WHERE ended_us IS NULL AND ",
    locks_clash!("lock", "?1"),
    " ORDER BY number"
);

impl Journal {
    /// Adds a run with its first record, unless its key is known or, with `needs_lock`, its lock is held.
    pub async fn admit(
        &self,
        run: &RunRow,
        bundle: &str,
        first: &Record,
        is_in_the_way: InTheWay<'_>,
    ) -> Result<Admission> {
        self.drawing_on_reserve(async || self.try_admit(run, bundle, first, is_in_the_way).await).await
    }

    async fn try_admit(
        &self,
        run: &RunRow,
        bundle: &str,
        first: &Record,
        is_in_the_way: InTheWay<'_>,
    ) -> Result<Admission> {
        let mut connection = self.connection().await;
        let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
        if let Some(key) = &run.key
            && let Some(known) = select(&mut transaction, BY_KEY, key).await?.pop()
        {
            return Ok(Err(Refusal::KeyTaken(Box::new(known))));
        }
        if let Some(key) = run.key.as_ref().filter(|_| run.parent.is_none()) {
            let query = sqlx::query_as("SELECT workflow, ending FROM pruned_keys WHERE key = ?").bind(key);
            if let Some::<(String, String)>((workflow, ending)) = query.fetch_optional(&mut *transaction).await? {
                return Ok(Err(Refusal::KeyOfPrunedRun(workflow, serde_json::from_str(&ending)?)));
            }
        }
        if let Some(is_in_the_way) = is_in_the_way {
            let mut holders = select(&mut transaction, HOLDERS, &run.lock).await?;
            holders.retain(is_in_the_way);
            if !holders.is_empty() {
                return Ok(Err(Refusal::LockHeld(holders)));
            }
        }
        let (start, sum) = run.seal()?;
        let statement = "INSERT INTO runs (id, workflow, lock, key, parent, start, checksum, machine_id) VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        let number = sqlx::query(statement)
            .bind(run.id.to_string())
            .bind(&run.workflow)
            .bind(&run.lock)
            .bind(&run.key)
            .bind(run.parent.map(|parent| parent.to_string()))
            .bind(start)
            .bind(sum)
            .bind(&run.start.machine_id)
            .execute(&mut *transaction)
            .await?
            .last_insert_rowid();
        sqlx::query("INSERT INTO definitions VALUES (?, ?, ?)")
            .bind(number)
            .bind(bundle)
            .bind(checksum(&[bundle]))
            .execute(&mut *transaction)
            .await?;
        events::insert(&mut transaction, number, &[EventRow::of(first)?]).await?;
        let pruned = if run.parent.is_none() {
            prune::delete(&mut transaction, Retention::DEFAULT, &first.at, PRUNED_PER_START).await?
        } else {
            Vec::new()
        };
        transaction.commit().await?;
        self.last_commit.note(number, first.seq);
        pruned.into_iter().for_each(|id| self.state.run(id).discard(None));
        Ok(Ok(number))
    }

    async fn select(&self, query: &'static str, argument: &str) -> Result<Vec<RunRow>> {
        select(&mut *self.connection().await, query, argument).await
    }

    pub async fn run(&self, id: Uuid) -> Result<RunRow> {
        let found = self.select("SELECT * FROM runs WHERE id = ?", &id.to_string()).await?.pop();
        found.ok_or_else(|| JournalError::Damaged(format!("run {id} is missing")))
    }

    /// The run whose runner drives this one: its root, unless a caller on the way has ended without it.
    pub async fn top_of(&self, run: &RunRow) -> Result<RunRow> {
        let mut top = run.clone();
        while let Some(caller) = self.unfinished_caller(&top).await? {
            top = caller;
        }
        Ok(top)
    }

    pub async fn unfinished_caller(&self, run: &RunRow) -> Result<Option<RunRow>> {
        let Some(parent) = run.parent else { return Ok(None) };
        Ok(Some(self.run(parent).await?).filter(|caller| caller.ended.is_none()))
    }

    /// Whether the run has this lock, or one of its callers has.
    pub async fn is_held_for(&self, lock: &str, run: &RunRow) -> Result<bool> {
        // No row is read whole, since the parameters of a rollout have all of its nodes.
        let query = sqlx::query_scalar(concat!(
            "WITH RECURSIVE line (parent, lock, ended_us) AS (
                 SELECT parent, lock, ended_us FROM runs WHERE id = ?2
                 UNION ALL SELECT runs.parent, runs.lock, NULL FROM runs JOIN line ON runs.id = line.parent
                 WHERE runs.ended_us IS NULL)
             SELECT EXISTS (SELECT 1 FROM line WHERE ended_us IS NULL AND ",
            locks_clash!("lock", "?1"),
            ")"
        ));
        let query = query.bind(lock).bind(run.id.to_string());
        Ok(run.lock == lock || query.fetch_one(&mut *self.connection().await).await?)
    }

    pub async fn holder(&self, lock: &str) -> Result<Option<RunRow>> {
        Ok(self.select(HOLDERS, lock).await?.into_iter().next())
    }

    pub async fn run_with_key(&self, key: &str) -> Result<Option<RunRow>> {
        Ok(self.select(BY_KEY, key).await?.pop())
    }

    /// The run that an operator means by an id, a short id, a workflow's name or `last`.
    pub async fn find(&self, reference: &str) -> Result<Option<RunRow>> {
        let ways = [
            "SELECT * FROM runs WHERE ? = 'last' AND parent IS NULL ORDER BY number DESC LIMIT 1",
            "SELECT * FROM runs WHERE id = lower(?1) OR short_id = lower(?1) ORDER BY number DESC LIMIT 1",
            "SELECT * FROM runs WHERE workflow = ? ORDER BY number DESC LIMIT 1",
        ];
        for query in ways {
            if let Some(run) = self.select(query, reference).await?.pop() {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }

    /// Every unfinished run, children too, oldest first.
    pub async fn unfinished(&self) -> Result<Vec<RunRow>> {
        let query = sqlx::query("SELECT * FROM runs WHERE ended_us IS NULL ORDER BY number");
        query.fetch_all(&mut *self.connection().await).await?.iter().map(RunRow::read).collect()
    }

    /// The newest `count` runs and every unfinished one, newest first.
    pub async fn recent(&self, count: u32) -> Result<Vec<RunRow>> {
        let query = "SELECT * FROM (SELECT * FROM runs ORDER BY number DESC LIMIT CAST(? AS INTEGER))
                     UNION SELECT * FROM runs WHERE ended_us IS NULL ORDER BY number DESC";
        self.select(query, &count.to_string()).await
    }

    /// The runs that this one has called, oldest first.
    pub async fn children(&self, run: &RunRow) -> Result<Vec<RunRow>> {
        self.select("SELECT * FROM runs WHERE parent = ? ORDER BY number", &run.id.to_string()).await
    }

    /// Makes an ended run unfinished again with `record`, unless the run that is returned stands in its way.
    pub async fn reopen(&self, run: &RunRow, record: &Record, lock: LockRule) -> Result<Option<RunRow>> {
        let mut connection = self.connection().await;
        let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
        // An older run can have had it too, since a per-boot run starts whoever holds its lock.
        let later = concat!(
            "SELECT other.* FROM runs AS own JOIN runs AS other ON ",
            locks_clash!("other.lock", "own.lock"),
            " WHERE own.id = ? AND other.start ->> 'root' != own.id
             AND (other.number > own.number OR other.ended_us IS NULL OR other.end_number > own.end_number)
             ORDER BY other.number LIMIT 1"
        );
        let in_the_way = match lock {
            LockRule::Untouched => select(&mut transaction, later, &run.id.to_string()).await?,
            LockRule::Free => select(&mut transaction, HOLDERS, &run.lock).await?,
            LockRule::Any => Vec::new(),
        };
        if let Some(other) = in_the_way.into_iter().next() {
            return Ok(Some(other));
        }
        let (start, sum) = run.seal()?;
        let statement = "UPDATE runs SET ended_us = NULL, ended_boot = NULL, ending = NULL, ending_checksum = NULL,
                         start = ?, checksum = ? WHERE number = ?";
        sqlx::query(statement).bind(start).bind(sum).bind(run.number).execute(&mut *transaction).await?;
        events::insert(&mut transaction, run.number, &[EventRow::of(record)?]).await?;
        transaction.commit().await?;
        self.last_commit.note(run.number, record.seq);
        Ok(None)
    }

    /// Makes a run and its children this machine's.
    pub async fn adopt(&self, run: &RunRow, machine_id: &str) -> Result<()> {
        let statement = "UPDATE runs SET machine_id = ? WHERE ended_us IS NULL AND start ->> 'root' = ?";
        let query = sqlx::query(statement).bind(machine_id).bind(run.start.root.to_string());
        query.execute(&mut *self.connection().await).await?;
        Ok(())
    }

    pub async fn bundle(&self, run: &RunRow) -> Result<Bundle> {
        let query = sqlx::query_as("SELECT bundle, checksum FROM definitions WHERE run = ?").bind(run.number);
        let (text, sum): (String, u32) = query.fetch_one(&mut *self.connection().await).await?;
        verify(sum, checksum(&[&text]), || format!("the workflow of run {}", run.short_id()))?;
        serde_json::from_str(&text).map_err(JournalError::other_version)
    }
}
