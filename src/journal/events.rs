//! A run's records: appending them, and folding them into a run.

use std::sync::Arc;

use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqliteConnection};

use super::{Bundle, Journal, JournalError, Result, RunRow};
use crate::engine::{BootId, Entry, Now, Origin, Record, Run, Timestamp};
use crate::workflow::{Frozen, Workflow};

/// One statement whatever the number of records, and so one transaction and one fsync.
pub(super) async fn insert(connection: &mut SqliteConnection, run: i64, records: &[Record]) -> Result<()> {
    let rows = records.iter().map(|Record { seq, at, entry }| {
        Ok((seq, at.time.0, at.uptime_ms, &at.boot, &entry.step, serde_json::to_string(&entry.event)?))
    });
    let statement = "INSERT INTO events
                     SELECT ?, value ->> 0, value ->> 1, value ->> 2, value ->> 3, value ->> 4, value ->> 5 FROM json_each(?)";
    let rows = serde_json::to_string(&rows.collect::<Result<Vec<_>>>()?)?;
    sqlx::query(statement).bind(run).bind(rows).execute(connection).await?;
    Ok(())
}

/// Records of one boot share its id.
fn read_record(row: &SqliteRow, boot: &mut BootId) -> Result<Record> {
    let boot_id: &str = row.try_get(3)?;
    if **boot != *boot_id {
        *boot = boot_id.into();
    }
    Ok(Record {
        seq: row.try_get(0)?,
        at: Now { time: Timestamp(row.try_get(1)?), uptime_ms: row.try_get(2)?, boot: boot.clone() },
        entry: Entry { step: row.try_get(4)?, event: serde_json::from_str(row.try_get(5)?)? },
    })
}

impl RunRow {
    /// The run before its first record.
    pub fn unstarted(&self, workflow: Frozen) -> Result<Run> {
        let workflow = Workflow::compile(workflow).map_err(|wrong| JournalError::damaged(wrong.fault))?;
        Ok(Run::new(Origin {
            id: self.id,
            workflow: Arc::new(workflow),
            params: self.start.params.clone(),
            host_name: self.start.host_name.clone(),
            host_os: self.start.host_os,
        }))
    }
}

impl Journal {
    /// When this returns well, the records are on the disk.
    pub async fn append(&self, run: &RunRow, records: &[Record]) -> Result<()> {
        let mut connection = self.connection.lock().await;
        self.drawing_on_reserve(async || insert(&mut connection, run.number, records).await).await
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
        Ok(query.fetch_one(&mut *self.connection.lock().await).await?)
    }

    pub async fn records(&self, run: &RunRow) -> Result<Vec<Record>> {
        self.records_after(run, 0).await
    }

    pub async fn records_after(&self, run: &RunRow, seq: u64) -> Result<Vec<Record>> {
        let query = sqlx::query(
            "SELECT seq, time_us, uptime_ms, boot_id, step, event FROM events WHERE run = ? AND seq > ? ORDER BY seq",
        );
        let rows = query.bind(run.number).bind(seq.cast_signed()).fetch_all(&mut *self.connection.lock().await).await?;
        let mut boot = BootId::default();
        rows.into_iter().map(|row| read_record(&row, &mut boot)).collect()
    }

    /// The run as its records leave it.
    pub async fn replay(&self, row: &RunRow, workflow: Frozen) -> Result<Run> {
        let mut run = row.unstarted(workflow)?;
        for record in self.records(row).await? {
            run.apply(&record)
                .map_err(|illegal| JournalError::Damaged(format!("run {}: {illegal}", row.short_id())))?;
        }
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
