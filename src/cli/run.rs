use std::path::PathBuf;

use super::exit::ResultFile;
use super::{Context, Exit, Outcome};
use crate::runner::config::take_params_file;
use crate::runner::{NewRun, RunError, Runner, Site};

#[derive(clap::Args)]
pub struct Args {
    workflow: String,
    #[command(flatten)]
    options: Options,
}

/// What every command that starts a run takes.
#[derive(clap::Args)]
pub struct Options {
    /// Set a parameter; a secret's value is the path of its file
    #[arg(short, long = "param", value_name = "NAME=VALUE")]
    param: Vec<String>,
    /// Read parameters from a YAML or JSON file; -p overrides them
    #[arg(long, value_name = "FILE")]
    params: Option<PathBuf>,
    /// Run at most once for this key: a second time resumes, waits for or reports that run
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: Option<String>,
    #[command(flatten)]
    pub result: ResultFile,
}

pub async fn run(Args { workflow, options }: Args, cx: &Context) -> Outcome {
    let prepare_and_start = async {
        let (site, new) = options.prepare(&workflow, cx)?;
        start(site, new, cx).await
    };
    Ok(options.result.record(prepare_and_start.await))
}

impl Options {
    /// Checks all the input, and changes nothing.
    pub fn prepare(&self, workflow: &str, cx: &Context) -> Result<(Site, NewRun), RunError> {
        let library = cx.library()?;
        let bundle = library.load(workflow)?;
        let definition = &bundle.workflow.definition;
        let mut binder = library.config.binder(definition)?;
        if let Some(path) = &self.params {
            take_params_file(&mut binder, path)?;
        }
        let taken = self.param.iter().try_for_each(|argument| binder.take_argument(argument));
        let mut params =
            taken.and_then(|()| binder.finish()).map_err(|fault| RunError::invalid(format!("{workflow}: {fault}")))?;
        let site = cx.site()?;
        site.check_fit(definition, &mut params, &std::env::current_dir().unwrap_or_default())?;
        Ok((site, NewRun { bundle, params, key: self.key.clone() }))
    }
}

pub async fn start(site: Site, new: NewRun, cx: &Context) -> Outcome {
    let driven = Runner::with(site.clone(), async |runner| runner.run(new).await).await?;
    Ok(Exit::report(&driven, &site, cx))
}
