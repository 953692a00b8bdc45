//! `http.wait`, `http.request` and `http.get`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use serde_json::Value;

use super::data::parse_json;
use super::file::read_whole;
use super::{Action, Attempt};
use crate::engine::Failure;
use crate::host::HttpRequest;
use crate::limits::OUTPUT_BYTES_MAX;
use crate::url_password::encoded;
use crate::workflow::HumanDuration;
use crate::workflow::definition::AfterReboot;

/// Keeps `interval: 0s` from flooding the server.
const INTERVAL_MIN: HumanDuration = HumanDuration::from_millis(10);

pub struct Wait;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitWith {
    url: String,
    #[serde(default = "default_interval")]
    interval: HumanDuration,
    #[serde(default = "default_request_timeout")]
    request_timeout: HumanDuration,
    /// How long it has to keep answering, since a process in a crash loop may answer between crashes.
    #[serde(default)]
    stable_for: HumanDuration,
    /// A file with the authority to trust instead of the machine's, or with the server's own certificate.
    #[serde(default)]
    cacert: String,
}

pub async fn read_authority(file: &str, cx: &Attempt) -> Result<Option<Vec<u8>>, Failure> {
    if file.is_empty() { Ok(None) } else { read_whole(&cx.locate(file)?).await.map(Some) }
}

/// The address with the login that this machine has for its host, unless it has one of its own.
fn with_login(written: &str, cx: &Attempt) -> Result<String, Failure> {
    let Some(mut url) = Url::parse(written).ok().filter(|_| cx.host.modelled_objects.is_none()) else {
        return Ok(written.to_owned());
    };
    if url.password().is_none() {
        let login = cx.config.login_for(url.host_str().unwrap_or_default(), url.port_or_known_default());
        let login = login.map_err(|invalid| Failure::permanent(invalid.0).before_acting())?;
        let Some((user, password)) = login.filter(|(user, _)| ["", user].contains(&url.username())) else {
            return Ok(written.to_owned());
        };
        url.set_username(&encoded(&user)).and_then(|()| url.set_password(Some(&encoded(&password)))).ok();
    }
    // An answer may quote the request's header.
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    cx.mask.learn_text(BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<u8>>()));
    Ok(url.into())
}

fn default_interval() -> HumanDuration {
    super::attempt::LOOK_INTERVAL
}

fn default_request_timeout() -> HumanDuration {
    HumanDuration::seconds(10)
}

#[derive(Serialize, JsonSchema)]
pub struct Answer {
    status: u16,
}

impl Action for Wait {
    const NAME: &'static str = "http.wait";
    const ABOUT: &'static str = "Polls an address until it answers 2xx.";
    const AFTER_REBOOT: AfterReboot = AfterReboot::Redo;
    type With = WaitWith;
    type Output = Answer;

    async fn run(with: WaitWith, cx: &Attempt) -> Result<Answer, Failure> {
        let (authority, mut healthy_since) = (read_authority(&with.cacert, cx).await?, None);
        let url = with_login(&with.url, cx)?;
        cx.waiting_on(format!("{}: no answer yet", with.url));
        loop {
            let probed = cx.host.network.probe(&url, with.request_timeout.0, authority.as_deref()).await;
            if !matches!(probed, Ok(200..300)) {
                healthy_since = None;
            }
            let state = match probed {
                Ok(status @ 200..300)
                    if healthy_since.get_or_insert_with(Instant::now).elapsed() >= with.stable_for.0 =>
                {
                    return Ok(Answer { status });
                }
                Ok(200..300) => format!("it answers, but has not yet for {}", with.stable_for),
                Ok(status @ 300..400) => format!("status {status}, a redirect; give the address that answers itself"),
                Ok(status) => format!("status {status}"),
                Err(failure) if failure.permanent => return Err(failure),
                Err(failure) => failure.message,
            };
            cx.waiting_on(format!("{}: {state}", with.url));
            sleep(with.interval.max(INTERVAL_MIN).0).await;
        }
    }
}

