//! Requests to the Kubernetes API, and which of its errors are waited out.

use std::fmt::{self, Debug};
use std::rc::Rc;
use std::time::Duration;

use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::core::Status;
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::session::Session;
use super::{Observer, root_cause};
use crate::engine::Failure;
use crate::workflow::{ExitCode, HumanDuration};

pub(super) const REQUEST_MAX: HumanDuration = HumanDuration::seconds(15);
pub(super) const FIELD_MANAGER: &str = "nodesaga";
pub(super) const PAGE_OBJECTS: u32 = 500;
/// A Node is several times the size of other objects.
pub(super) const PAGE_NODES: u32 = 200;
const DELAY_MIN: Duration = Duration::from_millis(100);
const DELAY_MAX: Duration = Duration::from_secs(2);
/// A server that asks for a longer wait is asked again after this one.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(60);
/// An API server that has just started denies everything until it has read its roles.
pub(super) const DENIAL_RETRIED_FOR: Duration = Duration::from_secs(5);

/// A request to the API server has either been answered with an error, or had no answer at all.
#[derive(Debug)]
pub enum ApiError {
    Answer(Box<Status>),
    NoAnswer(String),
}

impl ApiError {
    pub async fn bound<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Self> {
        Ok(timeout(REQUEST_MAX.0, request)
            .await
            .map_err(|_| Self::NoAnswer(format!("no answer in {REQUEST_MAX}")))??)
    }

    pub fn code(&self) -> Option<u16> {
        if let Self::Answer(status) = self { Some(status.code) } else { None }
    }

    /// How long the server wants to be left alone. Zero if it has not said.
    pub fn retry_after(&self) -> Duration {
        let details = if let Self::Answer(status) = self { status.details.as_ref() } else { None };
        Duration::from_secs(details.map_or(0, |details| details.retry_after_seconds).into()).min(RETRY_AFTER_MAX)
    }

    pub(super) fn is_denial(&self) -> bool {
        matches!(self.code(), Some(401 | 403))
    }

    fn may_pass(&self) -> bool {
        self.code().is_none_or(|code| matches!(code, 408 | 409 | 410 | 429 | 500..))
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Answer(status) => write!(f, "the API server answered {}: {}", status.code, status.message),
            Self::NoAnswer(cause) => write!(f, "cannot reach the API server: {cause}"),
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        let wrong = |message: String| Self::Answer(Status::failure(&message, "BadRequest").with_code(400).boxed());
        match error {
            kube::Error::Api(status) => Self::Answer(status),
            kube::Error::Discovery(cause) => wrong(format!("it does not serve that: {cause}")),
            kube::Error::BuildRequest(cause) => wrong(cause.to_string()),
            other => Self::NoAnswer(root_cause(&other)),
        }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        let is_about_access = error.may_pass() || error.is_denial();
        Self {
            permanent: !is_about_access,
            code: is_about_access.then_some(ExitCode::CLUSTER_UNREACHABLE),
            ..Self::new(error.to_string())
        }
    }
}

/// The waits between the tries of one request. The step's timeout bounds them.
#[derive(Default)]
pub(super) struct ApiBackoff {
    tries: u32,
    denied_since: Option<Instant>,
}

impl ApiBackoff {
    /// How long to wait before the next try, if one is worth making.
    pub fn wait_after(&mut self, error: ApiError, observer: &dyn Observer) -> Result<Duration, Failure> {
        self.denied_since = error.is_denial().then(|| self.denied_since.unwrap_or_else(Instant::now));
        if !error.may_pass() && self.denied_since.is_none_or(|since| since.elapsed() > DENIAL_RETRIED_FOR) {
            return Err(error.into());
        }
        observer.held_up(ExitCode::CLUSTER_UNREACHABLE, format!("the cluster: {error}"));
        self.tries = self.tries.saturating_add(1);
        Ok(crate::backoff::delay(DELAY_MIN, DELAY_MAX, self.tries - 1).max(error.retry_after()))
    }
}

/// Spares another object that has taken its name.
pub(super) fn only_as_read(read: &impl Resource) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: read.uid(), resource_version: None })
}

/// The API, for one attempt or one task.
pub struct Cluster<'a> {
    pub(super) session: Rc<Session>,
    pub(super) observer: &'a dyn Observer,
    tries_once: bool,
}

impl<'a> Cluster<'a> {
    pub(super) fn new(session: Rc<Session>, observer: &'a dyn Observer) -> Self {
        Self { session, observer, tries_once: false }
    }

    /// One whose requests fail on any error, for a caller that has other work and comes back later.
    pub fn trying_once(&self) -> Self {
        Self { tries_once: true, ..Self::new(self.session.clone(), self.observer) }
    }

    pub fn observer(&self) -> &dyn Observer {
        self.observer
    }

    /// One try.
    pub async fn ask<T>(&self, request: impl AsyncFnOnce(Client) -> kube::Result<T>) -> Result<T, ApiError> {
        self.session.ask(async |client| ApiError::bound(request(client)).await).await
    }

