//! The command line. Each subcommand parses, calls and prints.

mod agent;
mod approve;
mod boot;
mod cancel;
mod check;
mod cluster_options;
mod confirm;
mod context;
mod controller;
mod decommission;
mod demo;
mod detach;
mod doctor;
mod dry_run;
mod elsewhere;
mod exit;
mod exit_codes;
mod follow;
mod for_a_peer;
mod graph;
mod hand_over;
mod hooks;
mod install;
mod list;
mod log_fields;
mod log_file;
mod logging;
mod logs;
mod moves;
mod nodes;
mod pace;
mod pack;
mod pause;
mod prune;
mod reconcile;
mod rehearse;
mod rehearse_policies;
mod reset;
mod resume;
mod retry;
mod run;
mod sandbox;
mod show;
mod skip;
mod status;
mod trace;
mod uninstall;
mod upgrade;
mod validate;
mod wait;

use std::process::ExitCode;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use tokio::runtime::{Builder, LocalOptions};

use crate::actions::workflow_schema;
use crate::report::export;
use crate::runner::RunError;
use crate::workflow;
use context::{Context, Format};
use exit::Exit;

type Outcome = Result<Exit, RunError>;

/// Resets, upgrades and decommissions Kubernetes nodes, and goes on at the right step after a crash or a reboot.
#[derive(Parser)]
#[command(
    version,
    after_help = "\
WORKFLOW is a path, or a name from `nodesaga list`.
RUN is an id, the short id that `status` shows, a workflow's name (its newest run) or `last`.
In a cluster it is noderun/NAME, rollout/NAME, rollout/NAME/NODE, node/NODE or node/NODE/RUN."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    context: Context,
}

#[derive(Subcommand)]
enum Command {
    /// Watch a reset survive a crash and a reboot, on a model of a node
    Demo(demo::Args),
    /// Reset this node: remove its pods and their network state, and restart the kubelet
    Reset(reset::Args),
    /// Upgrade a cluster: its control plane, then its workers, resumable at any step
    Upgrade(Box<upgrade::Args>),
    /// Take a node out of its cluster for good, without breaking a disruption budget or etcd's quorum
    Decommission(Box<decommission::Args>),
    /// Work out what a cluster needs to match its description, and do it
    Reconcile(reconcile::Args),
    /// Check each thing that a reset of this node relies on, and change nothing
    Doctor(doctor::Args),
    /// Run a workflow, or go on with an unfinished run of it
    Run(run::Args),
    /// Go on with a run, or with all that wait for no person
    Resume(resume::Args),
    /// Show recent runs, or one run's steps and what to type next
    Status(status::Args),
    /// Wait for a run to end, and exit with its code
    Wait(wait::Args),
    /// Show what a run's attempts printed
    Logs(logs::Args),
    /// Show every transition of a run
    Trace(trace::Args),
    /// Stop a run and undo its steps
    Cancel(cancel::Args),
    /// Let a run's attempts finish, and start no more until it is resumed
    Pause(moves::Move),
    /// Go on with a failed or cancelled run, from what failed or was undone
    Retry(retry::Args),
    /// Pass over a step, whether it runs, waits, is still to come or has failed
    Skip(skip::Args),
    /// Let a run go on that waits for approval
    Approve(approve::Args),
    /// Change how fast an upgrade, a rolling reboot or a NodeRollout goes
    Pace(pace::Args),
    /// List a cluster's nodes with their agents, what they allow, and their last runs
    Nodes(nodes::Args),
    /// Print a signed NodeWorkflow, which brings a workflow to the nodes through the cluster
    Pack(pack::Args),
    /// Have the OS run `boot` at start-up, and `resume` every minute
    Install(install::Args),
    /// Undo `install`; the journal stays
    Uninstall(uninstall::Args),
    /// Run the per-boot workflows, then resume the other runs
    Boot(boot::Args),
    /// Run the checks of agent.yaml, and carry out this node's NodeRuns as far as that allows them
    Agent(agent::Args),
    /// Run this node's checks once, as its agent does
    Check(check::Args),
    /// Carry out a cluster's NodeRollouts and NodePolicies, and if asked the hooks of Cluster API
    Controller(controller::Args),
    /// Show a workflow's purpose, parameters, steps and exit codes, or with --source its text
    Show(show::Args),
    /// Check workflows without running them
    Validate(validate::Args),
    /// Run a workflow on the sandbox under every crash, reboot, failure and cancel, and report what ends wrong; or play NodePolicies through incidents
    Rehearse(rehearse::Args),
    /// Show a workflow's graph; also with `-o mermaid` or `-o dot`
    Graph(graph::Args),
    /// Print the JSON Schema of a workflow file, for editors
    Schema,
    /// Delete old runs that have ended
    Prune(prune::Args),
    /// Print a shell's completion script
    Completions { shell: Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    Man { folder: std::path::PathBuf },
    /// Play a part in `doctor --self-test`
    #[command(hide = true, subcommand)]
    SelfTestHelper(doctor::self_test::Helper),
    /// Run an action that only reads, with the `with` on stdin
    #[command(hide = true)]
    Read { action: String },
    /// Take the files of a `file.send`
    #[command(hide = true)]
    Receive,
    /// Have a run that has succeeded undo its work, since its caller on another machine has failed
    #[command(hide = true)]
    UndoForCaller {
        run: String,
        #[arg(long)]
        wait: workflow::HumanDuration,
    },
    /// Run the workflow on stdin for a caller on another machine
    #[command(hide = true)]
    RunForCaller(for_a_peer::RunArgs),
    /// Show or steer a run for a person on another machine
    #[command(hide = true)]
    Steer,
    /// List the installed and the shipped workflows
    List(list::Args),
    /// List the exit codes and their names
    ExitCodes(exit_codes::Args),
    /// Show or reboot the model of a node that --sandbox names
    Sandbox(sandbox::Args),
}

impl Command {
    fn drives_runs(&self) -> bool {
        match self {
            Self::Run(run::Args { options, .. }) | Self::Reset(reset::Args { options, .. }) => !options.dry_run,
            Self::Upgrade(args) => !args.options.dry_run,
            Self::Decommission(args) => !args.options.dry_run,
            Self::Reconcile(args) => args.operates(),
            Self::Resume(_)
            | Self::Boot(_)
            | Self::Pace(_)
            | Self::Cancel(_)
            | Self::Retry(_)
            | Self::Skip(_)
            | Self::Approve(_) => true,
            _ => false,
        }
    }

