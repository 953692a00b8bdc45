//! A journal with a flipped bit, or one that is cut off.

use std::collections::BTreeMap;
use std::fs;

use super::{RUN, has_gone_on, has_unwound, saga};
use crate::harness::{World, campaign_size};

/// Damages a file of the journal, and says how.
fn damage(world: &World, file: &str, rng: &mut fastrand::Rng) -> String {
    let mut bytes = fs::read(world.path(file)).unwrap();
    // Most of a page is empty, and a flip there would show nothing.
    let place = rng.choice((0..bytes.len()).filter(|&place| bytes[place] != 0).collect::<Vec<_>>()).unwrap();
    let how = if rng.u8(..4) == 0 {
        bytes.truncate(place);
        "cut off"
    } else {
        bytes[place] ^= 1 << rng.u8(..8);
        "flipped"
    };
    world.write(file, bytes);
    format!("{file} {how} at {place}")
}

#[test]
fn damage_is_harmless_or_refused_and_the_journal_is_kept() {
    let mut outcomes = BTreeMap::<&str, u32>::new();
    for seed in 0..campaign_size("NODESAGA_TEST_DAMAGES", 60) {
        let (world, rng) = (saga(), &mut fastrand::Rng::with_seed(seed));
        world.run_until_boundary(rng.u32(4..16));
        let file = if rng.bool() { "state/journal.db-wal" } else { "state/journal.db" };
        if file == "state/journal.db" {
            world.sql("PRAGMA wal_checkpoint(TRUNCATE)");
        }
        let (before, how) = (world.effects(), damage(&world, file, rng));
        let damaged = world.read(file);
        world.reboot();

        let resumed = world.run(if rng.bool() { "resume" } else { RUN });
        let effects = world.effects();
        let case = format!("seed {seed}: {how}: {before}, then {effects}: {resumed:?}");
        let outcome = match resumed.code {
            Some(0) if has_gone_on(&before, &effects) => "harmless",
            Some(244) if effects == before => "refused",
            // It showed only when a commit failed.
            Some(244) if has_unwound(&once_each(&effects)) || has_gone_on(&before, &effects) => "unwound",
            _ => panic!("{case}"),
        };
        *outcomes.entry(outcome).or_default() += 1;
        if outcome == "refused" && !resumed.stderr.contains("a newer nodesaga") {
            let booted = world.run("boot");
            assert!(booted.stderr.contains("has been moved to"), "{case}\n{booted:?}");
            assert!(world.files("state").iter().any(|(_, content)| *content == damaged), "{case}");
            assert_eq!((world.effects(), world.runs().len()), (before, 0), "{case}");
        }
    }
    eprintln!("{outcomes:?}");
    assert!(outcomes.contains_key("harmless") && outcomes.contains_key("refused"), "{outcomes:?}");
}

fn once_each(effects: &str) -> String {
    let mut steps: Vec<&str> = effects.split(' ').collect();
    steps.dedup();
    steps.join(" ")
}