    /// Tries until there is an answer. `None` stands for one with an `expected` status.
    pub async fn call_or<T>(
        &self,
        expected: &[u16],
        request: impl AsyncFn(Client) -> kube::Result<T>,
    ) -> Result<Option<T>, Failure> {
        let mut backoff = ApiBackoff::default();
        loop {
            match self.ask(&request).await {
                Ok(answer) => return Ok(Some(answer)),
                Err(error) if error.code().is_some_and(|code| expected.contains(&code)) => return Ok(None),
                Err(error) if self.tries_once => return Err(error.into()),
                Err(error) => sleep(backoff.wait_after(error, self.observer)?).await,
            }
        }
    }

    /// Every object that the selectors pick, page by page.
    pub async fn list<K: Clone + DeserializeOwned + Debug>(
        &self,
        api: impl Fn(Client) -> Api<K>,
        selectors: ListParams,
    ) -> Result<Vec<K>, Failure> {
        self.list_as(api, selectors, |object| object).await
    }

    /// The same, but only one page of whole objects is in memory at a time.
    pub async fn list_as<K: Clone + DeserializeOwned + Debug, T>(
        &self,
        api: impl Fn(Client) -> Api<K>,
        selectors: ListParams,
        mut keep: impl FnMut(K) -> T,
    ) -> Result<Vec<T>, Failure> {
        let keep = async |kept: &mut Vec<T>, object| {
            kept.push(keep(object));
            Ok(())
        };
        self.fold_list(api, selectors, keep).await
    }

    /// Begins again from the default if a page's token has expired, which a first page has none of.
    pub(super) async fn fold_list<K: Clone + DeserializeOwned + Debug, T: Default>(
        &self,
        api: impl Fn(Client) -> Api<K>,
        selectors: ListParams,
        mut add: impl AsyncFnMut(&mut T, K) -> Result<(), Failure>,
    ) -> Result<T, Failure> {
        let (mut folded, mut params) =
            (T::default(), ListParams { limit: selectors.limit.or(Some(PAGE_OBJECTS)), ..selectors });
        loop {
            let expired: &[u16] = if params.continue_token.is_some() { &[410] } else { &[] };
            let Some(page) = self.call_or(expired, async |client| api(client).list(&params).await).await? else {
                (folded, params.continue_token) = (T::default(), None);
                continue;
            };
            for object in page.items {
                add(&mut folded, object).await?;
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(folded);
            }
        }
    }

    /// Sends a merge patch that applies only to the object as it was read. `None` if it has changed or gone since.
    pub async fn patch_as_read<K: Resource + Clone + DeserializeOwned + Debug>(
        &self,
        api: impl Fn(Client) -> Api<K>,
        read: &K,
        mut patch: Value,
    ) -> Result<Option<K>, Failure> {
        patch["metadata"]["resourceVersion"] = json!(read.resource_version());
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        let (name, is_of_status, patch) = (read.name_any(), patch.get("status").is_some(), Patch::Merge(patch));
        let send = async |client| match is_of_status {
            true => api(client).patch_status(&name, &params, &patch).await,
            false => api(client).patch(&name, &params, &patch).await,
        };
        self.call_or(&[404, 409], send).await
    }

    /// Sends a merge patch to an object that has no namespace, whatever else has changed of it since it was read.
    pub async fn patch_by_uid<K>(&self, read: &K, mut patch: Value) -> Result<(), Failure>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        let params = PatchParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..PatchParams::default() };
        patch["metadata"]["uid"] = json!(read.uid());
        let (name, patch) = (read.name_any(), Patch::Merge(patch));
        // Or the API server would drop in silence what its resources are too old for.
        let params = params.validation_strict();
        self.call_or(&[], async |client| Api::<K>::all(client).patch(&name, &params, &patch).await).await.map(drop)
    }

    pub async fn delete_as_read<K: Resource + Clone + DeserializeOwned + Debug>(
        &self,
        api: impl Fn(Client) -> Api<K>,
        read: &K,
    ) -> Result<(), Failure> {
        let params = only_as_read(read);
        self.call_or(&[404, 409], async |client| api(client).delete(&read.name_any(), &params).await).await.map(drop)
    }

    /// The version of the API server that answers.
    pub async fn version(&self) -> Result<String, Failure> {
        let info = self.call_or(&[], async |client| client.apiserver_version().await).await?;
        Ok(info.unwrap_or_default().git_version)
    }

    /// The name of the context, and the address of the server that is asked first.
    pub fn whereabouts(&self) -> (Option<String>, String) {
        let identity = self.session.identity.borrow();
        let first = identity.routes().into_iter().next().flatten();
        (identity.found.context.clone(), first.map_or_else(|| identity.server.clone(), |route| route.url))
    }
}

#[test]
fn retry_after_is_bounded() {
    let asking_for = |seconds: u32| {
        let status = json!({"code": 429, "details": {"retryAfterSeconds": seconds}});
        ApiError::Answer(serde_json::from_value(status).unwrap()).retry_after().as_secs()
    };
    assert_eq!([0, 7, u32::MAX].map(asking_for), [0, 7, 60]);
}