    fn can_print(&self, format: Format) -> Result<(), &'static str> {
        let (can, which) = match format {
            Format::Text | Format::Json => return Ok(()),
            Format::Mermaid | Format::Dot => (matches!(self, Self::Graph(_)), "`graph`"),
            Format::Otlp | Format::Html => (matches!(self, Self::Trace(_)), "`trace`"),
            Format::Prometheus => (
                matches!(self, Self::Status(status::Args { run: None, watch: false, cluster: false, .. })),
                "`status` without a run",
            ),
        };
        can.then_some(()).ok_or(which)
    }
}

/// clap would advise `-- --via`, where a parameter of the workflow is meant.
fn with_a_tip(mut error: clap::Error) -> clap::Error {
    let is_of_run = error.get(ContextKind::Usage).is_some_and(|usage| usage.to_string().contains(" run "));
    let option = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    if let Some(name) = option.strip_prefix("--").filter(|_| is_of_run && error.kind() == ErrorKind::UnknownArgument) {
        let tip = format!("to set a parameter of the workflow, write -p {}=VALUE", name.replace('-', "_"));
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
    }
    error
}

pub fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    crate::host::allocator::share_one_heap();
    #[cfg(all(target_os = "linux", target_env = "gnu", target_feature = "crt-static"))]
    crate::host::static_glibc::keep_to_built_in_names();
    let Cli { command, context } = Cli::try_parse().unwrap_or_else(|error| with_a_tip(error).exit());
    // The steps of a check would bury what it finds.
    let is_quiet = context.quiet || matches!(&command, Command::Check(check::Args { otherwise: None, .. }));
    logging::init(is_quiet, context.log_format, context.log_file.as_deref());
    let exit = match Builder::new_current_thread().enable_all().build_local(LocalOptions::default()) {
        Ok(runtime) => {
            let sends_traces = command.drives_runs();
            let exit = runtime.block_on(dispatch(command, &context)).unwrap_or_else(Exit::from);
            if sends_traces
                && exit.code != workflow::ExitCode::INVALID
                && let (Ok(site), Ok(env)) = (context.site(None), context.otel_env())
            {
                runtime.block_on(export::send_unsent(&site.host, &site.state, &env));
            }
            // Idle threads are joined, since under Wine one that ends with the process can turn its exit
            // code into 0. But not for long: a file operation may be stuck on its disk.
            runtime.shutdown_timeout(Duration::from_secs(1));
            exit
        }
        Err(error) => RunError::Host(format!("cannot start: {error}")).into(),
    };
    exit.finish(&context)
}

