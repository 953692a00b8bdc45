//! Starting and stopping a service to the end, over the Service Control Manager's bare requests.
//!
//! Each wait here lasts until its caller's timeout drops it.

use std::time::Duration;

use async_trait::async_trait;
use tokio::time::sleep;

use crate::engine::Failure;

const LOOK_INTERVAL: Duration = Duration::from_millis(50);

pub const DEPENDENTS_RUNNING: u32 = 1051;
pub const REQUEST_TIMEOUT: u32 = 1053;
pub const DATABASE_LOCKED: u32 = 1055;
pub const ALREADY_RUNNING: u32 = 1056;
pub const DISABLED: u32 = 1058;
pub const CANNOT_ACCEPT_CONTROL: u32 = 1061;
pub const NOT_STARTED: u32 = 1062;

/// The Service Control Manager's states of a service are reduced to these, which starting and stopping need.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    Stopped {
        exit_code: u32,
    },
    /// Between two of the others.
    Pending,
    Running,
    /// NSSM's word for "the program has exited, and is about to be started again".
    Paused,
}

/// A change that the Service Control Manager is asked to begin for a service.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Request {
    Start,
    Stop,
    Continue,
}

/// Stands for the Service Control Manager, so that its callers can be tested on any OS. Errors are Win32's codes.
#[async_trait(?Send)]
pub trait Manager {
    async fn state(&self, name: &str) -> Result<State, u32>;

    /// The services that need this one and are not stopped, in the order in which to stop them.
    async fn active_dependents(&self, name: &str) -> Result<Vec<String>, u32>;

    async fn send(&self, name: &str, request: Request) -> Result<(), u32>;
}

pub fn refused(verb: &str, name: &str, code: u32) -> Failure {
    let cause = std::io::Error::from_raw_os_error(code.cast_signed());
    Failure { permanent: code == DISABLED, ..Failure::new(format!("cannot {verb} service {name}: {cause}")) }
}

/// Stops the service's dependents too, and returns them.
pub async fn stop(manager: &dyn Manager, name: &str) -> Result<Vec<String>, Failure> {
    let mut stopped = Vec::new();
    loop {
        for dependent in manager.active_dependents(name).await.map_err(|code| refused("stop", name, code))? {
            stop_alone(manager, &dependent).await.map_err(|code| refused("stop", &dependent, code))?;
            stopped.push(dependent);
        }
        match stop_alone(manager, name).await {
            // One has been started meanwhile, as the kubelet's start script does with kubeproxy.
            Err(DEPENDENTS_RUNNING) => sleep(LOOK_INTERVAL).await,
            done => return done.map(|()| stopped).map_err(|code| refused("stop", name, code)),
        }
    }
}

async fn stop_alone(manager: &dyn Manager, name: &str) -> Result<(), u32> {
    let mut has_asked = false;
    loop {
        match manager.state(name).await? {
            State::Stopped { .. } => return Ok(()),
            // If it runs after this, it has been started again.
            State::Pending => has_asked = false,
            State::Running | State::Paused if has_asked => {}
            State::Running | State::Paused => match manager.send(name, Request::Stop).await {
                Ok(()) => has_asked = true,
                Err(CANNOT_ACCEPT_CONTROL | NOT_STARTED | REQUEST_TIMEOUT) => {}
                Err(code) => return Err(code),
            },
        }
        sleep(LOOK_INTERVAL).await;
    }
}

/// `Paused` counts as started: whether the program recovers is for a health check to say.
pub async fn start(manager: &dyn Manager, name: &str) -> Result<(), Failure> {
    let mut has_asked = false;
    loop {
        match manager.state(name).await.map_err(|code| refused("start", name, code))? {
            State::Running => return Ok(()),
            State::Paused => {
                if !has_asked {
                    manager.send(name, Request::Continue).await.ok();
                }
                return Ok(());
            }
            State::Stopped { exit_code } if has_asked => {
                return Err(Failure::new(format!("service {name} stopped as it started, with code {exit_code}")));
            }
            State::Stopped { .. } => match manager.send(name, Request::Start).await {
                Ok(()) => has_asked = true,
                Err(ALREADY_RUNNING | DATABASE_LOCKED) => {}
                Err(code) => return Err(refused("start", name, code)),
            },
            State::Pending => {}
        }
        sleep(LOOK_INTERVAL).await;
    }
}

/// The dependents that had to stop are started again.
pub async fn restart(manager: &dyn Manager, name: &str) -> Result<(), Failure> {
    let dependents = stop(manager, name).await?;
    for service in [name].into_iter().chain(dependents.iter().rev().map(String::as_str)) {
        start(manager, service).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::collections::HashMap;

    use super::*;

    const STOPPED: State = State::Stopped { exit_code: 0 };

    /// Wine ignores dependencies, so they are modelled here: `proxy` needs `kubelet`. Each service
    /// goes through a list of states, one for each look, and stays in the last.
    #[derive(Default)]
    struct Model {
        states: RefCell<HashMap<String, Vec<State>>>,
        after_start: Vec<State>,
        requests: RefCell<Vec<String>>,
    }

    impl Model {
        fn new(kubelet: &[State], proxy: &[State], after_start: &[State]) -> Self {
            let states = [("kubelet".to_owned(), kubelet.to_vec()), ("proxy".to_owned(), proxy.to_vec())];
            Self { states: RefCell::new(states.into()), after_start: after_start.to_vec(), ..Self::default() }
        }

        fn proxy_runs(&self) -> bool {
            self.states.borrow()["proxy"][0] != STOPPED
        }
    }

    #[async_trait(?Send)]
    impl Manager for Model {
        async fn state(&self, name: &str) -> Result<State, u32> {
            let mut states = self.states.borrow_mut();
            let ahead = states.get_mut(name).unwrap();
            Ok(if ahead.len() > 1 { ahead.remove(0) } else { ahead[0] })
        }

        async fn active_dependents(&self, name: &str) -> Result<Vec<String>, u32> {
            Ok((name == "kubelet" && self.proxy_runs()).then(|| "proxy".to_owned()).into_iter().collect())
        }

        async fn send(&self, name: &str, request: Request) -> Result<(), u32> {
            self.requests.borrow_mut().push(format!("{request:?} {name}"));
            let ahead = match request {
                Request::Stop if name == "kubelet" && self.proxy_runs() => return Err(DEPENDENTS_RUNNING),
                Request::Stop => vec![State::Pending, STOPPED],
                _ => self.after_start.clone(),
            };
            self.states.borrow_mut().insert(name.to_owned(), ahead);
            Ok(())
        }
    }

    #[tokio::test]
    async fn dependents_stop_first_and_start_again_last() {
        let model = Model::new(&[State::Pending, State::Paused], &[State::Running], &[State::Pending, State::Running]);
        restart(&model, "kubelet").await.unwrap();
        assert_eq!(*model.requests.borrow(), ["Stop proxy", "Stop kubelet", "Start kubelet", "Start proxy"]);
    }

    #[tokio::test]
    async fn a_start_waits_for_a_stop_and_takes_paused_but_not_stopped_for_started() {
        let model = Model::new(&[State::Pending, STOPPED], &[STOPPED], &[State::Pending, State::Paused]);
        start(&model, "kubelet").await.unwrap();
        assert_eq!(*model.requests.borrow(), ["Start kubelet"]);
        let model = Model::new(&[STOPPED], &[STOPPED], &[State::Pending, State::Stopped { exit_code: 1067 }]);
        assert!(start(&model, "kubelet").await.unwrap_err().message.contains("1067"));
    }
}
