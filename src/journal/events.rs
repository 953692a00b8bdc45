//! A run's records: appending them, and folding them into a run.

use std::sync::Arc;

use sqlx::{Connection, QueryBuilder, SqliteConnection};

use super::last_commit::{checksum, verify};
use super::{Bundle, Journal, JournalError, Result, RunRow};
use crate::engine::{BootId, Entry, Now, Origin, Record, Run, Timestamp};
use crate::workflow::{Frozen, Workflow};

/// Up to `?3` records of a run after a given one, as lines of one text, since sqlx takes longer over a row than the engine
/// takes over a record. No column can have a tab or a line break. One whose event is over `?4` bytes has only its `seq`.
const PAGE: &str = "
    SELECT group_concat(line, char(10)) FROM (
        SELECT iif(octet_length(event) > ?4, seq,
                   concat_ws(char(9), seq, time_us, uptime_ms, checksum, boot_id, coalesce(step, ''), event)) AS line
        FROM events WHERE run = ?1 AND seq > ?2 ORDER BY seq LIMIT ?3)";
/// A statement can have 32,766 values, and takes memory for each.
const INSERTED_AT_ONCE_MAX: usize = 500;
const PAGE_RECORDS: u32 = 1000;
const PAGED_EVENT_BYTES_MAX: u32 = 4096;

/// The event's own is the lower half, so that it can go along with the copy of a run's ending.
fn checksum_of(seq: u64, at: &Now, step: Option<&str>, event: &str) -> i64 {
    let circumstances = format!("{seq} {} {}", at.time.0, at.uptime_ms);
    i64::from(checksum(&[&circumstances, &at.boot, step.unwrap_or_default()])) << 32 | i64::from(checksum(&[event]))
}

/// A record as its columns. It takes far less memory than the record of a large output.
pub struct EventRow {
    seq: u64,
    at: Now,
    step: Option<String>,
    event: String,
}

impl EventRow {
    pub fn of(Record { seq, at, entry }: &Record) -> Result<Self> {
        Ok(Self { seq: *seq, at: at.clone(), step: entry.step.clone(), event: serde_json::to_string(&entry.event)? })
    }
}

/// One statement, and so one fsync, for up to [`INSERTED_AT_ONCE_MAX`] rows.
pub(super) async fn insert(connection: &mut SqliteConnection, run: i64, rows: &[EventRow]) -> Result<()> {
    let mut statement = QueryBuilder::new("INSERT INTO events ");
    statement.push_values(rows, |mut values, EventRow { seq, at, step, event }| {
        values.push_bind(run).push_bind(seq.cast_signed()).push_bind(at.time.0).push_bind(at.uptime_ms.cast_signed());
        values.push_bind(&*at.boot).push_bind(step).push_bind(event);
        values.push_bind(checksum_of(*seq, at, step.as_deref(), event));
    });
    // Longer ones seldom recur, and would push the others out of the cache.
    statement.build().persistent(rows.len() <= 8).execute(connection).await?;
    Ok(())
}

async fn insert_any_number(connection: &mut SqliteConnection, run: i64, rows: &[EventRow]) -> Result<()> {
    if rows.len() <= INSERTED_AT_ONCE_MAX {
        return insert(connection, run, rows).await;
    }
    let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
    for chunk in rows.chunks(INSERTED_AT_ONCE_MAX) {
        insert(&mut transaction, run, chunk).await?;
    }
    Ok(transaction.commit().await?)
}

