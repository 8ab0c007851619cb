//! `top`, in tmux.

use std::process::{Command, Stdio};

use crate::neighbours::CGROUPS;
use crate::support::tmux::Tmux;
use crate::support::*;

fn top(machine: &Machine, flags: &str) -> Option<Tmux> {
    Tmux::start(machine.percache(&format!("top -I 100 {flags}")).pmu("COUNTERS", 1000))
}

fn without_pmu() -> Machine {
    Machine::zen4().without_pmus("amd_*").without_pmus("cpu")
}

fn l1d_mpki(cpu: u32) -> String {
    let whole = (1e4 * rate((RAW, 0xff43), [cpu]) / rate(INSTRUCTIONS, [cpu])).round() as u64;
    format!("{},{:03}.{}", whole / 10_000, whole / 10 % 1000, whole % 10)
}

#[test]
fn keys_change_the_level_the_grouping_and_the_order() {
    let zen4 = Machine::zen4().with_cgroups(&[("web", "17:600,10:400")]);
    let Some(tmux) = top(&zen4, "-G web") else { return };
    tmux.sees("cgroup 'web': 8 L3 caches, by busy").sees(&format!(" {} ", l1d_mpki(17))).sees("▁▁▁");
    tmux.press("s").sees("by time").sees(">S0-D0-L3-ID0 ").sees(&format!(" 60.0% {} ", l1d_mpki(17)));
    tmux.press("s").sees("by L1d MPKI").sees(">S1-D2-L3-ID10 ");
    tmux.press("r").sees("by L1d MPKI, reversed").sees(">S0-D0-L3-ID0 ");
    tmux.press("< l").sees("16 L2 caches, by time").sees(">S0-D0-L2-ID1 ");
    tmux.press("l").sees("16 L1 caches").press("l").sees("8 L3 caches");
    for rows in ["16 cores", "32 CPUs", "4 dies", "4 nodes", "2 sockets", "in total", "8 L3 caches"] {
        tmux.press("g").sees(rows);
    }
    tmux.press("?").sees("The keys of top").press("End").sees("from core events").press("Escape").sees("8 L3 caches");
    assert_eq!(tmux.press("q").is_given_back(), 0);
}

#[test]
fn a_pause_keeps_the_figures_through_a_change_of_grouping() {
    let zen4 = Machine::zen4().with_cgroups(&[("web", "17:600")]);
    let Some(tmux) = top(&zen4, "-G web") else { return };
    tmux.sees(">S0-D0-L3-ID0 ").press("Space").sees("PAUSED");
    zen4.write("fs/cgroup/web/visits", "10:400");
    tmux.press("g g").sees("32 CPUs").sees(">CPU17 ").sees("PAUSED");
    tmux.press("p").wait("CPU 10 first", |screen| screen.contains(">CPU10 ") && !screen.contains("PAUSED"));
}

#[test]
fn a_long_list_scrolls_and_any_size_of_screen_is_survived() {
    let zen4 = Machine::zen4();
    let Some(tmux) = top(&zen4, "-A") else { return };
    tmux.sees("32 CPUs").press("<").sees("by name").sees(">CPU0 ").sees("rows 1-");
    tmux.press("End").sees(">CPU31 ").sees("-32 of 32").press("Up").sees(">CPU30 ");
    tmux.resize(200, 50).wait("every row and column", |screen| {
        ["CPU0 ", ">CPU30 ", "L2 miss migrations/s faults/s"].iter().all(|text| screen.contains(text))
    });
    tmux.resize(40, 8).wait("a small screen", |screen| screen.contains(">CPU30 ") && !screen.contains("CPU0 "));
    tmux.resize(7, 2).wait("the least screen", |screen| screen.contains("over"));
    tmux.resize(80, 24).sees(">CPU30 ").sees("q quit");
    assert_eq!(tmux.press("C-c").is_given_back(), 0);
}

#[test]
fn an_opened_cache_ranks_its_cgroups_as_they_come_and_go() {
    let zen4 = Machine::zen4().with_cgroups(&CGROUPS);
    let Some(tmux) = top(&zen4, "-G web") else { return };
    let in_order = |names: [&'static str; 3]| {
        move |screen: &str| names.map(|name| screen.find(name)).is_sorted() && screen.contains(names[0])
    };
    tmux.sees(">S0-D0-L3-ID0 ").press("Enter").sees("Cgroups on S0-D0-L3-ID0 (CPUs 0-1,16-17), by L3 misses");
    let screen = tmux.wait("the ranking", in_order(["batch/job ", "web/app (target) ", "web (rest) (target) "]));
    assert!(!screen.contains("db ") && !screen.contains("asleep"), "{screen}");
    tmux.press("s").sees("by time").wait("the ranking by time", in_order(["web/app ", "batch/job ", "web (rest) "]));

    let title = tmux.state("pane_title");
    zen4.write("fs/cgroup/\x1b]2;owned\x07\n\u{202e}/visits", "16:700");
    tmux.sees(r"\u{1b}]2;owned\u{7}\n\u{202e} ");
    assert_eq!(tmux.state("pane_title"), title);
    std::fs::remove_dir_all(format!("{}/fs/cgroup/batch", zen4.sysfs())).unwrap();
    tmux.wait("no batch", |screen| screen.contains("web/app") && !screen.contains("batch"));

    tmux.press("Escape").sees("8 L3 caches").press("l").sees("16 L2 caches").press("Enter").sees("by L2 misses");
    std::fs::remove_dir_all(format!("{}/fs/cgroup/web", zen4.sysfs())).unwrap();
    tmux.sees("The cgroup was removed.");
    assert_eq!(tmux.is_given_back(), 0);
}

