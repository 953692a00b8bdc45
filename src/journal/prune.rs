//! Deleting old runs. An unfinished run and its children never are.

use sqlx::{Connection, SqliteConnection};
use uuid::Uuid;

use super::{Journal, Result};
use crate::engine::{Now, Timestamp};
use crate::limits::{ENDED_RUN_AGE_MAX, ENDED_RUNS_KEPT};
use crate::workflow::HumanDuration;

/// These limits decide which runs are pruned: an ended run is kept while it is within both.
#[derive(Clone, Copy)]
pub struct Retention {
    pub age: HumanDuration,
    pub count: u32,
}

impl Retention {
    pub const DEFAULT: Self = Self { age: HumanDuration(ENDED_RUN_AGE_MAX), count: ENDED_RUNS_KEPT };
}

impl Journal {
    pub async fn prune(&self, retention: Retention, now: Timestamp) -> Result<Vec<Uuid>> {
        let mut connection = self.connection().await;
        let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
        // A person who asks means the times that `status` shows.
        let pruned = delete(&mut transaction, retention, &Now { time: now, ..Now::default() }, u32::MAX).await?;
        transaction.commit().await?;
        pruned.iter().for_each(|&id| self.state.run(id).discard(None));
        Ok(pruned)
    }
}

/// Deletes up to `most` of the ended runs that are too old or too many, and returns their ids and their children's.
/// Within a boot the monotonic clock has to agree, since a node often starts with a clock that is years off.
pub(super) async fn delete(
    connection: &mut SqliteConnection,
    retention: Retention,
    now: &Now,
    most: u32,
) -> Result<Vec<Uuid>> {
    let cutoff = now.time.0.saturating_sub_unsigned(retention.age.millis() * 1000);
    let query = "
        WITH RECURSIVE doomed (id) AS (
            SELECT * FROM (
                SELECT id FROM runs
                WHERE parent IS NULL AND ended_us IS NOT NULL AND (
                    ended_us < ?1 AND NOT EXISTS (
                        SELECT 1 FROM events WHERE run = number AND boot_id = ?4 AND uptime_ms > ?5) OR
                    number <= (SELECT number FROM runs WHERE parent IS NULL ORDER BY number DESC LIMIT 1 OFFSET ?2))
                ORDER BY number LIMIT ?3)
            UNION ALL SELECT runs.id FROM runs JOIN doomed ON runs.parent = doomed.id)
        SELECT id FROM doomed";
    let uptime_cutoff = now.uptime_ms.cast_signed().saturating_sub_unsigned(retention.age.millis());
    let query = sqlx::query_scalar(query).bind(cutoff).bind(retention.count).bind(most);
    let doomed: Vec<String> = query.bind(&*now.boot).bind(uptime_cutoff).fetch_all(&mut *connection).await?;
    for id in &doomed {
        sqlx::query("DELETE FROM runs WHERE id = ?").bind(id).execute(&mut *connection).await?;
    }
    Ok(doomed.iter().filter_map(|id| id.parse().ok()).collect())
}