/// Reads a line of [`PAGE`]. Records of one boot share its id.
fn read_record(line: &str, boot: &mut BootId) -> Result<Record> {
    let garbled = || JournalError::damaged("a record of a run is garbled");
    let mut fields = line.splitn(7, '\t');
    let mut number = || fields.next().and_then(|field| field.parse::<i64>().ok()).ok_or_else(garbled);
    let (seq, time, uptime_ms, sum) = (number()?.cast_unsigned(), number()?, number()?.cast_unsigned(), number()?);
    let mut text = || fields.next().ok_or_else(garbled);
    let (boot_id, step, event) = (text()?, Some(text()?).filter(|step| !step.is_empty()), text()?);
    if **boot != *boot_id {
        *boot = boot_id.into();
    }
    let at = Now { time: Timestamp(time), uptime_ms, boot: boot.clone() };
    verify(sum, checksum_of(seq, &at, step, event), || format!("record {seq} of a run"))?;
    let event = serde_json::from_str(event).map_err(JournalError::other_version)?;
    Ok(Record { seq, at, entry: Entry { step: step.map(str::to_owned), event } })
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
    pub async fn append(&self, run: &RunRow, records: &[EventRow]) -> Result<()> {
        let mut connection = self.connection().await;
        self.drawing_on_reserve(async || insert_any_number(&mut connection, run.number, records).await).await?;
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

    /// Without the steps' outputs, which can be far larger than the memory.
    pub async fn records(&self, run: &RunRow) -> Result<Vec<Record>> {
        self.records_after(run, 0).await
    }

    pub async fn records_after(&self, run: &RunRow, seq: u64) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        let keep = |mut record: Record| {
            record.entry.event.take_output();
            records.push(record);
            Ok(())
        };
        self.each_record(run, seq, keep).await.map(|()| records)
    }

    async fn page(&self, run: i64, after: u64, records: u32, event_bytes: u32) -> Result<Option<String>> {
        let query = sqlx::query_scalar(PAGE).bind(run).bind(after.cast_signed()).bind(records).bind(event_bytes);
        Ok(query.fetch_one(&mut *self.connection().await).await?)
    }

    pub(super) async fn record(&self, run: i64, seq: u64) -> Result<Record> {
        let line = self.page(run, seq.saturating_sub(1), 1, u32::MAX).await?.unwrap_or_default();
        let record = read_record(&line, &mut BootId::default())?;
        verify(record.seq, seq, || format!("record {seq} of a run")).map(|()| record)
    }

    /// SQLite's thread reads the next page meanwhile, and a long history is never in memory at once.
    pub async fn each_record(
        &self,
        run: &RunRow,
        after: u64,
        mut take: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        let page_after = async |seq| self.page(run.number, seq, PAGE_RECORDS, PAGED_EVENT_BYTES_MAX).await;
        let (mut page, mut last, mut boot) = (page_after(after).await?, after, BootId::default());
        while let Some(lines) = page {
            let seq = lines.rsplit('\n').next().and_then(|line| line.split('\t').next()?.parse().ok());
            last =
                seq.filter(|&seq| seq > last).ok_or_else(|| JournalError::damaged("its records are out of order"))?;
            let take_all = async {
                for line in lines.split('\n') {
                    take(match line.parse() {
                        Ok(seq) => self.record(run.number, seq).await?,
                        Err(_) => read_record(line, &mut boot)?,
                    })?;
                }
                Ok::<_, JournalError>(())
            };
            let (next, taken) = tokio::join!(page_after(last), take_all);
            page = taken.and(next)?;
        }
        Ok(())
    }

    /// The run as its records leave it. With `keeps_all_outputs` it never needs the journal again.
    pub async fn replay(&self, row: &RunRow, workflow: Frozen, keeps_all_outputs: bool) -> Result<Run> {
        let mut run = row.unstarted(workflow)?;
        let damaged = |illegal| JournalError::Damaged(format!("run {}: {illegal}", row.short_id()));
        let apply = |record| {
            run.apply(&record).map_err(damaged)?;
            if !keeps_all_outputs {
                run.leave_outputs_in(|| self.outputs_of(row));
            }
            Ok(())
        };
        self.each_record(row, 0, apply).await?;
        if run.seq() == 0 {
            return Err(JournalError::Damaged(format!("run {} has no records", row.short_id())));
        }
        Ok(run)
    }

    pub async fn load(&self, row: &RunRow) -> Result<Run> {
        let Bundle { workflow, .. } = self.bundle(row).await?;
        self.replay(row, workflow, false).await
    }
}