pub struct Request;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestWith {
    url: String,
    /// The default is GET, or POST with a `body` or `json`.
    method: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<String>,
    /// A body, sent as JSON.
    json: Option<Value>,
    /// The default is any 2xx.
    ok_statuses: Option<Vec<u16>>,
    /// As for `http.wait`.
    #[serde(default)]
    cacert: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Response {
    status: u16,
    body: String,
    /// `body` parsed, if it is JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    json: Option<Value>,
}

impl Action for Request {
    const NAME: &'static str = "http.request";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Sends one request.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(1);
    const PATHS: &'static [&'static str] = &["url"];
    type With = RequestWith;
    type Output = Response;

    async fn run(with: RequestWith, cx: &Attempt) -> Result<Response, Failure> {
        if with.body.is_some() && with.json.is_some() {
            return Err(Failure::permanent("give `body` or `json`, not both"));
        }
        // The key lets a server that honours it act once, however often the step is tried.
        let own =
            [("idempotency-key", cx.identity.idempotency_key()), ("traceparent", cx.identity.traceparent.clone())];
        let content_type = with.json.is_some().then(|| ("content-type", "application/json".to_owned()));
        let own = own.into_iter().chain(content_type).map(|(name, value)| (name.to_owned(), value));
        let has_a_login = with.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"));
        let url = if has_a_login { with.url.clone() } else { with_login(&with.url, cx)? };
        let headers = own.chain(with.headers.into_iter().map(|(name, value)| (name.to_lowercase(), value))).collect();
        let body = with.body.or(with.json.map(|json| json.to_string())).map(String::into_bytes);
        let method = with.method.unwrap_or_else(|| if body.is_some() { "POST" } else { "GET" }.to_owned());

        let authority = read_authority(&with.cacert, cx).await.map_err(Failure::before_acting)?;
        let request = HttpRequest { method, url, headers, body, authority };
        let sent = cx.host.network.send(request, OUTPUT_BYTES_MAX).await;
        let (status, bytes) =
            sent.map_err(|failure| Failure { message: format!("{}: {}", with.url, failure.message), ..failure })?;
        if bytes.len() > OUTPUT_BYTES_MAX {
            return Err(Failure::permanent(format!(
                "the answer is over the limit of {} MiB; use `file.fetch`",
                OUTPUT_BYTES_MAX >> 20
            )));
        }
        let body = String::from_utf8_lossy(&bytes).into_owned();
        let response = Response { status, json: parse_json(&body), body };
        if with.ok_statuses.map_or((200..300).contains(&status), |ok| ok.contains(&status)) {
            return Ok(response);
        }
        let message = format!("{} answered {status}", with.url);
        Err(Failure { output: serde_json::to_value(response).unwrap_or_default().into(), ..Failure::new(message) })
    }
}

pub struct Get;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetWith {
    url: String,
    /// As for `http.wait`.
    #[serde(default)]
    cacert: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Page {
    body: String,
    /// `body` parsed, if it is JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    json: Option<Value>,
}

pub async fn download(
    url: &str,
    cacert: &str,
    cx: &Attempt,
    take: &mut dyn for<'a> FnMut(&'a [u8]) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let downloaded =
        cx.host.network.download(&with_login(url, cx)?, read_authority(cacert, cx).await?.as_deref(), take).await;
    downloaded.map_err(|failure| Failure { message: format!("cannot fetch {url}: {}", failure.message), ..failure })
}

pub async fn download_whole(url: &str, cacert: &str, cx: &Attempt) -> Result<Vec<u8>, Failure> {
    let mut body = Vec::new();
    let mut take = |piece: &[u8]| {
        body.extend_from_slice(piece);
        let too_long = || Failure::permanent(format!("it is over the limit of {} MiB", OUTPUT_BYTES_MAX >> 20));
        if body.len() > OUTPUT_BYTES_MAX { Err(too_long()) } else { Ok(()) }
    };
    download(url, cacert, cx, &mut take).await?;
    Ok(body)
}

impl Action for Get {
    const NAME: &'static str = "http.get";
    const NEEDS_THE_NODE: bool = true;
    const ABOUT: &'static str = "Gets a page of at most 1 MiB, and follows redirects.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(1);
    const ONLY_READS: bool = true;
    type With = GetWith;
    type Output = Page;

    async fn run(GetWith { url, cacert }: GetWith, cx: &Attempt) -> Result<Page, Failure> {
        let body = encoding_rs::UTF_8.decode(&download_whole(&url, &cacert, cx).await?).0.into_owned();
        Ok(Page { json: parse_json(&body), body })
    }
}
