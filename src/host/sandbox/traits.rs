//! The sandbox as a host.

use std::time::Duration;

use async_trait::async_trait;
use uuid::Uuid;

use super::scenario::CommandRule;
use super::{Node, Sandbox, ServiceState};
use crate::engine::Failure;
use crate::host::{
    Autostart, Command, Exit, Hold, Machine, Network, Processes, Service, Services, Sink, StartType, Stream, os,
};

impl Sandbox {
    fn change_service(&self, verb: &str, name: &str, change: impl FnOnce(&mut ServiceState)) -> Result<(), Failure> {
        self.change(|node| {
            node.services.get_mut(name).map(change);
            self.note(&format!("{verb} {name}"))
        })
    }

    fn set_installed(&self, installed: bool) -> Result<(), Failure> {
        self.change(|node| {
            node.installed = installed;
            self.note(if installed { "install" } else { "uninstall" })
        })
    }
}

impl Node {
    fn runs(&self, service: &str) -> bool {
        self.services.get(service).is_some_and(|service| service.running)
    }
}

#[async_trait(?Send)]
impl Machine for Sandbox {
    async fn check_control(&self) -> Result<(), Failure> {
        Ok(())
    }

    async fn reboot(&self) -> Result<(), Failure> {
        self.power_cycle()
    }

    fn rebooted_by_command(&self) -> Result<(), Failure> {
        self.power_cycle()
    }

    async fn is_shutting_down(&self) -> bool {
        false
    }

    async fn flush_disks(&self) {}

    async fn install(&self, _: &Autostart<'_>) -> Result<(), Failure> {
        self.set_installed(true)
    }

    async fn uninstall(&self) -> Result<(), Failure> {
        self.set_installed(false)
    }

    fn is_installed(&self) -> bool {
        self.node().is_ok_and(|node| node.installed)
    }

    fn at_journal_boundary(&self) {
        self.boundaries_passed.update(|passed| passed + 1);
        if self.scenario.crash_at_boundary == Some(self.boundaries_passed.get()) {
            os::crash();
        }
    }
}

#[async_trait(?Send)]
impl Services for Sandbox {
    async fn look(&self, name: &str) -> Result<Option<Service>, Failure> {
        Ok(self
            .node()?
            .services
            .get(name)
            .map(|state| Service { running: state.running, start_type: state.start_type }))
    }

    async fn start(&self, name: &str) -> Result<(), Failure> {
        self.change(|node| self.note(&format!("start {name}")).and_then(|()| self.launch(node, name)))
    }

    async fn stop(&self, name: &str) -> Result<(), Failure> {
        self.change_service("stop", name, |service| service.running = false)
    }

    async fn restart(&self, name: &str) -> Result<(), Failure> {
        self.stop(name).await?;
        self.start(name).await
    }

    async fn set_start_type(&self, name: &str, start_type: StartType) -> Result<(), Failure> {
        let verb = if start_type == StartType::Disabled { "disable" } else { "enable" };
        self.change_service(verb, name, |service| service.start_type = start_type)
    }

    async fn hold(&self, name: &str, owner: Uuid) -> Result<(), Failure> {
        self.change_service("hold", name, |service| service.held_by = Some(owner))
    }

    async fn release(&self, name: &str) -> Result<(), Failure> {
        if !self.holds()?.iter().any(|hold| hold.service == name) {
            return Ok(());
        }
        self.change_service("release", name, |service| service.held_by = None)
    }

    fn holds(&self) -> Result<Vec<Hold>, Failure> {
        Ok(self
            .node()?
            .services
            .into_iter()
            .filter_map(|(service, state)| Some(Hold { service, owner: state.held_by? }))
            .collect())
    }
}

#[async_trait(?Send)]
impl Processes for Sandbox {
    async fn run(&self, command: &Command, sink: Sink<'_>) -> Result<Exit, Failure> {
        let line = command.words.join(" ");
        let unmodelled = CommandRule::default();
        let rule = self.scenario.commands.iter().find(|rule| line.contains(&rule.contains)).unwrap_or(&unmodelled);
        self.change(|_| self.note(&format!("run {line}")))?;
        if !rule.takes.0.is_zero() {
            tokio::time::sleep(rule.takes.0).await;
        }
        let node = self.node()?;
        if let Some(service) = rule.needs.as_ref().filter(|service| !node.runs(service)) {
            sink(Stream::Stderr, format!("cannot connect: {service} is not running\n").as_bytes());
            return Ok(Exit::Code(1));
        }
        if rule.exit_code == 0 {
            self.change(|node| {
                node.things.retain(|thing, _| !rule.removes.contains(thing));
                Ok(())
            })?;
        }
        sink(Stream::Stdout, rule.stdout.as_bytes());
        Ok(Exit::Code(rule.exit_code))
    }

    async fn end_attempt(&self, _: &str) -> Result<(), Failure> {
        Ok(())
    }

    async fn outwait_command(&self, _: &str, _: Duration) -> Result<(), Failure> {
        Ok(())
    }

    fn shell(&self, script: &str) -> Vec<String> {
        vec!["shell".to_owned(), script.to_owned()]
    }

    fn find(&self, program: &str) -> Option<String> {
        self.scenario.programs.iter().any(|known| known == program).then(|| format!("/usr/bin/{program}"))
    }
}

#[async_trait(?Send)]
impl Network for Sandbox {
    async fn probe(&self, url: &str, _: Duration) -> Result<u16, Failure> {
        let node = self.node()?;
        let answers = self.scenario.services.iter().any(|(name, model)| {
            let is_up = model.healthy && node.runs(name) && model.needs.iter().all(|need| node.runs(need));
            is_up && model.serves.iter().any(|served| served == url)
        });
        if answers { Ok(200) } else { Err(Failure::new("connection refused")) }
    }

    async fn download(
        &self,
        _: &str,
        _: &mut dyn for<'a> FnMut(&'a [u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        Err(Failure::permanent("a sandbox has no network to download from"))
    }
}
