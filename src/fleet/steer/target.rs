//! Names a run or a rollout in a cluster.

use kube::ResourceExt;

use super::{Answer, Steer, Verb, node_runs, rollouts};
use crate::cluster::Cluster;
use crate::fleet::rollout::record::ROLLOUT_LABEL;
use crate::runner::RunError;

/// What stands in place of RUN, as kubectl would name it.
#[derive(Debug, PartialEq)]
pub enum Target {
    NodeRun(String),
    /// With a node, its NodeRun in that rollout.
    Rollout(String, Option<String>),
    /// A node's own journal, or one run in it.
    Node(String, Option<String>),
}

impl Target {
    /// `None` for what names a run of this machine, which has no `/`.
    pub fn parse(text: &str) -> Result<Option<Self>, RunError> {
        let Some((kind, rest)) = text.trim().split_once('/') else { return Ok(None) };
        let (name, part) = rest.split_once('/').map_or((rest, None), |(name, part)| (name, Some(part.to_owned())));
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c));
        match (kind.to_lowercase().trim_end_matches(".nodesaga.io").trim_end_matches('s'), part) {
            ("noderun", None) if is_name => Ok(Some(Self::NodeRun(name.to_owned()))),
            ("rollout" | "noderollout", node) if is_name => Ok(Some(Self::Rollout(name.to_owned(), node))),
            ("node", run) if is_name => Ok(Some(Self::Node(name.to_owned(), run))),
            ("policy" | "nodepolicy", None) if is_name => {
                Err(RunError::invalid(format!("`{text}` is no run; see `kubectl describe nodepolicy {name}`")))
            }
            _ => Err(RunError::invalid(format!(
                "`{text}` is no run; in a cluster, write noderun/NAME, rollout/NAME, rollout/NAME/NODE, node/NODE or node/NODE/RUN"
            ))),
        }
    }

    /// `program` is how the person calls nodesaga.
    pub async fn steer(&self, steer: &Steer, cluster: &Cluster<'_>, program: &str) -> Result<Answer, RunError> {
        match self {
            Self::NodeRun(name) => {
                let found = cluster.find_node_run(name).await.map_err(RunError::Refused)?;
                let missing = || {
                    RunError::invalid(format!("there is no NodeRun {name}; `{program} status --cluster` lists them"))
                };
                let run = found.ok_or_else(missing)?;
                match run.labels().get(ROLLOUT_LABEL).filter(|_| steer.verb == Verb::Retry) {
                    // Only its rollout knows whether the node would get another turn.
                    Some(rollout) => rollouts::steer(rollout, Some(&run.spec.node), steer, cluster, program).await,
                    None => node_runs::steer(&run, steer, cluster, program).await,
                }
            }
            Self::Rollout(name, node) => rollouts::steer(name, node.as_deref(), steer, cluster, program).await,
            Self::Node(node, run) => {
                node_runs::ask_agent(node, &Steer { run: run.clone(), ..steer.clone() }, cluster).await
            }
        }
    }
}

#[test]
fn it_takes_what_kubectl_prints() {
    let parse = |text| Target::parse(text).map_err(drop);
    assert_eq!(parse("noderun.nodesaga.io/a"), Ok(Some(Target::NodeRun("a".into()))));
    assert_eq!(parse("NodeRollouts/a/n1"), Ok(Some(Target::Rollout("a".into(), Some("n1".into())))));
    assert_eq!((parse("node/n1"), parse("last")), (Ok(Some(Target::Node("n1".into(), None))), Ok(None)));
    assert_eq!(["pod/a", "noderun/", "noderun/a,b=c", "./w.yaml"].map(parse), [const { Err(()) }; 4]);
    assert!(Target::parse("policy/a").unwrap_err().to_string().contains("kubectl describe nodepolicy a"));
}
