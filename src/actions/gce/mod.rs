//! The `gce.*` actions. Each change is a loop: look, and unless it has been made, ask for it. gcloud's word is never
//! taken for the outcome, since it returns before a group has acted, and a killed one may have been heard.

pub mod draft;
mod flags;
mod gcloud;
mod kube_env;
pub mod survey;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Action, Attempt, Changed};
use crate::engine::Failure;
use crate::workflow::HumanDuration;
use gcloud::{Gcloud, Name, items, name_at, refusal, text};

const TIMEOUT: HumanDuration = HumanDuration::minutes(15);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Place {
    name: Name,
    zone: Name,
}

pub struct DeleteInstance;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteInstanceWith {
    project: Name,
    zone: Name,
    name: Name,
    /// Another of that name is left alone.
    id: String,
}

impl Action for DeleteInstance {
    const NAME: &'static str = "gce.delete_instance";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Deletes an instance, and waits until it has gone.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = DeleteInstanceWith;
    type Output = Changed;

    async fn run(
        DeleteInstanceWith { project, zone, name, id }: DeleteInstanceWith,
        cx: &Attempt,
    ) -> Result<Changed, Failure> {
        let (gcloud, Name(zone), Name(name), mut has_asked) = (Gcloud { project: &project.0, cx }, zone, name, false);
        while gcloud.instance(&name, &zone).await?.is_some_and(|instance| instance["id"] == id) {
            if std::mem::replace(&mut has_asked, true) {
                gcloud.wait(format!("the instance {name} to go")).await;
            } else {
                gcloud.run(&format!("instances delete {name} --zone {zone}"), &[]).await?;
            }
        }
        Ok(has_asked.into())
    }
}

pub struct Create;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateWith {
    project: Name,
    /// Without one it is a template.
    zone: Option<Name>,
    name: Name,
    /// The folder that `gce.draft` has given. With none, it has to be there already.
    draft: String,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Created {
    /// These two are an instance's.
    external_address: String,
    internal_address: String,
}

impl Action for Create {
    const NAME: &'static str = "gce.create";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Creates an instance or a template from its draft, unless it is there.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = CreateWith;
    type Output = Created;

    async fn run(
        CreateWith { project, zone, name: Name(name), draft }: CreateWith,
        cx: &Attempt,
    ) -> Result<Created, Failure> {
        let (gcloud, mut has_asked) = (Gcloud { project: &project.0, cx }, false);
        let place: Vec<&str> = zone.iter().flat_map(|zone| ["--zone", &zone.0]).collect();
        let kind = if zone.is_some() { "instances" } else { "instance-templates" };
        loop {
            match gcloud.describe(kind, &name, &place).await? {
                Some(found) if zone.is_none() || found["status"] == "RUNNING" => {
                    let address = |pointer: &str| text(&found, &format!("/networkInterfaces/0/{pointer}")).to_owned();
                    return Ok(Created {
                        external_address: address("accessConfigs/0/natIP"),
                        internal_address: address("networkIP"),
                    });
                }
                Some(found) => {
                    gcloud.wait(format!("the instance {name} to run; it is {}", text(&found, "/status"))).await
                }
                None if draft.is_empty() || std::mem::replace(&mut has_asked, true) => {
                    return Err(refusal(format!("{name} is not there")));
                }
                None => {
                    let flags = format!("--flags-file={}", cx.locate(&draft)?.join(draft::FLAGS_FILE).display());
                    gcloud.run(&format!("{kind} create {name}"), &[&place[..], &[&flags]].concat()).await?;
                }
            }
        }
    }
}

pub struct SetTemplate;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetTemplateWith {
    project: Name,
    zone: Name,
    group: Name,
    template: Name,
}

impl Action for SetTemplate {
    const NAME: &'static str = "gce.set_template";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str =
        "Sets the template of a managed group. It refuses one that would replace its instances by itself.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = SetTemplateWith;
    type Output = Changed;

