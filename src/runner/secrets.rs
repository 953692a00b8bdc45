//! Reading secrets: those of a run's parameters, and those that its records refer to.

use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use uuid::Uuid;

use super::Runner;
use super::drive::Driver;
use super::supervise::outside_any_step;
use crate::actions::{self, Mask};
use crate::engine::{Inputs, Outcome, Run, Secrets, Source, Store};
use crate::host::read_bounded;
use crate::limits::SECRET_BYTES_MAX;
use crate::workflow::definition::Definition;
use crate::workflow::params::ParamType;
use crate::workflow::{HumanDuration, Object, document};

const OBJECT_WAIT: HumanDuration = HumanDuration::minutes(1);

impl Runner {
    /// A run shares it with its children, since any of them may print what another has read.
    pub(super) fn mask_of(&self, root: Uuid) -> Rc<Mask> {
        let mut masks = self.masks.borrow_mut();
        // A process may go on to other runs for months.
        masks.retain(|&of, mask| of == root || Rc::strong_count(mask) > 1);
        masks.entry(root).or_default().clone()
    }
}

/// Every secret is read for every attempt, since a step can print one that it does not name.
pub fn read_all(run: &Run, mask: &Mask) -> Secrets {
    read_given(&run.workflow().definition, &run.origin().params, mask)
}

pub fn read_given(definition: &Definition, params: &Object, mask: &Mask) -> Secrets {
    let declared = definition.params.iter().filter(|(_, param)| param.kind == ParamType::Secret);
    let paths = declared.filter_map(|(name, _)| Some((name, params.get(name)?.as_str()?)));
    let read =
        |name, path: &str| read_secret(name, path).inspect(|text| mask.learn(Store::File { path: path.into() }, text));
    paths.map(|(name, path)| (name.clone(), read(name, path))).collect()
}

/// The error leaves the path out, since someone may have typed the secret itself in its place.
pub fn read_secret(name: &str, path: &str) -> Result<String, String> {
    read_file(path)
        .map_err(|cause| format!("cannot read the secret `{name}`: {cause}; give it as the path of a text file"))
}

fn read_file(path: &str) -> Result<String, String> {
    if path.is_empty() {
        return Ok(String::new());
    }
    // It is read again for each attempt, and a pipe would be empty or never answer.
    if Path::new(path).metadata().is_ok_and(|file| !file.is_file()) {
        return Err("it is not a regular file".to_owned());
    }
    let bytes = read_bounded(path.as_ref(), SECRET_BYTES_MAX).map_err(|error| error.to_string())?;
    if bytes.len() > SECRET_BYTES_MAX {
        return Err(format!("it is over the limit of {} KiB", SECRET_BYTES_MAX >> 10));
    }
    Ok(document::decode(&bytes).map_err(|fault| fault.message)?.trim_end_matches('\n').to_owned())
}

impl Driver {
    /// Reads again what an earlier process has masked. What cannot be had fails only a step that uses it.
    pub(super) async fn recall_secrets(&mut self) {
        let (mask, lacking) = (self.recorder.mask.clone(), self.recorder.run.lacking_secrets());
        if lacking.is_empty() {
            return;
        }
        let whole_of = |store: &Store| match store {
            Store::Object { with, .. } => Store::Object { with: with.clone(), key: String::new(), is_decoded: false },
            file => file.clone(),
        };
        let mut asked = HashMap::new();
        for Source { store, .. } in lacking {
            if !mask.knows(&store) && !asked.contains_key(&whole_of(&store)) {
                asked.insert(whole_of(&store), self.read_store(&store).await);
            }
        }
        self.recorder.run.supply_secrets(|source| {
            mask.look_up(source).ok_or_else(|| {
                let cause = asked.get(&whole_of(&source.store)).cloned().and_then(Result::err);
                format!(
                    "it has a secret that cannot be read again: {}",
                    cause.as_deref().unwrap_or("it has changed since")
                )
            })
        });
    }

    async fn read_store(&self, store: &Store) -> Result<(), String> {
        let with = match store {
            Store::File { path } => {
                let text = read_file(path).map_err(|cause| format!("{path}: {cause}"))?;
                self.recorder.mask.learn(store.clone(), &text);
                return Ok(());
            }
            Store::Object { with, .. } => with.clone(),
        };
        let (runner, cx) = (&self.recorder.runner, outside_any_step(&self.recorder, OBJECT_WAIT));
        let get = async {
            if runner.awaits_startup.get() {
                Box::pin(actions::await_startup(&cx)).await;
            }
            tokio::time::timeout(OBJECT_WAIT.0, actions::perform("kubernetes.get", Inputs::of(with), &cx)).await
        };
        match runner.unless_signalled(get).await {
            Ok(Ok(Outcome::Failed(failure))) => Err(failure.message),
            Ok(Ok(_)) => Ok(()),
            _ => Err(format!("the cluster has not answered in {OBJECT_WAIT}")),
        }
    }
}
