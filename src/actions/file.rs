//! `file.read`, `file.write`, `file.copy` and `file.remove`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::data::parse_json;
use super::{Action, Attempt};
use crate::engine::Failure;
use crate::host::{Replacement, os, read_bounded, simulation};
use crate::limits::OUTPUT_BYTES_MAX;
use crate::workflow::HumanDuration;

/// Permissions in octal, as for `chmod`.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Mode(pub u32);

impl TryFrom<String> for Mode {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mode = u32::from_str_radix(text.trim_start_matches("0o"), 8).ok().filter(|&mode| mode <= 0o7777);
        mode.map(Self).ok_or_else(|| format!("`{text}` is not a mode; write one such as 0644"))
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Written {
    pub bytes: u64,
}

pub fn failed(verb: &str, path: &Path, error: &io::Error) -> Failure {
    Failure::new(format!("cannot {verb} {}: {error}", path.display()))
}

/// Does slow work off the runner's thread, so that a hung disk cannot keep a timeout from firing.
pub async fn off_thread<T: Send + 'static>(
    verb: &str,
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    let owned = path.to_owned();
    simulation::off_thread(move || work(&owned)).await.map_err(|error| failed(verb, path, &error))
}

/// Opening a pipe or a device may never return.
pub fn open_regular(path: &Path) -> io::Result<File> {
    if fs::metadata(path)?.is_file() { File::open(path) } else { Err(io::Error::other("it is not a regular file")) }
}

/// The rename happens here and not off the thread, so that an attempt that was ended changes nothing later.
pub async fn replace(
    path: PathBuf,
    mode: Option<Mode>,
    cx: &Attempt,
    mut source: impl io::Read + Send + 'static,
) -> Result<Written, Failure> {
    let tag = cx.identity.idempotency_key();
    let fill = move |path: &Path| {
        let mut replacement = Replacement::begin(path, &tag, mode.map(|mode| mode.0))?;
        let bytes = io::copy(&mut source, &mut replacement)?;
        Ok((replacement.sync()?, bytes))
    };
    let (replacement, bytes) = off_thread("write", &path, fill).await?;
    replacement.finish().map_err(|error| failed("write", &path, &error))?;
    Ok(Written { bytes })
}

pub struct Read;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadWith {
    path: String,
    /// A missing file is no error.
    #[serde(default)]
    if_present: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Content {
    exists: bool,
    content: String,
    /// `content` parsed, if it is JSON.
    #[serde(skip_serializing_if = "Option::is_none")]
    json: Option<Value>,
}

impl Action for Read {
    const NAME: &'static str = "file.read";
    const ABOUT: &'static str = "Reads a text file.";
    const GOES_STALE: bool = true;
    const ONLY_READS: bool = true;
    const TIMEOUT: HumanDuration = HumanDuration::minutes(1);
    type With = ReadWith;
    type Output = Content;

    async fn run(with: ReadWith, cx: &Attempt) -> Result<Content, Failure> {
        let path = cx.locate(&with.path)?;
        if with.if_present && !off_thread("read", &path, Path::try_exists).await? {
            return Ok(Content::default());
        }
        match encoding_rs::UTF_8.decode(&read_whole(&path).await?) {
            (content, _, false) => {
                Ok(Content { exists: true, json: parse_json(&content), content: content.into_owned() })
            }
            (_, encoding, true) => {
                Err(Failure::permanent(format!("{} is not {} text", path.display(), encoding.name())))
            }
        }
    }
}

pub async fn read_whole(path: &Path) -> Result<Vec<u8>, Failure> {
    let bytes =
        off_thread("read", path, |path| open_regular(path).and_then(|_| read_bounded(path, OUTPUT_BYTES_MAX))).await?;
    if bytes.len() > OUTPUT_BYTES_MAX {
        return Err(Failure::permanent(format!(
            "{} is over the limit of {} MiB",
            path.display(),
            OUTPUT_BYTES_MAX >> 20
        )));
    }
    Ok(bytes)
}

async fn present_mode(path: &Path) -> Option<u32> {
    off_thread("read", path, |path| Ok(os::permissions_of(path))).await.ok()?
}

pub struct Write;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WriteWith {
    path: String,
    content: String,
    /// The default is that of the file being replaced, or else 0644, or with a secret 0600.
    mode: Option<Mode>,
}

impl Action for Write {
    const NAME: &'static str = "file.write";
    const ABOUT: &'static str = "Replaces a file atomically.";
    const TIMEOUT: HumanDuration = HumanDuration::minutes(1);
    const PATHS: &'static [&'static str] = &["path"];
    type With = WriteWith;
    type Output = Written;

