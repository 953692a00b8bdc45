//! Which runs have spans that a collector has not taken yet.

use sqlx::Row;

use super::{Journal, Result, RunRow};

impl Journal {
    /// The newest such run, and how many of its spans have been taken.
    pub async fn next_unsent(&self) -> Result<Option<(RunRow, u32)>> {
        let query =
            sqlx::query("SELECT * FROM runs WHERE has_unsent AND ended_us IS NOT NULL ORDER BY number DESC LIMIT 1");
        let row = query.fetch_optional(&mut *self.connection().await).await?;
        row.map(|row| Ok((RunRow::read(&row)?, row.try_get("spans_sent")?))).transpose()
    }

    pub async fn note_sent(&self, run: &RunRow, spans: u32, is_all: bool) -> Result<()> {
        // If it has been retried and has ended again meanwhile, there is more.
        let statement = "UPDATE runs SET spans_sent = ?, has_unsent = NOT ? OR ended_us IS NOT ? WHERE number = ?";
        let query =
            sqlx::query(statement).bind(spans).bind(is_all).bind(run.ended.map(|ended| ended.0)).bind(run.number);
        query.execute(&mut *self.connection().await).await?;
        Ok(())
    }
}
