//! `gce.draft`: all that it takes to make a master or a template anew, in a private folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::flags::{alike, check_keeps_data};
use super::gcloud::{Gcloud, Name, items, name_at, text};
use super::kube_env::{DETECTOR_TOKEN, KubeEnv, RELEASE_HASH, RELEASE_URL};
use super::{Place, TIMEOUT};
use crate::actions::file::{failed, read_whole};
use crate::actions::{Action, Attempt};
use crate::engine::Failure;
use crate::host::ssh::is_word_of;
use crate::host::{sha256, tls_provider, write_atomically};
use crate::workflow::{ExitCode, HumanDuration};

/// The description that a draft was made from.
pub const SOURCE_FILE: &str = "source.json";
pub const FLAGS_FILE: &str = "flags.json";

pub fn drafts(project: &str, cx: &Attempt) -> PathBuf {
    cx.state.path().join("drafts").join(project.replace(':', "-"))
}

pub struct Draft;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DraftWith {
    project: Name,
    name: Name,
    /// Of a master. If that has gone, its last draft stands in for it.
    zone: Option<Name>,
    /// The template to make one like, instead.
    template: Option<Name>,
    /// What to set in kube-env.
    env: BTreeMap<String, String>,
    /// Other metadata to replace, from files.
    #[serde(default)]
    metadata: BTreeMap<String, String>,
    /// `PROJECT/NAME` or `PROJECT/family/NAME`. The default is the old one's.
    #[serde(default)]
    image: String,
    /// The default is the old one's.
    scopes: Option<Vec<String>>,
    /// They may have the token of the node problem detector.
    #[serde(default)]
    masters: Vec<Place>,
    /// For a master that has gone: revise its draft, and do not take it as it is.
    #[serde(default)]
    redraft: bool,
    /// Make every check, and write nothing.
    #[serde(default)]
    check_only: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Drafted {
    name: String,
    /// Empty if it has that release already.
    folder: String,
    /// Where its draft is, if it has one from any run.
    home: String,
    /// Of the instance that is to go; empty if none is there.
    old_id: String,
}

fn unfit(name: &str, cause: impl std::fmt::Display) -> Failure {
    Failure::permanent(format!("{name} cannot be made anew: {cause}")).named(ExitCode::CLOUD_UNFIT).before_acting()
}

impl Action for Draft {
    const NAME: &'static str = "gce.draft";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Saves, privately, all that a master or a template with another release is made from.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = DraftWith;
    type Output = Drafted;

    async fn run(with: DraftWith, cx: &Attempt) -> Result<Drafted, Failure> {
        let (gcloud, name) = (Gcloud { project: &with.project.0, cx }, &with.name.0);
        let folder = drafts(gcloud.project, cx).join(with.zone.as_ref().map_or("templates", |zone| &zone.0)).join(name);
        let not_due = Drafted {
            name: name.clone(),
            folder: String::new(),
            home: folder.display().to_string(),
            old_id: String::new(),
        };
        let (mut source, old_id) = match (&with.zone, &with.template) {
            (Some(zone), None) => match gcloud.instance(name, &zone.0).await? {
                Some(instance) if with.is_met_by(&instance) => return Ok(not_due),
                Some(instance) => {
                    (with.complete_master(instance.clone(), &zone.0, &gcloud).await?, text(&instance, "/id").to_owned())
                }
                None => match read_source(&folder).await {
                    Some(source) if with.redraft => (source, String::new()),
                    // The checks that it has passed cannot be made again without a master.
                    Some(_) => return Ok(Drafted { folder: not_due.home.clone(), ..not_due }),
                    None => return Err(unfit(name, "it is not there, and has no draft")),
                },
            },
            (None, Some(old)) => match gcloud.template(name).await? {
                Some(present) if with.is_met_by(&present["properties"]) => return Ok(not_due),
                Some(_) => return Err(unfit(name, "a template of that name has another release; delete it")),
                None => {
                    let old = gcloud
                        .template(&old.0)
                        .await?
                        .ok_or_else(|| unfit(name, format!("there is no template {}", old.0)))?;
                    (old["properties"].clone(), String::new())
                }
            },
            _ => return Err(Failure::permanent("give one of `zone` and `template`")),
        };
        let env = with.revise(&mut source, &gcloud).await?;
        let flags = alike(&source, source["keepsAddress"] != false).map_err(|cause| unfit(name, cause))?;
        let mut metadata: BTreeMap<&str, Vec<u8>> = items(&source, "/metadata/items")
            .iter()
            .map(|item| (text(item, "/key"), text(item, "/value").into()))
            .collect();
        for (key, file) in &with.metadata {
            metadata.insert(key, read_whole(&cx.locate(file)?).await?);
        }
        metadata.insert("kube-env", env.0.into());
        if !with.check_only {
            save(&folder, &source, &metadata, flags).map_err(|error| failed("write to", &folder, &error))?;
        }
        Ok(Drafted { folder: not_due.home.clone(), old_id, ..not_due })
    }
}

async fn read_source(folder: &Path) -> Option<Value> {
    serde_json::from_slice(&read_whole(&folder.join(SOURCE_FILE)).await.ok()?).ok()
}

/// gcloud takes each value from a file, so that none is on a command line.
fn save(
    folder: &Path,
    source: &Value,
    metadata: &BTreeMap<&str, Vec<u8>>,
    mut flags: Vec<Value>,
) -> std::io::Result<()> {
    let put = |name: &str, content: &[u8]| {
        write_atomically(&folder.join(name), content, Some(0o600)).map(|()| folder.join(name))
    };
    let files =
        metadata.iter().zip(0..).map(|((key, value), place)| Ok((key, put(&format!("metadata-{place}"), value)?)));
    flags.push(json!({"--metadata-from-file": files.collect::<std::io::Result<BTreeMap<_, _>>>()?}));
    put(FLAGS_FILE, json!(flags).to_string().as_bytes())?;
    put(SOURCE_FILE, source.to_string().as_bytes()).map(drop)
}

impl DraftWith {
    fn is_met_by(&self, machine: &Value) -> bool {
        let env = KubeEnv::of(machine);
        [RELEASE_URL, RELEASE_HASH].iter().all(|&key| self.env.get(key).is_none_or(|wanted| env.get(key) == *wanted))
    }

