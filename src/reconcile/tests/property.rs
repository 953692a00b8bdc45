//! From any state, the operations lead to `completed`, and the model panics if one costs etcd its quorum.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{Model, address, allowances, cluster};
use crate::reconcile::Phase;
use crate::reconcile::component::Component;
use crate::reconcile::file::{Node, Taint};
use crate::reconcile::observed::{Machine, NodeObject, Owner};

/// Something that happens to a cluster, or that someone does to its file.
fn disturb(model: &mut Model, random: &mut Rng) {
    let (place, component) = (random.usize(..model.desired.nodes.len()), Component::ALL[random.usize(..8)]);
    let (node, is_spare) = (model.desired.nodes[place].address, model.desired.control_plane().count() > 1);
    let is_member =
        |model: &Model, host: std::net::IpAddr| model.members.iter().any(|member| member.host == host.to_string());
    let new = address(&format!("w{}", random.u16(100..200)));
    let is_unused = !model.machines.contains_key(&new) && !is_member(model, new);
    match random.u8(..18) {
        0 | 1 => model.stop(component, node),
        2 | 3 => model.outdate(component, node),
        4 => model.stop(Component::Etcd, node),
        5 => model.reinstall(node),
        6 => _ = model.away.insert(node),
        7 if is_spare => model.desired.nodes[place].control_plane ^= true,
        8 if is_spare => _ = model.desired.nodes.remove(place),
        9 if is_unused => {
            model.desired.nodes.push(Node {
                address: new,
                hostname: None,
                control_plane: random.bool(),
                ..model.desired.nodes[place].clone()
            });
            model.reinstall(new);
        }
        10 if is_unused => {
            let member = model.add_member(new);
            (member.is_learner, member.trouble) = (random.bool(), random.bool().then(|| "gone".to_owned()));
        }
        11 if !is_member(model, node) => {
            let member = model.add_member(node);
            (member.is_learner, member.has_started) = (random.bool(), false);
        }
        12 => model.api.objects.retain(|key, _| key.ends_with("/default") || random.bool()),
        13 => _ = model.api.nodes.remove(&model.desired.nodes[place].name()),
        14 => _ = model.api.nodes.insert(new.to_string(), NodeObject::default()),
        15 => {
            let desired = &mut model.desired;
            (desired.etcd_backup.enabled, desired.taint_control_plane) = (random.bool(), random.bool());
            desired.nodes[place].labels =
                [(format!("node-role.kubernetes.io/{}", random.u8(..2)), String::new())].into();
            desired.nodes[place].taints =
                vec![Taint { key: "a".to_owned(), value: random.u8(..2).to_string(), effect: "NoSchedule".to_owned() }];
        }
        16 => [&mut model.desired.options.etcd.extra_args, &mut model.desired.options.kube_api.extra_args]
            [random.usize(..2)]
        .push("--new".to_owned()),
        _ => model.machines.get_mut(&node).unwrap().owner = Owner::Us { layout: 1 },
    }
}

/// No operation brings back a quorum whose data is gone, or moves etcd to a control plane that has none of it.
fn is_beyond_help(model: &Model) -> bool {
    let voters: Vec<_> = model.members.iter().filter(|member| !member.is_learner).collect();
    let mut helped = model.clone();
    for node in model.desired.nodes.iter().filter(|node| model.machines[&node.address].has_etcd_data) {
        helped.start(Component::Etcd, node.address);
    }
    let is_served = model.desired.control_plane().any(|node| {
        model.machines[&node.address].has_etcd_data
            && voters.iter().any(|member| member.host == node.address.to_string())
    });
    !helped.has_quorum() || !is_served
}

fn assert_as_described(model: &Model) {
    let control_plane: BTreeSet<String> = model.desired.control_plane().map(|node| node.address.to_string()).collect();
    let voters = model.members.iter().filter(|member| !member.is_learner).map(|member| member.host.clone());
    assert_eq!((voters.collect::<BTreeSet<_>>(), model.members.len()), (control_plane.clone(), control_plane.len()));
    assert_eq!(
        model.api.nodes.keys().cloned().collect::<BTreeSet<_>>(),
        model.desired.nodes.iter().map(Node::name).collect()
    );
    for node in &model.desired.nodes {
        let machine: &Machine = &model.machines[&node.address];
        for component in Component::ALL {
            let process = machine.process(component);
            assert_eq!(
                process.is_some(),
                node.control_plane || component.runs_on_workers(),
                "{component:?} on {}",
                node.address
            );
            let extra = component.params(&model.desired.options).extra_args;
            assert!(process.is_none_or(
                |process| process.arguments.ends_with(extra) && !process.arguments.contains(&"--old".to_owned())
            ));
        }
    }
}

/// `NODESAGA_TEST_STATES` asks for more.
#[test]
fn any_state_is_brought_to_completed_and_no_quorum_is_lost() {
    let states = std::env::var("NODESAGA_TEST_STATES").map_or(150, |count| count.parse().unwrap());
    let bases = [(1, 1), (2, 2), (3, 2), (5, 1)].map(|(control_plane, workers)| {
        let mut model = Model::blank(cluster(control_plane, workers));
        model.converge(&mut allowances(), 10);
        model
    });
    let (mut hopeless, mut most_rounds) = (0, 0);
    for seed in 0..states {
        let mut random = Rng::with_seed(seed);
        let mut model = bases[random.usize(..bases.len())].clone();
        (0..random.u8(1..12)).for_each(|_| disturb(&mut model, &mut random));
        let (rounds_max, is_hopeless) = (10 + 8 * model.machines.len(), is_beyond_help(&model));
        let story = || {
            // First as far as it can without the nodes that are away.
            let (_, before) = model.converge(&mut allowances(), rounds_max);
            model.away.clear();
            let (decision, after) = model.converge(&mut allowances(), rounds_max);
            if !is_hopeless {
                assert_eq!((decision.phase, &decision.blocked[..]), (Phase::Completed, &[][..]));
                assert_as_described(&model);
            }
            before + after
        };
        let rounds =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(story)).unwrap_or_else(|_| panic!("seed {seed}"));
        (hopeless, most_rounds) = (hopeless + u64::from(is_hopeless), most_rounds.max(rounds));
    }
    println!("{states} states, {hopeless} of them without a quorum's data; at most {most_rounds} rounds");
    assert!(hopeless < states / 2);
}
