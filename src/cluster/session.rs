//! A run's connection to the cluster that it began on.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use tokio::sync::OnceCell;
use tokio::time::sleep;
use uuid::Uuid;

use super::api::{ApiBackoff, ApiError};
use super::identity::{ClusterIdentity, IdentityStore, Route};
use super::kubeconfig::{Config, Reader};
use super::node::NodeWatch;
use super::{Cluster, Observer, Source};
use crate::engine::Failure;
use crate::host::Environment;
use crate::workflow::ExitCode;

/// As often as kubectl asks a server that tells it to come back later.
const THROTTLED_RETRIES_MAX: usize = 10;

/// The sessions of this process, by the run at the top of the calls.
#[derive(Default)]
pub struct Sessions(RefCell<HashMap<Uuid, Rc<OnceCell<Rc<Session>>>>>);

/// Holds the client for one cluster, and turns to another API server when the present one fails.
/// It takes up a kubeconfig that has changed, once that has proved to lead to the same cluster.
pub struct Session {
    config: RefCell<Rc<Config>>,
    /// The files and the context that the session was opened with.
    source: Source,
    /// Has the files that the kubeconfig was last read from.
    reader: RefCell<Reader>,
    /// A request has failed in a way that a newer kubeconfig might mend.
    is_in_doubt: Cell<bool>,
    /// Why what the kubeconfig says now is not used.
    declined: RefCell<Option<String>>,
    pub(super) namespace: String,
    pub(super) identity: RefCell<ClusterIdentity>,
    pub(super) store: IdentityStore,
    /// How often the route has been changed; the routes are taken in turn.
    turn: Cell<usize>,
    client: RefCell<Option<Client>>,
    /// It belongs to no run, and so follows its kubeconfig to whatever cluster.
    pub(super) is_standing: bool,
    pub(super) node_watch: tokio::sync::Mutex<Option<NodeWatch>>,
}

impl Sessions {
    /// For a process that goes on to other runs.
    pub fn close_all(&self) {
        self.0.take();
    }

    pub async fn open<'a>(
        &self,
        root: Uuid,
        folder: Option<PathBuf>,
        source: Source,
        kept: &Environment,
        observer: &'a dyn Observer,
    ) -> Result<Cluster<'a>, Failure> {
        // One for each run, so that a cluster that hangs holds up no run on another.
        let slot = self.0.borrow_mut().entry(root).or_default().clone();
        let connect = async || match IdentityStore::new(folder.clone()).cluster()? {
            Some(identity) => Session::rejoin(identity, folder.clone(), observer).await.map(Rc::new),
            None => Session::begin(source.clone().found_with(kept)?, folder.clone()).await.map(Rc::new),
        };
        let session = slot.get_or_try_init(connect).await?.clone();
        let identity = session.identity.borrow().clone();
        if ![&Source::default(), &identity.asked].contains(&&source) {
            let other = Session::begin(source.found_with(kept)?, None).await?.identity.take();
            if !is_same(&identity, &other.server, other.uid.as_deref()) {
                return Err(changed(&identity, &other.title()));
            }
        }
        Ok(Cluster::new(session, observer))
    }
}

fn is_same(identity: &ClusterIdentity, server: &str, uid: Option<&str>) -> bool {
    identity.uid.as_deref().map_or(identity.server == server, |known| Some(known) == uid)
}

fn changed(identity: &ClusterIdentity, now: &str) -> Failure {
    let message = format!(
        "the run began on the cluster {}, and the kubeconfig now leads to {now}, which is not that one",
        identity.title()
    );
    Failure::permanent(message).named(ExitCode::CLUSTER_CHANGED).before_acting()
}

/// Refuses to go on with a run while the kubeconfig's current cluster is another one, since whoever
/// asks may have that one in mind. It uses the network only if the server's address has changed.
pub async fn check_context(folder: &Path) -> Result<(), Failure> {
    let Ok(Some(identity)) = IdentityStore::new(Some(folder.to_owned())).cluster() else { return Ok(()) };
    let Ok((config, found)) = identity.asked.load(&identity.found.files, &mut Reader::default()) else { return Ok(()) };
    let now = ClusterIdentity { found, server: config.cluster_url.to_string(), ..ClusterIdentity::default() };
    if now.server == identity.server {
        return Ok(());
    }
    let uid = async { cluster_uid(config.client(None).await?).await }.await;
    if is_same(&identity, &now.server, uid.ok().as_deref()) {
        return Ok(());
    }
    let refusal = changed(&identity, &now.title());
    Err(Failure { message: format!("{}; switch back, and give the command again", refusal.message), ..refusal })
}

