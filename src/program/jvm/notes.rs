//! Says why a JVM gave no names, or none for its fields.

use std::sync::atomic::Ordering;

use super::{Jvm, Jvms};
use crate::perfdata::Sampler;
use crate::perfdata::jvm::{Collector, Obstacle};
use crate::sorting::SortedSet;

impl Jvms<'_> {
    /// Call it after the lookups, since only a JVM that a report asked about gets a note.
    pub fn notes(&self) -> Vec<String> {
        let asked = self.by_process.values().filter(|jvm| jvm.is_asked.load(Ordering::Relaxed));
        let notes: SortedSet<String> = asked.filter_map(|jvm| note(jvm, self.recording.setting.sampler)).collect();
        notes.into_iter().collect()
    }
}

fn note(jvm: &Jvm, sampler: Sampler) -> Option<String> {
    let reason = match (jvm.obstacle, jvm.runtime) {
        (Some(obstacle), _) => explain(obstacle),
        _ if sampler == Sampler::Spe => {
            "an SPE trace is decoded only after the JVM has gone. Use --sampler timer.".into()
        }
        (None, Some(runtime)) => return note_on_collector(runtime.collector),
        (None, None) => {
            "the recorder did not read the JVM. perf and percache 0.1 never do. Otherwise the JVM was still \
                         starting, or too many JVMs ran at once."
                .to_owned()
        }
    };
    Some(format!("Java's methods and fields have no names, because {reason}"))
}

fn explain(obstacle: &Obstacle) -> String {
    const SUPPORTED: &str = "percache reads HotSpot in JDK 17, 21 and 25.";
    match obstacle {
        Obstacle::Forbidden => "the JVM's memory could not be read, which takes the permission to trace it. Give the \
                                JVM to percache as its command, or run percache with CAP_SYS_PTRACE."
            .to_owned(),
        Obstacle::NotHotSpot => format!("the JVM is not HotSpot. {SUPPORTED}"),
        Obstacle::Release(release) => format!("the JVM is of JDK {release}. {SUPPORTED}"),
        Obstacle::Lacks(entry) => {
            format!("percache cannot read this version of the JVM, whose tables lack `{entry}`. {SUPPORTED}")
        }
        Obstacle::NoLibrary => "the JVM's file libjvm.so could not be opened. If the JDK was upgraded while it ran, \
                                restart the program, or run percache as root."
            .to_owned(),
        Obstacle::Architecture => "a JVM is read only on x86-64 and arm64.".to_owned(),
        Obstacle::Gone => "the JVM ended before it could be read. Run for longer.".to_owned(),
    }
}

fn note_on_collector(collector: Collector) -> Option<String> {
    let reason = match collector {
        Collector::Z => "ZGC moves objects while the program runs",
        Collector::Shenandoah => "Shenandoah moves objects while the program runs",
        Collector::Unknown => "the JVM's collector is not one that percache knows",
        Collector::Serial | Collector::Parallel | Collector::G1 | Collector::Epsilon => return None,
    };
    Some(format!("Java's classes and fields have no names, because {reason}. For those, run it with -XX:+UseG1GC."))
}
