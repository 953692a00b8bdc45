//! The decision, on a model of a cluster.

mod model;
mod property;
mod table;

use std::net::IpAddr;
use std::time::Instant;

use super::{Allowances, Desired, decide};
use crate::workflow::Share;
use model::Model;

/// `c1` to `c9` are at 10.0.0.1 to 10.0.0.9, and `w1` on are at 10.1.0.1 on.
fn address(name: &str) -> IpAddr {
    let [high, low] = name[1..].parse::<u16>().unwrap().to_be_bytes();
    [10, name.starts_with('w').into(), high, low].into()
}

fn cluster(control_plane: u16, workers: u16) -> Desired {
    let names =
        (1..=control_plane).map(|number| format!("c{number}")).chain((1..=workers).map(|number| format!("w{number}")));
    let node = |name: String| {
        format!("- {{address: {}, hostname: {name}, control_plane: {}}}\n", address(&name), name.starts_with('c'))
    };
    let rest = "dns_servers: [192.0.2.1]\netcd_backup: {enabled: true, pvc_name: claim, schedule: '0 * * * *'}";
    let text =
        format!("name: test\nservice_subnet: 10.96.0.0/16\n{rest}\nnodes:\n{}", names.map(node).collect::<String>());
    Desired::parse(text.as_bytes()).unwrap()
}

fn allowances() -> Allowances {
    Allowances { adopts: false, batch: Share::Percent(10), approved: Default::default(), resting: Default::default() }
}

/// benches/decide.sh runs this. A converged cluster is the most work, since every rule looks at every node.
#[test]
#[ignore = "a benchmark"]
fn deciding_for_5000_nodes_beside_500() {
    let clusters = [500, 5000].map(|count| {
        let mut model = Model::blank(cluster(3, count - 3));
        model.converge(&mut allowances(), 1000);
        (model.observe(), model.desired)
    });
    let mut rounds: Vec<[f64; 2]> = Vec::new();
    for _ in 0..9 {
        rounds.push(clusters.each_ref().map(|(observed, desired)| {
            let start = Instant::now();
            assert_eq!(decide(desired, observed, &allowances()).unwrap().phase, super::Phase::Completed);
            start.elapsed().as_secs_f64() * 1000.0
        }));
    }
    rounds.sort_by(|[a, b], [c, d]| (b / a).total_cmp(&(d / c)));
    let [small, large] = rounds[rounds.len() / 2];
    println!("500 nodes: {small:.0} ms; 5,000 nodes: {large:.0} ms; {:.1} times as long", large / small);
}
