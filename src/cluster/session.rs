//! A run's connection to the cluster that it began on.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::api::{ApiBackoff, ApiError, REQUEST_MAX};
use super::identity::{ClusterIdentity, IdentityStore, Route};
use super::watch_cache::STANDING_WATCH_SECONDS;
use super::{Cluster, Observer, Source};
use crate::engine::Failure;
use crate::host::Environment;
use crate::host::install_tls_provider;
use crate::workflow::{ExitCode, HumanDuration};

const CONNECT_MAX: HumanDuration = HumanDuration::seconds(5);
/// For an exec plugin, which may have a person log in.
const CREDENTIALS_MAX: HumanDuration = HumanDuration::minutes(2);

/// The sessions of this process, by the run at the top of the calls.
#[derive(Default)]
pub struct Sessions(RefCell<HashMap<Uuid, Rc<OnceCell<Rc<Session>>>>>);

/// Holds the client for one cluster, and turns to another API server when the present one fails.
pub struct Session {
    pub(super) config: Config,
    pub(super) identity: RefCell<ClusterIdentity>,
    pub(super) store: IdentityStore,
    /// How often the route has been changed; the routes are taken in turn.
    turn: Cell<usize>,
    client: RefCell<Option<Client>>,
    /// It belongs to no run, and lasts for longer than credentials do.
    is_standing: bool,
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
    let Ok((config, found)) = identity.asked.load(&identity.found.files).await else { return Ok(()) };
    let now = ClusterIdentity { found, server: config.cluster_url.to_string(), ..ClusterIdentity::default() };
    if now.server == identity.server {
        return Ok(());
    }
    let uid = async { cluster_uid(build_client(config, None).await?).await }.await;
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

pub(super) async fn build_client(mut config: Config, route: Option<Route>) -> Result<Client, ApiError> {
    install_tls_provider();
    if let Some(Route { url, tls_name }) = route {
        config.cluster_url = url.parse().map_err(|_| ApiError::NoAnswer(format!("`{url}` is no URL")))?;
        config.tls_server_name = tls_name;
    }
    // The library would retry a blocked eviction out of sight.
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_MAX.0);
    config.read_timeout = Some(HumanDuration::seconds(STANDING_WATCH_SECONDS.into()).0 + REQUEST_MAX.0);
    // Off the thread, since this runs the exec plugin and waits for it.
    match timeout(CREDENTIALS_MAX.0, tokio::task::spawn_blocking(|| Client::try_from(config))).await {
        Ok(Ok(built)) => Ok(built?),
        _ => Err(ApiError::NoAnswer(format!("the kubeconfig's exec plugin gave no credentials in {CREDENTIALS_MAX}"))),
    }
}

impl Session {
    fn new(config: Config, identity: ClusterIdentity, folder: Option<PathBuf>) -> Self {
        let (turn, client) = Default::default();
        Self { config, identity: identity.into(), store: IdentityStore::new(folder), turn, client, is_standing: false }
    }

    /// It asks nothing yet, so the API server may be away.
    pub(super) async fn standing(asked: Source) -> Result<Self, Failure> {
        Ok(Self { is_standing: true, ..Self::unidentified(asked, None).await? })
    }

    async fn unidentified(asked: Source, folder: Option<PathBuf>) -> Result<Self, Failure> {
        let (config, found) = asked.load(&[]).await?;
        let identity =
            ClusterIdentity { asked, found, server: config.cluster_url.to_string(), ..ClusterIdentity::default() };
        Ok(Self::new(config, identity, folder))
    }

    /// One with the same client, which knows no Node yet.
    pub(super) fn afresh(&self) -> Self {
        let afresh = Self::new(self.config.clone(), self.identity.borrow().clone(), None);
        Self { client: self.client.clone(), is_standing: self.is_standing, ..afresh }
    }

    /// Nothing has been done yet, so a cluster that does not answer is not waited for.
    async fn begin(asked: Source, folder: Option<PathBuf>) -> Result<Self, Failure> {
        let session = Self::unidentified(asked, folder).await.map_err(Failure::before_acting)?;
        let uid = match session.ask(cluster_uid).await {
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
        let (config, _) =
            source.load(&identity.found.files).await.map_err(|failure| ApiError::NoAnswer(failure.message))?;
        let (server, session) = (config.cluster_url.to_string(), Self::new(config, identity.clone(), folder));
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
        let turn = self.turn.get();
        let is_valid = |client: &Client| client.valid_until().is_none_or(|end| end > jiff::Timestamp::now());
        if let Some(client) = self.client.borrow().clone().filter(is_valid) {
            return (Ok(client), turn);
        }
        let source = self.identity.borrow().found.clone();
        let renewed = if self.is_standing { source.load(&[]).await.ok() } else { None };
        let built = build_client(renewed.map_or_else(|| self.config.clone(), |(config, _)| config), self.route()).await;
        if self.turn.get() == turn {
            self.client.replace(built.as_ref().ok().cloned());
        }
        (built, turn)
    }

    /// Turns to the next API server, unless the error is no fault of this one.
    pub(super) fn learn_from(&self, error: &ApiError, turn: usize) {
        let has_others = !self.identity.borrow().other_servers.is_empty();
        if has_others && error.code().is_none_or(|code| code >= 500) && self.turn.get() == turn {
            self.turn.set(turn + 1);
            self.client.take();
        }
        // A kubelet replaces its certificate before that expires.
        if self.is_standing && error.code().is_none_or(|code| code == 401) {
            self.client.take();
        }
    }

    /// One try.
    pub(super) async fn ask<T>(&self, request: impl AsyncFnOnce(Client) -> Result<T, ApiError>) -> Result<T, ApiError> {
        let (client, turn) = self.client().await;
        async { request(client?).await }.await.inspect_err(|error| self.learn_from(error, turn))
    }
}
