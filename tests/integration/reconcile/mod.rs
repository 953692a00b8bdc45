//! `reconcile`, on test machines that run a real etcd, control plane and HAProxy.

mod input;
mod stories;

use std::cell::{Cell, RefCell};
use std::ops::{Deref, Range};
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::{BINARY, Background, PROJECT, Ran, World, campaign_size, eventually};

pub const RECONCILE: &str = "nodesaga reconcile cluster.yml -o json";
pub const KUBECTL: &str = "kubectl --kubeconfig state/clusters/test/admin.conf --request-timeout 10s";

pub struct Machines {
    /// Before the folder, so that nothing writes to that while it is removed.
    _network: Background,
    world: World,
    random: RefCell<fastrand::Rng>,
    pub kills: Cell<u32>,
}

impl Deref for Machines {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

fn script() -> String {
    format!("{PROJECT}/tests/testbed/machines.sh")
}

impl Machines {
    /// A network with no machine on it yet. In it, ssh leads to the machine with that address.
    pub fn network() -> Self {
        let (world, cache) =
            (World::new(), std::env::var("NODESAGA_TESTBED").expect("run this with tests/testbed/run"));
        let real = ["etcd", "etcdctl", "kubectl", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
        let own =
            [("systemctl", "services.py"), ("kubelet", "stand_in_kubelet.py"), ("kube-proxy", "stand_in_kubelet.py")];
        let programs = (real.map(|name| (name, format!("{cache}/k8s-1.34.3/bin/{name}"))).into_iter())
            .chain(own.map(|(name, file)| (name, format!("{PROJECT}/tests/testbed/{file}"))))
            .chain([("nodesaga", BINARY.to_owned()), ("haproxy", format!("{cache}/haproxy/usr/sbin/haproxy"))]);
        let folder = world.path("").display().to_string();
        let to_machine = format!("exec {} on {folder} \"${{host#*@}}\" sh -c \"$*\"", script());
        world.script("ssh", &format!("while [ \"$1\" != -- ]; do shift; done\nhost=$2; shift 2\n{to_machine}"));
        std::fs::create_dir(world.path("programs")).unwrap();
        for (name, target) in programs {
            let here = ["nodesaga", "kubectl", "etcdctl"].contains(&name).then_some("bin");
            here.into_iter()
                .chain(["programs"])
                .for_each(|folder| symlink(&target, world.path(&format!("{folder}/{name}"))).unwrap());
        }
        let _network = Background::spawn(world.program(&script()).args(["world", &folder]));
        eventually("the network is there", || world.path("world.pid").exists());
        let random = fastrand::Rng::with_seed(campaign_size("NODESAGA_TEST_SEED", 10)).into();
        Self { _network, world, random, kills: 0.into() }
    }

    pub fn within(&self, line: &str) -> Command {
        let mut command = self.program(&script());
        command.args(["in", ".", "bash", "-c", line]);
        command
    }

    pub fn shell(&self, line: &str) -> Ran {
        self.within(line).output().unwrap().into()
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.shell(line).exits(0).stdout.trim().to_owned()
    }

    /// `machines.sh VERB`, for the machine whose address ends in that number.
    #[track_caller]
    pub fn machine(&self, verb: &str, number: u8, more: &str) -> String {
        self.ok(&format!("{} {verb} . 10.0.2.{number} {more}", script()))
    }

    /// Returns its report.
    #[track_caller]
    pub fn reconcile(&self, options: &str, code: i32) -> Value {
        self.shell(&format!("{RECONCILE} {options}")).exits(code).json()
    }

    /// Kills it at a random moment of that range, unless it ends sooner.
    pub fn reconcile_until_killed(&self, life_ms: Range<u64>) -> Ran {
        let life = Duration::from_millis(self.random.borrow_mut().u64(life_ms)).as_secs_f32();
        let ran = self.shell(&format!("timeout --foreground --signal KILL {life} {RECONCILE} 2>>log"));
        self.kills.set(self.kills.get() + u32::from(ran.code == Some(137)));
        ran
    }

    /// Kills it at random moments and gives the command again, until it ends by itself.
    #[track_caller]
    pub fn reconcile_under_kills(&self) -> Value {
        let start = Instant::now();
        for round in 0.. {
            // The lives grow, since the fifth kill within one step fails it.
            let ran = self.reconcile_until_killed(200..3000 + 400 * round);
            if ran.code != Some(137) {
                // It may have begun with nothing left to do but wait for a service that an earlier one had started.
                if ran.code != Some(191) {
                    return ran.exits(0).json();
                }
                std::thread::sleep(Duration::from_secs(2));
            }
            assert!(start.elapsed() < Duration::from_secs(900), "it does not end: {ran:?}");
        }
        unreachable!()
    }
}

impl Drop for Machines {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let of_runs =
                "grep -vE ': (started|succeeded|skipped|[0-9]+ (to do|of))' log | tail -n 40; nodesaga status";
            let of_cluster = format!(
                "{KUBECTL} --context 10.0.2.12 get -A nodes,endpointslices,pods; tail -n 4 machines/*/*.log | cut -c -300"
            );
            eprintln!("{}", self.shell(&format!("{of_runs}; {of_cluster}")).stdout);
        }
    }
}