async fn dispatch(command: Command, cx: &Context) -> Outcome {
    command.can_print(cx.output).map_err(|which| RunError::invalid(format!("only {which} prints in that format")))?;
    match command {
        Command::Demo(args) => demo::run(&args, cx).await,
        Command::Doctor(args) => doctor::run(&args, cx).await,
        Command::SelfTestHelper(helper) => doctor::self_test::help(helper).await,
        Command::Reset(args) => reset::run(args, cx).await,
        Command::Upgrade(args) => upgrade::run(*args, cx).await,
        Command::Decommission(args) => decommission::run(*args, cx).await,
        Command::Reconcile(args) => reconcile::run(args, cx).await,
        Command::Read { action } => for_a_peer::read(&action, cx).await,
        Command::Receive => for_a_peer::receive(cx),
        Command::UndoForCaller { run, wait } => for_a_peer::undo(&run, wait, cx).await,
        Command::RunForCaller(args) => for_a_peer::run(args, cx).await,
        Command::Steer => for_a_peer::steer(cx).await,
        Command::Pace(args) => pace::run(args, cx).await,
        Command::Nodes(args) => nodes::run(args, cx).await,
        Command::Pack(args) => pack::run(args, cx),
        Command::Run(args) => run::run(args, cx).await,
        Command::Resume(args) => resume::run(args, cx).await,
        Command::Status(args) => status::run(args, cx).await,
        Command::Wait(args) => wait::run(args, cx).await,
        Command::Logs(args) => logs::run(args, cx).await,
        Command::Trace(args) => trace::run(args, cx).await,
        Command::Cancel(args) => cancel::run(args, cx).await,
        Command::Pause(target) => pause::run(&target, cx).await,
        Command::Retry(args) => retry::run(args, cx).await,
        Command::Skip(args) => skip::run(args, cx).await,
        Command::Approve(args) => approve::run(args, cx).await,
        Command::Install(args) => install::run(args, cx).await,
        Command::Uninstall(args) => uninstall::run(args, cx).await,
        Command::Boot(args) => boot::run(args, cx).await,
        Command::Agent(args) => agent::run(args, cx).await,
        Command::Check(args) => check::run(&args, cx).await,
        Command::Controller(args) => controller::run(args, cx).await,
        Command::Show(args) => show::run(&args, cx),
        Command::Validate(args) => validate::run(&args, cx),
        Command::Rehearse(args) => rehearse::run(&args, cx),
        Command::Graph(args) => graph::run(&args, cx),
        Command::Schema => {
            cx.print_text(&format!("{:#}\n", workflow_schema()));
            Ok(Exit::SUCCESS)
        }
        Command::Prune(args) => prune::run(&args, cx).await,
        Command::Completions { shell } => {
            // Into memory, since the generator panics if it cannot write.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "nodesaga", &mut script);
            cx.write(|stdout| stdout.write_all(&script));
            Ok(Exit::SUCCESS)
        }
        Command::Man { folder } => clap_mangen::generate_to(Cli::command(), &folder)
            .map(|()| Exit::SUCCESS)
            .map_err(|error| RunError::Host(format!("cannot write to {}: {error}", folder.display()))),
        Command::List(args) => list::run(&args, cx),
        Command::ExitCodes(args) => exit_codes::run(&args, cx),
        Command::Sandbox(args) => sandbox::run(&args, cx),
    }
}

#[test]
fn the_options_of_every_command_fit_together() {
    Cli::command().debug_assert();
}
