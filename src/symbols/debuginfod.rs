//! Finds a binary's files by build ID in the cache of debuginfod's clients, and downloads them on request.
//!
//! The download is left to elfutils' `debuginfod-find`, so percache needs no HTTP or TLS code of its own. That client
//! asks all servers at once, keeps the first answer without looking at it, and has no limit on the length of a
//! download. One bad server could thus hide a good one, or leave another build in the cache that gdb and perf also
//! read. So the servers are asked one at a time, each download goes to a scratch folder that is watched for progress,
//! and a file moves to the cache only once its build ID has been checked. A server that runs out of time is not asked
//! again.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{env, fmt, io, thread};

use super::elf::{Elf, bounded_text};
use super::locate::check_build;
use crate::sys::describe_error;

const CLIENT: &str = "debuginfod-find";
/// The variables that set the two time limits, which elfutils defines, and their defaults in seconds.
const SILENCE: (&str, u64) = ("DEBUGINFOD_TIMEOUT", 30);
const DURATION: (&str, u64) = ("DEBUGINFOD_MAXTIME", 300);
const POLL: Duration = Duration::from_millis(20);

/// The kinds of file that a server has for a build ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Artifact {
    Executable,
    DebugInfo,
}

impl Artifact {
    /// Its name in the protocol, and in the cache.
    fn word(self) -> &'static str {
        match self {
            Self::Executable => "executable",
            Self::DebugInfo => "debuginfo",
        }
    }

    /// Where the clients keep it, whether or not it is there.
    pub fn in_cache(self, id: &[u8]) -> Option<PathBuf> {
        Some(cache_folder()?.join(hex::encode(id)).join(self.word()))
    }
}

/// Picks the same folder as elfutils does.
fn cache_folder() -> Option<PathBuf> {
    let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let old = || Some(env::home_dir()?.join(".debuginfod_client_cache")).filter(|folder| folder.is_dir());
    let usual =
        || Some(set("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))?.join("debuginfod_client"));
    set("DEBUGINFOD_CACHE_PATH").or_else(old).or_else(usual)
}

/// The steps of one download, for a display of progress.
#[derive(Clone, Copy, Debug)]
pub enum Download<'a> {
    Started { artifact: Artifact, binary: &'a Path, server: &'a str },
    Received { bytes: u64 },
    Ended,
}

/// Why nothing can be downloaded.
#[derive(Debug, thiserror::Error)]
pub enum NoDownloads {
    #[error(
        "DEBUGINFOD_URLS names no server\nSet it to your distribution's, which is usually in /etc/debuginfod: \
         `export DEBUGINFOD_URLS=\"$(cat /etc/debuginfod/*.urls)\"`"
    )]
    NoServer,
    #[error(
        "{CLIENT} is not on PATH\nInstall it with `sudo apt install debuginfod` or \
         `sudo dnf install elfutils-debuginfod-client`."
    )]
    NoClient,
    #[error("{0} is not a whole number of seconds\nSet it to one, or to 0 for no limit.")]
    BadLimit(&'static str),
}

#[derive(Debug, PartialEq, Eq)]
struct Server {
    /// The client's `DEBUGINFOD_URLS` for this server alone.
    urls: String,
    /// Its address without any user name and password.
    name: String,
    /// How it ran out of time, if it has.
    timeout: Option<String>,
}