pub(super) async fn cluster_uid(client: Client) -> Result<String, ApiError> {
    let namespace = ApiError::bound(Api::<Namespace>::all(client).get_metadata("kube-system")).await?;
    Ok(namespace.metadata.uid.unwrap_or_default())
}

impl Session {
    fn new(config: Rc<Config>, reader: Reader, identity: ClusterIdentity, folder: Option<PathBuf>) -> Self {
        let (turn, client, is_in_doubt, declined) = Default::default();
        Self {
            namespace: config.namespace.clone(),
            config: config.into(),
            source: identity.found.clone(),
            reader: reader.into(),
            is_in_doubt,
            declined,
            identity: identity.into(),
            store: IdentityStore::new(folder),
            turn,
            client,
            is_standing: false,
            node_watch: Default::default(),
        }
    }

    /// It asks nothing yet, so the API server may be away.
    pub(super) fn standing(asked: Source) -> Result<Self, Failure> {
        Ok(Self { is_standing: true, ..Self::unidentified(asked, None)? })
    }

    fn unidentified(asked: Source, folder: Option<PathBuf>) -> Result<Self, Failure> {
        let mut reader = Reader::default();
        let (config, found) = asked.load(&[], &mut reader)?;
        let identity =
            ClusterIdentity { asked, found, server: config.cluster_url.to_string(), ..ClusterIdentity::default() };
        Ok(Self::new(config.into(), reader, identity, folder))
    }

    /// One with the same client, which knows no Node yet.
    pub(super) fn afresh(&self) -> Self {
        let afresh = Self::new(self.config(), self.reader.borrow().clone(), self.identity.borrow().clone(), None);
        Self { client: self.client.clone(), is_standing: self.is_standing, ..afresh }
    }

    pub(super) fn config(&self) -> Rc<Config> {
        self.config.borrow().clone()
    }

    /// Nothing has been done yet, so a cluster that does not answer is not waited for.
    async fn begin(asked: Source, folder: Option<PathBuf>) -> Result<Self, Failure> {
        let session = Self::unidentified(asked, folder).map_err(Failure::before_acting)?;
        let mut answer = session.ask(cluster_uid).await;
        for _ in 0..THROTTLED_RETRIES_MAX {
            let delay = answer.as_ref().err().map(ApiError::retry_after);
            let Some(delay) = delay.filter(|delay| !delay.is_zero()) else { break };
            sleep(delay).await;
            answer = session.ask(cluster_uid).await;
        }
        let uid = match answer {
            Err(error) if error.code() == Some(403) => None,
            uid => Some(uid.map_err(|error| {
                let failure = Failure::from(error).named(ExitCode::CLUSTER_UNREACHABLE).before_acting();
                Failure {
                    message: format!("cluster {}: {}", session.identity.borrow().title(), failure.message),
                    ..failure
                }
            })?),
        };
        session.change_identity(|identity| identity.uid = uid)?;
        Ok(session)
    }

    /// Tries what the kubeconfig says now, which may have newer credentials, and then the context of the beginning.
    async fn rejoin(
        identity: ClusterIdentity,
        folder: Option<PathBuf>,
        observer: &dyn Observer,
    ) -> Result<Self, Failure> {
        let mut backoff = ApiBackoff::default();
        loop {
            let (mut stranger, mut last_error) = (None, None);
            for source in [&identity.asked, &identity.found] {
                match Self::meet(&identity, source, folder.clone()).await {
                    Ok(Ok(session)) => return Ok(session),
                    Ok(Err(server)) => stranger = Some(server),
                    Err(error) if !error.retry_after().is_zero() => {
                        (stranger, last_error) = (None, Some(error));
                        break;
                    }
                    Err(error) => (stranger, last_error) = (None, Some(error)),
                }
            }
            match (stranger, last_error) {
                (None, Some(error)) => sleep(backoff.wait_after(error, observer)?).await,
                (server, _) => return Err(changed(&identity, &server.unwrap_or_default())),
            }
        }
    }