#[test]
fn a_user_watches_a_process_without_a_pmu_until_it_ends() {
    let (guest, mut cat) = (without_pmu().with_cgroups(&[]), Command::new("cat"));
    let mut target = cat.stdin(Stdio::piped()).spawn().unwrap();
    let run = guest.percache(&format!("top -I 100 -p {}", target.id())).unprivileged().pmu("VISITS", "17:600,10:400");
    let tmux = Tmux::start(run);
    if let Some(tmux) = &tmux {
        tmux.sees(" 60.0% ").sees("No cache figures, because there is no core PMU").sees("User space only");
        tmux.press("Enter").sees("the cgroups cannot be ranked").sees("sudo").press("Left").sees("8 L3 caches");
    }
    drop(target.stdin.take());
    target.wait().unwrap();
    assert!(tmux.is_none_or(|tmux| tmux.sees("The process has ended.").is_given_back() == 0));
}

#[test]
fn every_signal_gives_the_terminal_back() {
    let guest = without_pmu();
    for (signal, status) in [("INT", 0), ("TERM", 143), ("HUP", 129), ("QUIT", 131)] {
        let Some(tmux) = top(&guest, "") else { return };
        tmux.sees("8 L3 caches").signal(signal);
        assert_eq!(tmux.is_given_back(), status, "{signal}");
    }
}

#[test]
fn a_suspended_top_gives_the_terminal_back_and_takes_it_again() {
    let guest = without_pmu();
    let Some(tmux) = top(&guest, "") else { return };
    tmux.sees("8 L3 caches").press("C-z").is_given_back();
    tmux.type_line("fg");
    tmux.sees("8 L3 caches").press("l").sees("16 L2 caches").signal("TSTP");
    tmux.is_given_back();
    tmux.type_line("fg");
    assert_eq!(tmux.sees("16 L2 caches").press("q").is_given_back(), 0);
}

#[test]
fn a_terminal_that_hangs_up_ends_it_even_under_nohup() {
    let guest = without_pmu();
    let Some(tmux) = Tmux::start(guest.percache("top").after_shell("trap '' HUP")) else { return };
    tmux.sees("8 L3 caches").press("Space").sees("PAUSED").tell(&["kill-server"]);
    wait_until(|| tmux.has_ended());
}

#[test]
fn colour_is_left_out_on_request() {
    let guest = without_pmu();
    let has_colour = |run| {
        let tmux = Tmux::start(run)?;
        let screen = tmux.sees("q quit").tell(&["capture-pane", "-p", "-e"]);
        Some(screen.contains("38;5;") || screen.contains("36m"))
    };
    let Some(usual) = has_colour(guest.percache("top")) else { return };
    assert!(usual && has_colour(guest.percache("top").env("NO_COLOR", 1)) == Some(false));
}

#[test]
fn what_cannot_work_is_refused_on_the_ordinary_screen() {
    let zen4 = Machine::zen4().with_cgroups(&[]);
    zen4.percache("top").exits(1).says("needs a terminal").says("percache summary").says("percache stat");
    zen4.percache("top -I 5").exits(2);
    zen4.percache("top --per-core --per-socket").exits(2);
    let refusals = [
        (zen4.percache("top").unprivileged(), "with -p"),
        (zen4.percache("top -G absent"), "there is no cgroup 'absent'"),
        (zen4.percache("top -p 2147483647"), "there is no process"),
        (zen4.percache("top --per-cache=L4"), "no L4 cache"),
        (zen4.percache("top").env("TERM", "dumb"), "TERM is dumb"),
    ];
    for (run, reason) in refusals {
        let Some(tmux) = Tmux::start(run) else { return };
        assert_eq!(tmux.sees(reason).is_given_back(), 1);
    }
}

#[test]
fn this_machine_can_be_watched() {
    if kernel_allows("count-cpus")
        && let Some(tmux) = Tmux::start(percache("top -I 100"))
    {
        assert_eq!(tmux.sees("'system wide': ").sees("0 to ").press("q").is_given_back(), 0);
    }
}