    async fn run(
        SetTemplateWith { project, zone, group, template }: SetTemplateWith,
        cx: &Attempt,
    ) -> Result<Changed, Failure> {
        let (gcloud, target) = (Gcloud { project: &project.0, cx }, format!("{} --zone {}", group.0, zone.0));
        let found = gcloud.run(&format!("instance-groups managed describe {target}"), &[]).await?;
        if name_at(&found, "/instanceTemplate") == template.0 {
            return Ok(false.into());
        }
        if text(&found, "/updatePolicy/type") == "PROACTIVE" {
            let message = format!(
                "the group {} would replace its instances undrained; make its update policy opportunistic",
                group.0
            );
            return Err(Failure::permanent(message).named(crate::workflow::ExitCode::CLOUD_UNFIT).before_acting());
        }
        gcloud
            .run(&format!("instance-groups managed set-instance-template {target} --template {}", template.0), &[])
            .await?;
        Ok(true.into())
    }
}

pub struct Recreate;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RecreateWith {
    project: Name,
    zone: Name,
    group: Name,
    instance: Name,
    /// The group's. An instance that was made from it is left alone.
    template: Name,
}

impl Action for Recreate {
    const NAME: &'static str = "gce.recreate";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Has a managed group make an instance anew, and waits until it has.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = RecreateWith;
    type Output = Changed;

    async fn run(
        RecreateWith { project, zone, group, instance, template }: RecreateWith,
        cx: &Attempt,
    ) -> Result<Changed, Failure> {
        let (gcloud, Name(zone), Name(group), Name(name)) = (Gcloud { project: &project.0, cx }, zone, group, instance);
        let mut answer: Option<Value> = None;
        loop {
            let member =
                gcloud.members(&group, &zone).await?.into_iter().find(|member| name_at(member, "/instance") == name);
            let member = member.ok_or_else(|| refusal(format!("{name} is not in the group {group}")))?;
            let errors: Vec<&str> =
                items(&member, "/lastAttempt/errors/errors").iter().map(|error| text(error, "/message")).collect();
            match (text(&member, "/currentAction"), &answer) {
                ("NONE", _) if name_at(&member, "/version/instanceTemplate") == template.0 => {
                    return Ok(answer.is_some().into());
                }
                ("NONE", Some(answer)) => {
                    return Err(refusal(format!("{name} has not been recreated; gcloud says {answer}")));
                }
                ("NONE", None) => {
                    answer = Some(gcloud.run(&format!("instance-groups managed recreate-instances {group} --zone {zone} --instances {name}"), &[]).await?);
                }
                // The group goes on trying, and a quota is the one cause that time does not mend.
                _ if refusal(errors.concat()).permanent => {
                    return Err(refusal(format!("{name}: {}", errors.join("; "))));
                }
                (action, _) => {
                    gcloud
                        .wait(format!("the instance {name}, which is {action} {}", errors.join("; ")).trim().to_owned())
                        .await
                }
            }
        }
    }
}

pub struct DeleteTemplates;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteTemplatesWith {
    project: Name,
    names: Vec<Name>,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Kept {
    /// Those that a group of the project, or an instance of one, still uses.
    in_use: Vec<String>,
}

impl Action for DeleteTemplates {
    const NAME: &'static str = "gce.delete_templates";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Deletes those of some templates that nothing uses.";
    const TIMEOUT: HumanDuration = TIMEOUT;
    type With = DeleteTemplatesWith;
    type Output = Kept;

    async fn run(DeleteTemplatesWith { project, names }: DeleteTemplatesWith, cx: &Attempt) -> Result<Kept, Failure> {
        let (gcloud, mut kept) = (Gcloud { project: &project.0, cx }, Kept::default());
        if names.is_empty() {
            return Ok(kept);
        }
        let (groups, instances) =
            tokio::try_join!(gcloud.list("instance-groups managed list"), gcloud.list("instances list"))?;
        let versions = groups.iter().flat_map(|group| items(group, "/versions").iter().chain([group]));
        let metadata = instances
            .iter()
            .flat_map(|instance| items(instance, "/metadata/items"))
            .filter(|item| item["key"] == "instance-template");
        let used: Vec<&str> = versions
            .map(|user| name_at(user, "/instanceTemplate"))
            .chain(metadata.map(|item| name_at(item, "/value")))
            .collect();
        for Name(name) in names {
            if used.contains(&name.as_str()) {
                kept.in_use.push(name);
            } else if gcloud.template(&name).await?.is_some() {
                gcloud.run(&format!("instance-templates delete {name}"), &[]).await?;
            }
        }
        Ok(kept)
    }
}