    async fn run(with: WriteWith, cx: &Attempt) -> Result<Written, Failure> {
        let path = cx.locate(&with.path)?;
        let is_new_secret = cx.is_given_a_secret && present_mode(&path).await.is_none();
        replace(path, with.mode.or(is_new_secret.then_some(Mode(0o600))), cx, io::Cursor::new(with.content)).await
    }
}

pub struct Copy;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CopyWith {
    from: String,
    /// Where the copy goes.
    path: String,
    /// The default is that of `from`, less what the file being replaced does not allow.
    mode: Option<Mode>,
    /// Do nothing if `from` is missing.
    #[serde(default)]
    if_present: bool,
    /// Do nothing if `path` is there, so that a backup is not replaced by what it is a backup against.
    #[serde(default)]
    keep_existing: bool,
}

impl Action for Copy {
    const NAME: &'static str = "file.copy";
    const ABOUT: &'static str = "Copies a file atomically.";
    const PATHS: &'static [&'static str] = &["from", "path"];
    type With = CopyWith;
    type Output = Written;

    async fn run(with: CopyWith, cx: &Attempt) -> Result<Written, Failure> {
        let exists = async |path: &str| off_thread("read", &cx.locate(path)?, Path::try_exists).await;
        if (with.if_present && !exists(&with.from).await?) || (with.keep_existing && exists(&with.path).await?) {
            return Ok(Written { bytes: 0 });
        }
        let open = |path: &Path| open_regular(path).map(|file| (os::permissions_of(path), file));
        let (mode, source) = off_thread("read", &cx.locate(&with.from)?, open).await?;
        let path = cx.locate(&with.path)?;
        let allowed = present_mode(&path).await.unwrap_or(u32::MAX);
        replace(path, with.mode.or(mode.map(|mode| Mode(mode & allowed))), cx, source).await
    }
}

pub struct Remove;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoveWith {
    /// A file, a link, or a folder with all that is in it.
    path: String,
    /// Only empty a folder, which may then be a mount point itself.
    #[serde(default)]
    keep_folder: bool,
    /// If `path` itself is a link, remove what it leads to instead.
    #[serde(default)]
    follow_link: bool,
    /// Write zeros over each file first. Only on Linux.
    #[serde(default)]
    overwrite: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Removed {
    existed: bool,
}

/// `None` unless it is a link that leads somewhere.
fn target_of_link(path: &Path) -> io::Result<Option<PathBuf>> {
    const SYSTEM_FOLDERS: &str =
        "/ /boot /dev /etc /home /media /mnt /opt /root /run /srv /tmp /usr /usr/local /var /var/lib /var/log /var/tmp";
    let is_the_system_s = |target: &Path| {
        SYSTEM_FOLDERS.split(' ').any(|folder| target == Path::new(folder))
            || target.parent() == Some(Path::new("/home"))
    };
    if !path.is_symlink() || !path.try_exists()? {
        return Ok(None);
    }
    match path.canonicalize()? {
        // As that of a masked unit does.
        target if !target.is_dir() && !target.is_file() => Ok(None),
        target if path.starts_with(&target) || is_the_system_s(&target) => Err(io::Error::other(format!(
            "it is a link to {}, which holds more than it; remove what belongs to it by hand, and the link",
            target.display()
        ))),
        target => Ok(Some(target)),
    }
}

impl Action for Remove {
    const NAME: &'static str = "file.remove";
    const ABOUT: &'static str = "Removes a file, a link or a whole folder.";
    const PATHS: &'static [&'static str] = &["path"];
    type With = RemoveWith;
    type Output = Removed;

    async fn run(with: RemoveWith, cx: &Attempt) -> Result<Removed, Failure> {
        // These are what `{{ folder }}/` and the like come to when the value is empty.
        if matches!(with.path.trim().trim_end_matches(['/', '\\']).rsplit(['/', '\\']).next(), Some("" | "." | "..")) {
            return Err(Failure::permanent(format!("refusing to remove `{}`; name a file or a folder", with.path))
                .before_acting());
        }
        let stop = cx.stop_flag();
        let remove = move |path: &Path| {
            let target = if with.follow_link { target_of_link(path)? } else { None };
            let path = target.as_deref().unwrap_or(path);
            if !with.keep_folder || !path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                return os::remove_tree(path, with.overwrite, &stop);
            }
            path.read_dir()?
                .try_for_each(|entry| os::remove_tree(&entry?.path(), with.overwrite, &stop).map(drop))
                .map(|()| true)
        };
        Ok(Removed { existed: off_thread("remove", &cx.locate(&with.path)?, remove).await? })
    }
}
