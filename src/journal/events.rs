//! A run's records: appending them, and folding them into a run.

use std::sync::Arc;

use futures_util::TryStreamExt;
use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqliteConnection};

use super::last_commit::{checksum, verify};
use super::{Bundle, Journal, JournalError, Result, RunRow};
use crate::engine::{BootId, Entry, Now, Origin, Record, Run, Timestamp};
use crate::workflow::{Frozen, Workflow};

/// The event's own is the lower half, so that it can go along with the copy of a run's ending.
fn checksum_of(seq: u64, at: &Now, step: Option<&str>, event: &str) -> i64 {
    let circumstances = format!("{seq} {} {}", at.time.0, at.uptime_ms);
    i64::from(checksum(&[&circumstances, &at.boot, step.unwrap_or_default()])) << 32 | i64::from(checksum(&[event]))
}

/// One statement whatever the number of records, and so one transaction and one fsync.
pub(super) async fn insert(connection: &mut SqliteConnection, run: i64, records: &[Record]) -> Result<()> {
    let rows = records.iter().map(|Record { seq, at, entry }| {
        let event = serde_json::to_string(&entry.event)?;
        let sum = checksum_of(*seq, at, entry.step.as_deref(), &event);
        Ok((seq, at.time.0, at.uptime_ms, &at.boot, &entry.step, event, sum))
    });
    let rows = rows.collect::<Result<Vec<_>>>()?;
    // An outcome and the next intent, which most commits are, go faster without the JSON.
    let query = if let [_, _] = rows[..] {
        let pair = sqlx::query("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?), (?, ?, ?, ?, ?, ?, ?, ?)");
        rows.into_iter().fold(pair, |query, (seq, time, uptime, boot, step, event, sum)| {
            let numbers = query.bind(run).bind(seq.cast_signed()).bind(time).bind(uptime.cast_signed());
            numbers.bind(&**boot).bind(step).bind(event).bind(sum)
        })
    } else {
        let statement = "INSERT INTO events
                         SELECT ?, value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, value ->> 5, value ->> 6
                         FROM json_each(?)";
        sqlx::query(statement).bind(run).bind(serde_json::to_string(&rows)?)
    };
    query.execute(connection).await?;
    Ok(())
}

/// Records of one boot share its id.
fn read_record(row: &SqliteRow, boot: &mut BootId) -> Result<Record> {
    let boot_id: &str = row.try_get(3)?;
    if **boot != *boot_id {
        *boot = boot_id.into();
    }
    let at = Now { time: Timestamp(row.try_get(1)?), uptime_ms: row.try_get(2)?, boot: boot.clone() };
    let (seq, step, event): (u64, Option<String>, &str) = (row.try_get(0)?, row.try_get(4)?, row.try_get(5)?);
    verify(row.try_get(6)?, checksum_of(seq, &at, step.as_deref(), event), || format!("record {seq} of a run"))?;
    let event = serde_json::from_str(event).map_err(JournalError::other_version)?;
    Ok(Record { seq, at, entry: Entry { step, event } })
}

impl RunRow {
    /// The run before its first record.
    pub fn unstarted(&self, workflow: Frozen) -> Result<Run> {
        let workflow = Workflow::compile(workflow).map_err(|wrong| JournalError::other_version(wrong.fault))?;
        Ok(Run::new(Origin {
            id: self.id,
            workflow: Arc::new(workflow),
            params: self.start.params.clone(),
            secrets: self.start.secrets.clone(),
            host_name: self.start.host_name.clone(),
            host_os: self.start.host_os,
        }))
    }
}

impl Journal {
    /// When this returns well, the records are on the disk.
    pub async fn append(&self, run: &RunRow, records: &[Record]) -> Result<()> {
        let mut connection = self.connection().await;
        self.drawing_on_reserve(async || insert(&mut connection, run.number, records).await).await?;
        self.check_not_deleted()?;
        records.last().inspect(|last| self.last_commit.note(run.number, last.seq));
        self.state.keep_reserve();
        Ok(())
    }

    /// A write that fails may have met a full disk, so it is tried again with the reserve given up.
    pub(super) async fn drawing_on_reserve<T>(&self, mut write: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        match write().await {
            Err(JournalError::Unavailable(_)) if self.state.give_up_reserve() => write().await,
            written => written,
        }
    }

    pub async fn last_seq(&self, run: &RunRow) -> Result<u64> {
        let query = sqlx::query_scalar("SELECT coalesce(max(seq), 0) FROM events WHERE run = ?").bind(run.number);
        Ok(query.fetch_one(&mut *self.connection().await).await?)
    }

    pub async fn records(&self, run: &RunRow) -> Result<Vec<Record>> {
        self.records_after(run, 0).await
    }

    pub async fn records_after(&self, run: &RunRow, seq: u64) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        let keep = |record| {
            records.push(record);
            Ok(())
        };
        self.each_record(run, seq, keep).await.map(|()| records)
    }

    /// SQLite's thread reads ahead meanwhile, and a long history is never in memory at once.
    async fn each_record(&self, run: &RunRow, after: u64, mut take: impl FnMut(Record) -> Result<()>) -> Result<()> {
        let query = sqlx::query(
            "SELECT seq, time_us, uptime_ms, boot_id, step, event, checksum FROM events WHERE run = ? AND seq > ? ORDER BY seq",
        );
        let (mut connection, mut boot) = (self.connection().await, BootId::default());
        let mut rows = query.bind(run.number).bind(after.cast_signed()).fetch(&mut *connection);
        while let Some(row) = rows.try_next().await? {
            take(read_record(&row, &mut boot)?)?;
        }
        Ok(())
    }

    /// The run as its records leave it.
    pub async fn replay(&self, row: &RunRow, workflow: Frozen) -> Result<Run> {
        let mut run = row.unstarted(workflow)?;
        let damaged = |illegal| JournalError::Damaged(format!("run {}: {illegal}", row.short_id()));
        self.each_record(row, 0, |record| run.apply(&record).map_err(damaged)).await?;
        if run.seq() == 0 {
            return Err(JournalError::Damaged(format!("run {} has no records", row.short_id())));
        }
        Ok(run)
    }

    pub async fn load(&self, row: &RunRow) -> Result<Run> {
        let Bundle { workflow, .. } = self.bundle(row).await?;
        self.replay(row, workflow).await
    }
}
