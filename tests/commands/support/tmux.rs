//! Runs percache from an interactive shell in tmux, as a user at a terminal would.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::run::{PATIENCE, Run};
use super::{skip, wait_until};

/// A tmux server of its own, with one window of 80 by 24.
pub struct Tmux {
    folder: TempDir,
}

impl Tmux {
    /// Without tmux, says that the test is skipped.
    pub fn start(run: Run) -> Option<Self> {
        Self::start_after("", run)
    }

    /// `before` starts the command line, as `cat file |` does.
    pub fn start_after(before: &str, run: Run) -> Option<Self> {
        // The path of a socket must be short.
        let tmux = Self { folder: tempfile::tempdir_in("/tmp").or_else(|_| tempfile::tempdir()).unwrap() };
        fs::write(tmux.folder.path().join("run"), run.into_script(tmux.folder.path())).unwrap();
        let session = "-f /dev/null new-session -d -x 80 -y 24 env -u ENV PS1=ready> sh -i";
        match tmux.command().args(session.split(' ')).output() {
            Ok(output) if output.status.success() => {}
            failed => {
                let why =
                    failed.map(|output| format!("tmux cannot start: {}", String::from_utf8_lossy(&output.stderr)));
                skip(why.as_deref().unwrap_or("there is no tmux").trim());
                return None;
            }
        }
        tmux.sees("ready>");
        tmux.type_line(&format!("stty -g >.modes; {before} sh run"));
        Some(tmux)
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command.current_dir(&self.folder).env_remove("TMUX").args(["-u", "-S"]).arg(self.folder.path().join(".tmux"));
        command
    }

    #[track_caller]
    pub fn tell(&self, words: &[&str]) -> String {
        let output = self.command().args(words).output().unwrap();
        assert!(output.status.success(), "tmux {words:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into_owned()
    }

    /// By tmux's names, separated by spaces.
    pub fn press(&self, keys: &str) -> &Self {
        self.tell(&[vec!["send-keys"], keys.split(' ').collect()].concat());
        self
    }

    pub fn type_line(&self, line: &str) {
        self.tell(&["send-keys", "-l", line]);
        self.press("Enter");
    }

    pub fn resize(&self, width: u16, height: u16) -> &Self {
        self.tell(&["resize-window", "-x", &width.to_string(), "-y", &height.to_string()]);
        self
    }

    pub fn screen(&self) -> String {
        self.tell(&["capture-pane", "-p"])
    }

    /// Gives the first screen that passes, with each run of spaces and line breaks as one space.
    #[track_caller]
    pub fn wait(&self, what: &str, passes: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let screen = self.screen();
            let words = screen.split_whitespace().collect::<Vec<_>>().join(" ");
            if passes(&words) {
                return words;
            }
            assert!(Instant::now() < deadline, "the screen never showed {what}:\n{screen}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub fn sees(&self, text: &str) -> &Self {
        self.wait(text, |screen| screen.contains(text));
        self
    }

    /// One of tmux's formats, such as `pane_title`.
    pub fn state(&self, name: &str) -> String {
        self.tell(&["display-message", "-p", &format!("#{{{name}}}")]).trim().to_owned()
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).unwrap_or_default()
    }

    /// Takes a name such as `INT`.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} {}", self.file(".pid"));
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
    }

    /// Whether percache has ended.
    pub fn has_ended(&self) -> bool {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.file(".pid").trim()));
        stat.ok().is_none_or(|stat| stat.contains(") Z "))
    }

    /// Waits for the shell, requires that it has the terminal as it left it, and gives the status that it got.
    #[track_caller]
    pub fn is_given_back(&self) -> i32 {
        self.wait("the shell", |screen| screen.ends_with("ready>") && self.state("alternate_on") == "0");
        let _ = fs::remove_file(self.folder.path().join(".status"));
        self.type_line("status=$?; stty -g >.after; echo $status >.status");
        wait_until(|| self.file(".status").ends_with('\n'));
        assert_eq!(self.file(".after"), self.file(".modes"), "the terminal's modes have changed");
        assert_eq!(["alternate_on", "cursor_flag", "wrap_flag"].map(|name| self.state(name)), ["0", "1", "1"]);
        assert!(!self.screen().contains("panicked"), "{}", self.screen());
        self.file(".status").trim().parse().unwrap()
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        let _ = self.command().arg("kill-server").output();
    }
}