    /// Adds what only its disk and its address know.
    async fn complete_master(&self, mut instance: Value, zone: &str, gcloud: &Gcloud<'_>) -> Result<Value, Failure> {
        check_keeps_data(&instance).map_err(|cause| unfit(&self.name.0, cause))?;
        let disk = gcloud.describe("disks", name_at(&instance, "/disks/0/source"), &["--zone", zone]).await?;
        let disk = disk.ok_or_else(|| unfit(&self.name.0, "its boot disk is not there"))?;
        instance["disks"][0]["initializeParams"] =
            json!({"sourceImage": disk["sourceImage"], "diskSizeGb": disk["sizeGb"], "diskType": disk["type"]});
        let address = text(&instance, "/networkInterfaces/0/accessConfigs/0/natIP");
        let is_reserved = address.is_empty()
            || gcloud.list("addresses list").await?.iter().any(|reserved| reserved["address"] == address);
        // Replicas are reached through a load balancer.
        if !is_reserved && self.masters.len() < 2 {
            return Err(unfit(&self.name.0, format!("its address {address} is not reserved, and would go with it")));
        }
        instance["keepsAddress"] = is_reserved.into();
        Ok(instance)
    }

    /// Returns the new kube-env.
    async fn revise(&self, source: &mut Value, gcloud: &Gcloud<'_>) -> Result<KubeEnv, Failure> {
        let (name, mut env) = (&self.name.0, KubeEnv::of(source));
        if env.get(RELEASE_URL).is_empty() || !source.pointer("/disks/0/initializeParams").is_some_and(Value::is_object)
        {
            return Err(unfit(name, format!("it has no boot disk, or no kube-env with {RELEASE_URL}")));
        }
        for (key, value) in &self.env {
            if !is_word_of(key, "_") || value.contains(char::is_control) {
                return Err(unfit(name, format!("`{key:.80}` is not a key with a value of one line")));
            }
            env.set(key, value);
        }
        if env.lacks_detector_token() && !self.check_only {
            env.set(DETECTOR_TOKEN, &self.detector_token(gcloud).await?);
        }
        source["disks"][0]["initializeParams"]["sourceImage"] =
            self.find_image(text(source, "/disks/0/initializeParams/sourceImage"), gcloud).await?;
        if let (Some(scopes), Some(account)) =
            (&self.scopes, source.pointer_mut("/serviceAccounts/0").filter(|found| found.is_object()))
        {
            account["scopes"] = json!(scopes);
        }
        Ok(env)
    }

    /// One that has been deleted since would be found out only when the master is gone.
    async fn find_image(&self, old: &str, gcloud: &Gcloud<'_>) -> Result<Value, Failure> {
        let path = old.split_once("projects/").map(|(_, path)| path.replace("/global/images", ""));
        let wanted = Some(self.image.clone()).filter(|image| !image.is_empty()).or(path).unwrap_or_default();
        let parts = wanted.split('/').map(|part| Name::try_from(part.to_owned())).collect::<Result<Vec<_>, _>>();
        let (project, words) = match parts.as_deref() {
            Ok([project, name]) => (project, format!("images describe {}", name.0)),
            Ok([project, family, name]) if family.0 == "family" => {
                (project, format!("images describe-from-family {}", name.0))
            }
            _ => {
                return Err(unfit(
                    &self.name.0,
                    format!("its image `{wanted}` is not PROJECT/NAME or PROJECT/family/NAME"),
                ));
            }
        };
        let image = Gcloud { project: &project.0, ..*gcloud }.run(&words, &[]).await?;
        match text(&image, "/deprecated/state") {
            "OBSOLETE" | "DELETED" => Err(unfit(&self.name.0, format!("the image {wanted} is obsolete; name another"))),
            _ => Ok(image["selfLink"].clone()),
        }
    }

    /// All machines have the same one, which the first master makes.
    async fn detector_token(&self, gcloud: &Gcloud<'_>) -> Result<String, Failure> {
        for Place { name, zone } in &self.masters {
            let token = KubeEnv::of(&gcloud.instance(&name.0, &zone.0).await?.unwrap_or_default()).get(DETECTOR_TOKEN);
            if !token.is_empty() {
                return Ok(token);
            }
        }
        if self.template.is_some() {
            return Err(unfit(
                &self.name.0,
                format!("no master has a {DETECTOR_TOKEN} for it; upgrade the masters first"),
            ));
        }
        let mut random = [0; 32];
        tls_provider().secure_random.fill(&mut random).map_err(|_| Failure::new("the OS gives no random numbers"))?;
        Ok(sha256(random)[..32].to_owned())
    }
}