    /// A session, or the address of the other cluster that the source leads to.
    async fn meet(
        identity: &ClusterIdentity,
        source: &Source,
        folder: Option<PathBuf>,
    ) -> Result<Result<Self, String>, ApiError> {
        let mut reader = Reader::default();
        let (config, source) =
            source.load(&identity.found.files, &mut reader).map_err(|failure| ApiError::NoAnswer(failure.message))?;
        let server = config.cluster_url.to_string();
        let session = Self { source, ..Self::new(config.into(), reader, identity.clone(), folder) };
        let mut uid = Ok(None);
        for _ in identity.routes().iter().filter(|_| identity.uid.is_some()) {
            uid = session.ask(cluster_uid).await.map(Some);
            if uid.is_ok() {
                break;
            }
        }
        Ok(if is_same(identity, &server, uid?.as_deref()) { Ok(session) } else { Err(server) })
    }

    pub(super) fn change_identity(&self, change: impl FnOnce(&mut ClusterIdentity)) -> Result<(), Failure> {
        let route = self.route();
        change(&mut self.identity.borrow_mut());
        self.turn.set(0);
        if self.route() != route {
            self.client.take();
        }
        self.store.set_cluster(&self.identity.borrow())
    }

    fn route(&self) -> Option<Route> {
        let routes = self.identity.borrow().routes();
        routes[self.turn.get() % routes.len()].clone()
    }

    /// A client, and the turn to name if its server turns out not to answer.
    pub(super) async fn client(&self) -> (Result<Client, ApiError>, usize) {
        let is_due = |reader: &Reader| reader.can_read_again() && (self.is_in_doubt.get() || reader.has_changed());
        if is_due(&self.reader.borrow()) {
            let mut reader = Reader::default();
            let declined = self.renew(&mut reader).await.err();
            // Only now, so that a request that comes meanwhile does not go out with what is being replaced.
            self.reader.replace(reader);
            self.is_in_doubt.set(false);
            self.declined.replace(declined);
        }
        let (turn, config) = (self.turn.get(), self.config());
        let is_valid = |client: &Client| client.valid_until().is_none_or(|end| end > jiff::Timestamp::now());
        if let Some(client) = self.client.borrow().clone().filter(is_valid) {
            return (Ok(client), turn);
        }
        let built = config.client(self.route()).await;
        if self.turn.get() == turn && Rc::ptr_eq(&config, &self.config()) {
            self.client.replace(built.as_ref().ok().cloned());
        }
        (built, turn)
    }

    /// Reads the kubeconfig again. The session's own context comes first, so a switch of the current one does nothing.
    async fn renew(&self, reader: &mut Reader) -> Result<(), String> {
        let identity = self.identity.borrow().clone();
        let mut load = |source: &Source| source.load(&identity.found.files, reader).map_err(|failure| failure.message);
        let (config, _) = load(&self.source).or_else(|cause| match identity.uid {
            Some(_) => load(&identity.asked).map_err(|_| cause),
            None => Err(cause),
        })?;
        if config == *self.config() {
            return Ok(());
        }
        let (turn, server) = (self.turn.get(), config.cluster_url.to_string());
        let unproven = |error: ApiError| format!("what the kubeconfig says now does not work either: {error}");
        let client = config.client(self.route()).await.map_err(unproven)?;
        let uid = match identity.uid {
            Some(_) => Some(cluster_uid(client.clone()).await.map_err(unproven)?),
            None => None,
        };
        if !self.is_standing && !is_same(&identity, &server, uid.as_deref()) {
            return Err(changed(&identity, &server).message);
        }
        self.config.replace(config.into());
        self.client.replace(Some(client).filter(|_| self.turn.get() == turn));
        Ok(())
    }

    /// Turns to the next API server, unless the error is no fault of this one. Returns the error, with what is known of it.
    pub(super) fn learn_from(&self, mut error: ApiError, turn: usize) -> ApiError {
        let has_others = !self.identity.borrow().other_servers.is_empty();
        if has_others && error.code().is_none_or(|code| code >= 500) && self.turn.get() == turn {
            self.turn.set(turn + 1);
            self.client.take();
        }
        if error.code().is_none_or(|code| code == 401) {
            self.config().learn_from(&error);
            self.client.take();
        }
        if error.code().is_none() || error.is_denial() {
            self.is_in_doubt.set(true);
            let text = match &mut error {
                ApiError::Answer(status) => &mut status.message,
                ApiError::NoAnswer(cause) => cause,
            };
            text.extend(self.declined.borrow().iter().map(|why| format!("; {why}")));
        }
        error
    }

    /// One try.
    pub(super) async fn ask<T>(&self, request: impl AsyncFnOnce(Client) -> Result<T, ApiError>) -> Result<T, ApiError> {
        let (client, turn) = self.client().await;
        async { request(client?).await }.await.map_err(|error| self.learn_from(error, turn))
    }
}
