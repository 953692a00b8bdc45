//! `nodesaga rehearse` plays a workflow on the sandbox under faults, and prints what ends wrong.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use super::context::shell_word;
use super::run::Params;
use super::{Context, Exit, Outcome, rehearse_policies};
use crate::host::config::read_document;
use crate::host::os;
use crate::host::sandbox::Scenario;
use crate::journal::Bundle;
use crate::rehearse::fleet::Manifests;
use crate::rehearse::{Extent, Fault, Rehearsal, Report, Start, Tally, Verdict, scenario_for};
use crate::runner::RunError;
use crate::text::one_line;
use crate::workflow::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    /// Or a file with NodePolicies and NodeBudgets
    workflow: String,
    /// What the node is like, what commands do to it, and what has to hold at the end [default: scenarios/FILE beside the workflow, or the sandbox's own]
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// How many faults to combine in a case
    #[arg(long, default_value = "1", value_name = "COUNT", value_parser = clap::value_parser!(u8).range(1..=3))]
    faults: u8,
    /// Replay one case of a report and show what happens; once for each of its faults, or `none`
    #[arg(long, value_name = "FAULT", conflicts_with = "faults")]
    case: Vec<Case>,
    /// The state that the replayed case begins from
    #[arg(long, value_enum, default_value_t, requires = "case")]
    start: Start,
    /// Only this variant of the scenario
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Of each round of cases, play only so many, spread over the whole run
    #[arg(long, value_name = "COUNT", conflicts_with = "case")]
    sample: Option<NonZeroUsize>,
    /// Stop at the first case that ends wrong
    #[arg(long, conflicts_with = "case")]
    fail_fast: bool,
    /// Also exit 1 if a command has no modelled effect, or a policy names a workflow that is not known here
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    params: Params,
    #[command(flatten)]
    fleet: rehearse_policies::Args,
}

/// A fault, or `none` for the run that meets none.
#[derive(Clone)]
struct Case(Option<Fault>);

impl FromStr for Case {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        (text != "none").then(|| text.parse()).transpose().map(Self)
    }
}

/// Each variant with its name.
fn scenarios(args: &Args, bundle: &Bundle, path: Option<&Path>) -> Result<Vec<(String, Scenario)>, RunError> {
    let beside = path.and_then(|path| Some(path.with_file_name("scenarios").join(path.file_name()?)));
    let (title, bytes) = match args.scenario.as_ref().or(beside.as_ref().filter(|file| file.exists())) {
        Some(file) => (file.display().to_string(), read_document(file)?),
        None => {
            (format!("the scenario of {}", bundle.workflow.definition.name), scenario_for(bundle, os::NATIVE).into())
        }
    };
    let mut all = Scenario::parse_with_variants(&bytes).map_err(|fault| fault.in_file(&title))?;
    let Some(wanted) = args.variant.as_deref().or((!args.case.is_empty()).then_some("")) else { return Ok(all) };
    let unknown =
        || crate::workflow::Fault::unknown("variant", wanted, all.iter().skip(1).map(|(name, _)| name.as_str()));
    let place = all.iter().position(|(name, _)| name == wanted).ok_or_else(|| unknown().in_file(&title))?;
    Ok(vec![all.swap_remove(place)])
}

pub fn run(args: &Args, cx: &Context) -> Outcome {
    let library = cx.library()?;
    let source = library.find(&args.workflow, None)?;
    if Manifests::is_meant(&source.bytes) {
        return rehearse_policies::run(&source.title, &source.bytes, (&args.fleet, args.strict), cx);
    }
    let (bundle, mut tally) = (library.load(&args.workflow)?, Tally::default());
    let extent = Extent { faults: args.faults.into(), sample: args.sample, fails_fast: args.fail_fast };
    for (variant, scenario) in scenarios(args, &bundle, source.path.as_deref())? {
        if args.fail_fast && tally.has_findings() {
            break;
        }
        let params = args.params.bind(&args.workflow, &bundle, &library, &scenario.params)?;
        let rehearsal = Rehearsal { bundle: bundle.clone(), params, scenario: Arc::new(scenario), variant };
        match &args.case[..] {
            [] => rehearsal.all_cases(extent, &mut tally)?,
            faults => rehearsal.one_case(
                args.start,
                &faults.iter().filter_map(|it| it.0.clone()).collect::<Vec<_>>(),
                &mut tally,
            )?,
        }
    }
    let report = tally.into_report(&bundle.workflow.definition.name);
    cx.print(&report, || describe(&report, args));
    Ok(match report.verdict {
        Verdict::Failed => {
            Exit::new(ExitCode::FAILED, format!("{} of {} cases end wrong", report.wrong_cases, report.cases))
        }
        Verdict::Unchecked if args.strict => Exit::new(ExitCode::FAILED, "some commands have no modelled effect"),
        _ => Exit::SUCCESS,
    })
}

fn describe(report: &Report, args: &Args) -> String {
    let mut words = vec![args.workflow.clone()];
    words.extend(args.scenario.iter().flat_map(|file| ["--scenario".to_owned(), file.display().to_string()]));
    words.extend(args.params.as_arguments());
    let mut text: String = report.history.iter().map(|line| format!("{line}\n")).collect();
    for finding in &report.findings {
        let (start, state) = match finding.start {
            Start::Described => ("", ""),
            Start::Rebooted => ("rebooted", "on a machine that has just rebooted, "),
            Start::Stopped => ("stopped", "with its services stopped at first, "),
        };
        let faults = finding.case.iter().map(String::as_str).chain(finding.case.is_empty().then_some("none"));
        let options =
            [["--variant", &finding.variant], ["--start", start]].into_iter().filter(|[_, it]| !it.is_empty());
        let case = options.chain(faults.map(|fault| ["--case", fault])).flatten();
        let variant =
            if finding.variant.is_empty() { String::new() } else { format!("in the variant {}, ", finding.variant) };
        let replay: Vec<String> =
            words.iter().map(String::as_str).chain(case).map(|word| shell_word(word.as_ref())).collect();
        let after =
            if finding.after.is_empty() { "with no fault".to_owned() } else { format!("after {}", finding.after) };
        text += &format!(
            "WRONG  step {}, in {} case(s)\n  {}: {}\n  Likely fix: {}\n  Replay: nodesaga rehearse {}\n\n",
            one_line(&finding.step),
            finding.cases,
            one_line(&format!("{variant}{state}{after}")),
            one_line(&finding.problem),
            finding.fix,
            replay.join(" ")
        );
    }
    for unchecked in &report.unchecked {
        text += &format!("UNCHECKED  step {}: {:.100}\n", one_line(&unchecked.step), unchecked.command);
    }
    let Report { workflow, cases, .. } = report;
    text + &match report.verdict {
        Verdict::Passed if report.unplayed_cases > 0 => format!("{workflow} has passed a sample of {cases} case(s).\n"),
        Verdict::Passed => format!("{workflow} has passed all {cases} case(s).\n"),
        Verdict::Unchecked => format!(
            "{workflow} is unchecked: none of {cases} case(s) ends wrong, but the scenario does not say what those commands do.\n\
            Give each a rule under `commands`, such as {{contains: run WORDS, only_reads: true}}, in scenarios/FILE beside the workflow's FILE.\n"
        ),
        Verdict::Failed => format!("{workflow} has failed.\n"),
    }
}