/// Splits the list of servers. A word such as `ima:enforcing` says how the signatures of the servers after it are
/// checked, so it stays with each of them.
fn parse_servers(list: &str) -> Vec<Server> {
    let (mut servers, mut policy) = (Vec::new(), None);
    for word in list.split_whitespace() {
        if word.starts_with("ima:") {
            policy = Some(word);
            continue;
        }
        let (scheme, rest) = word.split_at(word.find("://").map_or(0, |at| at + "://".len()));
        let authority = rest.split('/').next().unwrap_or_default();
        let name = format!("{scheme}{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..]);
        let urls = policy.map_or(word.to_owned(), |policy| format!("{policy} {word}"));
        servers.push(Server { urls, name, timeout: None });
    }
    servers
}

/// Why a server gave no file. The text completes a sentence that starts with the server's name.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("sent nothing for {} s (see {})", .0.as_secs(), SILENCE.0)]
    Silent(Duration),
    #[error("took more than {} s (see {})", .0.as_secs(), DURATION.0)]
    Slow(Duration),
    /// With the last line that the client printed.
    #[error("did not provide it ({0})")]
    NotServed(String),
    #[error("sent a file that {0}")]
    Unusable(#[from] super::Unusable),
    #[error("could not be asked: {}", describe_error(.0))]
    Local(#[from] io::Error),
}

/// Downloads files from the servers in `DEBUGINFOD_URLS`. Nothing is downloaded unless a [`super::Search`] has one.
pub struct Debuginfod {
    client: PathBuf,
    /// The lock also keeps to one download at a time.
    servers: Mutex<Vec<Server>>,
    longest_silence: Duration,
    longest_download: Duration,
    show: Box<dyn Fn(Download) + Send + Sync>,
}

impl fmt::Debug for Debuginfod {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Debuginfod").field("client", &self.client).finish_non_exhaustive()
    }
}

fn time_limit((variable, default): (&'static str, u64)) -> Result<Duration, NoDownloads> {
    let Some(text) = env::var_os(variable).filter(|text| !text.is_empty()) else {
        return Ok(Duration::from_secs(default));
    };
    let seconds: i64 = text.to_string_lossy().trim().parse().map_err(|_| NoDownloads::BadLimit(variable))?;
    Ok(if seconds > 0 { Duration::from_secs(seconds.unsigned_abs()) } else { Duration::MAX })
}

fn find_client() -> Option<PathBuf> {
    let is_program =
        |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(CLIENT)).find(is_program)
}

impl Debuginfod {
    /// Reads the settings from the environment. It contacts no server.
    pub fn new(show: impl Fn(Download) + Send + Sync + 'static) -> Result<Self, NoDownloads> {
        let servers = parse_servers(&env::var_os("DEBUGINFOD_URLS").unwrap_or_default().to_string_lossy());
        if servers.is_empty() {
            return Err(NoDownloads::NoServer);
        }
        Ok(Self {
            client: find_client().ok_or(NoDownloads::NoClient)?,
            servers: Mutex::new(servers),
            longest_silence: time_limit(SILENCE)?,
            longest_download: time_limit(DURATION)?,
            show: Box::new(show),
        })
    }

    /// Returns the file from the first server that sends the right build, or else what each server did. `binary` only
    /// names the download in the display of progress.
    pub(super) fn fetch(&self, artifact: Artifact, id: &[u8], binary: &Path) -> Result<Elf, String> {
        let mut failures = Vec::new();
        for server in self.servers.lock().unwrap_or_else(PoisonError::into_inner).iter_mut() {
            if let Some(timeout) = &server.timeout {
                failures.push(timeout.clone());
                continue;
            }
            (self.show)(Download::Started { artifact, binary, server: &server.name });
            let outcome = self.ask(server, artifact, id);
            (self.show)(Download::Ended);
            let failure = match outcome {
                Ok(elf) => return Ok(elf),
                Err(failure) => failure,
            };
            let sentence = format!("{} {failure}", server.name);
            server.timeout = matches!(failure, Failure::Silent(_) | Failure::Slow(_)).then(|| sentence.clone());
            failures.push(sentence);
        }
        Err(failures.join("; "))
    }

    fn ask(&self, server: &Server, artifact: Artifact, id: &[u8]) -> Result<Elf, Failure> {
        // A scratch folder inside the cache lets the file be moved there without a copy.
        let in_cache =
            cache_folder().and_then(|cache| fs::create_dir_all(&cache).and(tempfile::tempdir_in(cache)).ok());
        let scratch = in_cache.map_or_else(tempfile::tempdir, Ok)?;
        let (messages, folder) = (scratch.path().join("messages"), scratch.path().join(hex::encode(id)));
        let mut client = Command::new(&self.client)
            .args([artifact.word(), &hex::encode(id)])
            .env("DEBUGINFOD_URLS", &server.urls)
            .env("DEBUGINFOD_CACHE_PATH", scratch.path())
            .envs([(SILENCE.0, "0"), (DURATION.0, "0")])
            .env_remove("DEBUGINFOD_PROGRESS")
            .env_remove("DEBUGINFOD_VERBOSE")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(File::create(&messages)?)
            .spawn()?;
        let has_succeeded = self.watch(&mut client, &folder).inspect_err(|_| {
            let _ = client.kill();
            let _ = client.wait();
        })?;
        if !has_succeeded {
            let printed = bounded_text(&fs::read(messages)?);
            return Err(Failure::NotServed(printed.trim().lines().last().unwrap_or("the client failed").to_owned()));
        }
        let mut elf = Elf::open(&folder.join(artifact.word()))?;
        check_build(id, elf.build_id.as_deref())?;
        // The file is mapped, so it serves this run even if the cache cannot take it.
        if let Some(kept) = artifact.in_cache(id)
            && fs::create_dir_all(kept.with_file_name("")).and_then(|()| fs::rename(&elf.path, &kept)).is_ok()
        {
            elf.path = kept;
        }
        Ok(elf)
    }

    /// Waits for the client to end while it fills `folder`, and returns whether it succeeded.
    fn watch(&self, client: &mut Child, folder: &Path) -> Result<bool, Failure> {
        let started = Instant::now();
        let (mut received, mut last_received) = (0, started);
        loop {
            if let Some(status) = client.try_wait()? {
                return Ok(status.success());
            }
            let files = fs::read_dir(folder).into_iter().flatten().flatten();
            let bytes = files.filter_map(|file| Some(file.metadata().ok()?.len())).sum();
            if bytes > received {
                (received, last_received) = (bytes, Instant::now());
            }
            (self.show)(Download::Received { bytes });
            if started.elapsed() > self.longest_download {
                return Err(Failure::Slow(self.longest_download));
            } else if last_received.elapsed() > self.longest_silence {
                return Err(Failure::Silent(self.longest_silence));
            }
            thread::sleep(POLL);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_server_keeps_its_signature_policy_and_is_shown_without_its_password() {
        let servers = parse_servers(" http://me:p@ss@127.0.0.1:1/a@b\nima:enforcing http://127.0.0.1:2 127.0.0.1:3");
        let expected = [
            ("http://me:p@ss@127.0.0.1:1/a@b", "http://127.0.0.1:1/a@b"),
            ("ima:enforcing http://127.0.0.1:2", "http://127.0.0.1:2"),
            ("ima:enforcing 127.0.0.1:3", "127.0.0.1:3"),
        ];
        assert_eq!(Vec::from_iter(servers.iter().map(|server| (&*server.urls, &*server.name))), expected);
        assert_eq!(parse_servers(" ima:ignore "), []);
    }
}
