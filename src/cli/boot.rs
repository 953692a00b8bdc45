use super::{Context, Exit, Outcome};
use crate::runner::{self, Site};

pub async fn run(cx: &Context) -> Outcome {
    let site = Site { attended: false, ..cx.site()? };
    let booted = runner::boot(site.clone()).await?;
    let per_boot_count = booted.per_boot.len();
    let mut exits = Exit::report_all(booted.per_boot.into_iter().chain(booted.resumed).collect(), &site, cx);
    // Provisioning reads this code as the per-boot workflows' result.
    if per_boot_count > 0 {
        exits.drain(per_boot_count..).for_each(|other| other.tell());
    }
    Ok(Exit::first_of(exits))
}
