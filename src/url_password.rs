//! Finds the passwords in URLs, in text that may have anything else too.

use std::ops::Range;

use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub const MASKED: &str = "***";
const SEPARATOR: &[u8] = b"://";
/// A token can be long.
const AUTHORITY_BYTES_MAX: usize = 4096;
/// A user's name this long, with no password, is a token, as GitHub takes them.
const TOKEN_BYTES_MIN: usize = 30;

pub const REFUSAL: &str = "a URL has a password, which would be stored; put it into the file `netrc` in the configuration \
                           folder, or into a parameter of type `secret`";

fn ends_url(byte: u8) -> bool {
    byte <= b' ' || b"\"<>\\`".contains(&byte)
}

/// People leave a `/` or a `#` in a password as it is. That shows in a port that is no number.
fn authority(url: &[u8]) -> &[u8] {
    let end_after =
        |from: usize| url[from..].iter().position(|byte| b"/?#".contains(byte)).map_or(url.len(), |end| from + end);
    let proper = &url[..end_after(0)];
    let port = proper.iter().position(|&byte| byte == b':').map(|colon| &proper[colon + 1..]);
    let is_cut = port
        .is_some_and(|port| !port.iter().all(u8::is_ascii_digit) && !port.iter().any(|byte| b"@],;".contains(byte)));
    url.iter().position(|&byte| byte == b'@').filter(|_| is_cut).map_or(proper, |at| &url[..end_after(at)])
}

pub fn find_all(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut done = 0;
    let all = memmem::find_iter(text, SEPARATOR).filter_map(|separator| {
        let start = separator + SEPARATOR.len();
        let length = text[start..].iter().take(AUTHORITY_BYTES_MAX).take_while(|&&byte| !ends_url(byte)).count();
        let authority = authority(&text[start..start + length]);
        let at = authority.iter().rposition(|&byte| byte == b'@')?;
        let is_a_token =
            at >= TOKEN_BYTES_MIN && (text[..separator].ends_with(b"https") || text[..separator].ends_with(b"http"));
        let from =
            authority[..at].iter().position(|&byte| byte == b':').map(|colon| colon + 1).or(is_a_token.then_some(0))?;
        let password = &authority[from..at];
        // `http://host:80,ops@example.com` is a list.
        let digits = password.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let is_a_port = (1..=5).contains(&digits) && matches!(password.get(digits), Some(b',' | b';'));
        // `docker://nginx:1.27@sha256:...` is a tag and a digest.
        let is_an_image = authority[at..].starts_with(b"@sha256:") || authority[at..].starts_with(b"@sha512:");
        (!password.is_empty() && password != MASKED.as_bytes() && !is_an_image && !is_a_port)
            .then_some(start + from..start + at)
    });
    // A password may have `://` in it.
    all.filter(move |password| {
        password.start >= done && {
            done = password.end;
            true
        }
    })
}

pub fn is_in(value: &serde_json::Value) -> bool {
    find_all(value.to_string().as_bytes()).next().is_some()
}

/// As [`is_in`], for what a person has written, where a variable or a template may stand for the password.
pub fn is_spelt_out_in(text: &str) -> bool {
    let is_a_variable =
        |password: &str| password.starts_with(['$', '{', '\'']) || password == "%s" || password.ends_with('%');
    find_all(text.as_bytes()).any(|password| !is_a_variable(&text[password]))
}

/// Where a URL begins whose password may be yet to come.
pub fn unfinished(text: &[u8]) -> Option<usize> {
    let word = text.len() - text.iter().rev().take(AUTHORITY_BYTES_MAX).take_while(|&&byte| !ends_url(byte)).count();
    if let Some(separator) = memmem::find(&text[word..], SEPARATOR) {
        return Some(word + separator);
    }
    [&SEPARATOR[..2], &SEPARATOR[..1]].iter().find(|part| text.ends_with(part)).map(|part| text.len() - part.len())
}

/// As any part of a URL can have it. [`MASKED`] stays as it is.
pub fn encoded(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'*');
    utf8_percent_encode(text, RESERVED).to_string()
}

pub fn masked(text: &str) -> String {
    let (mut masked, mut done) = (String::new(), 0);
    for password in find_all(text.as_bytes()) {
        masked.extend([&text[done..password.start], MASKED]);
        done = password.end;
    }
    masked + &text[done..]
}

#[test]
fn only_a_password_is_masked() {
    let text = "https://me:p@ss:é@host:8443/a:b@c redis://:pw@db \"mysql://u:pw@tcp(db)/k3s\"";
    assert_eq!(masked(text), "https://me:***@host:8443/a:b@c redis://:***@db \"mysql://u:***@tcp(db)/k3s\"");
    let plain = "ssh://git@host:22/x http://[::1]:80?to=a@b docker://nginx:1.27@sha256:ab https://me:@host a:b@c ://";
    assert_eq!(masked(plain), plain);
    assert_eq!(
        masked("http://me:a/b#c@host/x@y http://host:80/a@b a://u:p://v:w@h"),
        "http://me:***@host/x@y http://host:80/a@b a://u:***@h"
    );
    assert_eq!(
        masked(&format!("https://{}@host http://a:80,me@b", "t".repeat(40))),
        "https://***@host http://a:80,me@b"
    );
    assert!(is_spelt_out_in("https://me:%40pw@host") && !is_spelt_out_in("https://me:%PW%@host"));
    assert!(
        is_spelt_out_in("curl https://me:pw@host")
            && !is_spelt_out_in("curl https://me:$PW@host https://me:{{a}}@host")
    );
}
